"""A scratch ext4 file system whose power can be cut. Needs root and a free loop device."""

import fcntl
import os
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


class Volume:
    def __init__(self, scratch: Path, size: str) -> None:
        self.image, self.path = scratch / "volume.img", scratch / "volume"
        self.path.mkdir()
        subprocess.run(["truncate", "-s", size, self.image], check=True)
        # No blocks are kept back for root, so that "full" means the same to every user.
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", self.image], check=True)

    def mount(self) -> None:
        subprocess.run(["mount", "-o", "loop", self.image, self.path], check=True)

    def unmount(self) -> None:
        deadline = time.monotonic() + 10
        while self.path.is_mount():
            attempt = subprocess.run(["umount", self.path], capture_output=True, text=True)
            if attempt.returncode != 0:
                if time.monotonic() > deadline:
                    raise RuntimeError(attempt.stderr)
                time.sleep(0.1)

    @contextmanager
    def mounted(self) -> Iterator[Path]:
        """Gives a place on the volume for a data directory."""
        self.mount()
        try:
            yield self.path / "data"
        finally:
            self.unmount()

    def cut(self) -> None:
        """Shuts the file system down without flushing: whatever was not synced is lost."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if os.fstat(descriptor).st_dev == os.stat(self.path.parent).st_dev:
                raise RuntimeError("the scratch volume is not mounted; refusing to cut")
            fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(descriptor)
