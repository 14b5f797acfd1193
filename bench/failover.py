#!/usr/bin/env python3
"""Kills and freezes each node of a three-node cluster in turn, under publishers that resend.

Counts confirmed messages that were lost or stored twice, and the longest time in which
no node confirmed anything. Needs pika.
"""

import argparse
import contextlib
import itertools
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections import Counter

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from brokers import Broker
from cluster import three_nodes

OUTAGE_SECONDS, PATIENCE_SECONDS = 2.0, 120
warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
logging.getLogger("pika").setLevel(logging.CRITICAL)


def connect(node: Broker) -> BlockingChannel:
    channel = pika.BlockingConnection(pika.URLParameters(node.url + "?heartbeat=5")).channel()
    channel.confirm_delivery()
    return channel


class Publisher(threading.Thread):
    """Stays with one node, and resends a message until it is confirmed."""

    def __init__(self, node: Broker) -> None:
        super().__init__(daemon=True)
        self.node, self.stopping = node, False
        self.confirmed: dict[str, float] = {}

    def run(self) -> None:
        while not self.stopping:
            with contextlib.suppress(pika.exceptions.AMQPError, AMQPConnectorException):
                channel = connect(self.node)
                while not self.stopping:
                    sequence = len(self.confirmed)
                    label = f"{self.node.port}.{sequence}"
                    headers = {
                        "x-dassie-producer": str(self.node.port),
                        "x-dassie-sequence": sequence,
                    }
                    channel.basic_publish(
                        "", "work", label, pika.BasicProperties(delivery_mode=2, headers=headers)
                    )
                    self.confirmed[label] = time.monotonic()
                    time.sleep(0.005)
            time.sleep(0.05)


def await_confirms(publishers: list[Publisher]) -> None:
    """Returns once each publisher has 100 more confirms, or after the patience has run out."""
    goals = [len(publisher.confirmed) + 100 for publisher in publishers]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(
        len(publisher.confirmed) < goal for publisher, goal in zip(publishers, goals, strict=True)
    ):
        if time.monotonic() > deadline:
            sys.exit(f"no confirms for {PATIENCE_SECONDS} s with a majority up")
        time.sleep(0.05)


def worst_outage(fault: signal.Signals, nodes: list[Broker], publishers: list[Publisher]) -> float:
    began = time.monotonic()
    for node in nodes:
        if fault == signal.SIGKILL:
            node.stop(fault)
        else:
            os.kill(node.pid, fault)
        await_confirms([publisher for publisher in publishers if publisher.node is not node])
        if fault == signal.SIGKILL:
            node.start()
        else:
            os.kill(node.pid, signal.SIGCONT)
        await_confirms(publishers)
    times = sorted(
        at for publisher in publishers for at in list(publisher.confirmed.values()) if at > began
    )
    return max(later - earlier for earlier, later in itertools.pairwise([began, *times]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker", help='"rabbitmq" or the path of a dassie binary')
    with three_nodes(parser.parse_args().broker) as (nodes, _):
        connect(nodes[0]).queue_declare("work", durable=True, arguments={"x-queue-type": "quorum"})
        publishers = [Publisher(node) for node in nodes]
        for publisher in publishers:
            publisher.start()
        await_confirms(publishers)
        killed, frozen = (
            worst_outage(fault, nodes, publishers) for fault in (signal.SIGKILL, signal.SIGSTOP)
        )
        for publisher in publishers:
            publisher.stopping = True
            publisher.join(30)
        channel, found = connect(nodes[1]), Counter[str]()
        channel.basic_qos(prefetch_count=500)
        for delivery, _, body in channel.consume("work", inactivity_timeout=3):
            if delivery is None or body is None:
                break
            found[body.decode()] += 1
            channel.basic_ack(delivery.delivery_tag or 0)
    confirmed = [label for publisher in publishers for label in publisher.confirmed]
    lost, doubled = (
        sum(found[label] == 0 for label in confirmed),
        sum(found[label] > 1 for label in confirmed),
    )
    print(
        f"{len(confirmed)} confirmed, {lost} lost, {doubled} stored twice; "
        f"longest outage {killed:.1f} s after a kill, {frozen:.1f} s after a freeze"
    )
    return 0 if not lost and not doubled and max(killed, frozen) <= OUTAGE_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
