"""The scenarios that clients in every language share, and what each must come to.

A program takes its part as its one argument:

publish  Declares the durable queues `jobs` and `dead`, the first dead-lettering to the second
         through `amq.fanout`. Publishes the numbers 0 to 299 to `jobs` as persistent messages,
         waits for their confirms and prints `confirmed 300`.
consume  Consumes `jobs` with a prefetch of 20, printing `job N` for each delivery. By N modulo 3,
         it acks (0), requeues once and then acks (1), or rejects (2). Then it consumes `dead`,
         printing `dead N REASON QUEUE COUNT` from each `x-death` header.
echo     With the library's automatic recovery on, binds an exclusive queue to a transient fanout
         exchange `echo`. Sends each body back to its `reply-to` and acks it, until killed.
rpc      Serves a queue that answers in upper case, calls it with `ping` through direct reply-to,
         and prints the answer.
"""

import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pika
from pika.exceptions import ChannelClosedByBroker

from runner.brokers import Broker
from runner.programs import PATIENCE_SECONDS, Program, Running

JOBS = range(300)
NOT_FOUND = 404
RESEND_SECONDS = 0.25


def main_job(client: Program, broker: Broker) -> None:
    assert client.run(broker, "publish") == [f"confirmed {len(JOBS)}"]
    broker.restart()
    lines = client.run(broker, "consume")

    deliveries = [int(line.removeprefix("job ")) for line in lines if line.startswith("job ")]
    assert list(dict.fromkeys(deliveries)) == list(JOBS), "first deliveries are in order"
    assert Counter(deliveries) == {job: 2 if job % 3 == 1 else 1 for job in JOBS}
    assert lines[len(deliveries) :] == [f"dead {job} rejected jobs 1" for job in JOBS[2::3]]
    assert (depth(broker, "jobs"), depth(broker, "dead")) == (0, 0)


def recovery(client: Program, broker: Broker) -> None:
    """A crash takes the exchange, queue, binding and consumer, so all four must be made again."""
    with client.start(broker, "echo") as service:
        _await_echoes(service, broker)
        broker.restart()
        _await_echoes(service, broker)


def rpc(client: Program, broker: Broker) -> None:
    assert client.run(broker, "rpc") == ["PING"]


def depth(broker: Broker, queue: str) -> int:
    with _channel(broker) as channel:
        return int(channel.queue_declare(queue, passive=True).method.message_count)


def _await_echoes(service: Running, broker: Broker) -> None:
    # More than one: an ack with a stale delivery tag closes the channel after the first.
    deadline = time.monotonic() + PATIENCE_SECONDS
    for _ in range(3):
        while not _echoes(broker):
            service.assert_alive()
            assert time.monotonic() < deadline, "the echo service does not answer"


def _echoes(broker: Broker) -> bool:
    token = uuid.uuid4().hex.encode()
    with _channel(broker) as channel:
        inbox = channel.queue_declare("", exclusive=True).method.queue
        try:
            channel.exchange_declare("echo", passive=True)
        except ChannelClosedByBroker as refusal:
            assert refusal.reply_code == NOT_FOUND
            time.sleep(RESEND_SECONDS)
            return False
        channel.basic_publish("echo", "", token, pika.BasicProperties(reply_to=inbox))
        _, _, body = next(channel.consume(inbox, auto_ack=True, inactivity_timeout=RESEND_SECONDS))
        return bool(body == token)


@contextmanager
def _channel(broker: Broker) -> Iterator[Any]:
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        yield connection.channel()
