"""Builds and runs the load generator in `load/`."""

import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Protocol

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "dassie" / "bench"

Figures = dict[str, float]


class Target(Protocol):
    """A broker on 127.0.0.1."""

    @property
    def port(self) -> int: ...

    @property
    def pid(self) -> int: ...


def built(name: str, source: Path) -> Path:
    """Compiles a Rust program, unless the cache has one of the same sources."""
    sources = sorted(source.parent.glob("*.rs"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    binary = CACHE / f"{name}-{digest[:16]}"
    if not binary.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fresh = Path(scratch) / name
            subprocess.run(["rustc", "-O", "--edition", "2024", source, "-o", fresh], check=True)
            fresh.rename(binary)
    return binary


def load_command(broker: Target, arguments: str) -> list[str]:
    program = built("load", HERE / "load" / "main.rs")
    return [str(program), f"port={broker.port}", f"pid={broker.pid}", *arguments.split()]


def run_load(broker: Target, arguments: str) -> Figures:
    """Runs one load to its end. `load/plan.rs` describes the arguments."""
    done = subprocess.run(load_command(broker, arguments), check=True, stdout=subprocess.PIPE)
    figures: Figures = json.loads(done.stdout)
    return figures


def measure(broker: Target, arguments: str) -> Figures:
    """As `run_load`, but the run does not pay for the writes of the one before."""
    os.sync()
    return run_load(broker, arguments)
