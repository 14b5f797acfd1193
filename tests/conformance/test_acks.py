import pytest

from support.harness import bodies

pytestmark = pytest.mark.core


@pytest.fixture
def queue(ch):
    """A queue whose messages a, b, c and d are unacked on `ch`, with tags 1 to 4."""
    queue = ch.queue()
    ch.fill(queue, "abcd")
    assert [ch.fetch(queue).tag for _ in range(4)] == [1, 2, 3, 4]
    return queue


@pytest.mark.parametrize(
    "tag, multiple, left",
    [(2, False, "acd"), (3, True, "d"), (0, True, "")],
    ids=["one", "multiple", "all"],
)
def test_ack(conn, ch, queue, tag, multiple, left):
    ch.ack(tag, multiple)
    ch.close()
    conn.channel().holds(queue, left)


@pytest.mark.parametrize(
    "tag, multiple, back",
    [(2, False, "b"), (3, True, "abc"), (0, True, "abcd")],
    ids=["one", "multiple", "all"],
)
def test_nack_with_requeue(ch, queue, tag, multiple, back):
    ch.nack(tag, multiple, requeue=True)
    assert all(message.redelivered for message in ch.holds(queue, back))


def test_reject_and_nack_without_requeue_discard(conn, ch, queue):
    ch.reject(4)
    ch.nack(2, multiple=True)
    ch.close()
    conn.channel().holds(queue, "c")


def test_requeued_messages_regain_their_places(ch, queue):
    ch.publish(queue, "e")
    for tag in (3, 1, 4, 2):
        ch.reject(tag, requeue=True)
    ch.wait_ready(queue, 5)
    assert [message.redelivered for message in ch.holds(queue, "abcde")] == [True] * 4 + [False]


@pytest.mark.parametrize("method", ["basic.ack", "basic.nack", "basic.reject"])
def test_unknown_tag(ch, queue, method):
    with ch.refused(406, method, "unknown delivery tag 5"):
        ch.send(method, tag=5)


def test_double_ack(ch, queue):
    ch.ack(1)
    with ch.refused(406, "basic.ack", "unknown delivery tag 1"):
        ch.ack(1)


def test_tag_zero_without_multiple(ch, queue):
    with ch.refused(406, "basic.ack", "unknown delivery tag 0"):
        ch.ack(0)


def test_multiple_needs_its_own_tag_to_be_outstanding(ch, queue):
    ch.ack(3)
    with ch.refused(406, "basic.ack", "unknown delivery tag 3"):
        ch.ack(3, multiple=True)


def test_tags_belong_to_their_channel(conn, queue):
    other = conn.channel()
    with other.refused(406, "basic.ack", "unknown delivery tag 1"):
        other.ack(1)


def test_ack_of_a_no_ack_delivery(ch):
    queue = ch.queue()
    ch.publish(queue, "a")
    with ch.refused(406, "basic.ack", "unknown delivery tag 1"):
        ch.ack(ch.fetch(queue, no_ack=True).tag)


def test_settling_after_the_queue_is_deleted_is_harmless(ch, queue):
    ch.call("queue.delete", queue=queue)
    ch.ack(1)
    ch.reject(2, requeue=True)
    ch.quiet()


def test_recover_redelivers_under_new_tags(ch):
    queue = ch.queue()
    ch.fill(queue, "ab")
    ch.consume(queue)
    ch.deliveries(2)
    ch.call("basic.recover", requeue=True)
    again = ch.deliveries(2)
    assert bodies(again) == ["a", "b"]
    assert [(message.tag, message.redelivered) for message in again] == [(3, True), (4, True)]


def test_recover_without_requeue_is_not_implemented(conn, ch):
    with conn.refused(540, "basic.recover", "requeue=false"):
        ch.call("basic.recover", requeue=False)
