"""Stores the data directory of a cluster's only member, with entries that only its log has.

    DASSIE=target/release/dassie PYTHONPATH=tests python3 -m format.make_cluster_sample ARCHIVE

As with make_sample.py, never replace a sample that was released.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from extensions.client import Client

from format.make_sample import anonymous, store_messages, store_returns, store_settings
from support.cluster import Cluster


def main(archive: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        with Cluster(Path(home), size=1) as cluster:
            (node,) = cluster.start().nodes
            store_settings(Client(node))
            # A clean stop flushes the store, with the position that it has reached.
            node.terminate()
            cluster.start()
            client = Client(node)
            store_messages(client)
            store_returns(client)
            node.kill()
        with tarfile.open(archive, "w:xz") as tar:
            for name in ("FORMAT", "SYNCED", "db", "raft/FORMAT", "raft/SYNCED", "raft/db"):
                tar.add(node.data_dir / name, name, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
