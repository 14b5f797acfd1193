import time

import pytest
from extensions.client import (
    DAY,
    HOUR,
    LARGE_BODY,
    MINUTE,
    SLOW_RETRY,
    assert_punctual,
    milliseconds_since,
    numbers,
    returns,
    room_for,
)

from support.harness import bodies, deaths, eventually
from support.wire import Field


def retry(**settings):
    return {f"x-delayed-retry-{name}": value for name, value in settings.items()}


@pytest.mark.parametrize(
    "arguments, hours",
    [
        (retry(min=HOUR), [1, 1]),
        (retry(min=2 * HOUR, max=7 * HOUR), [2, 4, 6, 7]),
        (retry(min=HOUR, multiplier=3, max=10 * HOUR), [1, 3, 9, 10]),
        (retry(min=4 * HOUR, multiplier=1.5, max=DAY), [4, 6, 9]),
        (retry(min=HOUR, multiplier=1, max=DAY), [1, 1]),
        (retry(min=HOUR // 2, multiplier=1e300), [0.5, 1, 1]),
        (retry(schedule=[3 * HOUR, HOUR, 2 * HOUR]), [3, 1, 2, 2]),
        (retry(schedule=f"{HOUR},{60 * DAY}"), [1, 60 * 24]),
    ],
    ids=[
        "max defaults to min",
        "linear",
        "exponential",
        "fractional multiplier",
        "multiplier of one",
        "exponential max defaults to an hour",
        "schedule array",
        "schedule string",
    ],
)
def test_each_return_waits_its_time_across_crashes(client, arguments, hours):
    queue = client.queue(arguments)
    client.put(queue, "a")
    for count, wait in enumerate(hours):
        assert returns(client.give_back(queue)) == count
        client.crash(down_for=int(wait * HOUR) - MINUTE)
        client.conn.listen(0.05)
        assert client.get(queue) is None
        client.crash(down_for=MINUTE)
    assert returns(client.fetch(queue)) == len(hours)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        (retry(min=110, max=250), [110, 220, 250]),
        (retry(min=20, multiplier=Field("f", 3.5)), [20, 70, 245]),
        (retry(min=20, multiplier=Field("D", (1, 35))), [20, 70, 245]),
        (retry(schedule=[Field("B", 150), Field("l", 0), Field("s", 30)]), [150, 0, 30, 30]),
    ],
    ids=["linear", "float", "decimal", "schedule"],
)
def test_a_retry_is_never_early_and_at_most_100_ms_late(client, arguments, expected):
    def measure():
        queue, waits = client.queue(arguments), []
        client.put(queue, "a")
        consumer = client.consumer(queue)
        message = consumer.delivery()
        for _ in expected:
            start = time.monotonic()
            consumer.nack(message.tag, requeue=True)
            message = consumer.delivery()
            waits.append(milliseconds_since(start))
        return waits

    assert_punctual(measure, expected)


@pytest.mark.parametrize(
    "type, waiting",
    [
        (None, {"nacked", "rejected", "lost"}),
        ("all", {"nacked", "rejected", "lost"}),
        ("returned", {"nacked"}),
        ("failed", {"rejected", "lost"}),
        ("disabled", set()),
    ],
    ids=["default", "all", "returned", "failed", "disabled"],
)
def test_the_type_says_which_returns_wait(client, kind, type, waiting):
    texts = ["nacked", "rejected", "lost"]
    queue = client.queue({**kind, **SLOW_RETRY, **(retry(type=type) if type else {})})
    client.put_all(queue, texts)
    nacked, rejected, _ = [client.fetch(queue) for _ in texts]
    client.nack(nacked.tag, requeue=True)
    client.reject(rejected.tag, requeue=True)
    client.reopen()
    assert set(bodies(client.drain(queue))) == set(texts) - waiting
    client.crash(down_for=HOUR)
    assert set(client.collect(queue, len(waiting))) == waiting


def test_a_delivery_that_timed_out_waits_too(client):
    queue = client.queue({**SLOW_RETRY, "x-consumer-timeout": 30})
    client.put(queue, "a")
    client.consumer(queue).expect("basic.cancel")
    client.shows(queue, messages_delayed=1, messages_ready=0, messages_unacknowledged=0)


def test_a_delivery_cut_short_by_a_crash_does_not_wait(client):
    queue = client.queue(SLOW_RETRY)
    client.put(queue, "a")
    client.fetch(queue)
    client.crash()
    assert returns(client.fetch(queue)) == 0


def test_jitter_only_lengthens_a_wait_and_by_no_more_than_its_share(client):
    queue = client.queue(retry(min=100 * MINUTE, jitter=50))
    client.put_all(queue, numbers(400))
    lost = client.consumer(queue)
    lost.deliveries(400)
    lost.close()
    client.crash(down_for=99 * MINUTE)
    client.stays_empty(queue)
    client.crash(down_for=26 * MINUTE)
    eventually(lambda: client.ready(queue) > 100, True)
    client.quiet()
    assert client.ready(queue) < 300
    client.crash(down_for=25 * MINUTE)
    assert sorted(client.collect(queue, 400), key=int) == numbers(400)


def test_a_waiting_message_holds_no_credit_and_blocks_nothing(client, kind):
    queue = client.queue({**kind, **SLOW_RETRY})
    client.put_all(queue, "abc")
    consumer = client.consumer(queue, prefetch=1)
    consumer.nack(consumer.delivery().tag, requeue=True)
    assert bodies(consumer.exactly(1)) == ["b"]


def test_a_short_wait_ends_before_a_long_one_that_began_earlier(client):
    queue = client.queue(retry(schedule=[20, HOUR]))
    client.put(queue, "long")
    client.give_back(queue)
    client.give_back(queue)
    client.put(queue, "short")
    client.give_back(queue)
    client.holds(queue, ["short"])


def test_a_due_message_goes_to_the_front(client, kind, maybe_crash):
    queue = client.queue({**kind, **retry(min=30)})
    client.put_all(queue, "abcd")
    first = client.fetch(queue)
    client.give_back(queue)
    client.ack(first.tag)
    client.wait_ready(queue, 3)
    maybe_crash()
    assert client.holds(queue, "bcd")[0].redelivered


def test_a_due_message_keeps_its_priority(client, maybe_crash):
    queue = client.queue({**retry(min=30), "x-max-priority": 9})
    client.put_all(queue, "ab", priority=5)
    client.put(queue, "c", priority=1)
    client.give_back(queue)
    client.put(queue, "!", priority=9)
    client.wait_ready(queue, 4)
    maybe_crash()
    client.holds(queue, "!abc")


def test_waiting_messages_are_counted_apart(client, kind, maybe_crash):
    queue = client.queue({**kind, **SLOW_RETRY})
    client.put_all(queue, "abc")
    client.give_back(queue)
    client.give_back(queue)
    maybe_crash()
    assert client.ready(queue) == 1
    client.shows(queue, messages_delayed=2, messages_ready=1, messages_unacknowledged=0)
    client.crash(down_for=HOUR)
    client.shows(queue, messages_delayed=0, messages_ready=3)


@pytest.mark.parametrize("method", ["queue.purge", "queue.delete"])
def test_purge_and_delete_remove_a_waiting_message(client, maybe_crash, method):
    queue = client.queue(SLOW_RETRY)
    client.put(queue, "old")
    client.give_back(queue)
    maybe_crash()
    client.call(method, queue=queue)
    client.queue(SLOW_RETRY, name=queue)
    client.shows(queue, messages_delayed=0)
    client.put(queue, "new")
    client.give_back(queue)
    client.crash(down_for=HOUR)
    client.holds(queue, ["new"])
    client.shows(queue, messages_delayed=0, messages=0)


def test_a_purged_message_does_not_come_due_in_a_running_broker(client):
    queue = client.queue(retry(min=100))
    client.put(queue, "a")
    client.give_back(queue)
    client.call("queue.purge", queue=queue)
    client.stays_empty(queue)


def test_a_delivery_that_was_out_during_a_purge_still_retries(client):
    queue = client.queue(retry(min=20))
    client.put_all(queue, "ab")
    message = client.fetch(queue)
    client.call("queue.purge", queue=queue)
    client.nack(message.tag, requeue=True)
    client.holds(queue, "a")


def test_if_empty_counts_a_waiting_message(client, maybe_crash):
    queue = client.queue(SLOW_RETRY)
    client.put(queue, "a")
    client.give_back(queue)
    maybe_crash()
    with client.refused(406, "queue.delete"):
        client.call("queue.delete", queue=queue, if_empty=True)


@pytest.mark.parametrize(
    "arguments, properties",
    [({"x-message-ttl": MINUTE}, {}), ({}, {"expiration": str(MINUTE)})],
    ids=["queue", "message"],
)
def test_ttl_applies_when_a_message_comes_due(client, arguments, properties):
    queue, dead = client.dead_lettering_queue({**SLOW_RETRY, **arguments})
    client.put(queue, "a", **properties)
    client.give_back(queue)
    client.crash(down_for=HOUR)
    assert deaths(client.fetch(dead)) == [(queue, "expired", 1)]
    assert client.get(queue) is None


def test_a_message_that_expired_while_waiting_is_not_given_to_a_ready_consumer(client):
    queue, dead = client.dead_lettering_queue({**retry(min=150), "x-message-ttl": 50})
    consumer = client.consumer(queue)
    client.put(queue, "a")
    consumer.nack(consumer.delivery().tag, requeue=True)
    client.holds(dead, "a")
    consumer.sync()
    assert consumer.inbox == []


def test_a_full_queue_does_not_refuse_its_own_retry(client):
    queue = client.queue({**SLOW_RETRY, **room_for(1)})
    client.put(queue, "a")
    client.give_back(queue)
    client.put(queue, "b")
    client.crash(down_for=HOUR)
    client.shows(queue, messages_delayed=0)
    assert sorted(client.collect(queue, 2)) == ["a", "b"]


def test_a_retry_into_a_full_drop_head_queue_pushes_one_message_out(client):
    queue, dead = client.dead_lettering_queue({**SLOW_RETRY, "x-max-length": 1})
    client.put(queue, "a")
    client.give_back(queue)
    client.put(queue, "b")
    client.crash(down_for=HOUR)
    client.holds(dead, "a")
    client.holds(queue, "b")


@pytest.mark.parametrize("durable, delivery_mode", [(False, 2), (False, 1), (True, 1)])
def test_transient_queues_and_messages_retry(client, durable, delivery_mode):
    queue = client.queue(retry(min=20), durable=durable)
    client.put(queue, "a", delivery_mode=delivery_mode)
    assert [returns(client.give_back(queue)) for _ in range(3)] == [0, 1, 2]


def test_a_waiting_message_goes_with_its_transient_queue(client):
    queue = client.queue(SLOW_RETRY, durable=False)
    client.put(queue, "a")
    client.give_back(queue)
    client.crash(down_for=HOUR)
    client.queue(SLOW_RETRY, name=queue, durable=False)
    client.stays_empty(queue)


def test_a_waiting_transient_message_leaves_no_count_behind_after_a_crash(client):
    queue = client.queue(SLOW_RETRY)
    client.put(queue, "transient", delivery_mode=1)
    client.put(queue, "persistent")
    client.give_back(queue)
    client.give_back(queue)
    client.crash(down_for=HOUR)
    client.shows(queue, messages_delayed=0)
    assert "persistent" in client.collect(queue)
    client.call("queue.delete", queue=queue, if_empty=True)


def test_a_large_body_waits_intact_after_its_other_copies_are_gone(client):
    queue, other = client.queue(SLOW_RETRY), client.queue()
    client.put("", LARGE_BODY, exchange=client.fanout(queue, other))
    client.give_back(queue)
    client.ack(client.fetch(other).tag)
    client.crash(down_for=HOUR)
    assert client.fetch(queue).body == LARGE_BODY
