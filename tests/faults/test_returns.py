"""A message that keeps coming back is never lost without a limit that says so."""

import pytest

from support.harness import deaths
from support.traffic import store


def test_a_plain_queue_keeps_a_message_however_often_it_is_requeued(ch):
    queue, dead = ch.dead_lettering_queue(durable=True)
    store(ch.conn, queue, "a")
    for _ in range(100):
        ch.reject(ch.fetch(queue).tag, requeue=True)
    ch.holds(queue, "a")
    ch.holds(dead, [])


@pytest.mark.parametrize("how", ["reject", "nack", "multiple"])
def test_every_kind_of_return_counts_toward_a_quorum_queues_limit_across_a_kill(dassie, how):
    ch = dassie.channel()
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": ch.queue(durable=True)}
    queue = ch.quorum_queue({"x-delivery-limit": 4, **to_dead})
    store(ch.conn, queue, "a")
    for delivery in range(5):
        if delivery == 2:
            ch.close()
            ch = dassie.restart().channel()
        tag = ch.fetch(queue).tag
        if how == "reject":
            ch.reject(tag, requeue=True)
        else:
            ch.nack(tag, multiple=how == "multiple", requeue=True)
    assert deaths(ch.fetch(to_dead["x-dead-letter-routing-key"])) == [(queue, "delivery_limit", 1)]
    assert ch.get(queue) is None


def test_a_return_does_not_bring_back_what_was_purged_behind_it(conn, ch):
    queue = ch.queue({"x-queue-mode": "lazy"}, durable=True)
    store(conn, queue, ["held"])
    store(conn, queue, ["purged"] * 3)
    held = ch.fetch(queue)
    ch.call("queue.purge", queue=queue)
    ch.nack(held.tag, requeue=True)
    ch.inspect(queue)
    # A lazy queue lets go of what it can when its last consumer leaves, and this one has no credit.
    ch.qos(1, is_global=True)
    other = ch.queue()
    ch.publish(other, "takes the credit")
    ch.consume(other)
    ch.delivery()
    ch.cancel(ch.consume(queue))
    ch.publish(queue, "after", delivery_mode=2)
    ch.holds(queue, ["held", "after"])
