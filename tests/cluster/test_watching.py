"""Roles, terms and lag, as operators see them."""

import http.client
import re

from support.harness import eventually

CRITICAL = "/api/health/checks/node-is-quorum-critical"


def own_series(node):
    """From the listener for metrics, which speaks for its own node."""
    port = int(re.search(r"listening for metrics address=\S+:(\d+)", node.log())[1])
    client = http.client.HTTPConnection("127.0.0.1", port)
    client.request("GET", "/metrics")
    lines = client.getresponse().read().decode().splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))


def test_the_api_and_the_metrics_show_a_node_that_falls_behind(new_cluster):
    cluster = new_cluster(flags=["--metrics", "127.0.0.1:0"]).start()
    leader, (away, present) = cluster.leader(), cluster.followers()
    term = cluster.status()[leader.number][1]
    name = present.http("GET", "/api/cluster-name").json()["name"]
    for node in cluster.nodes:
        series, role = own_series(node), "leader" if node is leader else "follower"
        assert series[f'dassie_cluster_role{{role="{role}"}}'] == "1"
        assert (series["dassie_cluster_term"], series["dassie_cluster_has_leader"]) == (term, "1")
        assert any(f'rabbitmq_cluster="{name}"' in each for each in series)
    assert present.http("GET", CRITICAL).status == 200

    away.kill()
    leader.channel().queue(durable=True)

    def described(node):
        return present.http("GET", "/api/nodes").json()[node.number - 1]

    eventually(lambda: described(away)["raft"]["role"], "unreachable")
    assert described(away)["raft"]["lag"] > 0 and not described(away)["running"]
    expected = {"id": present.number, "role": "follower", "term": int(term), "lag": 0}
    assert described(present)["raft"] == expected
    series = own_series(leader)
    assert series[f'dassie_cluster_node_voting{{node="{away.number}"}}'] == "0"
    assert series[f'dassie_cluster_node_voting{{node="{present.number}"}}'] == "1"
    assert int(series[f'dassie_cluster_node_lag_entries{{node="{away.number}"}}']) > 0
    assert present.http("GET", CRITICAL).status == 503

    leader.kill()
    eventually(lambda: own_series(present)["dassie_cluster_has_leader"], "0")
    assert "majority" in present.health()
    assert cluster.command("status").returncode == 1
