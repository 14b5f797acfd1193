import random
from collections import defaultdict

import pytest
from extensions.client import (
    GROUPED,
    HOUR,
    LARGE_BODY,
    PARKED,
    SLOW_RETRY,
    in_group,
    numbers,
    returns,
    room_for,
)

from support.harness import bodies, deaths
from support.wire import Field


def grouped(client, texts, arguments=None, **flags):
    queue = client.queue({**GROUPED, **(arguments or {})}, **flags)
    client.put_all(queue, texts.split(), in_group)
    return queue


def available(client, queue):
    """Takes, without acking, all that the queue will give now."""
    return {message.body.decode(): message for message in iter(lambda: client.get(queue), None)}


def test_a_group_is_delivered_one_at_a_time_and_others_beside_it(client, kind, maybe_crash):
    queue = grouped(client, "a1 a2 a3 b1 b2 c1", kind)
    maybe_crash()
    consumer = client.consumer(queue)
    heads = consumer.exactly(3)
    assert bodies(heads) == ["a1", "b1", "c1"]
    consumer.ack(heads[0].tag)
    (second,) = consumer.exactly(1)
    assert (second.body, second.headers, returns(second)) == (b"a2", {"group": "a"}, 0)


def test_other_groups_go_to_other_consumers(client):
    queue = grouped(client, "a1 a2 b1 b2")
    consumers = [client.consumer(queue, prefetch=1) for _ in range(3)]
    assert bodies(consumer.delivery() for consumer in consumers[:2]) == ["a1", "b1"]
    consumers[2].quiet()


def test_a_message_published_while_its_group_is_busy_waits(client):
    queue = grouped(client, "a1")
    first = client.fetch(queue)
    client.put_all(queue, ["a2", "b1"], in_group)
    assert list(available(client, queue)) == ["b1"]
    client.ack(first.tag)
    assert client.get(queue).body == b"a2"


def test_messages_without_the_header_belong_to_no_group(client):
    queue = grouped(client, "a1 a2")
    client.put_all(queue, "xy")
    client.put_all(queue, "z", {"other": "a"})
    assert list(available(client, queue)) == ["a1", "x", "y", "z"]


def test_groups_are_told_apart_by_every_byte_and_integers_by_value_alone(client):
    queue = client.queue(GROUPED)
    distinct = ["g", "G", "g\0", "gg", b"\xff", b"\xfe", "x" * 1023 + "a", "x" * 1023 + "b", 7, 8]
    for index, group in enumerate(distinct * 2 + [Field(letter, 7) for letter in "bBsuIil"]):
        client.put(queue, str(index), {"group": group})
    assert list(available(client, queue)) == numbers(len(distinct))


def test_two_queues_do_not_share_their_groups(client):
    queues = [grouped(client, "a1 a2") for _ in range(2)]
    assert [list(available(client, queue)) for queue in queues] == [["a1"], ["a1"]]


@pytest.mark.parametrize("arguments", [{}, {"x-delivery-limit": 9}], ids=["plain", "counting"])
@pytest.mark.parametrize("end", ["nack", "lost channel", "crash"])
def test_a_message_that_comes_back_is_still_first_in_its_group(client, arguments, end):
    queue = grouped(client, "a1 a2 a3", arguments)
    for text in ("a1", "a2", "a3"):
        (message,) = available(client, queue).values()
        if end == "nack":
            client.nack(message.tag, requeue=True)
        elif end == "lost channel":
            client.reopen()
        else:
            client.crash()
        (again,) = available(client, queue).values()
        assert bodies([message, again]) == [text, text] and again.redelivered
        client.ack(again.tag)
    assert client.get(queue) is None


def test_an_ack_is_durable_before_the_next_of_its_group_is_seen(client):
    queue = grouped(client, "a1 a2 a3 a4")
    for text in ("a1", "a2", "a3"):
        consumer = client.consumer(queue)
        message = consumer.delivery()
        assert bodies([message]) == [text]
        consumer.ack(message.tag)
        consumer.delivery()
        client.crash_now()


def test_a_retry_holds_back_its_own_group_and_no_other(client, kind, maybe_crash):
    queue = grouped(client, "a1 a2 b1 b2", {**kind, **SLOW_RETRY})
    client.give_back(queue)
    maybe_crash()
    client.put_all(queue, ["a3", "b3"], in_group)
    client.holds(queue, ["b1", "b2", "b3"])
    client.crash(down_for=HOUR)
    assert [returns(m) for m in client.holds(queue, ["a1", "a2", "a3"])] == [1, 0, 0]


@pytest.mark.parametrize(
    "backlog", [5000, pytest.param(200_000, marks=[pytest.mark.long, pytest.mark.timeout(1200)])]
)
def test_a_long_backlog_behind_a_retry_blocks_no_other_group(client, backlog):
    queue = client.queue({**GROUPED, **SLOW_RETRY})
    client.put_all(queue, numbers(backlog), {"group": "a"})
    client.give_back(queue)
    client.put(queue, "b1", {"group": "b"})
    client.crash()
    assert client.get(queue, no_ack=True).body == b"b1"
    client.crash(down_for=HOUR)
    assert client.collect(queue, backlog) == numbers(backlog)


@pytest.mark.parametrize("reason", ["rejected", "delivery_limit"])
def test_a_dead_letter_lets_its_group_move_on_even_if_it_is_held(client, maybe_crash, reason):
    full = client.queue(room_for(1))
    client.put(full, "0")
    queue = client.queue_dying_into(full, {**GROUPED, "x-delivery-limit": 0})
    client.put_all(queue, ["a1", "a2"], in_group)
    (message,) = available(client, queue).values()
    client.reject(message.tag, requeue=reason == "delivery_limit")
    maybe_crash()
    client.holds(queue, ["a2"])
    assert deaths(client.holds(full, ["0", "a1"])[1]) == [(queue, reason, 1)]


def test_a_redriven_message_joins_the_end_of_its_group(client):
    queue = grouped(client, "a1 a2 a3", {"x-delivery-limit": 0})
    client.give_back(queue)
    (second,) = available(client, queue).values()
    assert client.redrive(PARKED) == 1
    assert client.get(queue) is None
    client.ack(second.tag)
    client.holds(queue, ["a3", "a1"])


def test_a_redrive_out_of_a_grouped_queue_takes_whole_groups_in_order(client):
    dead = client.queue(GROUPED)
    queue = client.queue_dying_into(dead)
    client.bury(queue, ["a1", "a2", "a3"], in_group)
    (head,) = available(client, dead).values()
    client.nack(head.tag, requeue=True)
    client.sync()
    assert client.redrive(dead) == 3
    client.holds(queue, ["a1", "a2", "a3"])
    client.put(dead, "a4", in_group("a4"))
    client.holds(dead, ["a4"])


def test_messages_behind_a_busy_head_are_counted(client, maybe_crash):
    queue = grouped(client, "a1 a2 a3", SLOW_RETRY)
    client.give_back(queue)
    assert client.get(queue) is None
    maybe_crash()
    assert client.ready(queue) == 2
    client.shows(queue, messages_ready=2, messages_delayed=1)


def test_a_purge_frees_a_waiting_group_but_not_one_that_is_out(client, maybe_crash):
    queue, holder = grouped(client, "a1 a2 b1 b2 c1 c2", SLOW_RETRY), client.another()
    client.give_back(queue)
    client.sync()
    heads = available(holder, queue)
    holder.ack(heads["c1"].tag)
    holder.call("queue.purge", queue=queue)
    client.put_all(queue, ["a3", "b3", "c3"], in_group)
    client.holds(queue, ["a3", "c3"])
    holder.ack(heads["b1"].tag)
    holder.close()
    maybe_crash()
    client.holds(queue, ["b3"])


def test_a_head_that_was_out_during_a_purge_is_still_first_after_a_crash(client):
    queue = grouped(client, "a1 a2")
    available(client, queue)
    client.call("queue.purge", queue=queue)
    client.put(queue, "a3", in_group("a3"))
    client.crash()
    assert list(available(client, queue)) == ["a1"]
    client.ack(0, multiple=True)
    client.holds(queue, ["a3"])


def test_groups_go_with_their_queue(client):
    queue = grouped(client, "a1 a2")
    (old,) = available(client, queue).values()
    client.call("queue.delete", queue=queue)
    grouped(client, "a3 a4", name=queue)
    assert list(available(client, queue)) == ["a3"]
    client.ack(old.tag)
    assert client.get(queue) is None


def test_expiry_of_a_head_or_a_follower_does_not_stall_the_group(client):
    queue, dead = client.dead_lettering_queue({**GROUPED, **SLOW_RETRY})
    client.put_all(queue, ["a1", "a2"], in_group, expiration=str(HOUR // 2))
    client.put(queue, "a3", in_group("a3"))
    client.give_back(queue)
    assert client.get(queue) is None
    client.crash(down_for=HOUR)
    client.holds(queue, ["a3"])
    client.holds(dead, ["a1", "a2"])


def test_a_length_limit_refuses_the_backlog_of_a_busy_group(client):
    queue = grouped(client, "a1 a2", room_for(2))
    available(client, queue)
    assert [client.offer(queue, text, in_group(text)) for text in ("a3", "a4")] == ["ack", "nack"]


def test_drop_head_bounds_the_backlog_of_a_busy_group(client):
    queue, dead = client.dead_lettering_queue({**GROUPED, "x-max-length": 2})
    client.put(queue, "a1", in_group("a1"))
    first = client.fetch(queue)
    for text in ("a2", "a3", "a4", "a5"):
        client.put(queue, text, in_group(text))
        assert client.get(queue) is None
    client.wait_ready(queue, 2)
    client.ack(first.tag)
    client.holds(queue, ["a4", "a5"])
    client.holds(dead, ["a2", "a3"])


def test_a_transient_queue_keeps_its_groups_in_order(client):
    queue = client.queue({**GROUPED, "x-delayed-retry-min": 20}, durable=False)
    client.put_all(queue, ["a1", "a2", "a3"], in_group, delivery_mode=1)
    client.give_back(queue)
    client.holds(queue, ["a1", "a2", "a3"])


def test_a_large_shared_body_waits_its_turn_intact(client):
    queue, other = grouped(client, "a1"), client.queue()
    client.put("", LARGE_BODY, {"group": "a"}, exchange=client.fanout(queue, other))
    available(client, queue)
    client.fetch(other, no_ack=True)
    client.crash()
    assert [message.body for message in client.drain(queue)] == [b"a1", LARGE_BODY]


@pytest.mark.parametrize("seed", range(3))
def test_order_holds_through_random_returns_publishes_and_crashes(client, seed):
    dice, queue = random.Random(seed), client.queue({**GROUPED, "x-delayed-retry-min": 2})
    pending, out, serial = defaultdict(list), [], 0
    for step in range(1, 801):
        roll = dice.random()
        if step % 200 == 0:
            client.crash()
            out = []
        elif roll < 0.3:
            serial += 1
            text = f"{dice.choice('aaabbcdef')}{serial}"
            client.publish(queue, text, headers=in_group(text))
            pending[text[0]].append(text)
        elif roll < 0.7 and (message := client.get(queue)):
            text = message.body.decode()
            assert text == pending[text[0]][0] and text not in bodies(out)
            out.append(message)
        elif out:
            message = out.pop(dice.randrange(len(out)))
            if dice.random() < 0.3:
                client.nack(message.tag, requeue=True)
            else:
                client.ack(message.tag)
                pending[chr(message.body[0])].pop(0)
    client.reopen()
    rest = client.collect(queue, sum(map(len, pending.values())))
    assert {group: [text for text in rest if text[0] == group] for group in pending} == pending
