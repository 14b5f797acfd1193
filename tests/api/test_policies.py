"""Policies change live queues before their PUT is answered."""

import time

import pytest
from api.admin import Admin
from extensions.client import HOUR, Client, keyed, milliseconds_since

from support.harness import bodies, deaths, eventually


@pytest.fixture
def client(dassie):
    return Client(dassie)


@pytest.fixture
def queue(client):
    return client.queue(name="q")


def dying_into(client):
    return {"dead-letter-exchange": "", "dead-letter-routing-key": client.queue(name="dead")}


def test_a_length_limit_drops_or_refuses_and_ends_with_its_policy(admin, client, queue):
    client.put_all(queue, "abc")
    assert admin.policy(queue, {"max-length": 2, **dying_into(client)}) == 201
    client.holds("dead", "a")
    assert admin.policy(queue, {"max-length-bytes": 2, "overflow": "reject-publish"}) == 204
    assert client.offer(queue, "d") == "nack"
    admin.delete("policies/%2F/p")
    client.put(queue, "e")
    client.holds(queue, "bce")


def test_a_time_to_live_and_an_expiry_reach_a_live_queue(admin, client, queue):
    admin.policy(queue, {"message-ttl": 1, **dying_into(client)})
    client.put(queue, "a")
    assert deaths(client.fetch("dead")) == [(queue, "expired", 1)]
    admin.policy(queue, {"expires": 1})
    eventually(lambda: admin.names("queues"), ["dead"])


def test_a_delivery_limit_counts_the_returns_before_it(admin, client):
    queue = client.quorum_queue()
    client.put(queue, "a")
    client.give_back(queue)
    admin.policy(queue, {"delivery-limit": 1}, **{"apply-to": "quorum_queues"})
    assert admin.get(f"queues/%2F/{queue}")["delivery_limit"] == 1
    client.give_back(queue)
    client.parked("a")


def test_a_consumer_timeout_reaches_a_running_consumer(admin, client, queue):
    consumer = client.consumer(queue)
    admin.policy(queue, {"consumer-timeout": 50})
    client.put(queue, "a")
    consumer.delivery()
    consumer.expect("basic.cancel")
    client.holds(queue, "a")


@pytest.mark.parametrize(
    "waits",
    [
        {"delayed-retry-min": 1, "delayed-retry-multiplier": HOUR, "delayed-retry-max": HOUR},
        {"delayed-retry-schedule": [1, HOUR]},
        {"delayed-retry-schedule": f"1,{HOUR}", "delayed-retry-jitter": 50},
    ],
)
def test_each_kind_of_backoff_can_be_set(admin, client, queue, waits):
    client.put(queue, "a")
    admin.policy(queue, waits)
    client.give_back(queue)
    client.give_back(queue)
    client.stays_empty(queue)
    client.shows(queue, messages_delayed=1, effective_policy_definition=waits)


def test_the_retry_type_says_which_returns_wait(admin, client, queue):
    client.put(queue, "a")
    admin.policy(queue, {"delayed-retry-min": HOUR, "delayed-retry-type": "failed"})
    client.give_back(queue)
    client.reject(client.fetch(queue).tag, requeue=True)
    client.shows(queue, messages_delayed=1)


@pytest.mark.parametrize("replacement", [{"delayed-retry-min": 1}, {"max-length": 100}])
def test_changing_the_backoff_loses_no_waiting_message(admin, client, dassie, queue, replacement):
    admin.policy(queue, {"delayed-retry-min": 1500})
    client.put_all(queue, "ab")
    began = time.monotonic()
    client.give_back(queue)
    client.shows(queue, messages_delayed=1)
    admin.policy(queue, replacement)
    client.give_back(queue)
    dassie.restart()
    client.reconnect()
    first, second = client.fetch(queue), client.fetch(queue)
    assert sorted(bodies([first, second])) == ["a", "b"]
    assert milliseconds_since(began) >= 1498


@pytest.mark.parametrize(("window", "after"), [({}, "c"), ({"cache-ttl": HOUR}, "")])
def test_deduplication_can_be_turned_on_and_off(admin, client, queue, window, after):
    admin.policy(queue, {"message-deduplication": True, **window})
    client.put_all(queue, "ab", keyed("k"))
    client.holds(queue, "a")
    client.put(queue, "c", keyed("k"))
    admin.delete("policies/%2F/p")
    client.put(queue, "d", keyed("k"))
    client.holds(queue, after + "d")


def test_a_streams_retention_can_be_set(admin, client):
    stream = client.stream()
    for _ in range(5):
        client.put(stream, "x" * 100_000)
    admin.policy(stream, {"max-age": "1s"}, **{"apply-to": "streams"})
    eventually(lambda: admin.get(f"queues/%2F/{stream}")["messages"] < 5, True)


def test_an_alternate_exchange_can_be_set(admin, client, queue):
    admin.policy("amq.direct", {"alternate-exchange": client.fanout(queue)})
    client.put("unbound", "a", exchange="amq.direct")
    client.holds(queue, "a")


def test_the_highest_priority_and_then_the_lowest_limit_holds_across_a_crash(client, dassie):
    admin, queue = Admin(dassie), client.queue({"x-max-length": 4})
    admin.policy(queue, {"max-length": 1}, "low")
    admin.policy(queue, {"max-length": 3}, "high", priority=1)
    admin.policy(queue, {"max-length": 2}, "cap", tier="operator-policies")
    dassie.restart()
    client.reconnect()
    client.shows(
        queue, policy="high", operator_policy="cap", effective_policy_definition={"max-length": 2}
    )
    client.put_all(queue, "abcde")
    client.holds(queue, "de")
    admin.delete("operator-policies/%2F/cap")
    client.put_all(queue, "abcde")
    client.holds(queue, "cde")


def test_a_wrong_policy_is_refused_by_name(admin):
    fixed = (
        "queue-type",
        "max-priority",
        "group-header",
        "deduplication-header",
        "deduplication-property",
    )
    wrong = {"max-length": -1, "overflow": "odd", "delayed-retry-jitter": 101, "max-lenght": 1}
    for key, value in {**wrong, **dict.fromkeys(fixed, "x")}.items():
        admin.refuses("PUT", "policies/%2F/p", {"pattern": "", "definition": {key: value}}, key)
    for key, value in {
        "pattern": "(",
        "apply-to": "odd",
        "priority": "high",
        "definition": 1,
    }.items():
        body = {"pattern": "", "definition": {"max-length": 1}, key: value}
        admin.refuses("PUT", "policies/%2F/p", body, key)
    assert admin.get("policies") == []


@pytest.mark.parametrize(
    ("path", "value", "twin"),
    [
        (
            "operator_policy/%2F/p",
            {"pattern": "", "definition": {"expires": 9}},
            "operator-policies",
        ),
        ("vhost-limits/%2F/limits", {"max-queues": 5}, "vhost-limits"),
    ],
)
def test_operator_policies_and_limits_are_parameters_too(admin, path, value, twin):
    assert admin.put(f"parameters/{path}", {"value": value}) == 201
    assert admin.get(f"parameters/{path}")["value"].items() >= value.items()
    assert len(admin.get(twin)) == 1
    admin.delete(f"parameters/{path}")
    assert admin.get(twin) == []
    assert admin.ask("DELETE", f"parameters/{path}").status == 404
