"""Which messages come back after kill -9, and in what state."""

import random

import pytest

from support.harness import bodies, deaths
from support.traffic import DURABLE_KINDS, numbers, store, take_all, texts_in
from support.wire import Field


@pytest.fixture
def ch(dassie):
    """A channel to a broker that has the durable queue `work`."""
    channel = dassie.channel()
    channel.queue(name="work", durable=True)
    return channel


def test_properties_come_back_byte_for_byte(dassie, ch):
    ch.bind("work", "amq.topic", "orders.#")
    headers = {"z": Field("b", -1), "a": {"nested": [1.5, None, b"\xff"]}, "m": Field("T", 7)}
    properties = {"headers": headers, "content_type": "text/plain", "priority": 3, "timestamp": 9}
    store(ch.conn, "orders.żółw", ["a"], exchange="amq.topic", message_id="m", **properties)
    before = ch.fetch("work")

    (after,) = dassie.restart().channel().holds("work", "a")
    assert after.raw_properties == before.raw_properties
    assert (after.exchange, after.routing_key) == ("amq.topic", "orders.żółw")


def test_bodies_of_every_size_come_back_unchanged(dassie, ch):
    dice = random.Random(1)
    sent = [dice.randbytes(size) for size in (0, 1, 65535, 65536, 65537, 0, 5 << 20, 3)]
    store(ch.conn, "work", sent)

    assert [message.body for message in take_all(dassie.restart().connect(), "work")] == sent


def test_every_recovered_message_is_marked_redelivered_and_no_new_one(dassie, ch):
    store(ch.conn, "work", "ab")
    ch.fetch("work")

    ch = dassie.restart().channel()
    store(ch.conn, "work", "c")
    assert [message.redelivered for message in ch.holds("work", "abc")] == [True, True, False]


def test_transient_messages_are_gone_and_not_counted(dassie, ch):
    for text in "abcdef":
        store(ch.conn, "work", text, delivery_mode=2 if text in "bcf" else 1)

    assert texts_in(dassie.restart().connect(), "work") == list("bcf")


def test_a_quorum_queue_keeps_transient_messages(dassie, ch):
    queue = ch.quorum_queue()
    store(ch.conn, queue, "ab", delivery_mode=1)

    dassie.restart().channel().holds(queue, "ab")


@pytest.mark.parametrize("kind", DURABLE_KINDS)
def test_scattered_acks_hold_through_several_kills(dassie, ch, kind):
    queue, dice = ch.queue(DURABLE_KINDS[kind], durable=True), random.Random(2)
    expected = []
    for turn in range(4):
        fresh = [text.ljust(200) for text in numbers(1000, first=turn * 1000)]
        store(ch.conn, queue, fresh)
        expected += fresh
        ch.consume(queue)
        received = ch.deliveries(len(expected))
        assert bodies(received) == expected
        for message in dice.sample(received, len(received) // 2):
            ch.ack(message.tag)
            expected.remove(message.body.decode())
        ch.close()
        ch = dassie.restart().channel()
    assert texts_in(ch.conn, queue) == expected


def test_a_message_taken_without_ack_never_comes_back(dassie, ch):
    store(ch.conn, "work", "abc")
    assert ch.fetch("work", no_ack=True).body == b"a"

    ch = dassie.restart().channel()
    ch.consume("work", no_ack=True)
    assert bodies(ch.deliveries(2)) == ["b", "c"]

    assert texts_in(dassie.restart().connect(), "work") == []


def test_a_purge_holds_and_spares_what_was_unacked(dassie, ch):
    store(ch.conn, "work", numbers(1000))
    ch.fetch("work")
    assert ch.call("queue.purge", queue="work").message_count == 999
    store(ch.conn, "work", ["later"])

    assert texts_in(dassie.restart().connect(), "work") == ["0", "later"]


def test_messages_published_to_a_drained_queue_are_not_taken_for_acked(dassie, ch):
    conn = ch.conn
    for turn in range(3):
        store(conn, "work", numbers(50, first=turn))
        assert texts_in(dassie.restart().connect(), "work") == numbers(50, first=turn)
        conn = dassie.restart().connect()


@pytest.mark.parametrize("size", [10, 300_000], ids=["small", "large"])
def test_each_queue_of_a_fanout_keeps_its_copy_when_the_others_let_go(dassie, ch, size):
    for name in ("acked", "purged", "deleted", "work"):
        ch.bind(ch.queue(name=name, durable=True), "amq.fanout")
    sent = [text * size for text in "abc"]
    store(ch.conn, "", sent, exchange="amq.fanout")
    assert texts_in(ch.conn, "acked") == sent

    ch = dassie.restart().channel()
    assert ch.call("queue.purge", queue="purged").message_count == 3
    assert ch.call("queue.delete", queue="deleted").message_count == 3

    conn = dassie.restart().connect()
    assert [texts_in(conn, name) for name in ("acked", "purged", "work")] == [[], [], sent]


def test_the_history_of_a_dead_letter_goes_on(dassie, ch):
    queue = ch.queue({"x-dead-letter-exchange": ""}, durable=True)
    store(ch.conn, queue, "a")
    for _ in range(2):
        ch.reject(ch.fetch(queue).tag)
        ch.close()
        ch = dassie.restart().channel()
    assert deaths(ch.fetch(queue)) == [(queue, "rejected", 2)]


@pytest.mark.parametrize(
    "commit, left, made", [(True, "b", "A"), (False, "ab", "")], ids=["committed", "open"]
)
def test_a_transaction_survives_whole_or_not_at_all(dassie, ch, commit, left, made):
    ch.queue(name="out", durable=True)
    store(ch.conn, "work", "ab")
    ch.call("tx.select")
    ch.ack(ch.fetch("work").tag)
    ch.publish("out", "A", delivery_mode=2)
    if commit:
        ch.call("tx.commit")
    store(ch.conn, ch.queue(durable=True), ["a later commit"])

    ch = dassie.restart().channel()
    ch.holds("work", left)
    ch.holds("out", made)
