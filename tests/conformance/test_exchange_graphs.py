"""Alternate exchanges and exchange-to-exchange bindings."""

import pytest

from support.harness import eventually

pytestmark = pytest.mark.extensions


def test_alternate_exchange_gets_only_unroutable_messages(ch):
    alternate = ch.exchange("fanout")
    exchange = ch.exchange("direct", {"alternate-exchange": alternate})
    routed, rest = ch.bound_queue(exchange, "k"), ch.bound_queue(alternate)
    ch.publish("k", "a", exchange)
    ch.publish("other", "b", exchange, mandatory=True)
    ch.holds(routed, "a")
    (message,) = ch.holds(rest, "b")
    assert (message.exchange, message.routing_key) == (exchange, "other")
    ch.quiet()


def test_missing_alternate_exchange_leaves_the_message_unroutable(ch, names):
    exchange = ch.exchange("direct", {"alternate-exchange": names.exchange()})
    ch.publish("k", "a", exchange, mandatory=True)
    assert ch.expect("basic.return").code == 312


def test_alternate_exchanges_chain_and_may_form_a_cycle(ch, names):
    ring = [names.exchange() for _ in range(3)]
    for name, alternate in zip(ring, ring[1:] + ring[:1], strict=True):
        ch.exchange("direct", {"alternate-exchange": alternate}, name=name)
    queue = ch.bound_queue(ring[2], "k")
    ch.publish("k", "a", ring[0], mandatory=True)
    ch.publish("other", "b", ring[0], mandatory=True)
    assert ch.expect("basic.return").body == b"b"
    ch.holds(queue, "a")


def test_alternate_exchange_counts_for_equivalence(ch):
    exchange = ch.exchange("direct", {"alternate-exchange": "amq.fanout"})
    with ch.refused(406, "exchange.declare", "inequivalent arg 'alternate-exchange'"):
        ch.exchange(name=exchange)


def test_message_passes_each_exchanges_own_matching(ch):
    source, inner = ch.exchange("topic"), ch.exchange("direct", internal=True)
    ch.link(source, inner, "a.*")
    queue = ch.bound_queue(inner, "a.b")
    ch.bind(queue, inner, "z.b")
    for key in ("a.b", "a.c", "z.b"):
        ch.publish(key, key, source)
    assert ch.holds(queue, ["a.b"])[0].exchange == source


def test_binding_cycle_delivers_one_copy(ch):
    ring, queue = [ch.exchange("fanout") for _ in range(3)], ch.queue()
    for source, destination in zip(ring, ring[1:] + ring[:1], strict=True):
        ch.link(source, destination)
        ch.bind(queue, source)
    ch.publish("", "a", ring[0])
    ch.holds(queue, "a")


def test_exchange_unbind_is_idempotent(ch):
    source, destination = ch.exchange("fanout"), ch.exchange("fanout")
    queue = ch.bound_queue(destination)
    ch.link(source, destination)
    for _ in range(2):
        ch.call("exchange.unbind", source=source, destination=destination)
    ch.publish("", "a", source)
    ch.holds(queue, [])


def test_exchange_bind_to_a_missing_exchange(ch, names):
    source, missing = ch.exchange(), names.exchange()
    with ch.refused(404, "exchange.bind", f"no exchange '{missing}'"):
        ch.link(source, missing)


def test_auto_delete_cascades_towards_the_source(conn, ch):
    source, destination = ch.exchange(auto_delete=True), ch.exchange(auto_delete=True)
    ch.link(source, destination)
    ch.call("queue.delete", queue=ch.bound_queue(destination))
    eventually(lambda: (conn.has_exchange(source), conn.has_exchange(destination)), (False, False))
