"""The rules that hold for every capability, and the differences from RabbitMQ."""

import threading
import time
from contextlib import suppress

import pytest
from extensions.client import (
    DEDUPLICATED,
    GROUPED,
    assert_punctual,
    milliseconds_since,
    numbers,
    sequenced,
)

from support import wire
from support.harness import bodies


def deliveries_until_the_end(channel):
    with suppress(wire.Dropped):
        channel.conn.listen(wire.PATIENCE)
    return bodies(method for method in channel.inbox if method.name == "basic.deliver")


def test_a_no_ack_consumer_gets_a_message_at_most_once_across_a_crash(client, kind):
    queue = client.queue(kind)
    client.put_all(queue, (text.ljust(2000) for text in numbers(4000)))
    consumer = client.consumer(queue, no_ack=True)
    seen = bodies(consumer.deliveries(100))
    client.crash_now()
    seen += deliveries_until_the_end(consumer) + client.collect(queue)
    assert len(seen) == len(set(seen))


def test_a_no_ack_get_is_final_the_moment_it_is_seen(client):
    queue = client.queue()
    client.put_all(queue, "abc")
    for text in "abc":
        assert bodies([client.get(queue, no_ack=True)]) == [text]
        client.crash_now()
    assert client.get(queue) is None


def test_confirms_and_manual_acks_give_at_least_once_across_a_crash(client, kind):
    queue, confirmed = client.queue(kind), []
    consumer = client.consumer(queue, prefetch=50)
    killer = threading.Timer(0.1, client.dassie.kill)
    seen = []
    with pytest.raises(wire.Dropped):
        while True:
            text = str(len(confirmed))
            client.put(queue, text)
            confirmed.append(text)
            if len(confirmed) == 60:
                killer.start()
            if len(confirmed) % 2:
                message = consumer.delivery()
                seen += bodies([message])
                consumer.ack(message.tag)
    killer.join()
    client.crash_now()
    assert set(confirmed) <= {*seen, *client.collect(queue)}


def test_close_ok_follows_the_sync_of_every_earlier_settlement(client):
    queue, dead = client.dead_lettering_queue({"x-delivery-limit": 5})
    client.put_all(queue, "abc")
    acked, rejected, nacked = [client.fetch(queue) for _ in "abc"]
    client.ack(acked.tag)
    client.reject(rejected.tag)
    client.nack(nacked.tag, requeue=True)
    client.close()
    client.crash_now()
    client.holds(dead, "b")
    assert client.holds(queue, "c")[0].headers["x-delivery-count"] == 1


@pytest.mark.parametrize(
    "arguments, headers",
    [({"x-queue-type": "quorum"}, None), (DEDUPLICATED, None), (GROUPED, None), ({}, sequenced(1))],
    ids=["quorum", "deduplicating", "grouped", "sequenced"],
)
def test_the_delivery_mode_is_ignored(client, arguments, headers):
    queue, plain = client.queue(arguments), client.queue()
    client.put(plain, "a", delivery_mode=1)
    client.put(queue, "a", headers, delivery_mode=1)
    client.crash_now()
    client.holds(queue, "a")
    client.holds(plain, "")


def test_an_expiry_and_a_consumer_timeout_come_on_time(client):
    queue, dead = client.dead_lettering_queue({"x-message-ttl": 150})

    def measure():
        consumer, start = client.consumer(dead, 1, {"x-consumer-timeout": 200}), time.monotonic()
        client.put(queue, "a")
        consumer.delivery()
        expired = milliseconds_since(start)
        consumer.expect("basic.cancel")
        timed_out = milliseconds_since(start)
        client.holds(dead, "a")
        return [expired, timed_out]

    assert_punctual(measure, [150, 350])


def test_a_per_message_ttl_acts_at_the_head(client):
    queue, dead = client.dead_lettering_queue()
    client.put(queue, "a")
    client.put(queue, "b", expiration="10")
    client.stays_empty(dead)
    client.holds(queue, "a")
    client.holds(dead, "b")


def test_a_timeout_cancels_only_that_consumer_and_its_late_ack_is_tolerated(client):
    queue, other = client.queue({"x-consumer-timeout": 100}), client.queue()
    client.put_all(queue, "ab")
    client.put(other, "c")
    slow = client.consume(queue)
    late = client.deliveries(2)
    client.consume(other)
    untouched = client.delivery()
    assert client.expect("basic.cancel").consumer_tag == slow
    client.wait_ready(queue, 2)
    client.ack(late[0].tag)
    client.nack(late[1].tag, requeue=True)
    client.ack(untouched.tag)
    assert all(message.redelivered for message in client.holds(queue, "ab"))
    assert client.inspect(other).consumer_count == 1


def test_a_delivery_acked_in_time_does_not_time_out(client):
    queue = client.queue({"x-consumer-timeout": 400})
    client.put(queue, "a")
    client.consume(queue)
    client.ack(client.delivery().tag)
    client.conn.listen(0.3)
    client.quiet()


@pytest.mark.parametrize("taken_by", ["basic.get", "basic.consume"])
def test_a_timeout_closes_a_channel_that_cannot_be_told(client, taken_by):
    queue = client.queue({"x-consumer-timeout": 50})
    client.put(queue, "a")
    capabilities = {"consumer_cancel_notify": taken_by == "basic.get"}
    channel = client.dassie.connect(capabilities=capabilities).channel()
    text = (
        "delivery acknowledgement on channel 1 timed out. Timeout value used: 50 ms. "
        "This timeout value can be configured, see consumers doc guide to learn more"
    )
    with channel.refused(406, None, text):
        channel.call(taken_by, queue=queue)
    client.holds(queue, "a")


def test_global_prefetch_works_on_a_shared_transient_queue(ch):
    queue = ch.queue()
    ch.fill(queue, "abc")
    ch.qos(2, is_global=True)
    ch.consume(queue)
    ch.consume(queue)
    assert bodies(ch.exactly(2)) == ["a", "b"]


@pytest.mark.parametrize("product, more", [("py-amqp", ["b", "c"]), ("Pika", [])])
def test_a_later_qos_reaches_running_consumers_of_py_amqp_only(connect, broker, product, more):
    conn = connect(handshake=False)
    conn.greet()
    conn.control.send(
        "connection.start-ok",
        properties={"product": product},
        mechanism="PLAIN",
        response=f"\0{broker.user}\0{broker.password}",
        locale="en_US",
    )
    conn.control.expect("connection.tune")
    conn.control.send("connection.tune-ok", channel_max=10, frame_max=conn.frame_max)
    conn.control.call("connection.open", vhost=broker.vhost)
    channel = conn.channel()
    queue = channel.queue()
    channel.fill(queue, "abcd")
    channel.qos(1)
    channel.consume(queue)
    channel.delivery()
    channel.qos(3)
    assert bodies(channel.exactly(len(more))) == more


def test_a_policy_turns_a_single_active_consumer_on_and_off(client, kind):
    queue, path = client.queue(kind), "/api/policies/%2F/one"
    first, second = client.consumer(queue, 10), client.consumer(queue, 10)
    definition = {"single-active-consumer": True, "cache-persistence": "disk"}
    assert client.dassie.http("PUT", path, {"pattern": "", "definition": definition}).status == 201
    client.put_all(queue, "ab")
    assert bodies(first.deliveries(2)) == ["a", "b"]
    assert client.dassie.http("DELETE", path).status == 204
    client.put_all(queue, "cd")
    assert sorted(bodies([first.delivery(), second.delivery()])) == ["c", "d"]
