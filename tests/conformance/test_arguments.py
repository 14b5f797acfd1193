import pytest

from support.wire import Field

pytestmark = pytest.mark.extensions


@pytest.mark.parametrize(
    "key, value",
    [
        ("x-message-ttl", -1),
        ("x-message-ttl", "1000"),
        ("x-message-ttl", 1000.0),
        ("x-expires", 0),
        ("x-max-length", -1),
        ("x-max-length-bytes", "10"),
        ("x-max-priority", 256),
        ("x-overflow", "drop-tail"),
        ("x-queue-mode", "eager"),
        ("x-single-active-consumer", 1),
        ("x-dead-letter-routing-key", "without-an-exchange"),
    ],
)
def test_invalid_queue_argument(conn, ch, names, key, value):
    name = names.queue()
    with ch.refused(406, "queue.declare", f"invalid arg '{key}' for queue '{name}'"):
        ch.queue({key: value}, name=name)
    assert not conn.has_queue(name)


def test_unknown_queue_type(ch):
    with ch.refused(406, "queue.declare"):
        ch.queue({"x-queue-type": "conformance"}, durable=True)


def test_dead_letter_exchange_must_be_a_string(ch):
    with ch.refused(
        406, "queue.declare", "invalid type 'signedint' for arg 'x-dead-letter-exchange'"
    ):
        ch.queue({"x-dead-letter-exchange": 1})


def test_integer_widths_are_equivalent(ch):
    queue = ch.queue({"x-max-length": Field("b", 2)})
    for kind in "BsuIil":
        ch.queue({"x-max-length": Field(kind, 2)}, name=queue)
    ch.fill(queue, "abc")
    ch.holds(queue, "bc")


@pytest.mark.parametrize(
    "before, after, detail",
    [
        (1000, 2000, "received '2000' but current is '1000'"),
        (None, 1000, "received the value '1000' of type 'signedint' but current is none"),
        (1000, None, "received none but current is the value '1000' of type 'signedint'"),
    ],
    ids=["changed", "added", "removed"],
)
def test_inequivalent_argument(ch, broker, before, after, detail):
    queue = ch.queue(before and {"x-message-ttl": before})
    text = (
        f"inequivalent arg 'x-message-ttl' for queue '{queue}' in vhost '{broker.vhost}': {detail}"
    )
    with ch.refused(406, "queue.declare", text):
        ch.queue(after and {"x-message-ttl": after}, name=queue)


def test_inequivalent_integers_of_two_widths_are_quoted_without_their_types(ch, broker):
    queue = ch.queue({"x-max-length": Field("I", 100_000)})
    text = f"inequivalent arg 'x-max-length' for queue '{queue}' in vhost '{broker.vhost}': "
    with ch.refused(406, "queue.declare", text + "received '5' but current is '100000'"):
        ch.queue({"x-max-length": Field("s", 5)}, name=queue)
