#!/usr/bin/env python3
"""Runs RabbitMQ's own load generator, PerfTest, against Dassie and RabbitMQ in turn."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from brokers import Broker
from report import Report

INTEROP = Path(__file__).resolve().parent.parent / "interop"
sys.path.append(str(INTEROP))

from runner import toolchains  # noqa: E402

LOAD = "--flag persistent --confirm 1000 --qos 1000 --size 256 --auto-delete false"


def rate(program: list[str], broker: Broker, queue: str, seconds: int) -> int:
    os.sync()
    flags = [*LOAD.split(), "--uri", broker.url, "--queue", queue, "--time", str(seconds)]
    report = subprocess.check_output([*program, *flags], text=True, timeout=seconds + 60)
    return int(re.findall(r"receiving rate avg: (\d+)", report)[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dassie", help="the path of a release build")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--port", type=int, default=5781, help="RabbitMQ gets the next")
    parser.add_argument("--scratch", help="where the data goes; a real disk, not tmpfs")
    options = parser.parse_args()
    program = toolchains.java(INTEROP / "perf-test", "com.rabbitmq.perf.PerfTest")
    # The last setting wins, and a run this long repays the optimising compiler.
    program.insert(program.index("-cp"), "-XX:TieredStopAtLevel=4")
    with (
        tempfile.TemporaryDirectory(dir=options.scratch) as scratch,
        Broker(options.dassie, Path(scratch, "ours"), options.port) as dassie,
        Broker("rabbitmq", Path(scratch, "theirs"), options.port + 1) as rabbitmq,
    ):
        rounds = [
            [rate(program, side, f"run-{run}", options.seconds) for side in (dassie, rabbitmq)]
            for run in range(options.rounds)
        ]
    ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
    lead = statistics.median(row[0] / row[1] for row in rounds)
    report = Report()
    report.at_least(f"{ours:.0f}/s against RabbitMQ's {theirs:.0f}/s", lead, 2, "x")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
