"""Which exchanges, queues and bindings come back after kill -9."""

import pytest

from support.harness import bodies, eventually
from support.traffic import numbers, store, texts_in


@pytest.fixture
def ch(dassie):
    return dassie.channel()


def test_only_what_is_durable_and_shared_comes_back(dassie, ch):
    queues = [ch.queue(), ch.queue(durable=True, exclusive=True), ch.queue(durable=True)]
    exchanges = [ch.exchange(), ch.exchange(durable=True)]
    for queue in queues:
        store(ch.conn, queue, "a")

    conn = dassie.restart().connect()
    assert [conn.has_queue(queue) for queue in queues] == [False, False, True]
    assert [conn.has_exchange(exchange) for exchange in exchanges] == [False, True]


@pytest.mark.parametrize(
    "kind, key, arguments, hit, miss",
    [
        ("direct", "k", None, {"key": "k"}, {"key": "other"}),
        ("topic", "a.*.#", None, {"key": "a.b.c.d"}, {"key": "a"}),
        (
            "headers",
            "",
            {"x-match": "all", "a": 1, "b": "two"},
            {"key": "", "headers": {"a": 1, "b": "two"}},
            {"key": "", "headers": {"a": 1}},
        ),
    ],
    ids=["direct", "topic", "headers"],
)
def test_a_binding_routes_as_before_and_can_be_removed(dassie, ch, kind, key, arguments, hit, miss):
    exchange, queue = ch.exchange(kind, durable=True), ch.queue(durable=True)
    ch.bind(queue, exchange, key, arguments)

    ch = dassie.restart().channel()
    ch.publish(body="hit", exchange=exchange, **hit)
    ch.publish(body="miss", exchange=exchange, **miss)
    ch.holds(queue, ["hit"])
    ch.unbind(queue, exchange, key, arguments)

    ch = dassie.restart().channel()
    ch.publish(body="hit", exchange=exchange, **hit)
    ch.holds(queue, [])


def test_bindings_that_differ_only_in_arguments_stay_apart(dassie, ch):
    queue = ch.queue(durable=True)
    for colour in ("red", "green", "blue"):
        ch.bind(queue, "amq.headers", arguments={"colour": colour})
    ch.unbind(queue, "amq.headers", arguments={"colour": "green"})

    ch = dassie.restart().channel()
    for colour in ("red", "green", "blue"):
        ch.publish("", colour, "amq.headers", headers={"colour": colour})
    ch.holds(queue, ["red", "blue"])


def test_a_binding_between_exchanges_routes_as_before_and_can_be_removed(dassie, ch):
    outer, inner = ch.exchange("topic", durable=True), ch.exchange("fanout", durable=True)
    queue = ch.queue(durable=True)
    ch.bind(queue, inner)
    ch.link(outer, inner, "a.*")
    ch.link(outer, inner, "b.*")
    ch.call("exchange.unbind", source=outer, destination=inner, routing_key="b.*")

    ch = dassie.restart().channel()
    for key in ("a.1", "b.1", "c.1"):
        ch.publish(key, key, outer)
    ch.holds(queue, ["a.1"])


def test_an_exchange_keeps_its_type_flags_and_alternate(dassie, ch):
    queue = ch.queue(durable=True)
    ch.bind(queue, ch.exchange("fanout", name="rest", durable=True, internal=True))
    exchange = ch.exchange("topic", {"alternate-exchange": "rest"}, durable=True)

    conn = dassie.restart().connect()
    store(conn, "unbound", "a", exchange=exchange)
    assert texts_in(conn, queue) == ["a"]
    ch = conn.channel()
    with ch.refused(403, "basic.publish", "cannot publish to internal exchange"):
        ch.publish("", "a", "rest")
    ch = conn.channel()
    with ch.refused(406, "exchange.declare", "inequivalent arg 'type'"):
        ch.exchange("direct", {"alternate-exchange": "rest"}, name=exchange, durable=True)


def test_a_consistent_hash_sends_each_key_where_it_went_before(dassie, ch):
    exchange = ch.exchange("x-consistent-hash", durable=True)
    weights = {"c": "3", "gone": "7", "a": "10", "b": "5"}
    for queue, weight in weights.items():
        ch.bind(ch.queue(name=queue, durable=True), exchange, weight)
    ch.call("queue.delete", queue="gone")

    def spread(channel):
        for key in numbers(200):
            channel.publish(key, key, exchange)
        eventually(lambda: sum(channel.inspect(queue).message_count for queue in "abc"), 200)
        return [bodies(channel.drain(queue)) for queue in "abc"]

    before = spread(ch)
    assert all(before) and spread(dassie.restart().channel()) == before


def test_a_deleted_queue_stays_gone_and_its_namesake_inherits_nothing(dassie, ch):
    for name in ("gone", "reborn"):
        ch.bind(ch.queue(name=name, durable=True), "amq.fanout")
        store(ch.conn, name, ["old"])
        ch.call("queue.delete", queue=name)

    ch = dassie.restart().channel()
    assert not ch.conn.has_queue("gone")
    store(ch.conn, ch.queue(name="reborn", durable=True), ["new"])

    conn = dassie.restart().connect()
    store(conn, "", ["by the old binding"], exchange="amq.fanout")
    assert texts_in(conn, "reborn") == ["new"]


@pytest.mark.parametrize("durable", [True, False], ids=["deleted", "transient"])
def test_the_namesake_of_a_lost_exchange_has_no_bindings(dassie, ch, durable):
    exchange, queue = ch.exchange("fanout", durable=durable), ch.queue(durable=True)
    ch.bind(queue, exchange)
    ch.link("amq.fanout", exchange)
    if durable:
        ch.call("exchange.delete", exchange=exchange)

    ch = dassie.restart().channel()
    assert not ch.conn.has_exchange(exchange)
    ch.exchange("fanout", name=exchange, durable=True)

    ch = dassie.restart().channel()
    downstream = ch.bound_queue(exchange)
    ch.publish("", "direct", exchange)
    ch.publish("", "by the old link", "amq.fanout")
    ch.holds(downstream, ["direct"])
    ch.holds(queue, [])


def test_auto_delete_still_follows_the_last_consumer_and_binding(dassie, ch):
    exchange = ch.exchange(durable=True, auto_delete=True)
    queue = ch.queue(durable=True, auto_delete=True)
    ch.bind(queue, exchange)

    ch = dassie.restart().channel()
    ch.cancel(ch.consume(queue))
    eventually(lambda: (ch.conn.has_queue(queue), ch.conn.has_exchange(exchange)), (False, False))
    ch.queue(name="a later commit", durable=True)

    conn = dassie.restart().connect()
    assert not conn.has_queue(queue) and not conn.has_exchange(exchange)


def test_names_that_are_odd_or_prefixes_of_each_other_stay_apart(dassie, ch):
    names = ["q", "q.", "q/", "Q", "../q", "q q", "żółw", "q" * 255]
    for name in names:
        ch.bind(ch.queue(name=name, durable=True), "amq.direct", name)
        store(ch.conn, name, [name])
    ch.call("queue.delete", queue=names.pop(0))

    conn = dassie.restart().connect()
    for name in names:
        store(conn, name, ["bound"], exchange="amq.direct")
        assert texts_in(conn, name) == [name, "bound"]
