"""Running out of file descriptors turns newcomers away and harms nobody else."""

import random
import socket

import pytest

from support import wire
from support.harness import eventually
from support.traffic import store
from support.usage import MIB, SMALL_MEMORY, cpu_seconds

LIMIT = 200


@pytest.fixture
def dassie(start_dassie):
    return start_dassie(*SMALL_MEMORY, wrapper=["prlimit", f"--nofile={LIMIT}:{LIMIT}"])


def crowd_until_turned_away(dassie):
    """Connects until a newcomer is refused or left waiting, and a few more after that."""
    crowd = []
    with pytest.raises((wire.Closed, wire.Dropped, OSError)):
        while len(crowd) <= LIMIT:
            crowd.append(dassie.connect(handshake=False))
            crowd[-1].write(wire.PROTOCOL_HEADER)
            crowd[-1].sock.settimeout(2)
            crowd[-1].sock.recv(1, socket.MSG_PEEK)
            crowd[-1].control.expect("connection.start")
            offer = crowd[-1].login()
            crowd[-1].control.send("connection.tune-ok", channel_max=1, frame_max=offer.frame_max)
            crowd[-1].control.call("connection.open", vhost="/")
    return crowd + [dassie.connect(handshake=False) for _ in range(60)]


def test_clients_are_served_and_storage_opens_files_while_a_crowd_has_the_descriptors(dassie):
    ch, dice = dassie.channel(), random.Random(1)
    ch.queue(name="work", durable=True)
    crowd = crowd_until_turned_away(dassie)

    before = cpu_seconds(dassie)
    ch.conn.listen(1)
    assert cpu_seconds(dassie) - before < 0.3, "the listener spins"
    # More than the memtables hold, so that new logs and tables are needed.
    store(ch.conn, "work", (dice.randbytes(MIB) for _ in range(150)))
    assert len(ch.fetch("work").body) == MIB

    for newcomer in crowd:
        newcomer.abort()
    eventually(lambda: accepts_a_newcomer(dassie), True)
    assert dassie.restart().channel().inspect("work").message_count == 150


def accepts_a_newcomer(dassie):
    try:
        dassie.channel().sync()
    except (wire.Closed, wire.Dropped, OSError):
        return False
    return True
