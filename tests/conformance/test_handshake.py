import time

import pytest

from support import wire

pytestmark = pytest.mark.core


@pytest.fixture
def bare(connect):
    return connect(handshake=False)


def test_start_describes_the_server(bare):
    start = bare.greet()
    assert (start.major, start.minor) == (0, 9)
    assert {"PLAIN", "AMQPLAIN"} <= set(start.mechanisms.split(" "))
    assert "en_US" in start.locales.split(" ")
    for key in ("product", "version", "platform", "cluster_name"):
        assert start.properties.kinds[key] == "S"


def test_capabilities_table(bare):
    capabilities = bare.greet().properties["capabilities"]
    for key in (
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ):
        assert capabilities.get(key) is True, key


def test_unsupported_version_is_answered_with_0_9_1(bare):
    bare.write(b"AMQP\x00\x00\x09\x02")
    assert bare.read_to_end() == wire.PROTOCOL_HEADER


def test_foreign_greeting_is_answered_with_a_protocol_header(bare):
    bare.write(b"HELLO!\r\n")
    answer = bare.read_to_end()
    assert answer[:4] == b"AMQP" and len(answer) == 8


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
def test_login(connect, mechanism):
    connect(mechanism=mechanism).channel().sync()


def test_wrong_password_gets_403_when_the_client_has_the_capability(bare):
    with bare.refused(403, None, "Login was refused using authentication mechanism PLAIN"):
        bare.handshake(password="not-the-password")


def test_wrong_password_only_drops_the_socket_without_the_capability(bare):
    with pytest.raises(wire.Dropped):
        bare.handshake(password="not-the-password", capabilities={})


def test_unknown_vhost(bare):
    with bare.refused(530, "connection.open", "vhost conformance-absent not found"):
        bare.handshake(vhost="conformance-absent")


def test_default_tune_offer(bare):
    bare.greet()
    offer = bare.login()
    assert (offer.channel_max, offer.frame_max, offer.heartbeat) == (2047, 131072, 60)


@pytest.mark.parametrize(
    "field, value", [("frame_max", 1024), ("frame_max", 131073), ("channel_max", 2048)]
)
def test_tune_ok_outside_the_limits(bare, field, value):
    with bare.terminated():
        bare.handshake(**{field: value})


def test_opening_more_channels_than_negotiated(connect):
    conn = connect(channel_max=2)
    conn.channel(), conn.channel()
    with conn.refused(
        530, text="number of channels opened (2) has reached the negotiated channel_max (2)"
    ):
        conn.channel()


def test_heartbeats_flow_both_ways_and_keep_an_idle_connection(connect):
    conn = connect(heartbeat=1)
    until = time.monotonic() + 4
    while time.monotonic() < until:
        conn.write(wire.frame(wire.HEARTBEAT, 0, b""))
        conn.listen(0.25)
    assert conn.heartbeats >= 2
    conn.channel().sync()


def test_missed_heartbeats_drop_the_socket_without_a_close(connect):
    started = time.monotonic()
    conn = connect(heartbeat=1)
    with pytest.raises(wire.Dropped):
        conn.control.take()
    assert time.monotonic() - started > 1


def test_close_is_answered_with_channels_still_open(conn, ch):
    conn.control.call("connection.close", code=200)
    assert ch.inbox == []
    conn.abort()


def test_the_greeting_of_amqp_0_9_is_served_as_0_9_1(connect):
    conn = connect(handshake=False)
    conn.write(b"AMQP\x01\x01\x00\x09")
    start = conn.control.expect("connection.start")
    assert (start.major, start.minor) == (0, 9)
