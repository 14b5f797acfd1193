#!/usr/bin/env python3
"""Measures the longest pause in one client's confirms while another client misbehaves or purges."""

import json
import os
import subprocess
import sys
import time

from brokers import Broker
from generator import load_command, run_load
from report import Report, fresh_broker, parser_for

LONGEST_PAUSE_MS = 250
#: The measured client is at work before its neighbour starts, and for a while after it ends.
HEAD_START_SECONDS = 1

#: The neighbour's arguments, and the backlog that it finds.
NEIGHBOURS = {
    "a flood": ("mode=flood", 0),
    "a transient flood": ("mode=flood durable=0", 0),
    "a consumer that never reads": ("mode=stall", 2_000_000),
    "garbage": ("mode=garbage", 0),
    "a purge": ("mode=purge", 10_000_000),
}


def longest_pause_ms(broker: Broker, neighbour: str, seconds: float) -> float:
    command = load_command(broker, f"window=1 seconds={seconds + 3 * HEAD_START_SECONDS}")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as measured:
        time.sleep(HEAD_START_SECONDS)
        run_load(broker, f"{neighbour} name=neighbour seconds={seconds}")
        if measured.poll() is not None:
            sys.exit(f"the measured client ended before its neighbour ({neighbour})")
        output, _ = measured.communicate()
    if measured.returncode != 0:
        sys.exit("the measured client failed")
    return float(json.loads(output)["longest_pause_us"]) / 1000


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    report = Report()
    for name, (neighbour, backlog) in NEIGHBOURS.items():
        with fresh_broker(options) as broker:
            if count := int(backlog * options.scale):
                run_load(broker, f"mode=fill name=neighbour count={count}")
            os.sync()
            pause = longest_pause_ms(broker, neighbour, options.seconds)
        report.at_most(f"longest pause beside {name}", pause, LONGEST_PAUSE_MS, "ms")
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
