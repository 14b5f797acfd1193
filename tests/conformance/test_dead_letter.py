import time

import pytest

from support.harness import deaths

pytestmark = pytest.mark.core


def test_x_death_shape(ch):
    exchange = ch.exchange()
    queue, dead = ch.dead_lettering_queue()
    ch.bind(queue, exchange, "k")
    ch.publish("k", "a", exchange)
    ch.reject(ch.fetch(queue).tag)
    headers = ch.fetch(dead).headers
    assert headers.kinds["x-death"] == "A" and headers["x-death"].kinds == ["F"]
    (entry,) = headers["x-death"]
    assert entry.kinds == {
        "count": "l",
        "reason": "S",
        "queue": "S",
        "time": "T",
        "exchange": "S",
        "routing-keys": "A",
    }
    assert entry["routing-keys"].kinds == ["S"]
    assert abs(entry.pop("time") - time.time()) < 300
    assert entry == {
        "count": 1,
        "reason": "rejected",
        "queue": queue,
        "exchange": exchange,
        "routing-keys": ["k"],
    }


def test_first_and_last_death_headers(ch):
    second, dead = ch.dead_lettering_queue()
    between = ch.exchange("fanout")
    ch.bind(second, between)
    first = ch.queue({"x-dead-letter-exchange": between})
    ch.publish(first, "a")
    ch.reject(ch.fetch(first).tag)
    ch.reject(ch.fetch(second).tag)
    message = ch.fetch(dead)
    assert deaths(message) == [(second, "rejected", 1), (first, "rejected", 1)]
    del message.headers["x-death"]
    assert message.headers == {
        "x-first-death-queue": first,
        "x-first-death-reason": "rejected",
        "x-first-death-exchange": "",
        "x-last-death-queue": second,
        "x-last-death-reason": "rejected",
        "x-last-death-exchange": between,
    }
    assert {message.headers.kinds[key] for key in message.headers} == {"S"}


def test_dead_letter_keeps_key_body_and_properties(ch):
    exchange = ch.exchange("fanout")
    dead, queue = ch.bound_queue(exchange), ch.queue({"x-dead-letter-exchange": exchange})
    properties = {
        "content_type": "text/plain",
        "delivery_mode": 2,
        "priority": 3,
        "message_id": "m",
    }
    ch.publish(queue, "a", headers={"mine": 1}, **properties)
    ch.reject(ch.fetch(queue).tag, requeue=True)
    ch.reject(ch.fetch(queue).tag)
    (message,) = ch.holds(dead, "a")
    assert (message.exchange, message.routing_key, message.redelivered) == (exchange, queue, False)
    assert message.props.pop("headers")["mine"] == 1
    assert message.props == properties


def test_dead_letter_routing_key_replaces_the_original(ch):
    dead = ch.queue()
    queue = ch.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    ch.publish(queue, "a")
    ch.reject(ch.fetch(queue).tag)
    message = ch.fetch(dead)
    assert (message.exchange, message.routing_key) == ("", dead)
    assert message.headers["x-death"][0]["routing-keys"] == [queue]


def test_repeated_death_raises_the_count(ch):
    queue = ch.queue({"x-dead-letter-exchange": ""})
    ch.publish(queue, "a")
    for _ in range(3):
        ch.reject(ch.fetch(queue).tag)
    assert deaths(ch.fetch(queue)) == [(queue, "rejected", 3)]


def test_x_death_sent_by_a_publisher_is_replaced_not_counted_on(ch):
    queue, dead = ch.dead_lettering_queue()
    ch.publish(
        queue, "a", headers={"x-death": [{"queue": queue, "reason": "rejected", "count": 5}]}
    )
    ch.reject(ch.fetch(queue).tag)
    assert deaths(ch.fetch(dead)) == [(queue, "rejected", 1)]


def test_nack_multiple_dead_letters_in_order(ch):
    queue, dead = ch.dead_lettering_queue()
    ch.fill(queue, "abc")
    ch.consume(queue)
    ch.nack(ch.deliveries(3)[-1].tag, multiple=True)
    ch.holds(dead, "abc")


def test_ack_purge_and_delete_do_not_dead_letter(ch):
    queue, dead = ch.dead_lettering_queue()
    ch.fill(queue, "ab")
    ch.ack(ch.fetch(queue).tag)
    ch.call("queue.purge", queue=queue)
    ch.publish(queue, "c")
    ch.call("queue.delete", queue=queue)
    ch.stays_empty(dead)


def test_missing_dead_letter_exchange_drops_until_it_exists(ch, names):
    exchange = names.exchange()
    queue = ch.queue({"x-dead-letter-exchange": exchange})
    ch.publish(queue, "lost")
    ch.reject(ch.fetch(queue).tag)
    ch.stays_empty(queue)
    dead = ch.bound_queue(ch.exchange("fanout", name=exchange))
    ch.publish(queue, "kept")
    ch.reject(ch.fetch(queue).tag)
    ch.holds(dead, ["kept"])
