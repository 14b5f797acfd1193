"""Every publish is answered once, and the answer is true."""

import pytest

from support.harness import bodies
from support.traffic import Publisher, numbers
from support.wire import ChannelClosed


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_a_short_queue_being_drained_holds_exactly_the_acked_publishes(connect, ch, count):
    queue = ch.queue({"x-max-length": 20, "x-overflow": "reject-publish"}, durable=True)
    ch.qos(10)
    ch.consume(queue)
    publisher, received = Publisher(connect()), []
    for first in range(0, count, 200):
        publisher.send(queue, numbers(200, first))
        for _ in range(1 if first % 1000 else 5):
            received.append(ch.delivery())
            ch.ack(received[-1].tag)
        publisher.wait(leaving=400)
    publisher.wait().channel.quiet()

    while len(received) < len(publisher.acked):
        received.append(ch.delivery())
        ch.ack(received[-1].tag)
    ch.quiet()
    assert publisher.nacked
    assert bodies(received) == sorted(publisher.acked, key=int)


def purge(ch, queue, exchange, arguments):
    ch.call("queue.purge", queue=queue)


def delete(ch, queue, exchange, arguments):
    ch.call("queue.delete", queue=queue)
    ch.bind(ch.queue(arguments, name=queue, durable=True), exchange)


def unbind(ch, queue, exchange, arguments):
    ch.unbind(queue, exchange)
    ch.bind(queue, exchange)


@pytest.mark.parametrize(
    "disturb, arguments",
    [
        (purge, {}),
        (delete, {}),
        (unbind, {}),
        (purge, {"x-max-length": 3}),
        (purge, {"x-max-length": 3, "x-overflow": "reject-publish"}),
        (delete, {"x-message-deduplication": True}),
    ],
    ids=["purge", "delete", "unbind", "drop-head", "reject-publish", "repeated-ids"],
)
def test_no_publish_stays_open_while_its_queue_is_disturbed(connect, ch, disturb, arguments):
    queue, exchange = ch.queue(arguments, durable=True), ch.exchange("fanout")
    ch.bind(queue, exchange)
    publisher = Publisher(connect())
    for turn in range(40):
        options = {"exchange": exchange, "headers": {"x-deduplication-header": str(turn % 3)}}
        publisher.send("", numbers(50, turn * 50), mandatory=True, **options)
        disturb(ch, queue, exchange, arguments)
    publisher.wait().channel.quiet()
    assert sorted(publisher.acked + publisher.nacked, key=int) == numbers(2000)


def test_an_unroutable_publish_is_returned_and_then_acked_among_stored_ones(conn, ch, names):
    queue, nowhere, publisher = ch.queue(durable=True), names.queue(), Publisher(conn)
    for number in range(400):
        publisher.send(nowhere if number % 2 else queue, [str(number)], mandatory=True)
    assert sorted(publisher.wait().acked, key=int) == numbers(400)
    assert publisher.returned == numbers(400)[1::2]


def test_a_publish_racing_an_if_empty_delete_is_stored_returned_or_nacked(connect, conn, ch):
    queue, publisher, received = ch.queue(durable=True), Publisher(connect()), []
    for turn in range(150):
        deleter = conn.channel()
        if turn % 3 == 0:
            publisher.send(queue, [f"{turn} before"], mandatory=True)
        deleter.send("queue.delete", queue=queue, if_empty=True)
        if turn % 3 == 1:
            publisher.send(queue, [f"{turn} during"], mandatory=True)
        try:
            deleter.expect("queue.delete-ok")
        except ChannelClosed as refusal:
            assert refusal.code == 406
        publisher.send(queue, [f"{turn} after"], mandatory=True).wait()
        received += bodies(ch.drain(ch.queue(name=queue, durable=True)))
    assert received and publisher.returned
    assert set(publisher.acked) - set(publisher.returned) == set(received) - set(publisher.nacked)
