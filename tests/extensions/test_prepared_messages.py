import time
from itertools import product

import pytest
from extensions.client import (
    DAY,
    HOUR,
    LARGE_BODY,
    MINUTE,
    PARKED,
    SECOND,
    WINDOWED,
    assert_punctual,
    keyed,
    milliseconds_since,
    numbers,
    prepared,
    refused_naming,
    room_for,
    sequenced,
)

from support.harness import bodies
from support.wire import Field

OPPOSITE = {"commit": "rollback", "rollback": "commit"}


@pytest.fixture
def queue(client):
    return client.queue()


@pytest.fixture
def checks(client):
    return client.queue()


def check_counts(messages):
    return [message.headers["x-dassie-check-count"] for message in messages]


def test_a_prepared_message_is_routed_by_its_commit_alone(client, queue, checks, maybe_crash):
    exchange = client.exchange("topic")
    client.bind(queue, exchange, "order.*")
    headers = {"mine": 1, **prepared("id", checks, every=HOUR, limit=3), "x-dassie-other": 1}
    client.put("order.new", "a", headers, exchange=exchange, delivery_mode=1, message_id="m")
    maybe_crash()
    assert client.get(queue) is None
    assert client.decide("commit", "id") == "ack"
    client.crash_now()
    (message,) = client.holds(queue, "a")
    assert (message.exchange, message.routing_key) == (exchange, "order.new")
    assert (message.headers, message.props["message_id"]) == ({"mine": 1}, "m")


def test_the_first_decision_wins_in_every_order_of_decisions_and_crashes(client, queue, checks):
    histories = {" ".join(steps): steps for steps in product([*OPPOSITE, "silence"], repeat=3)}
    client.put_all(queue, histories, lambda id: prepared(id, checks))
    first = {}
    for step in range(3):
        for id, steps in histories.items():
            if (decision := steps[step]) != "silence":
                winner = first.setdefault(id, decision)
                assert client.decide(decision, id) == ("ack" if decision == winner else "nack")
                assert client.decide(OPPOSITE[winner], id) == "nack"
        client.crash_now()
    assert bodies(client.drain(queue)) == [id for id in first if first[id] == "commit"]


def test_a_prepare_and_its_decision_need_not_wait_for_each_other(client, queue, checks):
    for id in numbers(200):
        client.publish(queue, id, headers=prepared(id, checks))
        for decision in ("commit", "commit", "rollback"):
            client.publish(decision, "", "dassie.decide", {"x-dassie-prepare": id})
    assert client.outcomes() == ["ack", "ack", "ack", "nack"] * 200
    assert client.collect(queue) == numbers(200)


def test_of_two_decisions_that_race_exactly_one_is_acked(client, queue, checks):
    ids, deciders = numbers(200), {decision: client.another() for decision in OPPOSITE}
    client.put_all(queue, ids, lambda id: prepared(id, checks))
    for id in ids:
        for decision in sorted(deciders, reverse=int(id) % 2 == 1):
            deciders[decision].publish(decision, "", "dassie.decide", {"x-dassie-prepare": id})
    commits, rollbacks = (decider.outcomes() for decider in deciders.values())
    assert all(commit != rollback for commit, rollback in zip(commits, rollbacks, strict=True))
    assert client.collect(queue) == [id for id in ids if commits[int(id)] == "ack"]


@pytest.mark.parametrize("state, routed", [(None, "a"), ("commit", "a"), ("rollback", "")])
def test_preparing_a_known_id_does_nothing(client, queue, checks, maybe_crash, state, routed):
    client.put(queue, "a", prepared("id", checks))
    if state:
        client.decide(state, "id")
    maybe_crash()
    other = client.queue()
    client.put(other, "b", prepared("id", checks, after=1))
    client.stays_empty(checks)
    assert client.decide("commit", "id") == ("ack" if routed else "nack")
    client.holds(queue, routed)
    client.holds(other, "")


@pytest.mark.parametrize("decision", OPPOSITE)
def test_a_decision_for_an_unknown_id_is_nacked_and_not_remembered(client, queue, checks, decision):
    assert client.decide(decision, "id") == "nack"
    client.put(queue, "a", prepared("id", checks))
    assert client.decide(OPPOSITE[decision], "id") == "ack"


@pytest.mark.parametrize("decision", OPPOSITE)
def test_a_decision_is_remembered_for_72_hours(client, queue, checks, decision):
    client.put(queue, "a", prepared("id", checks, after=10 * DAY))
    client.crash(down_for=4 * DAY)
    assert client.decide(decision, "id") == "ack"
    client.drain(queue)
    client.crash(down_for=72 * HOUR - MINUTE)
    assert client.decide(OPPOSITE[decision], "id") == "nack"
    assert client.decide(decision, "id") == "ack"
    client.crash(down_for=2 * MINUTE)
    assert client.decide(decision, "id") == "nack"
    client.put(queue, "b", prepared("id", checks))
    client.crash(down_for=10 * DAY)
    client.stays_empty(checks)
    assert client.decide("commit", "id") == "ack"
    client.holds(queue, "b")


def test_mandatory_returns_neither_a_prepare_nor_a_decision(client, checks):
    client.put("nowhere", "a", prepared("id", checks), mandatory=True)
    client.put("commit", "", {"x-dassie-prepare": "id"}, exchange="dassie.decide", mandatory=True)
    assert client.inbox == []


def test_the_decision_exchange_is_built_in(client):
    assert client.conn.has_exchange("dassie.decide")
    with client.refused(403, "exchange.delete"):
        client.call("exchange.delete", exchange="dassie.decide")


def test_a_check_is_a_copy_of_the_message_with_its_id_and_count(client, queue, checks):
    headers = {"mine": 1, **prepared("id", checks, after="10", every=Field("l", HOUR))}
    client.put(queue, LARGE_BODY, headers, correlation_id="c")
    check = client.fetch(checks, no_ack=True)
    expected = {"mine": 1, "x-dassie-prepare": "id", "x-dassie-check-count": 1}
    assert expected.items() <= check.headers.items()
    assert (check.body, check.props["correlation_id"]) == (LARGE_BODY, "c")
    assert client.get(queue) is None
    assert client.another().decide("commit", check.headers["x-dassie-prepare"]) == "ack"
    client.crash_now()
    (message,) = client.drain(queue)
    assert (message.body, message.headers) == (LARGE_BODY, {"mine": 1})


def test_checks_and_parking_are_never_early_and_at_most_100_ms_late(client, queue, checks):
    consumer, ids = client.consumer(checks, no_ack=True), iter(numbers(100))
    consumer.consume(client.queue(name=PARKED), no_ack=True)

    def measure():
        start = time.monotonic()
        client.put(queue, "a", prepared(next(ids), checks, after=50, every=160, limit=2))
        return [milliseconds_since(start) for _ in range(3) if consumer.delivery()]

    assert_punctual(measure, [50, 210, 370])


def test_the_defaults_are_six_seconds_thirty_seconds_and_fifteen_checks(client, queue, checks):
    start = time.monotonic()
    client.put(queue, "a", prepared("id", checks, after=None))
    client.crash(down_for=5 * SECOND)
    assert check_counts([client.fetch(checks, no_ack=True)]) == [1]
    assert milliseconds_since(start) >= SECOND - 2
    client.crash(down_for=20 * SECOND)
    client.stays_empty(checks)
    for count in range(2, 16):
        client.crash(down_for=(10 if count == 2 else 30) * SECOND)
        assert check_counts([client.fetch(checks, no_ack=True)]) == [count]
    assert not client.conn.has_queue(PARKED)
    client.crash(down_for=30 * SECOND)
    client.parked("a")


def test_a_long_outage_costs_one_check_and_not_all(client, queue, checks):
    client.put(queue, "a", prepared("id", checks, after=HOUR, every=HOUR, limit=2))
    client.crash(down_for=10 * DAY)
    assert check_counts(client.holds(checks, "a")) == [1]
    client.stays_empty(checks)
    assert client.decide("commit", "id") == "ack"


@pytest.mark.parametrize("decision", OPPOSITE)
def test_a_decision_ends_the_checks(client, queue, checks, decision):
    client.put(queue, "a", prepared("id", checks, after=1, every=HOUR, limit=1))
    client.holds(checks, "a")
    client.decide(decision, "id")
    client.crash(down_for=DAY)
    client.stays_empty(checks)
    assert not client.conn.has_queue(PARKED)


def test_an_undecided_message_is_parked_for_good(client, queue, checks, maybe_crash):
    client.put(queue, "a", prepared("id", checks, after=1, every=10, limit=3), delivery_mode=1)
    client.wait_ready(client.queue(name=PARKED), 1)
    maybe_crash()
    assert check_counts(client.holds(checks, "aaa")) == [1, 2, 3]
    assert [client.decide(decision, "id") for decision in OPPOSITE] == ["nack", "nack"]
    client.put(queue, "again", prepared("id", checks))
    assert client.decide("commit", "id") == "nack"
    assert client.redrive(PARKED, {"to": queue}) == 1
    client.holds(queue, "a")


def test_a_plain_redrive_does_not_commit_a_parked_message(client, queue, checks):
    client.put(queue, "a", prepared("id", checks, after=1, every=1, limit=1))
    client.wait_ready(client.queue(name=PARKED), 1)
    client.redrive(PARKED)
    assert client.get(queue) is None


@pytest.mark.parametrize("obstacle", ["deleted", "full"])
def test_only_checks_that_were_really_sent_count(client, queue, obstacle):
    checks = client.queue(room_for(1))
    client.put(checks, "0")
    client.put(queue, "a", prepared("id", checks, after=HOUR, every=HOUR, limit=1))
    if obstacle == "deleted":
        client.call("queue.delete", queue=checks)
    client.crash(down_for=HOUR)
    client.quiet()
    client.queue(room_for(1), name=checks)
    if obstacle == "full":
        client.get(checks, no_ack=True)
    client.crash(down_for=HOUR)
    assert check_counts([client.fetch(checks)]) == [1]


def test_a_check_is_never_taken_for_a_duplicate(client, queue):
    checks = client.queue(WINDOWED)
    client.put(queue, "a", {**keyed("k"), **prepared("id", checks, after=1, every=1, limit=3)})
    assert check_counts(client.holds(checks, "aaa")) == [1, 2, 3]


def test_a_commit_uses_the_bindings_of_its_own_time(client, queue, checks):
    exchange = client.fanout(queue)
    client.put("", "a", prepared("id", checks), exchange=exchange)
    client.unbind(queue, exchange)
    late = client.bound_queue(exchange)
    client.decide("commit", "id")
    client.holds(late, "a")
    client.holds(queue, "")


def test_a_commit_follows_cc_and_bcc(client, queue, checks):
    copy, blind = client.queue(), client.queue()
    client.put(queue, "a", {**prepared("id", checks), "CC": [copy], "BCC": [blind]})
    client.crash()
    client.decide("commit", "id")
    for each in (queue, copy, blind):
        assert client.holds(each, "a")[0].headers == {"CC": [copy]}


def test_a_full_queue_holds_committed_messages_in_order(client, checks, maybe_crash):
    full = client.queue(room_for(1))
    client.put(full, "0")
    client.put_all(full, "abc", lambda id: prepared(id, checks))
    assert [client.decide("commit", id) for id in "cab"] == ["ack"] * 3
    maybe_crash()
    client.shows(full, messages_held=3)
    client.holds(full, "0cab")


def test_neither_a_purge_nor_a_ttl_reaches_an_undecided_message(client, checks):
    queue = client.queue({"x-message-ttl": MINUTE})
    client.put(queue, "a", prepared("id", checks), expiration=str(MINUTE))
    client.call("queue.purge", queue=queue)
    client.crash(down_for=DAY)
    client.decide("commit", "id")
    client.holds(queue, "a")


def test_a_key_is_checked_when_the_message_is_committed(client, checks):
    queue, ids = client.queue(WINDOWED), ["dropped", "first", "second"]
    client.put_all(queue, ids, lambda id: {**keyed("k"), **prepared(id, checks)})
    client.decide("rollback", "dropped")
    assert [client.decide("commit", id) for id in ("second", "first")] == ["ack", "ack"]
    client.holds(queue, ["second"])


def test_commits_out_of_sequence_lose_nothing(client, queue, checks):
    client.put_all(queue, "12", lambda id: {**sequenced(int(id)), **prepared(id, checks)})
    assert [client.decide("commit", id) for id in "21"] == ["ack", "ack"]
    assert [message.headers for message in client.holds(queue, "21")] == [{}, {}]


def test_a_delay_starts_at_the_commit(client, queue, checks):
    exchange = client.delayed_fanout(queue)
    client.put("", "a", {"x-delay": HOUR, **prepared("i" * 1024, checks)}, exchange=exchange)
    client.crash(down_for=DAY)
    client.decide("commit", "i" * 1024)
    client.stays_empty(queue)
    client.crash(down_for=HOUR)
    assert client.holds(queue, "a")[0].headers == {"x-delay": HOUR}


def test_a_wrong_delay_is_refused_at_the_prepare(client):
    queue, other = client.queue(), client.another()
    exchange = client.delayed_fanout(queue)
    with refused_naming(other, "x-delay"):
        other.publish("", "a", exchange, {**prepared("id", queue), "x-delay": "soon"})
    assert client.decide("commit", "id") == "nack"
