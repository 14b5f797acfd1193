"""The variables that container tools set for RabbitMQ."""

import subprocess

import pytest

from support import wire
from support.harness import eventually
from support.process import READY, StartFailed, binary, clean_environment, free_ports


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
