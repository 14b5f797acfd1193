"""Finding the broker, logging in, and `status`."""

import re
import subprocess

import pytest

from support.cluster import Cluster
from support.harness import eventually
from tls import authority


def test_status_shows_a_healthy_broker(cli, dassie):
    dassie.channel().queue()
    assert re.search(r"^Health +ok\nBroker +Dassie .*^Queues +1$", cli("status"), re.M | re.S)
    assert cli.json("status")["healthy"] is True


def test_status_fails_while_the_disk_alarm_is_on(start_dassie, cli_for):
    cli = cli_for(start_dassie("--disk-free-limit", "1000TB"))
    eventually(lambda: cli.run("status")[0], 1)
    assert "unhealthy" in cli.error("status")
    assert b'"healthy": false' in cli.run("status", "--json")[1]


def test_status_names_the_address_of_a_broker_that_is_down(cli, dassie):
    dassie.kill()
    assert f"cannot connect to 127.0.0.1:{dassie.http_port}" in cli.error("status")


def test_a_flag_wins_over_a_variable_and_that_over_the_url(cli):
    cli.env["DASSIE_URL"] = cli.env["DASSIE_URL"].replace("//", "//guest:hunter2@") + "/api/"
    refusal = cli.error("queues")
    assert "401" in refusal and "hunter2" not in refusal
    cli.env["DASSIE_PASSWORD"] = "guest"
    assert cli.json("queues") == []
    assert "401" in cli.error("queues", "--password", "wrong")


def test_no_help_or_error_shows_a_password(cli):
    url = "amqp://guest:hunter2@host:port"
    cli.env |= dict.fromkeys(["DASSIE_URL", "DASSIE_AMQP_URL", "DASSIE_MOVE_FROM"], url)
    cli.env["DASSIE_PASSWORD"] = "hunter2"
    texts = [cli("move", "--help"), cli("bench", "--help"), cli.error("status"), cli.error("bench")]
    assert "hunter2" not in "".join(texts)


def test_the_commands_variables_do_not_disturb_serve(start_dassie):
    names = ["URL", "USER", "PASSWORD", "VHOST", "CA_FILE", "AMQP_URL", "MOVE_FROM"]
    broker = start_dassie(env={f"DASSIE_{name}": "x" for name in names})
    assert "DASSIE_" not in broker.log()
    broker.connect()


def test_an_answer_from_something_else_is_one_line(cli_answered):
    assert "did not answer in JSON" in cli_answered(200, b"<html>\n").error("queues")
    refusal = cli_answered(500, b'{"reason": "a\\nb\\u001b[2J"}').error("queues")
    assert "500 Internal Server Error: a\\nb\\u{1b}[2J" in refusal


def test_a_url_with_the_other_protocols_port_says_so(cli, dassie):
    assert "no HTTP answer" in cli.error("status", "--url", f"http://127.0.0.1:{dassie.port}")
    assert "does not speak AMQP" in cli.error("bench", f"amqp://127.0.0.1:{dassie.http_port}")


def test_https_and_amqps_need_the_right_authority(start_dassie, cli_for, tmp_path):
    root = authority.create(tmp_path, "root", "/CN=Root")
    stranger = authority.create(tmp_path, "stranger", "/CN=Stranger")
    identity = root.issue("broker")
    listeners = ["--https", "127.0.0.1:0", "--tls-listen", "127.0.0.1:0"]
    broker = start_dassie(*listeners, "--tls-cert", identity.cert, "--tls-key", identity.key)
    port = re.search(r"listening for HTTPS address=\S+:(\d+)", broker.log())[1]
    cli = cli_for(broker)
    cli.env["DASSIE_URL"] = f"https://127.0.0.1:{port}"

    assert "certificate" in cli.error("queues", "--ca-file", stranger.cert)
    assert str(identity.key) in cli.error("queues", "--ca-file", identity.key)
    root.cert.write_bytes(b"\xef\xbb\xbf" + root.cert.read_bytes().replace(b"\n", b"\r\n"))
    cli.env["DASSIE_CA_FILE"] = str(root.cert)
    cli("queues", "declare", "q")
    cli("publish", "q", "x" * 100_000)
    assert cli("consume", "q") == "x" * 100_000 + "\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_commands_and_their_flags(cli_answered, shell):
    script = cli_answered(500, b"")("completions", shell)
    assert "redrive" in script and "keep-routing-key" in script
    if shell == "bash":
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_consume_finds_the_amqp_port_through_any_node_of_a_cluster(cli_for, tmp_path):
    cluster = Cluster(tmp_path)
    try:
        cli_for(cluster.start().nodes[0])("queues", "declare", "q")
        for cli in map(cli_for, cluster.nodes):
            cli("publish", "q", "hello")
            assert cli("consume", "q") == "hello\n"
    finally:
        for node in cluster.nodes:
            node.close()
