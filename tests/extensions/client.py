"""The vocabulary of these tests: a channel whose topology is durable and whose broker can die."""

import time
from contextlib import contextmanager
from itertools import islice
from unittest.mock import patch

import pytest

from support import wire
from support.harness import Channel, bodies, eventually

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

PARKED = "dassie.parked"
DEDUPLICATED = {"x-message-deduplication": True}
WINDOWED = {**DEDUPLICATED, "x-cache-ttl": HOUR}
GROUPED = {"x-group-header": "group"}
SLOW_RETRY = {"x-delayed-retry-min": HOUR}
LARGE_BODY = bytes(range(251)) * 1200  # several runs long, and stored once when it fans out

CLOCK_GRAIN_MS = 2  # the broker counts whole milliseconds
LATENESS_MS = 100
WINDOW = 1000  # publishes in flight


def room_for(count):
    return {"x-max-length": count, "x-overflow": "reject-publish"}


def keyed(key):
    return {"x-deduplication-header": key}


def sequenced(sequence, producer="p", epoch=None):
    headers = {"x-dassie-producer": producer, "x-dassie-sequence": sequence}
    return headers if epoch is None else {**headers, "x-dassie-epoch": epoch}


def prepared(id, check_queue, after=30 * DAY, **timing):
    """The headers of a prepared publish. `after=None` leaves the broker's default."""
    headers = {"x-dassie-prepare": id, "x-dassie-check-queue": check_queue}
    timing = {"after": after, **timing}
    return headers | {f"x-dassie-check-{k}": v for k, v in timing.items() if v is not None}


def in_group(text):
    """Bodies such as "a1" and "a2" belong to the group of their first letter."""
    return {"group": text[0]}


def numbers(count):
    return [str(number) for number in range(count)]


def returns(message):
    return message.headers.get("x-delivery-count", 0)


def milliseconds_since(start):
    return (time.monotonic() - start) * SECOND


def assert_punctual(measure, expected):
    """`measure` gives a list of waits. None is ever early, and each is on time in some attempt.

    The promise about lateness is for an idle broker, which a busy machine cannot always provide.
    """
    least = [float("inf")] * len(expected)
    for _ in range(8):
        waits = measure()
        pairs = zip(waits, expected, strict=True)
        assert all(wait >= due - CLOCK_GRAIN_MS for wait, due in pairs), f"early: {waits}"
        least = list(map(min, least, waits))
        if all(wait <= due + LATENESS_MS for wait, due in zip(least, expected, strict=True)):
            return
    pytest.fail(f"expected waits of {expected} ms; the shortest were {least}")


@contextmanager
def refused_naming(channel, *names):
    """The block must close the channel with 406 and a text that has one of these names."""
    with pytest.raises(wire.ChannelClosed) as caught:
        yield
        channel.sync()
        channel.expect("channel.close", timeout=1)
    assert caught.value.code == 406, caught.value
    assert any(name in caught.value.text for name in names), caught.value
    channel.conn.channel().close()


class Client(Channel):
    """One channel on a connection of its own, in `confirm` or `tx` mode."""

    def __init__(self, dassie, mode="confirm"):
        self.dassie, self.mode = dassie, mode
        self.reconnect()

    def reconnect(self):
        super().__init__(self.dassie.connect(), 1)
        self.call("channel.open")
        self.call(f"{self.mode}.select")
        self.published = self.answered = 0

    def reopen(self):
        """Closes the channel, which returns what it holds, and carries on with a new one."""
        self.close()
        self.conn.close()
        self.reconnect()

    def another(self, mode="confirm"):
        return Client(self.dassie, mode)

    def crash(self, down_for=0):
        """kill -9, once what this channel sent is durable. The broker is back `down_for` later."""
        self.queue()
        self.crash_now(down_for)

    def crash_now(self, down_for=0):
        ahead = int(self.dassie.env.get("CLOCK_AHEAD_MS", 0)) + down_for
        self.dassie.env["CLOCK_AHEAD_MS"] = str(ahead)
        self.dassie.restart()
        self.reconnect()

    def queue(self, arguments=None, name=None, durable=True, **flags):
        return super().queue(arguments, name, durable=durable, **flags)

    def exchange(self, type="direct", arguments=None, name=None, durable=True, **flags):
        return super().exchange(type, arguments, name, durable=durable, **flags)

    def fanout(self, *queues, type="fanout", arguments=None):
        exchange = self.exchange(type, arguments)
        for queue in queues:
            self.bind(queue, exchange)
        return exchange

    def delayed_fanout(self, *queues):
        arguments = {"x-delayed-type": "fanout"}
        return self.fanout(*queues, type="x-delayed-message", arguments=arguments)

    def queue_dying_into(self, target, arguments=None, **flags):
        route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
        return self.queue({**route, **(arguments or {})}, **flags)

    def publish(self, key, body="", exchange="", headers=None, delivery_mode=2, **options):
        if headers is not None:
            options["headers"] = headers
        super().publish(key, body, exchange, delivery_mode=delivery_mode, **options)
        self.published += 1

    @contextmanager
    def in_one_write(self):
        """What the block sends reaches the broker as one batch."""
        frames = []
        with patch.object(self.conn, "write", frames.append):
            yield
        self.conn.write(b"".join(frames))

    def outcomes(self):
        """'ack' or 'nack' for each publish since the last call."""
        first, self.answered = self.answered + 1, self.published
        return self.confirms(self.published - first + 1, first)

    def offer(self, key, body="", headers=None, **options):
        self.publish(key, body, headers=headers, **options)
        (outcome,) = self.outcomes()
        return outcome

    def put(self, key, body="", headers=None, **options):
        assert self.offer(key, body, headers, **options) == "ack"

    def put_all(self, key, texts, headers=None, **options):
        """`headers` is a table, or a function from a body to its table."""
        texts = iter(texts)
        while window := list(islice(texts, WINDOW)):
            for text in window:
                table = headers(text) if callable(headers) else headers
                self.publish(key, text, headers=table, **options)
            assert set(self.outcomes()) == {"ack"}

    def decide(self, decision, id):
        return self.offer(decision, "", {"x-dassie-prepare": id}, exchange="dassie.decide")

    def give_back(self, queue):
        """Takes the next message and nacks it with requeue."""
        message = self.fetch(queue)
        self.nack(message.tag, requeue=True)
        return message

    def bury(self, queue, texts, headers=None, **options):
        """Publishes messages and rejects each, so that they die in this queue."""
        self.put_all(queue, texts, headers, **options)
        for _ in texts:
            self.reject(self.fetch(queue).tag)
        self.sync()

    def ready(self, queue):
        return self.inspect(queue).message_count

    def collect(self, queue, count=None):
        """The bodies of a long queue, which must have no more than `count`."""
        count = self.ready(queue) if count is None else count
        tag = self.consume(queue, no_ack=True)
        texts = bodies(self.delivery() for _ in range(count))
        self.cancel(tag)
        assert self.inbox == [] and self.get(queue) is None
        return texts

    def consumer(self, queue, prefetch=0, arguments=None, **flags):
        consumer = self.another()
        consumer.qos(prefetch)
        consumer.consume(queue, arguments, **flags)
        return consumer

    def parked(self, texts):
        eventually(lambda: self.conn.has_queue(PARKED), True)
        return self.holds(PARKED, texts)

    def shows(self, queue, **expected):
        """Waits until the HTTP API has these values for the queue."""

        def fields():
            info = self.dassie.queue_info(queue)
            return {name: info.get(name) for name in expected}

        eventually(fields, expected)

    def api(self, method, queue, action, body=None, **options):
        return self.dassie.http(method, f"/api/queues/%2F/{queue}/{action}", body, **options)

    def peek(self, queue, count=100):
        reply = self.api("GET", queue, f"peek?count={count}")
        assert reply.status == 200, reply
        return reply.json()

    def redrive(self, queue, request=None):
        reply = self.api("POST", queue, "redrive", request or {})
        assert reply.status == 200, reply
        assert list(reply.json()) == ["moved"]
        return reply.json()["moved"]

    def pause(self, queue):
        assert self.api("PUT", queue, "pause").status in (200, 204)

    def resume(self, queue):
        assert self.api("PUT", queue, "resume").status in (200, 204)
