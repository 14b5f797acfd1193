"""Everyday use through a real client library, as a check on wire.py as much as on the broker."""

import datetime
import decimal

import pika
import pytest

from support.wire import PATIENCE

pytestmark = pytest.mark.core


@pytest.fixture
def channel(broker, names):
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        yield connection.channel()


def test_work_queue(channel, names):
    queue = names.queue()
    channel.queue_declare(queue, durable=True)
    channel.confirm_delivery()
    for body in (b"a", b"b", b"c"):
        channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
    channel.basic_qos(prefetch_count=1)
    incoming = channel.consume(queue, inactivity_timeout=PATIENCE)
    for expected in (b"a", b"b", b"c"):
        method, _, body = next(incoming)
        assert body == expected
        channel.basic_ack(method.delivery_tag)
    channel.cancel()
    assert channel.queue_declare(queue, passive=True).method.message_count == 0


def test_topic_subscription_with_headers(channel, names):
    exchange = names.exchange()
    headers = {
        "text": "é",
        "big": 2**40,
        "price": decimal.Decimal("1.25"),
        "list": [1, {"k": None}],
        "when": datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC),
    }
    channel.exchange_declare(exchange, "topic")
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, exchange, "log.*")
    channel.basic_publish(exchange, "log.error", b"a", pika.BasicProperties(headers=headers))
    method, properties, _ = next(channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE))
    assert (method.routing_key, properties.headers) == ("log.error", headers)


def test_unroutable_publish_raises(channel, names):
    channel.confirm_delivery()
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", names.queue(), b"a", mandatory=True)
