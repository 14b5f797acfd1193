"""Each mistake costs the client that made it, and nobody else.

`terminated` is used where RabbitMQ has no deliberate reply code for the mistake.
"""

import struct

import pytest

from support import wire
from support.wire import BODY, METHOD, frame, header_frame, method_frame, method_payload

pytestmark = [pytest.mark.malformed, pytest.mark.usefixtures("bystander")]

MAX_MESSAGE_SIZE = 16 * 1024 * 1024


def test_bad_frame_end(conn, ch):
    with conn.refused(501, None):
        conn.write(frame(METHOD, ch.number, method_payload("tx.select"), end=0))


def test_oversized_frame(connect):
    conn = connect(frame_max=8192)
    ch = conn.channel()
    ch.send("basic.publish", routing_key=ch.queue())
    with conn.refused(501, None):
        conn.write(header_frame(ch.number, 10_000) + frame(BODY, ch.number, bytes(10_000)))


def test_unknown_frame_type(conn, ch):
    with conn.refused(501, None):
        conn.write(frame(9, ch.number, b""))


def test_content_without_a_publish(conn, ch):
    with conn.refused(505, None, "expected method frame"):
        ch.send_content(b"a")


def test_body_without_a_header(conn, ch):
    ch.send("basic.publish", routing_key=ch.queue())
    with conn.refused(505, "basic.publish", "expected content header for class 60"):
        conn.write(frame(BODY, ch.number, b"a"))


@pytest.mark.parametrize("declared", [2, 6], ids=["longer than declared", "shorter than declared"])
def test_body_of_the_wrong_length(conn, ch, bystander, declared):
    queue = ch.queue()
    ch.send("basic.publish", routing_key=queue)
    with conn.refused(505, "basic.publish"):
        conn.write(header_frame(ch.number, declared) + frame(BODY, ch.number, b"four"))
        ch.sync()
    bystander.stays_empty(queue)


def test_method_on_an_unopened_channel(conn):
    with conn.refused(504, "basic.qos", "expected 'channel.open'"):
        conn.write(method_frame(7, "basic.qos"))


def test_opening_an_open_channel(conn, ch):
    with conn.refused(504, "channel.open", "second 'channel.open' seen"):
        ch.call("channel.open")


def test_channel_method_on_channel_zero(conn):
    with conn.refused(504, "channel.open"):
        conn.control.call("channel.open")


def test_method_only_a_server_may_send(conn, ch):
    with conn.refused(503, "queue.bind-ok"):
        ch.send("queue.bind-ok")


def test_unknown_method(conn, ch):
    with conn.terminated():
        conn.write(frame(METHOD, ch.number, struct.pack(">HH", 60, 999)))


def test_truncated_method(conn, ch, names):
    with conn.refused(501, "queue.declare"):
        conn.write(
            frame(METHOD, ch.number, method_payload("queue.declare", queue=names.queue())[:-8])
        )


def test_truncated_table(conn, ch, names, bystander):
    name = names.queue()
    with conn.terminated():
        ch.queue(wire.table_entries({"x-message-ttl": 1000})[:-2], name=name)
    assert not bystander.conn.has_queue(name)


def test_socket_lost_in_the_middle_of_a_message(conn, ch, bystander):
    queue = ch.queue()
    ch.publish(queue, "whole")
    ch.wait_ready(queue, 1)
    ch.send("basic.publish", routing_key=queue)
    conn.write(header_frame(ch.number, 10) + frame(BODY, ch.number, b"0123456789")[:12])
    conn.abort()
    bystander.quiet()
    bystander.holds(queue, ["whole"])


def test_message_size_limit(ch, bystander):
    queue = ch.queue()
    ch.publish(queue, bytes(MAX_MESSAGE_SIZE))
    assert ch.fetch(queue, no_ack=True).body_size == MAX_MESSAGE_SIZE
    with ch.refused(
        406,
        "basic.publish",
        f"message size {MAX_MESSAGE_SIZE + 1} is larger than configured max size",
    ):
        ch.publish(queue, bytes(MAX_MESSAGE_SIZE + 1))
    bystander.stays_empty(queue)


def test_a_name_that_is_not_utf_8_is_a_frame_error(conn, ch, bystander):
    with conn.refused(501):
        ch.queue(name=b"caf\xe9")
