import time

import pytest

from support.harness import bodies
from support.wire import Field

pytestmark = pytest.mark.streams


def append(conn, stream, texts, **properties):
    """Waits for each confirm, so that no two messages are stored as one batch."""
    channel = conn.channel()
    channel.call("confirm.select")
    for text in texts:
        channel.publish(stream, text, **properties)
        channel.expect("basic.ack")
    channel.close()


def reader(conn, stream, offset=None, prefetch=100):
    channel = conn.channel()
    channel.qos(prefetch)
    channel.consume(stream, {} if offset is None else {"x-stream-offset": offset})
    return channel


@pytest.fixture
def stream(conn, ch):
    stream = ch.stream()
    append(conn, stream, "abcd")
    return stream


@pytest.mark.parametrize(
    "offset, history", [("first", "abcd"), ("last", "d"), ("next", ""), (None, ""), (2, "cd")]
)
def test_offset_picks_the_history_and_new_messages_follow(conn, stream, offset, history):
    channel = reader(conn, stream, offset)
    assert bodies(channel.exactly(len(history))) == list(history)
    append(conn, stream, "e")
    assert bodies(channel.exactly(1)) == ["e"]


def test_timestamp_offset(conn, stream):
    boundary = int(time.time()) + 2
    time.sleep(boundary + 0.5 - time.time())
    append(conn, stream, "ef")
    assert bodies(reader(conn, stream, Field("T", boundary)).exactly(2)) == ["e", "f"]


def test_interval_offset_reaches_back_that_far(conn, stream):
    time.sleep(4.5)
    append(conn, stream, "e")
    assert bodies(reader(conn, stream, "4s").exactly(1)) == ["e"]
    assert bodies(reader(conn, stream, "1h").exactly(5)) == list("abcde")


def test_offset_header_counts_from_zero(conn, stream):
    messages = reader(conn, stream, "first").deliveries(4)
    assert [message.headers["x-stream-offset"] for message in messages] == [0, 1, 2, 3]
    assert messages[0].headers.kinds["x-stream-offset"] == "l"


def test_acked_messages_are_replayed_to_the_next_consumer(conn, stream):
    for _ in range(2):
        channel = reader(conn, stream, "first")
        messages = channel.deliveries(4)
        assert bodies(messages) == list("abcd") and not any(m.redelivered for m in messages)
        channel.ack(4, multiple=True)
        channel.close()


def test_live_consumers_each_get_every_message(conn, stream):
    channels = [reader(conn, stream, "first") for _ in range(2)]
    append(conn, stream, "ef")
    for channel in channels:
        assert bodies(channel.deliveries(6)) == list("abcdef")


def test_acks_grant_credit(conn, stream):
    channel = reader(conn, stream, "first", prefetch=2)
    assert bodies(channel.exactly(2)) == ["a", "b"]
    channel.ack(2, multiple=True)
    assert bodies(channel.exactly(2)) == ["c", "d"]


def test_envelope_and_properties_survive(conn, ch):
    stream, exchange = ch.stream(), ch.exchange("topic")
    properties = {
        "content_type": "text/plain",
        "correlation_id": "c",
        "message_id": "m",
        "delivery_mode": 2,
    }
    ch.bind(stream, exchange, "#")
    ch.publish("a.b", "body", exchange, headers={"text": "v", "number": 7}, **properties)
    message = reader(conn, stream, "first").delivery()
    assert (message.exchange, message.routing_key, message.body) == (exchange, "a.b", b"body")
    assert properties.items() <= message.props.items()
    assert (message.headers["text"], message.headers["number"]) == ("v", 7)


def test_prefetch_is_required(ch):
    stream = ch.stream()
    with ch.refused(406, "basic.consume", "consumer prefetch count is not set"):
        ch.consume(stream)


def test_manual_ack_is_required(conn, ch):
    stream = ch.stream()
    ch.qos(10)
    with conn.refused(540, "basic.consume", "automatic acknowledgement not supported"):
        ch.consume(stream, no_ack=True)


@pytest.mark.parametrize("method", ["basic.get", "queue.purge"])
def test_not_implemented(conn, ch, method):
    stream = ch.stream()
    with conn.refused(540, method, f"{method} not supported by stream queues"):
        ch.call(method, queue=stream)


def test_invalid_offset(ch):
    stream = ch.stream()
    ch.qos(10)
    with ch.refused(406, "basic.consume", "invalid arg 'x-stream-offset'"):
        ch.consume(stream, {"x-stream-offset": "5weeks"})


def test_must_be_durable(ch):
    with ch.refused(406, "queue.declare", "invalid property 'non-durable'"):
        ch.queue({"x-queue-type": "stream"})


@pytest.mark.parametrize("key, value", [("x-message-ttl", 1000), ("x-max-age", "7days")])
def test_refused_arguments(ch, key, value):
    with ch.refused(406, "queue.declare", f"invalid arg '{key}'"):
        ch.stream({key: value})


def test_retention_arguments_count_for_equivalence(ch):
    arguments = {
        "x-max-age": "7D",
        "x-max-length-bytes": 10**9,
        "x-stream-max-segment-size-bytes": 10**7,
    }
    stream = ch.stream(arguments)
    with ch.refused(406, "queue.declare", "inequivalent arg 'x-max-age'"):
        ch.queue(
            {**arguments, "x-queue-type": "stream", "x-max-age": "1D"}, name=stream, durable=True
        )
