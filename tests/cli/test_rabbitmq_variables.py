"""The variables that container tools set for RabbitMQ."""

import subprocess

import pytest

from support import wire
from support.harness import eventually
from support.ports import free_ports
from support.process import READY, StartFailed, binary, clean_environment

RABBITMQS = {
    "RABBITMQ_DEFAULT_USER": "admin",
    "RABBITMQ_DEFAULT_PASS": "s3cret, with a comma",
    "RABBITMQ_DEFAULT_VHOST": "shop",
}


def test_the_default_user_replaces_guest_and_its_password_stays_out_of_the_log(start_dassie):
    broker = start_dassie("--log-level", "trace", env=RABBITMQS)
    broker.connect(user="admin", password="s3cret, with a comma", vhost="shop").channel().sync()
    with pytest.raises(wire.ConnectionClosed, match="Login was refused"):
        broker.connect(vhost="shop")
    assert "s3cret" not in broker.log()


def test_our_own_variable_wins(start_dassie):
    broker = start_dassie(env=RABBITMQS | {"DASSIE_DEFAULT_PASS": "ours"})
    broker.connect(user="admin", password="ours", vhost="shop").channel().sync()


def test_node_port_moves_the_addresses_of_the_file(tmp_path):
    (port,) = free_ports(1)
    config, log = tmp_path / "dassie.toml", tmp_path / "log"
    config.write_text('listen = "127.0.0.1:0"\nhttp = []\ndata-dir = "data"')
    variables = clean_environment() | {"RABBITMQ_NODE_PORT": str(port)}
    with log.open("w") as output:
        command = [binary(), "serve", "--config", config]
        broker = subprocess.Popen(command, env=variables, stderr=output, cwd=tmp_path)
    try:
        eventually(lambda: READY in log.read_text(), True)
        wire.Connection(wire.Address.parse(f"amqp://127.0.0.1:{port}")).handshake().close()
    finally:
        broker.kill()
        broker.wait()


def test_node_port_yields_to_the_listen_flag(start_dassie):
    start_dassie(env={"RABBITMQ_NODE_PORT": "0"}).channel().sync()


def test_a_bad_node_port_is_named(start_dassie):
    with pytest.raises(StartFailed, match="RABBITMQ_NODE_PORT: invalid value 'amqp'"):
        start_dassie(env={"RABBITMQ_NODE_PORT": "amqp"})
