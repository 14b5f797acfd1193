"""The overview of a cluster, through a follower."""

import re

import pytest
from playwright.sync_api import expect

from support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster.start()


@pytest.fixture
def dassie(cluster):
    return cluster.followers()[0]


def test_the_overview_shows_each_nodes_role_term_and_lag(cluster, dassie, page, sign_in):
    leader = cluster.leader()
    (away,), term = cluster.others(leader, dassie), cluster.status()[leader.number][1]

    def shows(node, role, lag):
        cells = (
            page.get_by_role("row").filter(has_text=f"dassie-{node.number}@").get_by_role("cell")
        )
        expect(cells).to_have_text([f"dassie-{node.number}@127.0.0.1", role, term, lag])

    sign_in()
    shows(leader, "leader", "0")
    shows(away, "follower", "0")
    away.kill()
    leader.channel().queue(durable=True)
    shows(away, "unreachable", re.compile("[1-9]"))
