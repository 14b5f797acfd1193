"""Which queue a key lands in is the broker's choice; these tests pin only the properties."""

import pytest

from support.harness import bodies, eventually

pytestmark = pytest.mark.extensions


def spread(ch, queues, total):
    eventually(lambda: sum(ch.inspect(queue).message_count for queue in queues), total)
    return [bodies(ch.drain(queue)) for queue in queues]


def test_each_key_sticks_to_one_queue(ch):
    exchange, keys = ch.exchange("x-consistent-hash"), [f"key-{n}" for n in range(100)]
    queues = [ch.bound_queue(exchange, "10") for _ in range(3)]
    for key in keys * 2:
        ch.publish(key, key, exchange)
    shares = [set(share) for share in spread(ch, queues, 200)]
    assert all(shares) and sum(map(len, shares)) == 100


def test_binding_key_is_a_weight(ch):
    exchange = ch.exchange("x-consistent-hash")
    queues = [ch.bound_queue(exchange, weight) for weight in ("2", "20")]
    for n in range(400):
        ch.publish(f"key-{n}", "", exchange)
    light, heavy = spread(ch, queues, 400)
    assert len(heavy) > 2 * len(light)


def test_hash_header_replaces_the_routing_key(ch):
    exchange = ch.exchange("x-consistent-hash", {"hash-header": "tenant"})
    queues = [ch.bound_queue(exchange, "10") for _ in range(3)]
    for n in range(30):
        ch.publish(f"key-{n}", "", exchange, headers={"tenant": "one"})
    assert sorted(map(len, spread(ch, queues, 30))) == [0, 0, 30]


def test_weight_must_be_a_number(ch):
    exchange = ch.exchange("x-consistent-hash")
    with ch.refused(406, "queue.bind"):
        ch.bound_queue(exchange, "heavy")
