"""The queues, and a connection that comes back after the broker does."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPConnectionError

PAYMENTS = "payments"
RECEIPTS = "receipts"
CHECKS = "orders.checks"

RETRY = {
    "x-delayed-retry-min": 50,
    "x-delayed-retry-multiplier": 2,
    "x-delivery-limit": 3,
}
RECONNECT_SECONDS = 0.1


def connect() -> pika.BlockingConnection:
    return pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))


def open_channel(connection: pika.BlockingConnection) -> BlockingChannel:
    channel = connection.channel()
    channel.queue_declare(PAYMENTS, durable=True, arguments=RETRY)
    channel.queue_declare(RECEIPTS, durable=True)
    channel.queue_declare(CHECKS, durable=True)
    return channel


def keep_trying(work: Callable[[BlockingChannel], None]) -> None:
    """Runs `work` to its end, starting it again whenever the connection is lost."""
    while True:
        try:
            with connect() as connection:
                return work(open_channel(connection))
        except (AMQPConnectionError, AMQPConnectorException):
            time.sleep(RECONNECT_SECONDS)


def deliveries(channel: BlockingChannel, queue: str) -> Iterator[tuple[int, dict[str, Any], bytes]]:
    """The tag, the headers and the body of each message."""
    channel.basic_qos(prefetch_count=10)
    for delivery, properties, body in channel.consume(queue):
        # pika yields None only after an inactivity timeout, and none is set.
        assert delivery and delivery.delivery_tag and properties and body is not None
        yield delivery.delivery_tag, properties.headers or {}, body


def decide(channel: BlockingChannel, order_id: int, placed: bool) -> None:
    """Commits or rolls back the prepared message of an order."""
    channel.basic_publish(
        "dassie.decide",
        "commit" if placed else "rollback",
        b"",
        pika.BasicProperties(headers={"x-dassie-prepare": f"order-{order_id}"}),
    )
