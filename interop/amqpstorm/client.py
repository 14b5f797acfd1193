"""AMQPStorm's management client. Each scenario prints what it saw, in a virtual host of its own."""

import os
import sys
import time
import uuid

import amqpstorm
from amqpstorm.management import ApiError, ManagementApi

api = ManagementApi(os.environ["HTTP_URL"], "guest", "guest", timeout=60)
VHOST = uuid.uuid4().hex
HERE = {"virtual_host": VHOST}


def status_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ApiError as error:
        return error.error_code
    return "ok"


def wait_for(probe):
    while not (found := probe()):
        time.sleep(0.2)
    return found


def node():
    overview = api.overview()
    name = overview["node"]
    print("alive", api.aliveness_test(VHOST)["status"])
    print("healthy", api.healthchecks.get()["status"], api.healthchecks.get(name)["status"])
    print("whoami", api.whoami()["name"])
    print("version", overview["management_version"].replace(".", "").isdigit())
    print("one node", [each["name"] for each in api.nodes()] == [name] == [api.node(name)["name"]])
    print("context", wait_for(lambda: api.overview()["contexts"])[0]["node"] == name)
    print("cluster", "@" in api.cluster_name()["name"])


def topology():
    for number in range(5):
        api.queue.declare(f"jobs.{number}", durable=True, **HERE)
    api.queue.declare("other", durable=True, arguments={"x-max-length": 3}, **HERE)
    pages = api.queue.list(name="^jobs", use_regex=True, page_size=2, **HERE)
    print("paged", *[queue["name"] for queue in pages])
    print("argument", api.queue.get("other", **HERE)["arguments"]["x-max-length"])
    print("inequivalent", status_of(api.queue.declare, "other", durable=True, **HERE))

    api.exchange.declare("events", "topic", **HERE)
    api.exchange.declare("audit", "fanout", **HERE)
    api.exchange.bind("audit", "events", "all", **HERE)
    api.queue.bind("other", "events", "key", **HERE)
    print("bound", *sorted(each["destination"] for each in api.exchange.bindings("events", **HERE)))
    api.exchange.unbind("audit", "events", "all", **HERE)
    api.queue.unbind("other", "events", "key", **HERE)
    print("unbound", api.exchange.bindings("events", **HERE))

    api.exchange.delete("events", **HERE)
    api.queue.delete("other", **HERE)
    print("gone", status_of(api.exchange.get, "events", **HERE))
    print("gone", status_of(api.queue.declare, "other", passive=True, **HERE))


def messages():
    api.queue.declare("jobs", durable=True, **HERE)
    properties = {"headers": {"attempt": 2}, "message_id": "m1"}
    for key in ["jobs", "nowhere"]:
        print("routed", api.basic.publish("größe", key, properties=properties, **HERE)["routed"])
    for _ in range(2):
        (message,) = api.basic.get("jobs", requeue=True, to_dict=True, **HERE)
        print("got", message["payload"], message["properties"]["headers"], message["redelivered"])
    api.queue.purge("jobs", **HERE)
    print("purged", api.basic.get("jobs", **HERE))


def users():
    name = f"user-{VHOST}"
    api.user.create(name, "secret", tags="management")
    api.user.set_permission(name, VHOST, configure_regex="^mine")
    print("tags", api.user.get(name)["tags"])
    print("configure", api.user.get_permission(name, VHOST)["configure"])
    print(
        "granted", len(api.user.get_permissions(name)), len(api.virtual_host.get_permissions(VHOST))
    )
    theirs = ManagementApi(os.environ["HTTP_URL"], name, "secret")
    print("own queue", status_of(theirs.queue.declare, "mine", durable=True, **HERE))
    print("other queue", status_of(theirs.queue.declare, "yours", durable=True, **HERE))
    print("list users", status_of(theirs.user.list))
    api.user.delete_permission(name, VHOST)
    api.user.delete(name)
    print("deleted", status_of(theirs.whoami))


def connections():
    url = f"{os.environ['AMQP_URL'].rpartition('/')[0]}/{VHOST}"
    connection = amqpstorm.UriConnection(url, client_properties={"team": "billing"})
    connection.channel()
    (listed,) = wait_for(lambda: [each for each in api.connection.list() if each["vhost"] == VHOST])
    (channel,) = wait_for(lambda: [each for each in api.channel.list() if each["vhost"] == VHOST])
    print("team", api.connection.get(listed["name"])["client_properties"]["team"])
    print("channel", api.channel.get(channel["name"])["number"])
    api.connection.close(listed["name"])
    wait_for(lambda: connection.exceptions)
    print("closed", connection.exceptions[0].error_code)


api.virtual_host.create(VHOST)
try:
    {each.__name__: each for each in [node, topology, messages, users, connections]}[sys.argv[1]]()
finally:
    api.virtual_host.delete(VHOST)
