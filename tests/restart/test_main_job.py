"""Publish with confirms, lose the broker, consume everything."""

import pytest

from support import wire
from support.harness import bodies, deaths
from support.traffic import DURABLE_KINDS, numbers, store, texts_in


@pytest.mark.parametrize("kind", DURABLE_KINDS)
def test_confirmed_messages_are_acked_requeued_and_dead_lettered_after_a_kill(dassie, kind):
    ch = dassie.channel()
    ch.bind(ch.queue(name="dead", durable=True), ch.exchange("fanout", name="dlx", durable=True))
    ch.queue({**DURABLE_KINDS[kind], "x-dead-letter-exchange": "dlx"}, name="work", durable=True)
    sent = numbers(300)
    store(ch.conn, "work", sent)

    ch = dassie.restart().channel()
    ch.consume("work")
    received = ch.deliveries(300)
    assert bodies(received) == sent
    for acked, requeued, rejected in zip(
        received[::3], received[1::3], received[2::3], strict=True
    ):
        ch.ack(acked.tag)
        ch.nack(requeued.tag, requeue=True)
        ch.nack(rejected.tag)
    again = ch.exactly(100)
    assert bodies(again) == sent[1::3] and all(message.redelivered for message in again)
    ch.ack(again[-1].tag, multiple=True)
    ch.close()

    ch = dassie.restart().channel()
    assert texts_in(ch.conn, "work") == []
    for message in ch.holds("dead", sent[2::3]):
        assert deaths(message) == [("work", "rejected", 1)]


def test_sigterm_closes_clients_with_320_and_keeps_their_messages(dassie):
    ch = dassie.channel()
    store(ch.conn, ch.queue(name="work", durable=True), "abc")
    ch.fetch("work")

    assert dassie.terminate() == 0
    with pytest.raises(wire.ConnectionClosed) as closed:
        ch.conn.control.expect("connection.close")
    assert closed.value.code == 320
    dassie.start().channel().holds("work", "abc")


def test_a_data_directory_that_was_moved_has_everything(dassie, tmp_path):
    ch = dassie.channel()
    store(ch.conn, ch.queue(name="work", durable=True), "abc")

    dassie.kill()
    dassie.data_dir = dassie.data_dir.rename(tmp_path / "elsewhere")
    dassie.start().channel().holds("work", "abc")
