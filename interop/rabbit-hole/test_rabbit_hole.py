from pathlib import Path

import pytest

from runner import toolchains
from runner.programs import Program

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def client():
    return Program(toolchains.go(HERE))


@pytest.fixture
def run(client, broker):
    def run(scenario):
        *lines, last = client.run(broker, scenario)
        assert last == "vhost gone 404"
        return lines

    return run


def test_the_node_is_described_and_health_checks_pass_and_fail(run):
    assert run("node") == [
        "version 4.2.5",
        "nodes 1 true",
        "whoami guest",
        "flags true",
        "alarms ok ok",
        "vhosts ok",
        "quorum ok",
        "ports ok failed",
        "protocol ok",
    ]


def test_topology_reads_back_and_a_binding_is_deleted_by_its_location(run):
    assert run("topology") == [
        "declared 201",
        "again 204",
        "inequivalent 400",
        "queue quorum true 5",
        "page 1 orders 1",
        "exchange topic true",
        *["binding true 0"] * 3,
        "gone 404 404",
    ]


def test_users_permissions_and_limits_read_back_until_they_are_deleted(run):
    assert run("access") == [
        "vhost Orders [test] true",
        "user [management monitoring] true",
        "permissions ^b",
        "topic ^r",
        "limits map[max-connections:7] map[max-queues:9]",
        "cleared 0 404",
        "cleared 404",
        "gone 404",
    ]


def test_policies_read_back_until_they_are_deleted(run):
    assert run("policies") == [
        "policy ^o queues 3 map[max-length:9]",
        "operator policy map[max-length:5]",
        "listed 1 1",
        "exported long 1",
        "gone 404 404",
    ]


def test_a_client_is_listed_and_its_connection_closed(run):
    assert run("clients") == [
        "routed true hello",
        "consumer worker orders",
        "channel 1",
        "connection guest true",
        "closed 320",
    ]
