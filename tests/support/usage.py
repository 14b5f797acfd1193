"""What a broker takes from its machine."""

import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from support.harness import eventually

MIB = 1 << 20
MEMORY_LIMIT = 128 * MIB
SMALL_MEMORY = ("--memory-limit", "128MiB")


def disk_bytes(directory):
    """Allocated bytes, while files come and go."""
    total = 0
    for parent, _, files in os.walk(directory):
        for name in files:
            with suppress(FileNotFoundError):
                total += os.stat(os.path.join(parent, name)).st_blocks * 512
    return total


def descriptors(dassie):
    return len(os.listdir(f"/proc/{dassie.pid}/fd"))


def cpu_seconds(dassie):
    after_name = Path(f"/proc/{dassie.pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(dassie):
    """Until the broker has done whatever it is going to do."""
    probe = dassie.connect()

    def busy():
        before = cpu_seconds(dassie)
        probe.listen(0.3)
        return cpu_seconds(dassie) - before > 0.03

    eventually(busy, False, patience=60)


def bytes_read(dassie):
    return int(Path(f"/proc/{dassie.pid}/io").read_text().split("rchar:")[1].split()[0])


@contextmanager
def memory_stays_within(dassie, limit=MEMORY_LIMIT):
    """Samples the broker's memory during the block, restarts included."""
    samples, done = [dassie.anonymous_rss()], threading.Event()

    def sample():
        while not done.wait(0.02):
            with suppress(OSError, IndexError):  # between a kill and a start
                samples.append(dassie.anonymous_rss())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
    peak_mib, limit_mib = max(*samples, dassie.anonymous_rss()) / MIB, limit / MIB
    print(f"peak memory: {peak_mib:.0f} MiB")
    assert peak_mib <= limit_mib
