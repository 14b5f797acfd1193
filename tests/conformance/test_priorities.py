import pytest

from support.harness import bodies

pytestmark = pytest.mark.extensions


def publish_all(ch, queue, **priorities):
    for body, priority in priorities.items():
        ch.publish(queue, body, **({} if priority is None else {"priority": priority}))


def test_highest_first_and_in_order_within_a_level(ch):
    queue = ch.queue({"x-max-priority": 5})
    publish_all(ch, queue, a=0, b=5, c=None, d=3, e=5, f=0)
    ch.holds(queue, "bedacf")


def test_priority_above_the_maximum_ranks_as_the_maximum(ch):
    queue = ch.queue({"x-max-priority": 2})
    publish_all(ch, queue, a=1, b=2, c=200, d=2)
    assert ch.holds(queue, "bcda")[1].props["priority"] == 200


def test_plain_queue_ignores_priority(ch):
    queue = ch.queue()
    publish_all(ch, queue, a=1, b=9)
    ch.holds(queue, "ab")


def test_urgent_message_overtakes_a_consumers_backlog(ch):
    queue = ch.queue({"x-max-priority": 9})
    ch.qos(1)
    ch.consume(queue)
    publish_all(ch, queue, a=1, b=1, c=9)
    ch.wait_ready(queue, 2)
    ch.ack(ch.delivery().tag)
    assert bodies(ch.exactly(1)) == ["c"]
