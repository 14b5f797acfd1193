"""Power cuts. A killed process leaves the page cache behind; a cut does not."""

import os
import signal


def cut_power(dassie, volume):
    """Ends the broker, drops every unsynced write, and mounts the volume again."""
    os.kill(dassie.pid, signal.SIGSTOP)
    volume.cut()
    dassie.kill()
    volume.unmount()
    volume.mount()
