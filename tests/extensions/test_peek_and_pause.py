import base64

import pytest
from extensions.client import GROUPED, HOUR, LARGE_BODY, SLOW_RETRY, in_group, numbers, returns

from support.harness import bodies


def payloads(client, queue, count=100):
    return [message["payload"] for message in client.peek(queue, count)]


def test_peek_answers_as_the_get_route_of_rabbitmq_does(client):
    queue, exchange = client.queue(), client.exchange()
    client.bind(queue, exchange, "k")
    headers = {"attempt": 1, "tags": ["a"], "nested": {"ok": True}}
    client.put("k", "héllo", headers, exchange=exchange, message_id="m", content_type="text/plain")
    client.put("k", b"\xff\x00", exchange=exchange)
    text, binary = client.peek(queue)
    assert text == {
        "payload_bytes": 6,
        "redelivered": False,
        "exchange": exchange,
        "routing_key": "k",
        "message_count": 1,
        "properties": {
            "message_id": "m",
            "delivery_mode": 2,
            "headers": headers,
            "content_type": "text/plain",
        },
        "payload": "héllo",
        "payload_encoding": "string",
    }
    assert (binary["payload"], binary["payload_encoding"]) == ("/wA=", "base64")
    assert binary["message_count"] == 0


def test_peek_changes_nothing(client, kind):
    queue = client.queue({**kind, "x-delivery-limit": 0})
    assert client.peek(queue) == []
    client.put_all(queue, "abc")
    assert client.peek(queue) == client.peek(queue)
    assert payloads(client, queue, 2) == ["a", "b"]
    assert client.ready(queue) == 3
    assert not any(m.redelivered or returns(m) for m in client.holds(queue, "abc"))


def test_peek_lists_waiting_messages_and_leaves_them_waiting(client, maybe_crash):
    queue = client.queue(SLOW_RETRY)
    client.put_all(queue, "abc")
    client.give_back(queue)
    maybe_crash()
    assert sorted(payloads(client, queue)) == ["a", "b", "c"]
    assert len(client.peek(queue, 2)) == 2
    client.holds(queue, "bc")
    assert payloads(client, queue) == ["a"]
    client.crash(down_for=HOUR)
    assert returns(client.fetch(queue)) == 1


def test_peek_skips_settled_messages_and_reads_a_backlog_from_disk(client, maybe_crash):
    queue, texts = client.queue(), [text.ljust(1000) for text in numbers(500)]
    client.put_all(queue, texts)
    first, second = client.fetch(queue), client.fetch(queue)
    client.ack(second.tag)
    client.nack(first.tag, requeue=True)
    maybe_crash()
    assert payloads(client, queue, 400) == [texts[0], *texts[2:401]]


def test_peek_lists_higher_priorities_first(client):
    queue = client.queue({"x-max-priority": 5})
    for priority in (1, 5, 3):
        client.put(queue, str(priority), priority=priority)
    assert payloads(client, queue) == ["5", "3", "1"]


def test_peek_lists_messages_that_wait_for_their_group(client, maybe_crash):
    queue, texts = client.queue({**GROUPED, **SLOW_RETRY}), ["a1", "a2", "a3", "b1"]
    client.put_all(queue, texts, in_group)
    client.give_back(queue)
    client.ack(client.fetch(queue).tag)
    maybe_crash()
    assert sorted(payloads(client, queue)) == texts[:3]


def test_peek_shows_a_large_shared_body(client, maybe_crash):
    queues = client.queue(), client.queue()
    client.put("", LARGE_BODY, exchange=client.fanout(*queues))
    maybe_crash()
    assert base64.b64decode(client.peek(queues[1])[0]["payload"]) == LARGE_BODY


def test_a_paused_queue_takes_publishes_and_acks_and_delivers_nothing(client, kind):
    queue = client.queue(kind)
    consumer = client.consumer(queue, prefetch=1)
    client.put(queue, "a")
    held = consumer.delivery()
    client.pause(queue)
    client.put_all(queue, "bc")
    consumer.ack(held.tag)
    consumer.quiet()
    assert client.get(queue) is None
    client.shows(queue, paused=True, messages_ready=2, messages_unacknowledged=0)
    assert payloads(client, queue) == ["b", "c"]
    client.resume(queue)
    assert bodies([consumer.delivery()]) == ["b"]
    client.shows(queue, paused=False)


def test_pause_and_resume_survive_a_crash_and_may_be_repeated(client):
    queue = client.queue()
    client.put(queue, "a")
    client.pause(queue)
    client.pause(queue)
    client.crash_now()
    client.queue(name=queue)
    client.consumer(queue).quiet()
    client.resume(queue)
    client.resume(queue)
    client.crash_now()
    client.holds(queue, "a")


def test_a_retry_that_comes_due_in_a_paused_queue_waits_for_the_resume(client):
    queue = client.queue({"x-delayed-retry-min": 10})
    client.put(queue, "a")
    consumer = client.consumer(queue)
    message = consumer.delivery()
    client.pause(queue)
    consumer.nack(message.tag, requeue=True)
    consumer.quiet()
    client.resume(queue)
    assert returns(consumer.delivery()) == 1


def test_a_stream_can_be_paused(client):
    stream = client.stream()
    consumer = client.consumer(stream, prefetch=10)
    client.pause(stream)
    client.put(stream, "a")
    consumer.quiet()
    client.resume(stream)
    assert bodies([consumer.delivery()]) == ["a"]


def test_a_queue_declared_anew_is_not_paused(client):
    queue = client.queue()
    client.pause(queue)
    client.call("queue.delete", queue=queue)
    client.put(client.queue(name=queue), "a")
    client.holds(queue, "a")


ROUTES = [("GET", "peek?count=1"), ("POST", "redrive"), ("PUT", "pause"), ("PUT", "resume")]


def test_the_routes_need_a_login_and_an_existing_queue(client):
    queue = client.queue()
    for method, action in ROUTES:
        body = {} if method == "POST" else None
        for auth in (None, ("guest", "wrong")):
            assert client.api(method, queue, action, body, auth=auth).status == 401
        assert client.api(method, "missing", action, body).status == 404
        path = f"/api/queues/missing/{queue}/{action}"
        assert client.dassie.http(method, path, body).status == 404
    client.shows(queue, paused=False)


@pytest.mark.parametrize("count", ["many", "-1", "1.5"])
def test_a_wrong_peek_count_is_refused_by_name(client, count):
    reply = client.api("GET", client.queue(), f"peek?count={count}")
    assert reply.status == 400 and "count" in reply.json()["reason"]
