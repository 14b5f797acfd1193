"""Consumers that come, go and change their prefetch while messages flow."""

import pytest

from support.harness import bodies
from support.traffic import numbers, store, texts_in


def deliveries_until_cancelled(ch, queue, tag):
    """Consumes, cancels at the first delivery, and checks the order of frames on the wire."""
    ch.send("basic.consume", queue=queue, consumer_tag=tag)
    assert ch.take().name == "basic.consume-ok"
    frames = [ch.take()]
    ch.send("basic.cancel", consumer_tag=tag)
    while (frame := ch.take()).name != "basic.cancel-ok":
        frames.append(frame)
    assert {(frame.name, frame.consumer_tag) for frame in frames} == {("basic.deliver", tag)}
    return frames


def test_a_reused_tag_gets_deliveries_only_between_consume_ok_and_cancel_ok(connect, conn, ch):
    queue, publisher, held = ch.queue(durable=True), connect().channel(), []
    ch.qos(5)
    for turn in range(200):
        publisher.fill(queue, numbers(10, turn * 10), delivery_mode=2)
        held += deliveries_until_cancelled(ch, queue, "again")
    ch.quiet()

    for message in reversed(held):
        ch.ack(message.tag)
    ch.close()
    conn.channel().wait_ready(queue, 2000 - len(held))
    assert sorted(bodies(held) + texts_in(conn, queue), key=int) == numbers(2000)


def test_a_late_ack_gives_no_credit_to_the_next_consumer_with_that_tag(conn, ch):
    queue = ch.queue()
    store(conn, queue, "abcd")
    ch.qos(1)
    (old,) = deliveries_until_cancelled(ch, queue, "again")
    ch.consume(queue, consumer_tag="again")
    new = ch.delivery()
    ch.ack(old.tag)
    ch.quiet()
    ch.ack(new.tag)
    assert bodies(ch.exactly(1)) == ["c"]


def channel_of(connect, product):
    conn = connect(handshake=False)
    conn.greet()
    conn.control.send(
        "connection.start-ok",
        mechanism="PLAIN",
        response=f"\0{conn.address.user}\0{conn.address.password}",
        locale="en_US",
        properties={"product": product},
    )
    conn.control.expect("connection.tune")
    conn.control.send("connection.tune-ok", channel_max=10, frame_max=conn.frame_max)
    conn.control.call("connection.open", vhost=conn.address.vhost)
    return conn.channel()


@pytest.mark.parametrize("product, more", [("py-amqp", 2), ("Pika Python Client Library", 0)])
def test_a_later_qos_reaches_running_consumers_only_for_py_amqp(connect, conn, ch, product, more):
    queue, worker = ch.queue(), channel_of(connect, product)
    store(conn, queue, "abcde")
    worker.qos(1)
    worker.consume(queue)
    worker.exactly(1)
    worker.qos(3)
    assert bodies(worker.exactly(more)) == list("bc")[:more]


def test_py_amqp_can_lower_a_running_consumers_prefetch(connect, conn, ch):
    queue, worker = ch.queue(), channel_of(connect, "py-amqp")
    store(conn, queue, "abcde")
    worker.qos(3)
    worker.consume(queue)
    held = worker.deliveries(3)
    worker.qos(1)
    worker.ack(held[1].tag, multiple=True)
    worker.quiet()
    worker.ack(held[2].tag)
    assert bodies(worker.exactly(1)) == ["d"]
