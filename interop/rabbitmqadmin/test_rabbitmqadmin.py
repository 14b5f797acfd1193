"""rabbitmqadmin v2 refuses a reply that lacks a field, so each listing checks a reply's shape."""

import json
import shlex
import subprocess
import uuid

import pika
import pytest

from runner import toolchains
from support.harness import eventually

# The first run compiles it, which takes minutes.
pytestmark = pytest.mark.long

VERSION = "2.35.0"
#: RabbitMQ's lists follow its statistics, which come every five seconds.
PATIENCE = 30


class Admin:
    def __init__(self, command, broker, home):
        self.vhost = uuid.uuid4().hex
        self.url = f"{broker.url.rpartition('/')[0]}/{self.vhost}"
        self._command = [*command, "--host", "127.0.0.1", "--port", str(broker.http_port)]
        self._command += ["--vhost", self.vhost, "--non-interactive"]
        self._environment = {"HOME": str(home)}

    def attempt(self, line):
        command = [*self._command, *shlex.split(line)]
        return subprocess.run(command, capture_output=True, text=True, env=self._environment)

    def __call__(self, line):
        done = self.attempt(line)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def lists(self, kind, *words):
        """Whether one row of the list has all the words."""
        rows = self(f"list {kind}").splitlines()
        return any(all(word in row.split() for word in words) for row in rows)


@pytest.fixture(scope="module")
def command():
    return toolchains.crate("rabbitmqadmin", VERSION)


@pytest.fixture
def admin(command, broker, tmp_path):
    admin = Admin(command, broker, tmp_path)
    admin(f"vhosts declare --name {admin.vhost}")
    yield admin
    admin(f"vhosts delete --name {admin.vhost}")


def declare_orders(admin):
    admin("queues declare --name orders --type quorum --durable true")
    admin("exchanges declare --name events --type topic --durable true")
    admin(f"bindings declare {BINDING}")


BINDING = "--source events --destination-type queue --destination orders --routing-key order.#"


def test_the_node_is_described(admin):
    assert "4.2.5" in admin("show overview")
    assert "Queues and streams created" in admin("show churn")
    assert "@" in admin("list nodes")
    assert admin.lists("feature_flags", "stream_queue", "enabled,")
    assert admin.lists("vhosts", admin.vhost)


def test_health_checks_pass_and_fail(admin, broker):
    for check in ["local_alarms", "cluster_wide_alarms", "node_is_quorum_critical"]:
        admin(f"health_check {check}")
    admin("health_check protocol_listener --protocol amqp")
    admin(f"health_check port_listener --port {broker.http_port}")
    for check in ["port_listener --port 1", "protocol_listener --protocol mqtt"]:
        failed = admin.attempt(f"health_check {check}")
        assert failed.returncode != 0 and "No active listener" in failed.stdout, failed


def test_topology_is_declared_listed_and_deleted(admin):
    declare_orders(admin)
    admin("streams declare --name log --expiration 7D")
    assert admin.lists("queues", "orders", "quorum") and admin.lists("queues", "log", "stream")
    assert admin.lists("exchanges", "events", "topic")
    assert admin.lists("bindings", "events", "orders", "order.#")
    assert admin.attempt("queues declare --name orders --type classic").returncode != 0

    admin(f"bindings delete {BINDING}")
    assert not admin.lists("bindings", "events", "orders")
    admin("exchanges delete --name events")
    admin("queues delete --name orders")
    assert not admin.lists("queues", "orders")
    assert admin.attempt("queues delete --name orders").returncode != 0
    admin("queues delete --name orders --idempotently")


def test_messages_are_published_fetched_and_purged(admin):
    declare_orders(admin)
    for body in ["first", "second"]:
        admin(f"publish message --exchange events --routing-key order.new --payload {body}")
    assert "first" in admin("get messages --queue orders --ack-mode ack_requeue_false")
    admin("queues purge --name orders")
    assert "second" not in admin("get messages --queue orders")


def test_users_permissions_and_limits_are_managed(admin):
    user = f"user-{admin.vhost}"
    admin(f"users declare --name {user} --password secret --tags management")
    admin(f"permissions declare --username {user} --configure ^a --write ^b --read ^c")
    admin(f"user_limits declare --username {user} --name max-connections --value 7")
    admin("vhost_limits declare --name max-queues --value 9")
    assert admin.lists("users", user)
    assert admin.lists("permissions", user, "^a", "^b", "^c")
    assert "max-connections" in admin("list user_limits")
    assert "max-queues" in admin("list vhost_limits")
    assert admin.vhost in admin(f"--username {user} --password secret list vhosts")
    assert admin.attempt(f"--username {user} --password wrong list vhosts").returncode != 0
    admin(f"users delete --name {user}")
    assert not admin.lists("users", user)


@pytest.mark.parametrize("kind", ["policies", "operator_policies"])
def test_a_policy_is_declared_listed_and_deleted(admin, kind):
    definition = shlex.quote('{"max-length": 5}')
    admin(f"{kind} declare --name short --pattern ^o --apply-to queues --definition {definition}")
    assert admin.lists(kind, "short", "^o")
    admin(f"{kind} delete --name short")
    assert not admin.lists(kind, "short")


def test_exported_definitions_bring_a_deleted_queue_back(admin, tmp_path):
    declare_orders(admin)
    file = tmp_path / "definitions.json"
    admin(f"definitions export --file {file}")
    assert "orders" in [queue["name"] for queue in json.loads(file.read_text())["queues"]]
    admin("queues delete --name orders")
    admin(f"definitions import --file {file}")
    assert admin.lists("bindings", "events", "orders", "order.#")


def test_a_client_is_listed_and_its_connection_closed(admin):
    declare_orders(admin)
    connection = pika.BlockingConnection(pika.URLParameters(admin.url))
    connection.channel().basic_consume("orders", print, consumer_tag="worker")
    eventually(lambda: admin.lists("consumers", "worker"), True, PATIENCE)
    eventually(lambda: admin.lists("channels", admin.vhost), True, PATIENCE)
    eventually(lambda: "->" in admin("list connections"), True, PATIENCE)
    words = admin("list connections").split()
    arrow = words.index("->")
    admin(f"connections close --name '{' '.join(words[arrow - 1 : arrow + 2])}'")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        connection.sleep(PATIENCE)
