from collections import Counter

import pytest

from support.harness import bodies

pytestmark = pytest.mark.core


@pytest.fixture
def queue(ch):
    queue = ch.queue()
    ch.fill(queue, "abcdefgh")
    return queue


def test_each_settlement_frees_one_slot(ch, queue):
    ch.qos(2)
    ch.consume(queue)
    assert bodies(ch.exactly(2)) == ["a", "b"]
    ch.reject(1)
    assert bodies(ch.exactly(1)) == ["c"]
    ch.ack(3, multiple=True)
    assert bodies(ch.exactly(2)) == ["d", "e"]


def test_limit_is_per_consumer(ch, queue):
    ch.qos(2)
    consumers = ch.consume(queue), ch.consume(queue)
    assert Counter(message.consumer_tag for message in ch.exactly(4)) == dict.fromkeys(consumers, 2)


def test_limit_is_fixed_when_the_consumer_starts(ch, queue):
    ch.qos(1)
    early = ch.consume(queue)
    ch.qos(3)
    late = ch.consume(queue)
    assert Counter(message.consumer_tag for message in ch.exactly(4)) == {early: 1, late: 3}


def test_zero_means_unlimited(ch, queue):
    ch.qos(1)
    ch.qos(0)
    ch.consume(queue)
    assert bodies(ch.deliveries(8)) == list("abcdefgh")


def test_no_ack_consumers_and_get_are_not_limited(ch, queue):
    ch.qos(1)
    assert bodies([ch.fetch(queue), ch.fetch(queue)]) == ["a", "b"]
    ch.consume(queue, no_ack=True)
    assert bodies(ch.deliveries(6)) == list("cdefgh")


def test_full_consumer_is_passed_over(conn, ch):
    queue, free = ch.queue(), conn.channel()
    ch.qos(1)
    ch.consume(queue)
    ch.publish(queue, "a")
    ch.delivery()
    free.consume(queue)
    ch.fill(queue, "bcd")
    assert bodies(free.deliveries(3)) == list("bcd")


def test_global_limit_is_shared_within_the_channel_only(conn, ch, queue):
    second, other = ch.queue(), conn.channel()
    ch.fill(second, "xyz")
    ch.qos(3, is_global=True)
    ch.consume(queue)
    ch.consume(second)
    ch.ack(ch.exactly(3)[0].tag)
    ch.exactly(1)
    other.consume(queue)
    other.consume(second)
    other.exactly(7)


def test_global_limit_applies_to_running_consumers(ch, queue):
    ch.qos(1, is_global=True)
    ch.consume(queue)
    ch.exactly(1)
    ch.qos(3, is_global=True)
    assert bodies(ch.exactly(2)) == ["b", "c"]


def test_prefetch_size_is_not_implemented(conn, ch):
    with conn.refused(540, "basic.qos", "prefetch_size!=0"):
        ch.call("basic.qos", prefetch_size=1024)


def test_a_per_consumer_limit_lifts_the_global_one(ch, queue):
    ch.qos(1, is_global=True)
    ch.consume(queue)
    ch.exactly(1)
    ch.qos(2)
    assert bodies(ch.deliveries(7)) == list("bcdefgh")


def test_a_global_limit_leaves_the_per_consumer_one(ch, queue):
    ch.qos(1)
    ch.qos(3, is_global=True)
    ch.consume(queue)
    ch.exactly(1)


def test_a_no_ack_consumer_waits_while_the_global_limit_is_spent(ch, queue):
    other = ch.queue()
    ch.publish(other, "x")
    ch.qos(1, is_global=True)
    ch.consume(other)
    held = ch.delivery()
    ch.consume(queue, no_ack=True)
    ch.quiet()
    ch.ack(held.tag)
    assert bodies(ch.deliveries(8)) == list("abcdefgh")
