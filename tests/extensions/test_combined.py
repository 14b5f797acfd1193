"""Several capabilities on one message."""

import pytest
from extensions.client import (
    DEDUPLICATED,
    GROUPED,
    HOUR,
    LARGE_BODY,
    PARKED,
    SLOW_RETRY,
    WINDOWED,
    in_group,
    keyed,
    prepared,
    returns,
    room_for,
    sequenced,
)

from support.harness import bodies, deaths


@pytest.mark.parametrize("mode", [DEDUPLICATED, WINDOWED], ids=["while queued", "for a window"])
def test_a_keyed_delayed_grouped_message_is_retried_parked_and_redriven(
    client, kind, mode, maybe_crash
):
    retry = {"x-delayed-retry-min": 20, "x-delivery-limit": 1}
    queue = client.queue({**kind, **mode, **GROUPED, **retry})
    exchange = client.delayed_fanout(queue)

    def headers(text):
        return {**keyed(text), **in_group(text), "x-delay": 30}

    client.put_all("", ["a1", "a1", "a2", "b1"], headers, exchange=exchange)
    maybe_crash()
    client.wait_ready(queue, 3)
    first, other = client.fetch(queue), client.fetch(queue)
    assert bodies([first, other]) == ["a1", "b1"]
    client.ack(other.tag)
    client.nack(first.tag, requeue=True)
    maybe_crash()
    client.put(queue, "a1", headers("a1"))
    again = client.give_back(queue)
    assert (again.body, returns(again)) == (b"a1", 1)
    maybe_crash()
    assert client.redrive(PARKED) == 1
    maybe_crash()
    client.put(queue, "a1", headers("a1"))
    _, redriven = client.holds(queue, ["a2", "a1"])
    assert returns(redriven) == 0 and headers("a1").items() <= redriven.headers.items()
    client.shows(queue, messages=0, messages_delayed=0, messages_held=0)


def test_a_large_body_comes_through_every_place_where_a_message_can_wait(client):
    full, checks = client.queue(room_for(1)), client.queue()
    arguments = {**WINDOWED, **GROUPED, **SLOW_RETRY, "x-delivery-limit": 1}
    queue = client.queue_dying_into(full, arguments)
    exchange = client.delayed_fanout(queue, client.queue({"x-max-length": 0}))
    headers = {**prepared("id", checks), **keyed("k"), "group": "g", "x-delay": HOUR}
    client.put(full, "0")
    client.put("", LARGE_BODY, headers, exchange=exchange, delivery_mode=1)
    client.crash()
    client.decide("commit", "id")
    for _ in range(2):
        client.crash(down_for=HOUR)
        client.give_back(queue)
    client.crash()
    client.get(full, no_ack=True)
    client.wait_ready(full, 1)
    assert client.redrive(full) == 1
    client.crash()
    assert [message.body for message in client.drain(queue)] == [LARGE_BODY]


def test_a_delayed_message_is_checked_for_its_key_when_it_is_routed(client):
    queue = client.queue(DEDUPLICATED)
    exchange = client.delayed_fanout(queue)
    client.put_all(queue, "ab", keyed)
    client.put_all("", "abcc", lambda text: {**keyed(text), "x-delay": HOUR}, exchange=exchange)
    client.get(queue, no_ack=True)
    client.crash(down_for=HOUR)
    client.shows(queue, duplicates_dropped=2)
    client.holds(queue, "bac")


def test_a_delayed_exchange_may_be_a_deduplicating_one(client):
    queue, arguments = client.queue(), {"x-delayed-type": "x-message-deduplication"}
    exchange = client.fanout(queue, type="x-delayed-message", arguments=arguments)
    client.put_all("", "aab", lambda text: {**keyed(text), "x-delay": HOUR}, exchange=exchange)
    client.crash(down_for=HOUR)
    client.holds(queue, "ab")


@pytest.mark.parametrize("mode", [DEDUPLICATED, WINDOWED], ids=["while queued", "for a window"])
def test_duplicates_that_come_due_at_a_full_queue_enter_it_once(client, mode):
    queue = client.queue({**mode, **room_for(1)})
    exchange = client.delayed_fanout(queue)
    client.put(queue, "0")
    client.put_all("", "aab", lambda text: {**keyed(text), "x-delay": 10}, exchange=exchange)
    client.shows(queue, messages_held=2)
    client.crash()
    client.holds(queue, "0ab")


def test_a_resend_dropped_for_its_sequence_leaves_no_key(client):
    queue = client.queue(WINDOWED)
    client.put(queue, "a", sequenced(1))
    client.put(queue, "resend", {**sequenced(1), **keyed("k")})
    client.put(queue, "b", {**sequenced(2), **keyed("k")})
    client.holds(queue, "ab")


def test_a_sequence_dropped_for_its_key_is_not_stored_when_it_is_resent_later(client):
    queue = client.queue(DEDUPLICATED)
    client.put(queue, "a", keyed("k"))
    client.put(queue, "duplicate", {**sequenced(1), **keyed("k")})
    client.holds(queue, "a")
    client.put(queue, "duplicate", {**sequenced(1), **keyed("k")})
    client.holds(queue, "")


def test_a_duplicate_does_not_keep_its_group_busy(client):
    queue = client.queue({**WINDOWED, **GROUPED})
    for text in ("a1", "a1", "a2"):
        client.put(queue, text, {**keyed(text), **in_group(text)})
        client.drain(queue)
    client.put(queue, "a3", in_group("a3"))
    client.holds(queue, ["a3"])


def test_held_dead_letters_enter_their_groups_in_order(client, maybe_crash):
    dead, texts = client.queue({**GROUPED, **room_for(2)}), ["a1", "a2", "a3", "a4"]
    client.bury(client.queue_dying_into(dead), texts, in_group)
    for text in texts:
        maybe_crash()
        message = client.fetch(dead)
        assert bodies([message]) == [text] and client.get(dead) is None
        client.ack(message.tag)


def test_suspects_of_different_groups_are_tried_one_at_a_time(client):
    queue = client.queue({**GROUPED, "x-delivery-limit": 1})
    client.put_all(queue, ["a1", "a2", "b1", "b2"], in_group)
    for count in (2, 1):
        consumer = client.consumer(queue)
        consumer.exactly(count)
        consumer.close()
    assert deaths(client.parked(["a1"])[0]) == [(queue, "delivery_limit", 1)]
    assert sorted(client.collect(queue, 3)) == ["a2", "b1", "b2"]


def test_keys_hold_across_priorities(client):
    queue = client.queue({**DEDUPLICATED, "x-max-priority": 5})
    for text, priority in (("a", 1), ("a", 5), ("b", 3)):
        client.put(queue, text, keyed(text), priority=priority)
    client.crash()
    client.holds(queue, "ba")
    client.put(queue, "a", keyed("a"), priority=5)
    client.holds(queue, "a")


def test_a_paused_queue_still_expires_deduplicates_and_takes_a_redrive(client):
    queue, dead = client.dead_lettering_queue(WINDOWED)
    client.pause(queue)
    client.put_all(queue, "aa", keyed, expiration="10")
    client.wait_ready(dead, 1)
    assert client.redrive(dead) == 1
    assert client.get(queue) is None
    client.resume(queue)
    client.holds(queue, "a")
