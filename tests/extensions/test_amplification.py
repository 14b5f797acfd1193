"""Small commands that could make the broker hold much."""

import pytest
from extensions.client import Client, numbers, prepared, refused_naming, room_for, sequenced

from support.usage import MIB, memory_stays_within

LIMIT = 64 * MIB


@pytest.fixture
def client(start_dassie):
    return Client(start_dassie("--memory-limit", "64MiB"))


def prepare_all(client, queue, ids, size):
    for id in ids:
        client.publish(queue, bytes(size), headers=prepared(id, queue))
    assert set(client.outcomes()) == {"ack"}


def commit_all(client, ids):
    for id in ids:
        client.publish("commit", exchange="dassie.decide", headers={"x-dassie-prepare": id})


def test_a_transaction_counts_every_copy_of_its_publishes(client):
    queues = [client.queue() for _ in range(30)]
    exchange, worker = client.fanout(*queues), client.another("tx")

    def commit(count, size):
        for _ in range(count):
            worker.publish("", bytes(size), exchange)
        worker.call("tx.commit")

    commit(2, MIB)  # a large body is stored once
    with refused_naming(worker, "a quarter of the memory limit"):
        commit(600, 1000)
    assert {client.ready(queue) for queue in queues} == {2}


def test_a_transaction_counts_the_messages_that_it_decides(client):
    queue, ids, worker = client.queue(), numbers(20), client.another("tx")
    prepare_all(client, queue, ids, MIB)
    commit_all(worker, ids)
    with refused_naming(worker, "a quarter of the memory limit"):
        worker.call("tx.commit")
    assert client.ready(queue) == 0
    commit_all(client, ids)
    assert set(client.outcomes()) == {"ack"} and client.ready(queue) == len(ids)


@pytest.mark.long
def test_a_burst_of_decisions_does_not_read_all_their_messages_at_once(client):
    queue, ids = client.queue(), numbers(4000)
    prepare_all(client, queue, ids, 100_000)
    client.dassie.restart()
    client.reconnect()
    with memory_stays_within(client.dassie, LIMIT):
        with client.in_one_write():
            commit_all(client, ids)
        assert set(client.outcomes()) == {"ack"}
    assert client.ready(queue) == len(ids)


def test_refused_producers_are_remembered_within_a_budget(client):
    queues = [client.queue(room_for(0)) for _ in range(50)]
    exchange, flooder = client.fanout(*queues), client.another()
    with refused_naming(flooder, "x-dassie-producer"):
        for name in numbers(300):
            assert (
                flooder.offer("", "", sequenced(1, name.ljust(1000)), exchange=exchange) == "nack"
            )
    assert client.offer("", "", sequenced(1), exchange=exchange) == "nack"
