"""Starts a broker, runs ten orders through the pipeline and compares the books.

Usage: python -m orders.demo PATH_OF_DASSIE
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from .databases import open_bank, open_shop
from .messaging import RECEIPTS, connect, open_channel

ORDERS = 10
PATIENCE_SECONDS = 30


def wait_for(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)


@contextmanager
def running(command: list[str], log: IO[bytes] | None = None) -> Iterator[None]:
    with subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield
        finally:
            process.terminate()


def script(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-u", "-m", f"{__package__}.{name}", *arguments]


def free_addresses() -> tuple[str, str]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return f"127.0.0.1:{one.getsockname()[1]}", f"127.0.0.1:{two.getsockname()[1]}"


@contextmanager
def broker(dassie: str, directory: Path) -> Iterator[None]:
    amqp, http = free_addresses()
    os.environ.update(AMQP_URL=f"amqp://guest:guest@{amqp}/%2F", API_URL=f"http://{http}")
    command = [dassie, "serve", "--listen", amqp, "--http", http]
    log_path = directory / "dassie.log"
    with log_path.open("wb") as log, running([*command, "--data-dir", f"{directory}/data"], log):
        try:
            wait_for("the broker", lambda: "Server startup complete" in log_path.read_text())
        except SystemExit:
            print(log_path.read_text(), file=sys.stderr)
            raise
        yield


def run_pipeline() -> None:
    shop, bank = open_shop(), open_bank()
    with ExitStack() as stack:
        channel = open_channel(stack.enter_context(connect()))

        def length(queue: str) -> int:
            return channel.queue_declare(queue, durable=True).method.message_count or 0

        stack.enter_context(running(script("checker")))
        stack.enter_context(running(script("payments")))
        subprocess.run(script("shop", str(ORDERS)), check=True)
        wait_for("a parked order", lambda: length("dassie.parked") > 0)
        subprocess.run(script("repair"), check=True)
        wait_for(
            "the checks", lambda: len(shop.execute("SELECT * FROM orders").fetchall()) == ORDERS
        )
        placed = shop.execute("SELECT id, cents FROM orders WHERE placed ORDER BY id").fetchall()
        wait_for("the receipts", lambda: length(RECEIPTS) >= len(placed))
        receipts = length(RECEIPTS)
    charges = bank.execute("SELECT order_id, cents FROM charges ORDER BY order_id").fetchall()
    print(f"{len(placed)} orders placed, {len(charges)} charged, {receipts} receipts")
    if charges != placed or receipts != len(placed):
        sys.exit("the books do not agree")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, broker(sys.argv[1], Path(directory)):
        os.environ["ORDERS_DIR"] = directory
        run_pipeline()
