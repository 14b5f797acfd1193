"""A durable queue behaves after kill -9 as it did before."""

import time

import pytest

from support.harness import bodies, deaths
from support.traffic import Publisher, sleep_until, store, texts_in

TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


@pytest.fixture
def ch(dassie):
    """A channel to a broker that has the durable queue `dead`."""
    channel = dassie.channel()
    channel.queue(name="dead", durable=True)
    return channel


def test_arguments_still_count_for_equivalence(dassie, ch):
    arguments = {
        "x-message-ttl": 600_000,
        "x-expires": 600_000,
        "x-max-length": 5,
        "x-max-length-bytes": 500,
        "x-max-priority": 3,
        "x-overflow": "reject-publish",
        "x-single-active-consumer": True,
        **TO_DEAD,
    }
    classic, quorum = ch.queue(arguments, durable=True), ch.quorum_queue()

    conn = dassie.restart().connect()
    conn.channel().queue(arguments, name=classic, durable=True)
    for key in arguments.keys() - {"x-dead-letter-exchange"}:
        ch, others = conn.channel(), {k: v for k, v in arguments.items() if k != key}
        with ch.refused(406, "queue.declare", f"inequivalent arg '{key}'"):
            ch.queue(others, name=classic, durable=True)
    ch = conn.channel()
    with ch.refused(406, "queue.declare", "inequivalent arg 'x-queue-type'"):
        ch.queue(name=quorum, durable=True)


def test_old_and_new_messages_are_ranked_together(dassie, ch):
    queue = ch.queue({"x-max-priority": 5}, durable=True)
    for text, priority in {"a": 0, "b": 5, "c": 3, "d": 200, "e": 0}.items():
        store(ch.conn, queue, text, priority=priority)
    ch.ack(ch.fetch(queue).tag)
    ch.close()

    conn = dassie.restart().connect()
    for text, priority in {"f": 3, "g": 5, "h": 1}.items():
        store(conn, queue, text, priority=priority)
    assert texts_in(conn, queue) == list("dgcfhae")


def expiring(source, milliseconds):
    """Queue arguments and message properties that give a message this long to live."""
    if source == "queue":
        return {"x-message-ttl": milliseconds, **TO_DEAD}, {}
    return TO_DEAD, {"expiration": str(milliseconds)}


@pytest.mark.parametrize("source", ["queue", "message"])
def test_a_deadline_that_passed_during_the_outage_dead_letters_at_once(dassie, ch, source):
    arguments, properties = expiring(source, 1500)
    queue = ch.queue(arguments, durable=True)
    store(ch.conn, queue, "ab", **properties)
    dassie.kill()
    sleep_until(time.monotonic() + 1.6)

    ch = dassie.start().channel()
    assert ch.get(queue) is None
    for message in ch.holds("dead", "ab"):
        assert deaths(message) == [(queue, "expired", 1)]


@pytest.mark.parametrize("source", ["queue", "message"])
def test_a_recovered_message_expires_unprompted_and_not_early(dassie, ch, source):
    arguments, properties = expiring(source, 1500)
    queue = ch.queue(arguments, durable=True)
    before_publish = time.monotonic()
    store(ch.conn, queue, "a", **properties)

    dassie.restart().channel().holds("dead", "a")
    assert time.monotonic() - before_publish >= 1.499


def test_dead_letters_at_start_up_find_routes_declared_after_their_queue(dassie, ch):
    queue = ch.queue({"x-message-ttl": 500, "x-dead-letter-exchange": "outer"}, durable=True)
    ch.link(ch.exchange("fanout", name="outer", durable=True), "amq.fanout")
    ch.bind(ch.queue(name="zzz", durable=True), "amq.fanout")
    store(ch.conn, queue, "a")
    dassie.kill()
    sleep_until(time.monotonic() + 0.6)

    dassie.start().channel().holds("zzz", "a")


def test_an_unused_queue_still_expires_and_stays_gone(dassie, ch):
    queue = ch.queue({"x-expires": 1000}, durable=True)

    # Unlike a passive declare, a publish does not count as use.
    publisher, deadline = Publisher(dassie.restart().connect()), time.monotonic() + 15
    while not publisher.send(queue, "a", mandatory=True).wait().returned:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    store(publisher.channel.conn, "dead", ["a later commit"])

    assert not dassie.restart().connect().has_queue(queue)


@pytest.mark.parametrize(
    "limit", [{"x-max-length": 2}, {"x-max-length-bytes": 4}], ids=["count", "bytes"]
)
@pytest.mark.parametrize(
    "overflow, nacked, kept, dead",
    [
        ("drop-head", [], ["cc", "dd"], ["bb"]),
        ("reject-publish", ["dd"], ["bb", "cc"], []),
        ("reject-publish-dlx", ["dd"], ["bb", "cc"], ["dd"]),
    ],
    ids=["drop-head", "reject-publish", "reject-publish-dlx"],
)
def test_a_length_limit_counts_what_was_recovered(dassie, ch, limit, overflow, nacked, kept, dead):
    queue = ch.queue({**limit, "x-overflow": overflow, **TO_DEAD}, durable=True)
    store(ch.conn, queue, ["aa", "bb"])
    ch.ack(ch.fetch(queue).tag)
    ch.close()

    ch = dassie.restart().channel()
    assert Publisher(ch.conn).send(queue, ["cc", "dd"]).wait().nacked == nacked
    ch.holds(queue, kept)
    ch.holds("dead", dead)


def test_a_dropped_head_stays_dropped(dassie, ch):
    queue = ch.queue({"x-max-length": 2}, durable=True)
    store(ch.conn, queue, "abcde")

    assert texts_in(dassie.restart().connect(), queue) == ["d", "e"]


def test_a_single_active_consumer_is_still_single(dassie, ch):
    queue = ch.queue({"x-single-active-consumer": True}, durable=True)

    ch = dassie.restart().channel()
    active, _ = ch.consume(queue), ch.consume(queue)
    ch.fill(queue, "abcd")
    assert {message.consumer_tag for message in ch.deliveries(4)} == {active}


def test_a_quorum_queue_counts_returns_across_kills_but_not_the_kills(dassie, ch):
    queue = ch.quorum_queue({"x-delivery-limit": 2, **TO_DEAD})
    store(ch.conn, queue, "a")
    for returns in range(3):
        ch.fetch(queue)
        ch = dassie.restart().channel()
        message = ch.fetch(queue)
        assert message.headers.get("x-delivery-count", 0) == returns
        ch.reject(message.tag, requeue=True)
        ch.close()
        ch = dassie.restart().channel()
    assert deaths(ch.fetch("dead")) == [(queue, "delivery_limit", 1)]
    assert ch.get(queue) is None


def test_a_queues_consumer_timeout_still_applies(dassie, ch):
    queue = ch.queue({"x-consumer-timeout": 200}, durable=True)
    store(ch.conn, queue, "a")

    ch = dassie.restart().channel()
    consumer = ch.consume(queue)
    assert bodies([ch.delivery()]) == ["a"]
    assert ch.expect("basic.cancel").consumer_tag == consumer
