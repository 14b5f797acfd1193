"""Publishing and consuming more messages than a test wants to spell out."""

import time
from contextlib import suppress

from support import wire
from support.harness import bodies

PERSISTENT = 2
#: The capabilities of a client that wants to hear `connection.blocked`.
HEARS_BLOCKED = {"connection.blocked": True, "consumer_cancel_notify": True}
#: For tests that hold for every kind of durable queue.
DURABLE_KINDS = {
    "classic": {},
    "lazy": {"x-queue-mode": "lazy"},
    "quorum": {"x-queue-type": "quorum"},
}


def numbers(count, first=0):
    return [str(number) for number in range(first, first + count)]


def publish_frames(channel, key, body, exchange="", mandatory=False, **properties):
    """The bytes of one publish, to be repeated or cut short."""
    body = body.encode() if isinstance(body, str) else body
    step = channel.conn.frame_max - wire.FRAME_OVERHEAD
    method = {"exchange": exchange, "routing_key": key, "mandatory": mandatory}
    frames = [
        wire.method_frame(channel.number, "basic.publish", **method),
        wire.header_frame(channel.number, len(body), **properties),
    ]
    for at in range(0, len(body), step):
        frames.append(wire.frame(wire.BODY, channel.number, body[at : at + step]))
    return b"".join(frames)


class Publisher:
    """Publishes persistent messages on a channel of its own, and files each body by its fate.

    It fails when a tag is answered twice or was never sent, or a return follows its confirm.
    """

    def __init__(self, conn):
        self.channel = conn.channel()
        self.channel.call("confirm.select")
        self.sent = 0
        self.open = {}
        self.acked, self.nacked, self.returned = [], [], []

    def send(self, key, texts, **options):
        frames = []
        for text in texts:
            self.sent += 1
            self.open[self.sent] = text
            frames.append(
                publish_frames(self.channel, key, text, **{"delivery_mode": PERSISTENT, **options})
            )
        self.channel.conn.write(b"".join(frames))
        return self

    def wait(self, leaving=0, timeout=wire.PATIENCE):
        """Reads answers until no more than `leaving` publishes are open."""
        while len(self.open) > leaving:
            self._file(self.channel.take(timeout=timeout))
        return self

    def wait_for_the_end(self):
        """Files the answers that a broker sent before it ended."""
        with suppress(wire.Dropped, wire.ConnectionClosed):
            self.wait()
        return self

    def _file(self, answer):
        if answer.name == "basic.return":
            self.returned.append(answer.body.decode())
            assert self.returned[-1] in self.open.values(), "a return followed its confirm"
            return
        assert answer.tag in self.open, f"{answer} names no open publish"
        tags = [tag for tag in self.open if tag <= answer.tag] if answer.multiple else [answer.tag]
        fate = {"basic.ack": self.acked, "basic.nack": self.nacked}[answer.name]
        fate.extend(self.open.pop(tag) for tag in tags)


def store(conn, key, texts, **options):
    """Publishes persistent messages and returns once each is confirmed."""
    publisher = Publisher(conn)
    for text in texts:
        publisher.send(key, [text], **options).wait(leaving=500)
    assert publisher.wait().nacked == []
    publisher.channel.close()


def take_all(conn, queue):
    """Consumes and acks what the queue holds, and checks that its count was true."""
    channel = conn.channel()
    count = channel.inspect(queue).message_count
    consumer = channel.consume(queue)
    messages = channel.deliveries(count)
    channel.cancel(consumer)
    assert channel.inbox == [] and channel.get(queue) is None
    if messages:
        channel.ack(messages[-1].tag, multiple=True)
    channel.close()
    return messages


def texts_in(conn, queue):
    return bodies(take_all(conn, queue))


def sleep_until(deadline):
    """For tests whose subject is a deadline, on the monotonic clock."""
    time.sleep(max(0, deadline - time.monotonic()))


def send_until_stalled(conn, data, stall=0.5):
    """Writes until the broker has taken nothing for `stall` seconds. Returns the unsent rest."""
    rest = memoryview(data)
    conn.sock.settimeout(stall)
    with suppress(TimeoutError):
        while rest:
            rest = rest[conn.sock.send(rest) :]
    return rest
