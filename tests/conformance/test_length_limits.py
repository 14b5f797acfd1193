import pytest

from support.harness import deaths

pytestmark = pytest.mark.extensions


@pytest.mark.parametrize(
    "limit", [{"x-max-length": 2}, {"x-max-length-bytes": 4}], ids=["count", "bytes"]
)
@pytest.mark.parametrize(
    "overflow, last_confirm, kept, dead_lettered",
    [
        (None, "ack", ["bb", "cc"], ["aa"]),
        ("reject-publish", "nack", ["aa", "bb"], []),
        ("reject-publish-dlx", "nack", ["aa", "bb"], ["cc"]),
    ],
    ids=["drop-head", "reject-publish", "reject-publish-dlx"],
)
def test_overflow(ch, limit, overflow, last_confirm, kept, dead_lettered):
    queue, dead = ch.dead_lettering_queue(
        {**limit, **({"x-overflow": overflow} if overflow else {})}
    )
    ch.call("confirm.select")
    ch.fill(queue, ["aa", "bb", "cc"], headers={"only": "bodies are counted"})
    assert ch.confirms(3) == ["ack", "ack", last_confirm]
    ch.holds(queue, kept)
    for message in ch.holds(dead, dead_lettered):
        assert deaths(message) == [(queue, "maxlen", 1)]


def test_unacked_messages_do_not_count(ch):
    queue = ch.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    ch.call("confirm.select")
    ch.publish(queue, "a")
    ch.fetch(queue)
    ch.fill(queue, "bc")
    assert ch.confirms(3) == ["ack", "ack", "nack"]


def test_requeue_into_a_full_queue_drops_the_head(ch):
    queue, dead = ch.dead_lettering_queue({"x-max-length": 2, "x-overflow": "drop-head"})
    ch.publish(queue, "a")
    held = ch.fetch(queue)
    ch.fill(queue, "bc")
    ch.wait_ready(queue, 2)
    ch.reject(held.tag, requeue=True)
    ch.holds(dead, "a")
    ch.holds(queue, "bc")


def test_one_full_queue_nacks_while_the_others_keep_the_message(ch):
    exchange = ch.exchange("fanout")
    roomy, full = (
        ch.bound_queue(exchange),
        ch.queue({"x-max-length": 1, "x-overflow": "reject-publish"}),
    )
    ch.bind(full, exchange)
    ch.publish(full, "filler")
    ch.call("confirm.select")
    ch.publish("", "a", exchange, mandatory=True)
    assert ch.take().name == "basic.nack"
    ch.holds(roomy, "a")
