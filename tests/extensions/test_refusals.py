"""A wrong type, range or combination closes the channel with 406 and a text that names it."""

import pytest
from extensions.client import (
    DEDUPLICATED,
    GROUPED,
    HOUR,
    SLOW_RETRY,
    keyed,
    prepared,
    refused_naming,
    sequenced,
)

from support.wire import Field

TOO_LONG = "x" * 1025
STREAM = {"x-queue-type": "stream"}
NOT_AN_INTEGER = ["10", 1.5, True, [10], {}]
NOT_A_HEADER_INTEGER = ["soon", "", "1.5", "1e3", "9" * 20, True, [10], {}]
NOT_A_NAME = [True, ["a"], {"a": 1}, TOO_LONG]


def cases(*rows):
    """Rows of (name, wrong values, what goes with it), as one case for each value."""
    return [
        pytest.param(name, {**beside, name: value}, id=f"{name}={value!r:.20}")
        for name, values, beside in rows
        for value in values
    ]


@pytest.mark.parametrize(
    "name, arguments",
    cases(
        ("x-delivery-limit", [-2, *NOT_AN_INTEGER], {}),
        ("x-delayed-retry-type", ["sometimes", "", 1], SLOW_RETRY),
        ("x-delayed-retry-min", [-1, *NOT_AN_INTEGER], {}),
        ("x-delayed-retry-max", [-1, HOUR - 1, *NOT_AN_INTEGER], SLOW_RETRY),
        (
            "x-delayed-retry-multiplier",
            [0, 0.99, -2, float("nan"), float("inf"), "2", True],
            SLOW_RETRY,
        ),
        ("x-delayed-retry-jitter", [-1, 101, *NOT_AN_INTEGER], SLOW_RETRY),
        ("x-delayed-retry-schedule", [[], [-1], [5, "x"], [1.5], [[5]], {}, True], {}),
        ("x-delayed-retry-schedule", ["", "soon", "5,,6", "5,-6", "5;6", "9" * 20], {}),
        ("x-consumer-timeout", [-1, *NOT_AN_INTEGER], {}),
        ("x-message-deduplication", ["yes", 2, [True]], {}),
        ("x-cache-ttl", [-1, *NOT_AN_INTEGER], DEDUPLICATED),
        ("x-deduplication-header", [5, True, ""], DEDUPLICATED),
        ("x-deduplication-property", ["body", "", 5], DEDUPLICATED),
        ("x-group-header", [5, True, "", ["a"]], {}),
        ("x-max-age", ["7", "soon", "-1s", 7], STREAM),
        ("x-max-length-bytes", [-1, "10"], STREAM),
    ),
)
def test_a_wrong_queue_argument_declares_nothing(ch, names, name, arguments):
    queue = names.queue()
    with refused_naming(ch, name):
        ch.queue(arguments, name=queue, durable=True)
    assert not ch.conn.has_queue(queue)


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-delayed-retry-schedule": [5], "x-delayed-retry-min": 5},
        {"x-delayed-retry-schedule": [5], "x-delayed-retry-max": 5},
        {"x-delayed-retry-schedule": "5", "x-delayed-retry-multiplier": 2},
        {"x-delayed-retry-max": 5},
        {"x-delayed-retry-multiplier": 2},
        {**DEDUPLICATED, "x-deduplication-header": "a", "x-deduplication-property": "message-id"},
        {**GROUPED, "x-max-priority": 5},
        {**STREAM, **DEDUPLICATED},
        {**STREAM, **GROUPED},
        {**STREAM, **SLOW_RETRY},
        {**STREAM, "x-delayed-retry-schedule": [5]},
        {**STREAM, "x-delivery-limit": 5},
    ],
    ids=" with ".join,
)
def test_a_wrong_combination_of_queue_arguments(ch, arguments):
    with refused_naming(ch, *arguments.keys() - STREAM.keys()):
        ch.queue(arguments, durable=True)


@pytest.mark.parametrize(
    "name, first, second, beside",
    [
        ("x-delivery-limit", 1, 2, {}),
        ("x-delayed-retry-type", "all", "failed", SLOW_RETRY),
        ("x-delayed-retry-min", 1, 2, {}),
        ("x-delayed-retry-max", HOUR, 2 * HOUR, SLOW_RETRY),
        ("x-delayed-retry-multiplier", 1.5, 2, SLOW_RETRY),
        ("x-delayed-retry-jitter", 0, 100, SLOW_RETRY),
        ("x-delayed-retry-schedule", [1], [1, 2], {}),
        ("x-message-deduplication", True, False, {}),
        ("x-cache-ttl", 1, 2, DEDUPLICATED),
        ("x-deduplication-header", "a", "b", DEDUPLICATED),
        ("x-group-header", "a", "b", {}),
    ],
)
def test_a_redeclare_must_repeat_the_argument(ch, name, first, second, beside):
    queue = ch.queue({**beside, name: first})
    ch.queue({**beside, name: first}, name=queue)
    with ch.refused(406, "queue.declare", f"inequivalent arg '{name}'"):
        ch.queue({**beside, name: second}, name=queue)


def test_queue_arguments_may_have_any_integer_width(ch, names):
    integers = ["x-delivery-limit", "x-cache-ttl", "x-consumer-timeout"]
    integers += [f"x-delayed-retry-{name}" for name in ("min", "max", "multiplier", "jitter")]
    queue = names.queue()
    for letter in "bBsuIil":
        arguments = {**DEDUPLICATED, **dict.fromkeys(integers, Field(letter, 100))}
        assert ch.queue(arguments, name=queue) == queue


@pytest.mark.parametrize(
    "type, name, arguments",
    [
        ("x-delayed-message", "x-delayed-type", {}),
        ("x-delayed-message", "x-delayed-type", {"x-delayed-type": "x-delayed-message"}),
        ("x-delayed-message", "x-delayed-type", {"x-delayed-type": "unheard-of"}),
        ("x-delayed-message", "x-delayed-type", {"x-delayed-type": 5}),
        ("x-message-deduplication", "x-cache-ttl", {"x-cache-ttl": -1}),
        ("x-message-deduplication", "x-cache-ttl", {"x-cache-ttl": "soon"}),
    ],
)
def test_a_wrong_exchange_argument_declares_nothing(ch, names, type, name, arguments):
    exchange = names.exchange()
    with refused_naming(ch, name):
        ch.exchange(type, arguments, name=exchange)
    assert not ch.conn.has_exchange(exchange)


def test_a_redeclare_must_repeat_the_delayed_type(ch):
    exchange = ch.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    with refused_naming(ch, "x-delayed-type"):
        ch.exchange("x-delayed-message", {"x-delayed-type": "topic"}, name=exchange)


PREPARED = prepared("refused", "the queue")


@pytest.mark.parametrize(
    "name, headers",
    cases(
        ("x-delay", NOT_A_HEADER_INTEGER, {}),
        ("x-deduplication-header", [TOO_LONG], {}),
        ("group", [TOO_LONG], {}),
        ("x-dassie-producer", ["", *NOT_A_NAME], sequenced(1)),
        ("x-dassie-sequence", NOT_A_HEADER_INTEGER, sequenced(1)),
        ("x-dassie-epoch", NOT_A_HEADER_INTEGER, sequenced(1)),
        ("x-dassie-prepare", ["", *NOT_A_NAME], PREPARED),
        ("x-dassie-check-queue", ["missing", "", 5], PREPARED),
        ("x-dassie-check-after", [-1, *NOT_A_HEADER_INTEGER], PREPARED),
        ("x-dassie-check-every", [-1, *NOT_A_HEADER_INTEGER], PREPARED),
        ("x-dassie-check-limit", [-1, *NOT_A_HEADER_INTEGER], PREPARED),
    )
    + [
        pytest.param("x-dassie-sequence", {"x-dassie-producer": "p"}, id="no sequence"),
        pytest.param("x-dassie-producer", {"x-dassie-sequence": 1}, id="no producer"),
        pytest.param("x-dassie-check-queue", {"x-dassie-prepare": "refused"}, id="no check queue"),
    ],
)
def test_a_publish_with_a_wrong_header_enters_no_queue(conn, ch, name, headers):
    exchange = ch.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    plain, choosy = ch.bound_queue(exchange), ch.queue({**DEDUPLICATED, **GROUPED})
    ch.bind(choosy, exchange)
    headers = {key: plain if value == "the queue" else value for key, value in headers.items()}
    with refused_naming(ch, name):
        ch.publish("", "a", exchange, headers=headers)
    after = conn.channel()
    assert after.get(plain) is None and after.get(choosy) is None


@pytest.mark.parametrize(
    "key, headers, name",
    [
        ("maybe", {"x-dassie-prepare": "id"}, "commit"),
        ("", {"x-dassie-prepare": "id"}, "commit"),
        ("commit", {}, "x-dassie-prepare"),
        ("rollback", {"x-dassie-prepare": ["id"]}, "x-dassie-prepare"),
        ("commit", {"x-dassie-prepare": TOO_LONG}, "x-dassie-prepare"),
    ],
    ids=["unknown decision", "no decision", "no id", "wrong type", "too long"],
)
def test_a_wrong_decision(ch, key, headers, name):
    with refused_naming(ch, name):
        ch.publish(key, "", "dassie.decide", headers=headers)


@pytest.mark.parametrize(
    "name, arguments",
    cases(
        ("x-stream-automatic-offset-tracking", ["yes", 2, [True]], {}),
        ("x-stream-offset", ["soon", True, [0]], {}),
        ("x-consumer-timeout", [-1, "soon"], {}),
    ),
)
def test_a_wrong_consumer_argument(ch, name, arguments):
    stream = ch.stream()
    ch.qos(1)
    with refused_naming(ch, name):
        ch.consume(stream, arguments, consumer_tag="t")


def test_headers_that_no_queue_asked_for_are_just_headers(ch):
    queue, headers = ch.queue(), {**keyed(TOO_LONG), "group": [1], "x-delay": {}}
    ch.publish(queue, "a", headers=headers)
    assert ch.fetch(queue).headers == headers


@pytest.mark.parametrize("header", ["x-deduplication-header", "group"])
def test_a_dead_letter_is_not_lost_for_a_header_that_its_target_would_refuse(client, header):
    dead = client.queue({**DEDUPLICATED, **GROUPED})
    queue = client.queue_dying_into(dead)
    client.bury(queue, "a", {header: TOO_LONG})
    client.bury(queue, "b", {header: ["a"]})
    client.crash()
    client.holds(dead, "ab")
