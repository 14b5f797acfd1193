from pathlib import Path

import pytest

from runner import toolchains
from runner.programs import Program

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def client():
    return Program([*toolchains.python(HERE / "requirements.txt"), str(HERE / "client.py")])


def test_the_node_is_described_and_healthy(client, broker):
    assert client.run(broker, "node") == [
        "alive ok",
        "healthy ok ok",
        "whoami guest",
        "version True",
        "one node True",
        "context True",
        "cluster True",
    ]


def test_topology_is_declared_paged_through_and_deleted(client, broker):
    assert client.run(broker, "topology") == [
        "paged jobs.0 jobs.1 jobs.2 jobs.3 jobs.4",
        "argument 3",
        "inequivalent 400",
        "bound audit other",
        "unbound []",
        "gone 404",
        "gone 404",
    ]


def test_a_message_is_published_fetched_twice_and_purged(client, broker):
    assert client.run(broker, "messages") == [
        "routed True",
        "routed False",
        "got größe {'attempt': 2} False",
        "got größe {'attempt': 2} True",
        "purged []",
    ]


def test_a_new_user_has_only_the_rights_given(client, broker):
    assert client.run(broker, "users") == [
        "tags ['management']",
        "configure ^mine",
        "granted 1 2",
        "own queue ok",
        "other queue 401",
        "list users 401",
        "deleted 401",
    ]


def test_a_connection_is_listed_and_closed(client, broker):
    assert client.run(broker, "connections") == ["team billing", "channel 1", "closed 320"]
