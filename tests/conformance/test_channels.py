import pytest

from support import wire

pytestmark = pytest.mark.core


def test_reopened_number_starts_afresh(conn, ch):
    queue = ch.queue()
    ch.call("confirm.select")
    ch.fill(queue, "ab")
    assert ch.fetch(queue, no_ack=True).tag == 1
    ch.close()
    again = conn.channel(ch.number)
    again.publish(queue, "c")
    assert again.fetch(queue).tag == 1
    again.quiet()


def test_error_spares_the_other_channels(conn, ch, names):
    queue, failing = ch.queue(), conn.channel()
    ch.consume(queue)
    with failing.refused(404, "queue.declare"):
        failing.inspect(names.queue())
    conn.channel(failing.number).publish(queue, "still here")
    assert ch.delivery().body == b"still here"


def test_frames_after_an_error_are_ignored_until_close_ok(conn, ch, names):
    queue, never = ch.queue(), names.queue()
    with ch.refused(404, "queue.declare"):
        ch.send("queue.declare", queue=names.queue(), passive=True)
        ch.publish(queue, "ignored")
        ch.send("queue.declare", queue=never)
    assert not conn.has_queue(never)
    conn.channel().stays_empty(queue)
    assert ch.inbox == []


def test_close_that_crosses_the_brokers_close_is_answered(conn, ch, names):
    ch.send("queue.declare", queue=names.queue(), passive=True)
    ch.send("channel.close", code=200)
    with pytest.raises(wire.ChannelClosed):
        ch.take()
    assert ch.take().name == "channel.close-ok"
    conn.channel().sync()


def test_pipelined_requests_are_answered_in_order(conn, ch, names):
    queues = [names.queue() for _ in range(5)]
    conn.write(
        b"".join(wire.method_frame(ch.number, "queue.declare", queue=name) for name in queues)
    )
    assert [ch.take().queue for _ in queues] == queues


def test_reply_text_is_cut_to_a_short_string(ch, names):
    with ch.refused(404, "queue.declare", "no queue 'conformance.q."):
        ch.inspect(names.queue("n" * 225))


@pytest.mark.parametrize(
    "ending", ["channel close", "channel error", "connection close", "lost socket"]
)
def test_unacked_messages_return_in_order_after(connect, ch, ending):
    queue, worker = ch.queue(), connect().channel()
    ch.fill(queue, "abc")
    worker.qos(2)
    worker.consume(queue)
    worker.deliveries(2)
    if ending == "channel error":
        with worker.refused(406, "basic.ack"):
            worker.ack(99)
    else:
        {
            "channel close": worker.close,
            "connection close": worker.conn.close,
            "lost socket": worker.conn.abort,
        }[ending]()
    ch.wait_ready(queue, 3)
    assert [message.redelivered for message in ch.holds(queue, "abc")] == [True, True, False]


def test_publishes_sent_just_before_connection_close_arrive(connect, ch):
    queue, publisher = ch.queue(), connect().channel()
    publisher.fill(queue, map(str, range(200)))
    publisher.conn.close()
    ch.wait_ready(queue, 200)
