import random

import pytest

from support import wire
from support.wire import Field

pytestmark = pytest.mark.core


def assert_round_trip(ch, **properties):
    """Header keys must be given in sorted order: see test_header_key_order."""
    queue = ch.queue()
    ch.publish(queue, "a", **properties)
    assert ch.fetch(queue).raw_properties == wire.encode_properties(**properties)


def test_missing_exchange(ch, names, broker):
    exchange = names.exchange()
    with ch.refused(404, "basic.publish", f"no exchange '{exchange}' in vhost '{broker.vhost}'"):
        ch.publish("k", "a", exchange)


def test_unroutable_message_is_dropped_silently(ch, names):
    ch.publish("k", "a", ch.exchange())
    ch.publish(names.queue(), "a")
    ch.quiet()


def test_unroutable_mandatory_message_is_returned_whole(ch):
    exchange, properties = ch.exchange(), {"headers": {"k": "v"}, "message_id": "m"}
    ch.publish("k", "body", exchange, mandatory=True, **properties)
    back = ch.expect("basic.return")
    assert (back.code, back.text, back.exchange, back.routing_key) == (
        312,
        "NO_ROUTE",
        exchange,
        "k",
    )
    assert (back.body, back.props) == (b"body", properties)


def test_routable_mandatory_message_needs_no_consumer(ch):
    queue = ch.queue()
    ch.publish(queue, "a", mandatory=True)
    ch.holds(queue, "a")
    ch.quiet()


def test_empty_body_has_no_body_frame(ch):
    queue = ch.queue()
    ch.fill(queue, ["", "next"])
    assert ch.holds(queue, ["", "next"])[0].parts == []


@pytest.mark.parametrize("size", [131064, 131065, 3_000_000])
def test_body_around_and_beyond_one_frame(ch, size):
    queue, body = ch.queue(), random.Random(size).randbytes(size)
    ch.publish(queue, body)
    assert ch.fetch(queue).body == body


def test_body_is_split_again_for_a_consumer_with_smaller_frames(connect, ch):
    queue, body = ch.queue(), random.Random(0).randbytes(100_000)
    ch.publish(queue, body)
    message = connect(frame_max=8192).channel().fetch(queue)
    assert message.body == body
    assert max(map(len, message.parts)) <= 8192 - wire.FRAME_OVERHEAD


def test_content_frames_of_two_channels_may_interleave(conn, ch):
    queues = {number: ch.queue() for number in (ch.number, conn.channel().number)}
    steps = [
        lambda n: wire.method_frame(n, "basic.publish", routing_key=queues[n]),
        lambda n: wire.header_frame(n, 6),
        lambda n: wire.frame(wire.BODY, n, b"from "),
        lambda n: wire.frame(wire.BODY, n, str(n).encode()),
    ]
    conn.write(b"".join(step(number) for step in steps for number in queues))
    for number, queue in queues.items():
        ch.holds(queue, [f"from {number}"])


def test_no_property_is_invented(ch):
    assert_round_trip(ch)


def test_every_property_round_trips(ch, broker):
    assert_round_trip(
        ch,
        content_type="text/plain",
        content_encoding="gzip",
        headers={"k": "v"},
        delivery_mode=2,
        priority=7,
        correlation_id="c-1",
        reply_to="answers",
        expiration="600000",
        message_id="m-1",
        timestamp=1700000000,
        type="order.created",
        user_id=broker.user,
        app_id="shop",
        cluster_id="c",
    )


def test_empty_and_zero_properties_stay_present(ch):
    assert_round_trip(ch, content_type="", headers={}, priority=0, correlation_id="", timestamp=0)


FIELD_VALUES = {
    "booleans": [True, False],
    "signed": [
        Field("b", -128),
        Field("s", -32768),
        Field("I", -(2**31)),
        Field("l", -(2**63)),
        Field("l", 1),
    ],
    "unsigned": [Field("B", 255), Field("u", 65535), Field("i", 2**32 - 1)],
    "fractions": [Field("f", 1.5), Field("d", -0.1), Field("D", (2, 12345))],
    "strings": ["", "héllo ✓", "x" * 70_000, b"\x00\xff"],
    "non-utf8 long string": [Field("S", b"\xff\xfe\x00\x80")],
    "timestamp and void": [Field("T", 1700000000), None],
    "containers": [
        [],
        {},
        [1, "two", [None], {"k": True}],
        {"z": {"y": [Field("s", 1)]}, "a": 0.5},
    ],
}


@pytest.mark.parametrize("group", FIELD_VALUES)
def test_header_values_round_trip_byte_for_byte(ch, group):
    assert_round_trip(
        ch, headers={f"k{index}": value for index, value in enumerate(FIELD_VALUES[group])}
    )


def test_header_key_order(ch):
    """RabbitMQ sorts the top level while removing duplicates; keeping the sent order is as good."""
    queue, table = ch.queue(), {"zebra": 1, "apple": 2, "x-mango": 3, "Banana": 4}
    sent = {**table, "nested": table}
    ch.publish(queue, "a", headers=sent)
    headers = ch.fetch(queue).headers
    assert headers == sent
    assert list(headers) in (sorted(sent), list(sent))
    assert list(headers["nested"]) == list(table)
