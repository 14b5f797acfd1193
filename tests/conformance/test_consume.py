from collections import Counter

import pytest

from support.harness import bodies, eventually

pytestmark = pytest.mark.core


def test_get_reports_what_is_left(ch):
    queue = ch.queue()
    assert ch.get(queue) is None
    ch.fill(queue, "ab")
    ch.wait_ready(queue, 2)
    seen = [(m.body, m.tag, m.message_count, m.redelivered) for m in ch.drain(queue)]
    assert seen == [(b"a", 1, 1, False), (b"b", 2, 0, False)]


def test_consume_ok_precedes_deliveries(ch):
    exchange = ch.exchange()
    queue = ch.bound_queue(exchange, "k")
    ch.publish("k", "a", exchange)
    ch.send("basic.consume", queue=queue, consumer_tag="mine")
    ok, message = ch.take(), ch.take()
    assert (ok.name, ok.consumer_tag) == ("basic.consume-ok", "mine")
    assert (message.consumer_tag, message.tag, message.redelivered) == ("mine", 1, False)
    assert (message.exchange, message.routing_key, message.body) == (exchange, "k", b"a")


def test_generated_consumer_tags(ch):
    queue = ch.queue()
    first, second = ch.consume(queue), ch.consume(queue)
    assert first != second and first.startswith("amq.ctag-")


def test_reused_consumer_tag_closes_the_connection(conn, ch):
    ch.consume(ch.queue(), consumer_tag="twice")
    with conn.refused(530, "basic.consume", "attempt to reuse consumer tag 'twice'"):
        ch.consume(ch.queue(), consumer_tag="twice")


def test_get_and_deliver_share_one_tag_sequence(ch):
    pulled, pushed = ch.queue(), ch.queue()
    ch.fill(pulled, "ab")
    ch.consume(pushed, no_ack=True)
    first = ch.fetch(pulled)
    ch.publish(pushed, "c")
    assert [first.tag, ch.delivery().tag, ch.fetch(pulled).tag] == [1, 2, 3]


def test_order_is_kept(connect, ch):
    queue, texts = ch.queue(), [str(n) for n in range(1000)]
    ch.consume(queue, no_ack=True)
    connect().channel().fill(queue, texts)
    assert bodies(ch.deliveries(1000)) == texts


def test_no_ack_deliveries_never_come_back(conn, ch):
    queue = ch.queue()
    ch.fill(queue, "ab")
    ch.fetch(queue, no_ack=True)
    ch.consume(queue, no_ack=True)
    ch.delivery()
    ch.close()
    conn.channel().stays_empty(queue)


def test_no_local_is_ignored(ch):
    queue = ch.queue()
    ch.consume(queue, no_local=True)
    ch.publish(queue, "a")
    assert ch.delivery().body == b"a"


def test_round_robin(ch):
    queue = ch.queue()
    consumers = [ch.consume(queue, no_ack=True) for _ in range(3)]
    ch.fill(queue, "abcdefghi")
    turns = [message.consumer_tag for message in sorted(ch.deliveries(9), key=lambda m: m.body)]
    assert Counter(turns) == dict.fromkeys(consumers, 3)
    assert turns == turns[:3] * 3


def test_cancel_stops_deliveries_but_requeues_nothing(ch):
    queue = ch.queue()
    consumer = ch.consume(queue)
    ch.publish(queue, "a")
    held = ch.delivery()
    assert ch.cancel(consumer).consumer_tag == consumer
    ch.publish(queue, "b")
    ch.holds(queue, "b")
    ch.ack(held.tag)
    ch.quiet()


def test_cancel_of_an_unknown_tag_succeeds(ch):
    assert ch.cancel("nobody").consumer_tag == "nobody"


def test_deleting_the_queue_cancels_its_consumers(connect, ch):
    queue = ch.queue()
    consumer = ch.consume(queue)
    connect().channel().call("queue.delete", queue=queue)
    cancel = ch.expect("basic.cancel")
    assert (cancel.consumer_tag, cancel.nowait) == (consumer, True)
    ch.consume(ch.queue(), consumer_tag=consumer)


def test_cancel_notification_needs_the_capability(connect, ch):
    queue, old_client = ch.queue(), connect(capabilities={}).channel()
    old_client.consume(queue)
    ch.call("queue.delete", queue=queue)
    old_client.quiet()


def test_closing_the_channel_removes_its_consumers(conn, ch):
    queue, worker = ch.queue(), conn.channel()
    worker.consume(queue)
    assert ch.inspect(queue).consumer_count == 1
    worker.close()
    eventually(lambda: ch.inspect(queue).consumer_count, 0)


def test_a_consumer_that_deletes_its_queue_gets_delete_ok_before_the_cancel(ch):
    queue = ch.queue()
    ch.consume(queue)
    ch.send("queue.delete", queue=queue)
    assert [ch.take().name, ch.take().name] == ["queue.delete-ok", "basic.cancel"]
