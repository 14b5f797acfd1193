"""Starting, logging and stopping."""

import json
import os
import re
import signal
import subprocess

import pytest

from support import wire
from support.harness import eventually
from support.traffic import store


def test_health_needs_no_login(dassie):
    reply = dassie.http("GET", "/healthz", auth=None)
    assert (reply.status, reply.json()) == (200, {"status": "ok"})


def test_every_listener_serves_and_a_chosen_port_is_logged(start_dassie):
    broker = start_dassie("--listen", "127.0.0.1:0")
    ports = re.findall(r"listening for AMQP address=127\.0\.0\.1:(\d+)", broker.log())
    assert len(set(ports)) == 2
    for port in ports:
        wire.Connection(broker.address._replace(port=int(port))).handshake().close()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_closes_clients_with_320_and_exits_cleanly(dassie, stop):
    conn = dassie.connect()
    with pytest.raises(wire.ConnectionClosed, match="320 .CONNECTION_FORCED"):
        os.kill(dassie.pid, stop)
        conn.control.take()
    conn.abort()
    assert dassie.wait() == 0


def test_clients_that_never_answer_do_not_keep_the_broker_from_stopping(dassie):
    dassie.connect()
    dassie.connect(handshake=False).greet()
    assert dassie.terminate() == 0


def test_an_ephemeral_broker_leaves_nothing_behind(start_dassie, tmp_path):
    broker = start_dassie("--ephemeral", env={"TMPDIR": str(tmp_path)})
    assert len(list(tmp_path.iterdir())) == 1
    assert broker.terminate() == 0
    assert list(tmp_path.iterdir()) == []
    assert not broker.data_dir.exists()


def test_every_line_of_a_json_log_is_json(start_dassie):
    broker = start_dassie("--log-format", "json")
    broker.connect().close()
    assert broker.terminate() == 0
    events = [json.loads(line) for line in broker.log().splitlines()]
    assert "Server startup complete" in [event["message"] for event in events]


def test_a_client_cannot_forge_a_log_line_and_its_password_is_not_logged(dassie):
    with pytest.raises(wire.ConnectionClosed):
        dassie.connect(user="x\nforged \x1b[2J", password="hunter2")
    with pytest.raises(wire.ConnectionClosed):
        dassie.connect(vhost="x\nforged \x1b[2J")
    eventually(lambda: dassie.log().count("handshake failed"), 2)
    log = dassie.log()
    assert "\nforged" not in log and "\x1b" not in log and "hunter2" not in log


def test_a_directory_that_was_moved_to_a_host_of_another_name_has_everything(dassie, tmp_path):
    renaming = ["unshare", "--uts", "sh", "-c", 'hostname renamed && exec "$@"', "sh"]
    if subprocess.run([*renaming, "true"], capture_output=True).returncode:
        pytest.skip("NOT TESTED: another host name needs root")
    channel = dassie.channel()
    store(channel.conn, channel.queue(name="work", durable=True), "abc")
    dassie.kill()
    dassie.data_dir, dassie.wrapper = dassie.data_dir.rename(tmp_path / "elsewhere"), renaming
    assert dassie.start().http("GET", "/api/overview").json()["node"] == "dassie@renamed"
    dassie.channel().holds("work", "abc")
