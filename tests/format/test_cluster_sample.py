"""A cluster member's directory that an earlier build left. See make_cluster_sample.py."""

import subprocess
from pathlib import Path

from extensions.client import LARGE_BODY, Client, returns

from support.cluster import Cluster

ARCHIVE = Path(__file__).with_name("cluster-sample-1.tar.xz")


def test_a_member_starts_from_its_store_and_the_entries_after_it(tmp_path):
    with Cluster(tmp_path, size=1) as cluster:
        (node,) = cluster.nodes
        node.data_dir.mkdir()
        subprocess.run(["tar", "-x", "--file", ARCHIVE, "--directory", node.data_dir], check=True)
        node.start().wait_healthy()
        client = Client(node)
        assert client.offer("capped", "one too many") == "nack"
        client.holds("capped", ["only"])
        client.holds("ranked", "531")
        client.holds("purged", ["after"])
        for queue in ("copy-1", "copy-2"):
            assert [message.body for message in client.drain(queue)] == [LARGE_BODY]
        marked = client.holds("marked", ["nacked", "lost", "untouched"])
        assert list(map(returns, marked)) == [1, 1, 0]
