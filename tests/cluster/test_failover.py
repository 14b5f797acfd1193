"""What clients see when nodes come and go."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import wire
from support.harness import eventually
from support.process import binary
from support.traffic import Publisher, numbers, store, texts_in

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(300)
def test_the_conformance_suite_passes_through_a_follower(cluster):
    follower = cluster.followers()[0]
    command = [sys.executable, "-m", "pytest", "-q", ROOT / "tests" / "conformance"]
    environment = os.environ | {"AMQP_URL": follower.url, "DASSIE": binary()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    print(done.stdout[-4000:])
    assert done.returncode == 0
    assert "connection opened" not in follower.log()


def test_a_resend_after_a_failover_is_stored_once(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    queue = follower.channel().queue(durable=True)

    def send(sequences):
        publisher = Publisher(follower.connect())
        for sequence in sequences:
            headers = {"x-dassie-producer": "relay", "x-dassie-sequence": sequence}
            publisher.send(queue, [str(sequence)], headers=headers)
        assert publisher.wait().nacked == []

    send(range(50))
    leader.kill()
    send(range(100))
    assert texts_in(follower.connect(), queue) == numbers(100)


def test_acks_and_topology_outlive_the_leader_and_transient_messages_do_not(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    channel = follower.channel()
    exchange, queue = channel.exchange("fanout", durable=True), channel.queue(durable=True)
    channel.bind(queue, exchange)
    store(channel.conn, queue, ["acked", "unacked", "ready"])
    channel.publish(queue, "transient")
    channel.ack(channel.fetch(queue).tag)
    channel.fetch(queue)
    channel.queue(durable=True)  # its answer waits for the ack
    leader.kill()
    with pytest.raises(wire.Dropped):
        channel.take()
    store(follower.connect(), "", ["routed"], exchange=exchange)
    assert texts_in(follower.connect(), queue) == ["unacked", "ready", "routed"]


def test_without_a_majority_nothing_is_confirmed_and_clients_are_told_why(cluster):
    leader, followers = cluster.leader(), cluster.followers()
    queue, publisher = leader.channel().queue(durable=True), Publisher(leader.connect())
    for node in followers:
        os.kill(node.pid, signal.SIGSTOP)
    for attempt in (publisher.send(queue, ["in doubt"]).wait, leader.connect):
        with pytest.raises(wire.ConnectionClosed, match=r"320.*majority"):
            attempt()
    assert publisher.acked == []
    assert "majority" in leader.health()
    refused = leader.http("GET", "/api/queues")
    assert refused.status == 503 and "majority" in refused.json()["reason"]

    os.kill(followers[0].pid, signal.SIGCONT)
    leader.wait_healthy()
    store(leader.connect(), queue, ["confirmed"])


def test_a_follower_without_a_leader_fails_its_health_check(cluster):
    survivor = cluster.followers()[0]
    for node in cluster.others(survivor):
        node.kill()
    eventually(lambda: "majority" in (survivor.health() or ""), True)
    assert cluster.command("status").returncode == 1


def test_a_node_that_lacks_confirmed_messages_never_leads(cluster):
    leader, (behind, current) = cluster.leader(), cluster.followers()
    behind.kill()
    queue = leader.channel().queue(durable=True)
    store(leader.connect(), queue, numbers(200))
    leader.kill()
    behind.start().wait_healthy()
    assert cluster.leader() is current
    assert texts_in(behind.connect(), queue) == numbers(200)


def test_a_leader_hands_over_before_it_stops(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    channel = follower.channel()
    os.kill(leader.pid, signal.SIGTERM)
    with pytest.raises(wire.ConnectionClosed, match="320"):
        channel.take()
    assert leader.wait() == 0
    assert "handed over" in leader.log()
    follower.channel().queue(durable=True)


def test_a_leader_that_returns_has_forgotten_what_it_spilled(new_cluster):
    cluster = new_cluster().start()
    leader, followers = cluster.leader(), cluster.followers()
    channel = leader.channel(confirm=True)
    queue = channel.queue({"x-queue-mode": "lazy"}, durable=True)
    channel.fill(queue, ["transient"] * 500)
    channel.confirms(500)
    for node in followers:
        node.kill()
    leader.wait_for_log("no longer leads")
    followers[0].start().wait_healthy()
    store(leader.connect(), queue, numbers(600))
    assert texts_in(leader.connect(), queue) == numbers(600)


def test_a_follower_serves_the_http_api(cluster):
    leader, follower = cluster.leader(), cluster.followers()[0]
    queue = leader.channel().queue(durable=True)
    store(leader.connect(), queue, numbers(3))
    assert follower.queue_info(queue)["messages"] == 3
    assert follower.http("GET", "/api/queues", auth=("guest", "wrong")).status == 401
