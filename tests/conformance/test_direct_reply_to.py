import pytest

from support.harness import eventually

pytestmark = pytest.mark.extensions

REPLY_TO = "amq.rabbitmq.reply-to"


def test_request_and_reply(connect, ch):
    queue, server = ch.queue(), connect().channel()
    consumer = ch.consume(REPLY_TO, no_ack=True)
    ch.publish(queue, "ping", reply_to=REPLY_TO)
    address = server.fetch(queue).props["reply_to"]
    assert address.startswith(REPLY_TO + ".")
    server.publish(address, "pong", correlation_id="7")
    reply = ch.delivery()
    assert (reply.consumer_tag, reply.exchange, reply.routing_key) == (consumer, "", address)
    assert (reply.body, reply.props) == (b"pong", {"correlation_id": "7"})


def test_declaring_the_address_tells_whether_the_requester_is_there(connect, ch):
    queue, server = ch.queue(), connect().channel()
    ch.consume(REPLY_TO, no_ack=True)
    ch.publish(queue, "ping", reply_to=REPLY_TO)
    address = server.fetch(queue).props["reply_to"]
    reply = server.inspect(address)
    assert (reply.message_count, reply.consumer_count) == (0, 1)
    ch.close()
    eventually(lambda: server.conn.has_queue(address), False)


def test_reply_consumer_must_be_no_ack(ch):
    with ch.refused(406, "basic.consume", "reply consumer cannot acknowledge"):
        ch.consume(REPLY_TO)


def test_one_reply_consumer_per_channel(ch):
    ch.consume(REPLY_TO, no_ack=True)
    with ch.refused(406, "basic.consume", "reply consumer already set"):
        ch.consume(REPLY_TO, no_ack=True)


def test_request_needs_a_reply_consumer_on_the_same_channel(conn, ch):
    queue = ch.queue()
    conn.channel().consume(REPLY_TO, no_ack=True)
    with ch.refused(406, "basic.publish", "fast reply consumer does not exist"):
        ch.publish(queue, "ping", reply_to=REPLY_TO)
