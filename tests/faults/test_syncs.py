"""Promises wait for the sync, however long it takes, and a failed sync is final."""

import time

import pytest

from support import wire
from support.harness import QUIET, eventually
from support.traffic import (
    HEARS_BLOCKED,
    Publisher,
    numbers,
    publish_frames,
    send_until_stalled,
    store,
    texts_in,
)
from support.usage import MIB, SMALL_MEMORY, memory_stays_within

STALL_SECONDS = 10


@pytest.fixture
def dassie(start_dassie, syncs):
    """A broker whose syncs can be spoiled, with one message in the durable queue `work`."""
    process = start_dassie(*SMALL_MEMORY, env=syncs.env)
    ch = process.channel()
    store(ch.conn, ch.queue(name="work", durable=True), ["old"])
    return process


def comes_only_after_the_sync(syncs, ch, act, reply):
    with syncs.frozen():
        act()
        syncs.wait_until_one_is_held()
        ch.conn.listen(QUIET)
        assert ch.inbox == []
    assert ch.take().name == reply


@pytest.mark.parametrize(
    "method, fields",
    [
        ("queue.declare", {"queue": "new", "durable": True}),
        ("queue.bind", {"queue": "work", "exchange": "amq.direct"}),
        ("queue.unbind", {"queue": "work", "exchange": "in"}),
        ("queue.purge", {"queue": "work"}),
        ("queue.delete", {"queue": "work"}),
        ("exchange.declare", {"exchange": "new", "type": "topic", "durable": True}),
        ("exchange.bind", {"source": "in", "destination": "amq.fanout"}),
        ("exchange.delete", {"exchange": "in"}),
        ("basic.get", {"queue": "work", "no_ack": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_reply_to_a_durable_change_follows_its_sync(dassie, syncs, method, fields):
    ch = dassie.channel()
    ch.bind("work", ch.exchange(name="in", durable=True))
    comes_only_after_the_sync(syncs, ch, lambda: ch.send(method, **fields), method + "-ok")


def test_a_confirm_follows_its_sync(dassie, syncs):
    ch = dassie.channel(confirm=True)
    comes_only_after_the_sync(syncs, ch, lambda: ch.publish("work", delivery_mode=2), "basic.ack")


def test_commit_ok_follows_its_sync(dassie, syncs):
    ch = dassie.channel()
    ch.call("tx.select")
    ch.publish("work", delivery_mode=2)
    comes_only_after_the_sync(syncs, ch, lambda: ch.send("tx.commit"), "tx.commit-ok")


def test_a_direct_reply_follows_the_sync_of_its_transaction(dassie, syncs):
    requester, server = dassie.channel(), dassie.channel()
    requester.consume("amq.rabbitmq.reply-to", no_ack=True)
    requester.publish(requests := server.queue(), reply_to="amq.rabbitmq.reply-to")
    address = server.fetch(requests).props["reply_to"]
    server.call("tx.select")
    server.publish(address, "done")
    server.publish("work", delivery_mode=2)
    comes_only_after_the_sync(syncs, requester, lambda: server.send("tx.commit"), "basic.deliver")


def test_close_ok_follows_the_sync_of_earlier_acks(dassie, syncs):
    ch = dassie.channel()
    tag = ch.fetch("work").tag

    def ack_and_close():
        ch.ack(tag)
        ch.send("channel.close", code=200)

    comes_only_after_the_sync(syncs, ch, ack_and_close, "channel.close-ok")


def test_no_consumer_sees_a_persistent_message_before_its_sync(dassie, syncs):
    publisher, consumer = dassie.channel(), dassie.channel()
    consumer.consume("work")
    consumer.delivery()
    comes_only_after_the_sync(
        syncs, consumer, lambda: publisher.publish("work", delivery_mode=2), "basic.deliver"
    )


def test_a_second_declare_of_a_queue_waits_for_the_sync_of_the_first(dassie, syncs):
    first, second = dassie.channel(), dassie.channel()

    def declare_twice():
        first.send("queue.declare", queue="new", durable=True)
        syncs.wait_until_one_is_held()
        second.send("queue.declare", queue="new", durable=True)

    comes_only_after_the_sync(syncs, second, declare_twice, "queue.declare-ok")


def with_many_keys_to_commit(dassie):
    """So many changes that the writer leaves their sync to another thread, and goes on writing."""
    ch = dassie.channel()
    ch.queue({"x-message-deduplication": True}, name="keyed", durable=True)
    ch.call("tx.select")
    for key in numbers(300):
        ch.publish("keyed", headers={"x-deduplication-header": key})
    return ch


def test_a_confirm_behind_a_heavy_commit_follows_the_sync(dassie, syncs):
    heavy, light = with_many_keys_to_commit(dassie), dassie.channel(confirm=True)

    def commit_both():
        heavy.send("tx.commit")
        syncs.wait_until_one_is_held()
        light.publish("work", delivery_mode=2)
        heavy.conn.listen(QUIET)
        assert heavy.inbox == []

    comes_only_after_the_sync(syncs, light, commit_both, "basic.ack")
    assert heavy.take().name == "tx.commit-ok"


def test_the_failed_sync_of_a_heavy_commit_confirms_nothing_behind_it(dassie, syncs):
    heavy, light = with_many_keys_to_commit(dassie), dassie.channel(confirm=True)
    with syncs.frozen():
        heavy.send("tx.commit")
        syncs.wait_until_one_is_held()
        light.publish("work", delivery_mode=2)
        light.conn.listen(QUIET)
        syncs.fail_one()
    assert dassie.wait() > 0
    for ch in (heavy, light):
        with pytest.raises((wire.Closed, wire.Dropped, OSError)):
            ch.take()


def test_a_duplicate_is_not_confirmed_while_its_original_stalls_and_fails(dassie, syncs):
    dassie.channel().queue({"x-message-deduplication": True}, name="keyed", durable=True)
    first, second = Publisher(dassie.connect()), Publisher(dassie.connect())
    key = {"x-deduplication-header": "k"}
    with syncs.frozen():
        first.send("keyed", ["original"], headers=key)
        syncs.wait_until_one_is_held()
        second.send("keyed", ["resent"], headers=key)
        time.sleep(QUIET)  # a wrong confirm would come now
        syncs.fail_one()
    assert dassie.wait() > 0
    assert first.wait_for_the_end().acked == second.wait_for_the_end().acked == []


def test_a_failed_sync_confirms_nothing_more_and_ends_the_process(dassie, syncs):
    first, later = Publisher(dassie.connect()), Publisher(dassie.connect())
    with syncs.frozen():
        first.send("work", ["in the failed batch"])
        syncs.wait_until_one_is_held()
        later.send("work", numbers(100))
        syncs.fail_one()

    assert dassie.wait() > 0
    assert "Input/output error" in dassie.log()
    assert first.wait_for_the_end().acked == later.wait_for_the_end().acked == []
    conn = dassie.start().connect()
    store(conn, "work", ["new"])
    found = texts_in(conn, "work")
    assert found[0] == "old" and found[-1] == "new" and len(found) == len(set(found))


def test_a_reject_far_into_a_backlog_is_carried_out_after_a_kill(dassie, syncs):
    ch, hoarder = dassie.channel(), dassie.channel()
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"}
    ch.queue({**route, "x-queue-mode": "lazy"}, name="deep", durable=True)
    store(ch.conn, "deep", [bytes(MIB // 2)] * 60 + ["rejected"])
    consumer = hoarder.consume("deep")
    last = hoarder.deliveries(61)[-1]
    hoarder.cancel(consumer)  # a lazy queue now drops what it has in memory
    # A full memtable would wait for a frozen flush. One write replaces it, and the next waits.
    for name in "first", "second":
        ch.queue(name=name, durable=True)
    with syncs.frozen():
        # In one write, so that the commit is cut before the message has been read.
        reject = wire.method_frame(hoarder.number, "basic.reject", tag=last.tag)
        hoarder.conn.write(reject + wire.method_frame(hoarder.number, "channel.close", code=200))
        syncs.wait_until_one_is_held()
        dassie.kill()

    ch = dassie.start().channel()
    ch.holds("work", ["old", "rejected"])
    assert ch.inspect("deep").message_count == 60


def test_changes_without_replies_wait_for_a_frozen_disk(dassie, syncs):
    ch = dassie.channel()
    queue = {"queue": "brief", "nowait": True}
    arguments = {"note": "x" * 100_000}
    churn = wire.method_frame(
        ch.number, "queue.declare", durable=True, arguments=arguments, **queue
    )
    churn += wire.method_frame(ch.number, "queue.delete", **queue)
    with memory_stays_within(dassie):
        with syncs.frozen():
            unsent = send_until_stalled(ch.conn, churn * 1500)
        assert unsent
        ch.conn.write(unsent[: len(unsent) % len(churn)])
        ch.sync()


def health(dassie):
    return dassie.http("GET", "/healthz", auth=None).status


@pytest.mark.timeout(150)
@pytest.mark.parametrize("seconds", [STALL_SECONDS + 2, pytest.param(60, marks=pytest.mark.long)])
def test_a_frozen_disk_blocks_publishers_keeps_heartbeats_and_shows_in_health(
    dassie, syncs, seconds
):
    flooder = dassie.connect(heartbeat=1, capabilities=HEARS_BLOCKED).channel()
    flood = publish_frames(flooder, "work", bytes(MIB), delivery_mode=2) * 200
    idler = dassie.connect(heartbeat=1)
    with memory_stays_within(dassie):
        with syncs.frozen():
            began = time.monotonic()
            unsent = send_until_stalled(flooder.conn, flood, stall=0.3)
            assert unsent
            while (stalled := time.monotonic() - began) < seconds:
                heard = idler.heartbeats
                idler.write(wire.frame(wire.HEARTBEAT, 0, b""))
                while idler.heartbeats == heard:
                    idler.read_frame(time.monotonic() + 3)
                if stalled < STALL_SECONDS - 4:
                    assert health(dassie) == 200
            assert health(dassie) == 503
            flooder.conn.control.expect("connection.blocked")
        flooder.conn.write(unsent)
        flooder.conn.control.expect("connection.unblocked")
        assert flooder.inspect("work").message_count == 201
    eventually(lambda: health(dassie), 200)
