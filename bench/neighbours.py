#!/usr/bin/env python3
"""Measures the longest pause in one client's confirms while another misbehaves or asks a lot."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

from brokers import Broker
from generator import load_command, run_load
from report import Report, fresh_broker, parser_for

LONGEST_PAUSE_MS = 250
#: The measured client is at work before its neighbour starts, and for a while after it ends.
HEAD_START_SECONDS, TAIL_SECONDS = 1, 4
LISTED_QUEUES, GUESSERS = 100_000, 24

#: Makes a broker ready, at a scale, and returns what then goes on beside the measured client.
Neighbour = Callable[[Broker, float], Callable[[float], object]]


def client(arguments: str, backlog: int = 0) -> Neighbour:
    def prepare(broker: Broker, scale: float) -> Callable[[float], object]:
        if count := int(backlog * scale):
            run_load(broker, f"mode=fill name=neighbour count={count}")
        return lambda seconds: run_load(broker, f"{arguments} name=neighbour seconds={seconds}")

    return prepare


def lister(broker: Broker, scale: float) -> Callable[[float], object]:
    queues = [{"name": str(number)} for number in range(int(LISTED_QUEUES * scale))]
    broker.http("definitions/%2F", {"queues": queues})
    return lambda seconds: repeat(lambda: broker.http("queues"), seconds)


def guesser(broker: Broker, _scale: float) -> Callable[[float], object]:
    broker.http("users/clerk", {"password": "right", "tags": "management"}, method="PUT")

    def guess() -> None:
        try:
            broker.http("whoami", login=f"clerk:{time.monotonic_ns()}")
        except HTTPError as refusal:
            refusal.close()

    def flood(seconds: float) -> object:
        with ThreadPoolExecutor(GUESSERS) as pool:
            return list(pool.map(lambda _: repeat(guess, seconds), range(GUESSERS)))

    return flood


def repeat(work: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        work()


NEIGHBOURS = {
    "a flood": client("mode=flood"),
    "a transient flood": client("mode=flood durable=0"),
    "a consumer that never reads": client("mode=stall", 2_000_000),
    "garbage": client("mode=garbage"),
    "a purge": client("mode=purge", 10_000_000),
    "a list of all queues": lister,
    "wrong passwords": guesser,
}


def longest_pause_ms(broker: Broker, disturb: Callable[[float], object], seconds: float) -> float:
    command = load_command(
        broker, f"window=1 seconds={HEAD_START_SECONDS + seconds + TAIL_SECONDS}"
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE) as measured:
        time.sleep(HEAD_START_SECONDS)
        disturb(seconds)
        if measured.poll() is not None:
            sys.exit("the measured client ended before its neighbour")
        output, _ = measured.communicate()
    if measured.returncode != 0:
        sys.exit("the measured client failed")
    return float(json.loads(output)["longest_pause_us"]) / 1000


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    report = Report()
    for name, prepare in NEIGHBOURS.items():
        with fresh_broker(options) as broker:
            disturb = prepare(broker, options.scale)
            os.sync()
            pause = longest_pause_ms(broker, disturb, options.seconds)
        report.at_most(f"longest pause beside {name}", pause, LONGEST_PAUSE_MS, "ms")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
