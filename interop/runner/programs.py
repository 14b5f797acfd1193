"""A client program as a child process. It finds the broker in AMQP_URL and HTTP_URL."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from runner.brokers import Broker

PATIENCE_SECONDS = 90
OUTPUT_TAIL_CHARACTERS = 6000


@dataclass(frozen=True)
class Running:
    process: subprocess.Popen[bytes]
    stdout: Path

    def assert_alive(self) -> None:
        assert self.process.poll() is None, f"the client ended with {self.process.returncode}"

    def lines(self) -> list[str]:
        """Waits for a successful end, and returns what the program printed."""
        status = self.process.wait(PATIENCE_SECONDS)
        assert status == 0, f"the client ended with {status}"
        return self.stdout.read_text().splitlines()


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, broker: Broker, *arguments: str) -> list[str]:
        with self.start(broker, *arguments) as running:
            return running.lines()

    @contextmanager
    def start(self, broker: Broker, *arguments: str) -> Iterator[Running]:
        """Runs the program for the length of the block. A failed test shows its output."""
        urls = {"AMQP_URL": broker.url, "HTTP_URL": f"http://127.0.0.1:{broker.http_port}"}
        with tempfile.TemporaryDirectory() as directory:
            stdout, stderr = Path(directory, "stdout"), Path(directory, "stderr")
            with stdout.open("wb") as out, stderr.open("wb") as err:
                process = subprocess.Popen(
                    [*self.command, *arguments],
                    cwd=directory,
                    env={**os.environ, **self.variables, **urls},
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    process_group=0,
                )
            try:
                yield Running(process, stdout)
            finally:
                # The whole group, because a Celery worker has children.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                for stream in (stdout, stderr):
                    print(f"--- {stream.name} of {' '.join(arguments)}")
                    print(stream.read_text(errors="replace")[-OUTPUT_TAIL_CHARACTERS:])
