"""Consumer priority, exclusive consumers and single active consumer."""

import pytest

from support.harness import bodies

pytestmark = pytest.mark.extensions


def test_lower_priorities_get_only_what_higher_ones_cannot_take(ch):
    queue = ch.queue()
    ch.qos(2)
    ch.consume(queue, {"x-priority": -1}, consumer_tag="low")
    ch.consume(queue, consumer_tag="default")
    ch.consume(queue, {"x-priority": 5}, consumer_tag="high")
    ch.fill(queue, "abcde")
    takers = [message.consumer_tag for message in sorted(ch.deliveries(5), key=lambda m: m.body)]
    assert takers == ["high", "high", "default", "default", "low"]


def test_consumer_priority_must_be_an_integer(ch):
    queue = ch.queue()
    with ch.refused(406, "basic.consume", "invalid arg 'x-priority'"):
        ch.consume(queue, {"x-priority": "5"})


@pytest.mark.parametrize("exclusive_first", [True, False])
def test_exclusive_consumer_tolerates_no_other(conn, ch, broker, exclusive_first):
    queue, other = ch.queue(), conn.channel()
    consumer = ch.consume(queue, exclusive=exclusive_first)
    with other.refused(
        403, "basic.consume", f"queue '{queue}' in vhost '{broker.vhost}' in exclusive use"
    ):
        other.consume(queue, exclusive=not exclusive_first)
    ch.cancel(consumer)
    conn.channel().consume(queue, exclusive=not exclusive_first)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_single_active_consumer_hands_over_on_cancel(conn, ch, kind):
    queue = ch.queue({"x-queue-type": kind, "x-single-active-consumer": True}, durable=True)
    standby = conn.channel()
    active = ch.consume(queue, no_ack=True)
    standby.consume(queue, no_ack=True)
    ch.fill(queue, "abc")
    assert bodies(ch.deliveries(3)) == list("abc")
    standby.quiet()
    ch.cancel(active)
    ch.fill(queue, "de")
    assert bodies(standby.deliveries(2)) == list("de")


def test_standby_gets_nothing_while_the_active_consumer_is_full(conn, ch):
    queue, standby = ch.queue({"x-single-active-consumer": True}), conn.channel()
    ch.qos(1)
    ch.consume(queue)
    standby.consume(queue)
    ch.fill(queue, "ab")
    ch.delivery()
    standby.quiet()
    assert ch.inspect(queue).consumer_count == 2
    ch.close()
    assert sorted(bodies(standby.deliveries(2))) == ["a", "b"]


def test_an_outranked_active_consumer_gets_no_more_and_then_hands_over(conn, ch):
    queue, higher = ch.quorum_queue({"x-single-active-consumer": True}), conn.channel()
    ch.qos(2)
    ch.consume(queue)
    ch.fill(queue, "abcd")
    ch.deliveries(2)
    higher.consume(queue, {"x-priority": 1})
    ch.ack(1)
    ch.quiet()
    higher.quiet()
    ch.ack(2)
    assert bodies(higher.deliveries(2)) == ["c", "d"]
