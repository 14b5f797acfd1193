import pytest

from support.harness import eventually

pytestmark = pytest.mark.core


def test_predeclared_exchanges(ch):
    for name, type in {
        "amq.direct": "direct",
        "amq.fanout": "fanout",
        "amq.topic": "topic",
        "amq.headers": "headers",
        "amq.match": "headers",
    }.items():
        ch.call("exchange.declare", exchange=name, passive=True)
        ch.exchange(type, name=name, durable=True)


def test_new_exchange_may_not_start_with_amq(ch, names):
    names.exchanges.append("amq.conformance")
    with ch.refused(
        403, "exchange.declare", "exchange name 'amq.conformance' contains reserved prefix 'amq.*'"
    ):
        ch.exchange(name="amq.conformance")


def test_amq_exchange_may_not_be_deleted(ch):
    with ch.refused(403, "exchange.delete", "deletion of system exchange 'amq.conformance'"):
        ch.call("exchange.delete", exchange="amq.conformance")


@pytest.mark.parametrize("method", ["exchange.declare", "exchange.delete", "queue.bind"])
def test_default_exchange_is_off_limits(ch, method):
    fields = {
        "exchange.declare": {"type": "direct", "durable": True},
        "queue.bind": {"queue": ch.queue()},
    }
    with ch.refused(403, method, "operation not permitted on the default exchange"):
        ch.call(method, exchange="", **fields.get(method, {}))


def test_passive_declare_of_a_missing_exchange(ch, names, broker):
    name = names.exchange()
    with ch.refused(404, "exchange.declare", f"no exchange '{name}' in vhost '{broker.vhost}'"):
        ch.exchange(name=name, passive=True)


def test_passive_declare_looks_only_at_the_name(ch):
    ch.exchange("nonsense", name=ch.exchange("topic"), passive=True, durable=True, internal=True)


def test_redeclaring_keeps_bindings(ch):
    exchange = ch.exchange("fanout")
    queue = ch.bound_queue(exchange)
    ch.exchange("fanout", name=exchange)
    ch.publish("", "a", exchange)
    ch.holds(queue, "a")


@pytest.mark.parametrize(
    "field, value, detail",
    [
        ("type", "topic", "received 'topic' but current is 'direct'"),
        ("durable", True, "received 'true' but current is 'false'"),
        ("auto_delete", True, "received 'true' but current is 'false'"),
        ("internal", True, "received 'true' but current is 'false'"),
    ],
    ids=["type", "durable", "auto_delete", "internal"],
)
def test_inequivalent_redeclare(ch, broker, field, value, detail):
    name = ch.exchange()
    text = f"inequivalent arg '{field}' for exchange '{name}' in vhost '{broker.vhost}': {detail}"
    with ch.refused(406, "exchange.declare", text):
        ch.exchange(name=name, **{field: value})


def test_unknown_type(ch):
    with ch.refused(406, "exchange.declare", "unknown exchange type 'x-conformance'"):
        ch.exchange("x-conformance")


def test_delete_is_idempotent_and_removes_bindings(conn, ch):
    exchange = ch.exchange("fanout")
    queue = ch.bound_queue(exchange)
    ch.call("exchange.delete", exchange=exchange)
    ch.call("exchange.delete", exchange=exchange)
    assert not conn.has_exchange(exchange)
    ch.publish("", "a", ch.exchange("fanout", name=exchange))
    ch.holds(queue, [])


def test_delete_if_unused(conn, ch, broker):
    exchange = ch.exchange()
    queue = ch.bound_queue(exchange)
    with ch.refused(
        406, "exchange.delete", f"exchange '{exchange}' in vhost '{broker.vhost}' in use"
    ):
        ch.call("exchange.delete", exchange=exchange, if_unused=True)
    ch = conn.channel()
    ch.unbind(queue, exchange)
    ch.call("exchange.delete", exchange=exchange, if_unused=True)
    assert not conn.has_exchange(exchange)


def test_auto_delete_follows_the_last_binding(conn, ch):
    exchange = ch.exchange(auto_delete=True)
    first, second = ch.bound_queue(exchange), ch.bound_queue(exchange)
    ch.unbind(first, exchange)
    assert conn.has_exchange(exchange)
    ch.call("queue.delete", queue=second)
    eventually(lambda: conn.has_exchange(exchange), False)


def test_internal_exchange_refuses_publishes(ch):
    exchange = ch.exchange(internal=True)
    with ch.refused(403, "basic.publish", f"cannot publish to internal exchange '{exchange}'"):
        ch.publish("", "a", exchange)


def test_bind_to_a_missing_exchange(ch, names):
    queue, exchange = ch.queue(), names.exchange()
    with ch.refused(404, "queue.bind", f"no exchange '{exchange}'"):
        ch.bind(queue, exchange)


def test_bind_of_a_missing_queue(ch, names):
    queue, exchange = names.queue(), ch.exchange()
    with ch.refused(404, "queue.bind", f"no queue '{queue}'"):
        ch.bind(queue, exchange)


def test_unbind_succeeds_whatever_is_missing(ch, names):
    queue, exchange = ch.queue(), ch.exchange()
    ch.unbind(queue, exchange, "never bound")
    ch.unbind(names.queue(), exchange)
    ch.unbind(queue, names.exchange())
