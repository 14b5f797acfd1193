"""`call` and `quiet` fail on a stray reply, which is how these tests see that none was sent."""

import pytest

from support.harness import eventually

pytestmark = pytest.mark.core


def test_declare_bind_and_consume(ch, names):
    exchange, queue = names.exchange(), names.queue()
    ch.send("exchange.declare", exchange=exchange, type="direct", nowait=True)
    ch.send("queue.declare", queue=queue, nowait=True)
    ch.send("queue.bind", queue=queue, exchange=exchange, routing_key="k", nowait=True)
    ch.send("basic.consume", queue=queue, consumer_tag="c", nowait=True)
    ch.publish("k", "a", exchange)
    assert ch.exactly(1)[0].consumer_tag == "c"


def test_cancel_and_purge(ch):
    queue = ch.queue()
    ch.send("basic.cancel", consumer_tag=ch.consume(queue), nowait=True)
    eventually(lambda: ch.inspect(queue).consumer_count, 0)
    ch.publish(queue, "a")
    ch.wait_ready(queue, 1)
    ch.send("queue.purge", queue=queue, nowait=True)
    ch.stays_empty(queue)


def test_delete(conn, ch):
    exchange, queue = ch.exchange(), ch.queue()
    ch.send("queue.delete", queue=queue, nowait=True)
    ch.send("exchange.delete", exchange=exchange, nowait=True)
    ch.quiet()
    assert not conn.has_queue(queue) and not conn.has_exchange(exchange)


def test_confirm_select(ch):
    queue = ch.queue()
    ch.send("confirm.select", nowait=True)
    ch.publish(queue, "a")
    assert ch.take().name == "basic.ack"


def test_errors_are_still_reported(ch, names):
    with ch.refused(404, "queue.bind"):
        ch.send("queue.bind", queue=ch.queue(), exchange=names.exchange(), nowait=True)
