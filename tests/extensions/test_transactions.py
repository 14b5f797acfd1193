import random
import threading
from contextlib import suppress

import pytest
from extensions.client import (
    DEDUPLICATED,
    GROUPED,
    HOUR,
    LARGE_BODY,
    SLOW_RETRY,
    WINDOWED,
    in_group,
    keyed,
    numbers,
    prepared,
    refused_naming,
    returns,
    room_for,
    sequenced,
)

from support import wire
from support.harness import bodies

KEY = keyed("k")


@pytest.fixture
def tx(client):
    return client.another("tx")


def test_acks_and_publishes_to_any_queues_are_durable_at_commit_ok(client, tx):
    source, targets = client.queue(), [client.queue(), client.quorum_queue()]
    stream = client.stream()
    client.put_all(source, "ab")
    tx.ack(tx.fetch(source).tag)
    for target in [*targets, stream]:
        tx.publish(target, LARGE_BODY)
    tx.call("tx.commit")
    client.crash_now()
    client.holds(source, "b")
    assert [client.fetch(target).body for target in targets] == [LARGE_BODY] * 2
    assert client.consumer(stream, 1, {"x-stream-offset": "first"}).delivery().body == LARGE_BODY


def test_a_crash_before_the_commit_leaves_nothing(client, tx):
    source, target = client.queue(), client.queue()
    client.put(source, "a")
    tx.ack(tx.fetch(source).tag)
    tx.publish(target, "A")
    tx.crash()
    tx.holds(source, "a")
    tx.holds(target, "")


def test_each_input_yields_its_output_once_through_random_crashes(client, kind):
    source, targets = client.queue(kind), [client.queue(), client.queue(kind)]
    texts, dice = numbers(1500), random.Random(5)
    client.put_all(source, texts)

    def transform(count, then=lambda: None):
        worker = client.another("tx")
        worker.qos(20)
        worker.consume(source)
        then()
        for done in range(1, count + 1):
            message = worker.delivery()
            for target in targets:
                worker.publish(target, message.body)
            worker.ack(message.tag)
            if done % 7 == 0 or done == count:
                worker.call("tx.commit")

    for _ in range(5):
        killer = threading.Timer(dice.uniform(0.005, 0.04), client.dassie.kill)
        with suppress(wire.Dropped):
            transform(250, then=killer.start)
        killer.join()
        client.crash_now()
    transform(client.ready(source))
    assert [client.collect(target) for target in targets] == [texts, texts]


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_refused_publish_undoes_the_whole_transaction(client, tx, maybe_crash, overflow):
    source, dead = client.dead_lettering_queue()
    roomy = client.queue(WINDOWED)
    full = client.queue_dying_into(dead, {"x-max-length": 1, "x-overflow": overflow})
    client.put_all(source, "ab")
    client.put(full, "0")
    tx.ack(tx.fetch(source).tag)
    tx.reject(tx.fetch(source).tag)
    tx.publish(roomy, "undone", headers={**KEY, **sequenced(1)})
    tx.publish(full, "refused")
    with tx.refused(406, "tx.commit"):
        tx.call("tx.commit")
    maybe_crash()
    client.put(roomy, "again", {**KEY, **sequenced(1)})
    client.holds(roomy, ["again"])
    client.holds(source, "ab")
    client.holds(full, "0")
    client.holds(dead, "")


@pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 4}])
def test_a_transaction_is_refused_when_its_own_publishes_fill_the_queue(client, tx, limit):
    queue = client.queue({**limit, "x-overflow": "reject-publish"})
    tx.fill(queue, ["aa", "bb", "cc"])
    with tx.refused(406, "tx.commit"):
        tx.call("tx.commit")
    client.holds(queue, "")


def test_a_transaction_may_fill_a_queue_exactly_and_its_duplicates_take_no_room(client, tx):
    queue = client.queue({**room_for(2), **DEDUPLICATED})
    for text in "aabab":
        tx.publish(queue, text, headers=keyed(text))
    tx.call("tx.commit")
    client.holds(queue, "ab")


def test_a_drop_head_queue_refuses_nothing(client, tx):
    queue, dead = client.dead_lettering_queue({"x-max-length": 1})
    tx.fill(queue, "abc")
    tx.call("tx.commit")
    client.crash_now()
    client.holds(queue, "c")
    client.holds(dead, "ab")


@pytest.mark.parametrize("acked", ["before the timeout", "after the timeout"])
def test_acking_a_delivery_that_timed_out_undoes_the_transaction(client, tx, acked):
    source, target = client.queue({"x-consumer-timeout": 100}), client.queue()
    client.put(source, "a")
    tx.consume(source)
    message = tx.delivery()
    tx.publish(target, "A")
    with pytest.raises(wire.ChannelClosed) as caught:
        if acked == "before the timeout":
            tx.ack(message.tag)
        tx.expect("basic.cancel", timeout=3)
        if acked == "after the timeout":
            tx.ack(message.tag)
        tx.call("tx.commit")
    assert caught.value.code == 406
    client.holds(source, "a")
    client.holds(target, "")


def test_a_fenced_publish_undoes_the_transaction(client, tx):
    source, target, other = client.queue(), client.queue(), client.queue()
    client.put(source, "a")
    tx.ack(tx.fetch(source).tag)
    tx.publish(other, "undone")
    tx.publish(target, "old", headers=sequenced(1, epoch=1))
    tx.sync()
    client.put(target, "new", sequenced(1, epoch=2))
    with refused_naming(tx, "x-dassie-epoch"):
        tx.call("tx.commit")
    client.holds(source, "a")
    client.holds(target, ["new"])
    client.holds(other, "")


@pytest.mark.parametrize("headers", [KEY, sequenced(1)], ids=["key", "sequence"])
def test_duplicates_are_judged_at_the_commit(client, tx, headers):
    queue, rival = client.queue(WINDOWED), client.another("tx")
    tx.publish(queue, "rolled back", headers=headers)
    tx.call("tx.rollback")
    tx.publish(queue, "slow", headers=headers)
    tx.sync()
    rival.publish(queue, "quick", headers=headers)
    rival.publish(queue, "again", headers=headers)
    rival.call("tx.commit")
    tx.publish(queue, "plain")
    tx.call("tx.commit")
    client.crash_now()
    client.put(queue, "late", headers)
    client.holds(queue, ["quick", "plain"])


def test_a_return_counts_and_waits_only_once_committed(client, tx):
    queue = client.queue(SLOW_RETRY)
    client.put(queue, "a")
    message = tx.give_back(queue)
    tx.call("tx.rollback")
    tx.nack(message.tag, requeue=True)
    tx.sync()
    client.shows(queue, messages_delayed=0, messages_unacknowledged=1)
    tx.call("tx.commit")
    client.crash_now(down_for=HOUR)
    assert returns(client.fetch(queue)) == 1


def test_a_committed_reject_is_held_by_a_full_target_and_refuses_nothing(client, tx):
    full = client.queue(room_for(1))
    queue = client.queue_dying_into(full)
    client.put(full, "0")
    client.put(queue, "a")
    tx.reject(tx.fetch(queue).tag)
    tx.call("tx.commit")
    client.crash_now()
    client.holds(full, "0a")


def test_only_a_committed_delay_is_held(client, tx):
    queue = client.queue()
    exchange = client.delayed_fanout(queue)
    for text, end in (("dropped", "tx.rollback"), ("kept", "tx.commit")):
        tx.publish("", text, exchange, {"x-delay": HOUR})
        tx.call(end)
    assert client.get(queue) is None
    client.crash_now(down_for=HOUR)
    client.holds(queue, ["kept"])


def test_preparing_and_deciding_take_part_in_a_transaction(client, tx):
    queue, checks = client.queue(), client.queue()
    tx.publish(queue, "a", headers=prepared("id", checks))
    tx.sync()
    assert client.decide("commit", "id") == "nack"
    tx.call("tx.commit")
    for decision, end in (("rollback", "tx.rollback"), ("commit", "tx.commit")):
        assert client.get(queue) is None
        tx.publish(decision, "", "dassie.decide", {"x-dassie-prepare": "id"})
        tx.call(end)
    client.crash_now()
    client.holds(queue, "a")


def test_a_decision_that_would_be_nacked_undoes_the_transaction(client, tx):
    queue = client.queue()
    tx.publish(queue, "undone")
    tx.publish("commit", "", "dassie.decide", {"x-dassie-prepare": "unknown"})
    with tx.refused(406, "tx.commit"):
        tx.call("tx.commit")
    client.holds(queue, "")


def test_a_group_moves_on_only_when_its_ack_is_committed(client, tx):
    queue = client.queue(GROUPED)
    client.put_all(queue, ["a1", "a2"], in_group)
    tx.consume(queue)
    tx.ack(tx.delivery().tag)
    tx.quiet()
    tx.call("tx.commit")
    assert bodies([tx.delivery()]) == ["a2"]


def test_an_ack_for_a_queue_deleted_meanwhile_does_not_spoil_the_commit(client, tx):
    source, target = client.queue(), client.queue()
    client.put(source, "a")
    tx.ack(tx.fetch(source).tag)
    tx.publish(target, "A")
    tx.sync()
    client.call("queue.delete", queue=source)
    tx.call("tx.commit")
    client.holds(target, "A")
