"""`x-consumer-timeout` ends one consumer, not its channel."""

import time

import pytest

from support import wire
from support.harness import bodies
from support.traffic import store, texts_in

TIMEOUT = {"x-consumer-timeout": 300}


@pytest.mark.parametrize("set_on", ["queue", "consumer"])
def test_a_delivery_held_too_long_cancels_its_consumer_and_returns(conn, ch, set_on):
    queue = ch.queue(TIMEOUT if set_on == "queue" else {})
    store(conn, queue, "ab")
    before_delivery = time.monotonic()
    consumer = ch.consume(queue, TIMEOUT if set_on == "consumer" else {})
    ch.deliveries(2)

    assert ch.expect("basic.cancel").consumer_tag == consumer
    assert time.monotonic() - before_delivery >= 0.299
    assert ch.inspect(queue).consumer_count == 0
    assert all(message.redelivered for message in ch.holds(queue, "ab"))


def test_the_channels_other_consumers_keep_their_deliveries(conn, ch):
    hasty, patient = ch.queue(TIMEOUT), ch.queue()
    ch.consume(patient)
    ch.publish(patient, "a")
    held = ch.delivery()
    ch.consume(hasty)
    ch.publish(hasty, "b")
    ch.delivery()
    ch.expect("basic.cancel")

    ch.ack(held.tag)
    ch.publish(patient, "c")
    assert bodies(ch.exactly(1)) == ["c"]
    ch.close()
    assert texts_in(conn, patient) == ["c"]


@pytest.mark.parametrize("settle", ["ack", "nack", "reject"])
def test_a_late_settlement_is_tolerated_and_does_nothing(conn, ch, settle):
    queue = ch.queue(TIMEOUT)
    ch.consume(queue)
    ch.publish(queue, "a")
    late = ch.delivery()
    ch.expect("basic.cancel")

    getattr(ch, settle)(late.tag)
    ch.quiet()
    assert texts_in(conn, queue) == ["a"]


def test_a_consumer_that_acks_in_time_outlives_the_timeout(conn, ch):
    queue = ch.queue({"x-consumer-timeout": 1000})
    ch.consume(queue)
    ch.publish(queue, "a")
    ch.ack(ch.delivery().tag)
    conn.listen(1.2)
    assert ch.inbox == [] and ch.inspect(queue).consumer_count == 1


def test_a_timeout_counts_as_a_return(ch):
    queue = ch.quorum_queue(TIMEOUT)
    ch.consume(queue)
    ch.publish(queue, "a")
    ch.delivery()
    ch.expect("basic.cancel")
    assert ch.fetch(queue).headers["x-delivery-count"] == 1


@pytest.mark.parametrize("how", ["get", "no-cancel-notification"])
def test_the_channel_closes_where_there_is_no_consumer_to_cancel(connect, conn, ch, how):
    queue = ch.queue(TIMEOUT)
    store(conn, queue, "a")
    if how == "get":
        holder = connect().channel()
        holder.fetch(queue)
    else:
        holder = connect(capabilities={}).channel()
        holder.consume(queue)
        holder.delivery()

    with pytest.raises(wire.ChannelClosed) as closed:
        holder.take()
    assert closed.value.code == 406
    assert closed.value.text.startswith(
        "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out"
    )
    ch.holds(queue, "a")


@pytest.mark.parametrize("value", [-1, "soon"])
def test_a_wrong_timeout_is_refused_by_name(ch, value):
    with ch.refused(406, "queue.declare", "invalid arg 'x-consumer-timeout'"):
        ch.queue({"x-consumer-timeout": value})
