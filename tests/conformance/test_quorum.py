import pytest

from support.harness import deaths

pytestmark = pytest.mark.extensions

QUORUM = {"x-queue-type": "quorum"}


@pytest.mark.parametrize(
    "flags, word",
    [
        ({}, "non-durable"),
        ({"durable": True, "exclusive": True}, "exclusive-owner"),
        ({"durable": True, "auto_delete": True}, "auto-delete"),
    ],
    ids=["transient", "exclusive", "auto-delete"],
)
def test_refused_flags(ch, flags, word):
    with ch.refused(406, "queue.declare", f"invalid property '{word}'"):
        ch.queue(QUORUM, **flags)


def test_needs_a_name(ch):
    with ch.refused(406, "queue.declare", "Cannot declare a server-named queue"):
        ch.queue(QUORUM, name="", durable=True)


@pytest.mark.parametrize("key, value", [("x-max-priority", 5), ("x-queue-mode", "lazy")])
def test_classic_only_arguments(ch, key, value):
    with ch.refused(406, "queue.declare", f"invalid arg '{key}'"):
        ch.quorum_queue({key: value})


def test_redeclare_must_name_the_type(ch):
    queue = ch.quorum_queue()
    ch.queue(QUORUM, name=queue, durable=True)
    with ch.refused(406, "queue.declare", "inequivalent arg 'x-queue-type'"):
        ch.queue(name=queue, durable=True)


def test_confirmed_messages_are_delivered_in_order(ch):
    queue = ch.quorum_queue()
    ch.call("confirm.select")
    ch.fill(queue, "abc")
    assert ch.confirms(3) == ["ack"] * 3
    ch.holds(queue, "abc")


def test_delivery_count_appears_on_redelivery(ch):
    queue = ch.quorum_queue()
    ch.publish(queue, "a")
    ch.consume(queue)
    message = ch.delivery()
    assert "x-delivery-count" not in message.headers
    for count in (1, 2):
        ch.reject(message.tag, requeue=True)
        message = ch.delivery()
        assert message.redelivered and message.headers["x-delivery-count"] == count
        assert message.headers.kinds["x-delivery-count"] == "l"


@pytest.mark.parametrize(
    "arguments, deliveries", [({"x-delivery-limit": 2}, 3), ({}, 21)], ids=["2", "default"]
)
def test_delivery_limit_dead_letters(ch, arguments, deliveries):
    queue, dead = ch.dead_lettering_queue({**QUORUM, **arguments}, durable=True)
    ch.publish(queue, "a")
    ch.consume(queue)
    for _ in range(deliveries):
        ch.reject(ch.delivery().tag, requeue=True)
    assert deaths(ch.fetch(dead)) == [(queue, "delivery_limit", 1)]
    ch.quiet()


def test_global_prefetch_is_not_implemented(conn, ch, broker):
    queue = ch.quorum_queue()
    ch.qos(1, is_global=True)
    with conn.refused(
        540,
        "basic.consume",
        f"queue '{queue}' in vhost '{broker.vhost}' does not support global qos",
    ):
        ch.consume(queue)
