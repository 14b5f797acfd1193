"""A transaction's acks and publishes all happen, or none does."""

import pytest

from support.traffic import numbers, store, texts_in

ROOM_FOR_TWO = {"x-max-length": 2, "x-overflow": "reject-publish"}


@pytest.mark.parametrize("queued, published", [(2, 1), (0, 3)], ids=["full", "filled-by-itself"])
def test_one_refused_publish_undoes_the_whole_transaction(conn, ch, queued, published):
    source, roomy, short = ch.queue(durable=True), ch.queue(durable=True), ch.queue(ROOM_FOR_TWO)
    store(conn, source, ["input"])
    store(conn, short, numbers(queued))
    ch.call("tx.select")
    ch.ack(ch.fetch(source).tag)
    ch.publish(roomy, "before")
    ch.fill(short, ["refused"] * published)
    ch.publish(roomy, "after")
    with ch.refused(406, "tx.commit"):
        ch.call("tx.commit")

    held = [texts_in(conn, queue) for queue in (source, roomy, short)]
    assert held == [["input"], [], numbers(queued)]


def test_a_transaction_that_just_fits_commits(conn, ch):
    short = ch.queue(ROOM_FOR_TWO)
    ch.call("tx.select")
    ch.fill(short, "ab")
    ch.call("tx.commit")
    assert texts_in(conn, short) == ["a", "b"]


def test_a_failed_transaction_pushes_nothing_out_and_dead_letters_nothing(conn, ch):
    ring, dead = ch.dead_lettering_queue({"x-max-length": 2})
    short = ch.queue(ROOM_FOR_TWO)
    store(conn, ring, "ab")
    ch.call("tx.select")
    ch.reject(ch.fetch(ring).tag)
    ch.fill(ring, "xyz")
    ch.fill(short, "xyz")
    with ch.refused(406, "tx.commit"):
        ch.call("tx.commit")

    assert [texts_in(conn, queue) for queue in (ring, dead)] == [["a", "b"], []]


@pytest.mark.parametrize("acked", ["before", "after"])
def test_an_ack_of_a_delivery_that_timed_out_undoes_the_whole_transaction(conn, ch, acked):
    source, out = ch.queue({"x-consumer-timeout": 300}), ch.queue()
    store(conn, source, ["input"])
    ch.call("tx.select")
    ch.consume(source)
    tag = ch.delivery().tag
    if acked == "before":
        ch.ack(tag)
    ch.expect("basic.cancel")
    if acked == "after":
        ch.ack(tag)
    ch.publish(out, "output")
    with ch.refused(406, "tx.commit"):
        ch.call("tx.commit")

    assert [texts_in(conn, queue) for queue in (source, out)] == [["input"], []]


def test_no_observer_sees_part_of_a_transaction(connect, ch):
    first, last, observer = ch.queue(), ch.queue(), connect().channel()
    ch.call("tx.select")
    for _ in range(20):
        ch.fill(first, numbers(200))
        ch.fill(last, numbers(200))
        ch.send("tx.commit")
        for _ in range(5):
            counts = [observer.inspect(queue).message_count for queue in (first, last)]
            assert counts[0] % 200 == 0 and counts[1] >= counts[0]
        ch.expect("tx.commit-ok")
    assert observer.inspect(last).message_count == 4000
