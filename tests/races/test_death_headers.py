"""`x-death` as publishers spoil it, as cycles use it and as small frames bear it."""

import pytest

from support import wire
from support.harness import bodies, deaths
from support.traffic import numbers, store

SMALL_FRAME = 8192
EVERY_TYPE = [
    *(wire.Field(kind, 1) for kind in "tbBsuIilfdT"),
    wire.Field("l", 2**63 - 1),
    wire.Field("D", (2, 100)),
    *("1", b"\xff", None, [], [1], {}, {"count": 1}),
]


def spoiled_headers(queue, reason):
    entry = {"count": 1, "reason": reason, "queue": queue, "exchange": "", "routing-keys": [queue]}
    for value in EVERY_TYPE:
        yield from ({"x-death": [{**entry, key: value}]} for key in [*entry, "time"])
        yield from ({"x-death": value}, {"x-death": [value]}, {"x-first-death-queue": value})


@pytest.mark.parametrize("reason", ["rejected", "expired"])
def test_a_publishers_x_death_of_any_shape_is_replaced(ch, reason):
    queue, dead = ch.dead_lettering_queue({"x-message-ttl": 0} if reason == "expired" else {})
    ch.consume(dead, no_ack=True)
    for headers in spoiled_headers(queue, reason):
        ch.publish(queue, "a", headers=headers)
        if reason == "rejected":
            ch.reject(ch.fetch(queue).tag)
        assert deaths(ch.delivery()) == [(queue, reason, 1)], headers


def test_a_message_republished_with_its_history_is_no_cycle(ch):
    work = ch.queue()
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": work}
    wait = ch.queue({"x-message-ttl": 1, **arguments})
    headers = {}
    for _ in range(5):
        ch.publish(wait, "a", headers=headers)
        (message,) = ch.holds(work, "a")
        assert deaths(message) == [(wait, "expired", 1)]
        headers = message.headers


def test_a_loop_of_expiries_through_a_fanout_ends_and_spares_the_other_targets(ch):
    exchange = ch.exchange("fanout")
    looping = ch.queue({"x-message-ttl": 1, "x-dead-letter-exchange": exchange})
    ch.bind(looping, exchange)
    witness = ch.bound_queue(exchange)
    ch.publish(looping, "a")
    assert deaths(ch.fetch(witness)) == [(looping, "expired", 1)]
    ch.stays_empty(witness)
    ch.stays_empty(looping)


def test_a_short_ttl_waits_behind_a_long_one(conn, ch):
    queue, dead = ch.dead_lettering_queue()
    store(conn, queue, ["long"], expiration="60000")
    store(conn, queue, ["short"], expiration="1")
    ch.stays_empty(dead)
    assert ch.fetch(queue, no_ack=True).body == b"long"
    ch.holds(dead, ["short"])


def headers_that_fill(frame_max):
    """Headers whose content header frame is exactly `frame_max` bytes long."""
    overhead = len(wire.header_frame(1, 1, headers={"padding": ""}))
    return {"padding": "x" * (frame_max - overhead)}


def test_headers_stop_growing_however_often_a_message_dies(ch):
    queue, sizes = ch.queue({"x-dead-letter-exchange": ""}), set()
    ch.publish(queue, "a", headers=headers_that_fill(SMALL_FRAME))
    ch.consume(queue)
    message = ch.delivery()
    for _ in range(1000):
        ch.reject(message.tag)
        message = ch.delivery()
        sizes.add(len(message.raw_properties))
    assert len(sizes) == 1 and deaths(message) == [(queue, "rejected", 1000)]


def receive(channel, queue, how, no_ack=False):
    if how == "get":
        return channel.fetch(queue, no_ack)
    channel.consume(queue, no_ack=no_ack)
    return channel.delivery()


@pytest.mark.parametrize("how", ["get", "consume"])
def test_a_small_frame_gets_a_dead_letter_without_its_history(connect, ch, how):
    queue, dead = ch.dead_lettering_queue()
    headers = headers_that_fill(SMALL_FRAME)
    ch.publish(queue, "a", headers=headers)
    ch.reject(ch.fetch(queue).tag)

    small = connect(frame_max=SMALL_FRAME).channel()
    assert receive(small, dead, how).headers == headers
    small.close()
    assert deaths(ch.fetch(dead)) == [(queue, "rejected", 1)]


def test_a_small_frame_gets_the_history_that_fits(connect, ch):
    queue, dead = ch.dead_lettering_queue()
    ch.publish(queue, "a")
    ch.reject(ch.fetch(queue).tag)
    small = connect(frame_max=SMALL_FRAME).channel()
    assert deaths(small.fetch(dead)) == [(queue, "rejected", 1)]


@pytest.mark.parametrize("no_ack", [False, True], ids=["ack", "no-ack"])
@pytest.mark.parametrize("how", ["get", "consume"])
def test_headers_that_cannot_fit_close_the_channel_and_stay_queued(connect, conn, ch, how, no_ack):
    queue, headers = ch.queue(durable=True), headers_that_fill(SMALL_FRAME + 1)
    store(conn, queue, numbers(2), headers=headers)

    small = connect(frame_max=SMALL_FRAME)
    with pytest.raises(wire.ChannelClosed) as closed:
        receive(small.channel(), queue, how, no_ack)
    assert closed.value.code == 406 and "frame_max" in closed.value.text
    small.channel().sync()
    ch.wait_ready(queue, 2)
    messages = ch.drain(queue)
    assert bodies(messages) == numbers(2) and messages[0].headers == headers
