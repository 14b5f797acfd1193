#!/usr/bin/env python3
"""Measures what idle connections and empty durable queues cost, and how that cost grows."""

import argparse
import resource
import statistics
import sys
from dataclasses import dataclass

from generator import measure
from report import Report, fresh_broker, parser_for

#: Ten times the size may cost about ten times as much.
GROWTH = 12


@dataclass(frozen=True)
class Crowd:
    arguments: str
    size: int
    kib_each: float


CROWDS = {
    "idle connections": Crowd("mode=idle count={}", 10_000, 32),
    "empty queues": Crowd("mode=declare queues={}", 100_000, 2),
}


def cost(options: argparse.Namespace, crowd: Crowd, size: int) -> tuple[float, float]:
    """The median seconds and KiB that a crowd of this size takes on a fresh broker."""
    rounds = []
    for _ in range(options.rounds):
        with fresh_broker(options) as broker:
            rounds.append(measure(broker, crowd.arguments.format(size)))
    seconds, kib = ([figures[name] for figures in rounds] for name in ("seconds", "grown_kib"))
    # Neither is measured more finely than a millisecond and a page.
    return max(statistics.median(seconds), 0.001), max(statistics.median(kib), 4)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    report = Report()
    for name, crowd in CROWDS.items():
        size = int(crowd.size * options.scale)
        tenth_seconds, tenth_kib = cost(options, crowd, size // 10)
        seconds, kib = cost(options, crowd, size)
        report.at_most(f"{size} {name}: memory each", kib / size, crowd.kib_each, "KiB")
        report.at_most(f"{size} {name}: memory against a tenth", kib / tenth_kib, GROWTH, "x")
        report.at_most(f"{size} {name}: time against a tenth", seconds / tenth_seconds, GROWTH, "x")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
