import time

import pytest

from support.harness import deaths, eventually

pytestmark = pytest.mark.extensions


def test_queue_ttl_expires_messages_unprompted(ch):
    queue, dead = ch.dead_lettering_queue({"x-message-ttl": 300})
    started = time.monotonic()
    ch.publish(queue, "a")
    message = ch.fetch(dead)
    assert time.monotonic() - started > 0.25
    assert deaths(message) == [(queue, "expired", 1)]
    assert "original-expiration" not in message.headers["x-death"][0]
    assert ch.get(queue) is None


def test_expiration_moves_into_x_death(ch):
    queue, dead = ch.dead_lettering_queue()
    ch.publish(queue, "a", expiration="50")
    message = ch.fetch(dead)
    assert "expiration" not in message.props
    assert message.headers["x-death"][0]["original-expiration"] == "50"


@pytest.mark.parametrize("queue_ttl, expiration", [(50, "600000"), (600000, "50")])
def test_the_lower_ttl_wins(ch, queue_ttl, expiration):
    queue, dead = ch.dead_lettering_queue({"x-message-ttl": queue_ttl})
    ch.publish(queue, "a", expiration=expiration)
    ch.holds(dead, "a")


def test_expired_message_behind_a_live_one_is_never_delivered(ch):
    queue, dead = ch.dead_lettering_queue()
    ch.publish(queue, "live")
    ch.publish(queue, "stale", expiration="1")
    ch.quiet()
    ch.holds(queue, ["live"])
    ch.holds(dead, ["stale"])


def test_ttl_zero_reaches_only_a_waiting_consumer(ch):
    queue, dead = ch.dead_lettering_queue({"x-message-ttl": 0})
    ch.publish(queue, "missed")
    ch.holds(dead, ["missed"])
    ch.consume(queue)
    ch.publish(queue, "caught")
    assert ch.delivery().body == b"caught"


def test_unacked_message_expires_only_once_requeued(ch):
    queue, dead = ch.dead_lettering_queue({"x-message-ttl": 100})
    consumer = ch.consume(queue)
    ch.publish(queue, "a")
    held = ch.delivery()
    ch.cancel(consumer)
    ch.stays_empty(dead)
    ch.reject(held.tag, requeue=True)
    assert deaths(ch.fetch(dead)) == [(queue, "expired", 1)]


@pytest.mark.parametrize("expiration", ["soon", "-1", "1.5", ""], ids=repr)
def test_invalid_expiration(ch, expiration):
    queue = ch.queue()
    with ch.refused(406, "basic.publish", f"invalid expiration '{expiration}'"):
        ch.publish(queue, "a", expiration=expiration)


def test_unused_queue_expires_without_dead_lettering(conn, ch):
    queue, dead = ch.dead_lettering_queue({"x-expires": 500})
    ch.call("confirm.select")

    def gone():  # a passive declare would count as use; a publish does not
        ch.publish(queue, "a", mandatory=True)
        return ch.take().name == "basic.return"

    eventually(gone, True)
    assert not conn.has_queue(queue)
    conn.channel().stays_empty(dead)


def test_consumer_keeps_a_queue_from_expiring(conn, ch):
    queue = ch.queue({"x-expires": 1500})
    ch.consume(queue)
    conn.listen(2.5)
    assert ch.inspect(queue).consumer_count == 1


def test_cycle_of_expiries_is_cut(ch, names):
    exchange, first, second = ch.exchange(), names.queue(), names.queue()
    witness = ch.queue()
    for queue, onward in ((first, second), (second, first)):
        arguments = {
            "x-message-ttl": 10,
            "x-dead-letter-exchange": exchange,
            "x-dead-letter-routing-key": onward,
        }
        ch.bind(ch.queue(arguments, name=queue), exchange, queue)
        ch.bind(witness, exchange, queue)
    ch.publish(first, "a")
    assert deaths(ch.fetch(witness)) == [(first, "expired", 1)]
    assert deaths(ch.fetch(witness)) == [(second, "expired", 1), (first, "expired", 1)]
    ch.stays_empty(witness)


def test_retry_loop_with_a_rejection_is_not_a_cycle(ch, names):
    work, wait = names.queue(), names.queue()
    ch.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait}, name=work)
    ch.queue(
        {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": work, "x-message-ttl": 20},
        name=wait,
    )
    ch.publish(work, "a")
    for _ in range(3):
        ch.reject(ch.fetch(work).tag)
    assert deaths(ch.fetch(work)) == [(wait, "expired", 3), (work, "rejected", 3)]


def test_an_expiration_with_a_unit_is_refused_for_that_unit(ch):
    with ch.refused(406, "basic.publish", "invalid expiration '5s': {leftover_string,\"s\"}"):
        ch.publish(ch.queue(), "a", expiration="5s")
