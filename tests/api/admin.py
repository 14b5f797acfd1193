"""The management API, as these tests use it."""

import base64
import http.client
import json
from pathlib import Path
from urllib.parse import quote

from support.process import GUEST

SAMPLES = Path(__file__).with_name("samples")
PASSWORDS = {
    "guest": "guest",
    "admin": "admin-secret",
    "shop-app": "shop-secret",
    "monitor": "monitor-secret",
    "zoë": "pässwörd-密码",
    "legacy512": "legacy512-secret",
    "legacymd5": "legacymd5-secret",
}


def sample(name):
    return json.loads((SAMPLES / name).read_bytes())


def sections(definitions):
    """Its lists, in no order, without the one parameter that tells brokers apart."""

    def texts(entries):
        kept = (entry for entry in entries if entry.get("name") != "internal_cluster_id")
        return sorted(json.dumps(entry, sort_keys=True) for entry in kept)

    return {key: texts(each) for key, each in definitions.items() if isinstance(each, list)}


def escape(name):
    return quote(name, safe="")


class Admin:
    """Each method but `ask` and `raw` fails unless the request succeeds."""

    def __init__(self, dassie, auth=GUEST):
        self.dassie, self.auth = dassie, auth

    def ask(self, method, path, body=None, **options):
        return self.dassie.http(method, f"/api/{path}", body, self.auth, **options)

    def raw(self, method, path, headers, body=None):
        """With headers of the caller's choice. Returns the status and the reply's headers."""
        login = base64.b64encode(":".join(self.auth).encode()).decode()
        connection = http.client.HTTPConnection("127.0.0.1", self.dassie.http_port, timeout=10)
        try:
            connection.request(
                method, f"/api/{path}", body, {"Authorization": f"Basic {login}", **headers}
            )
            reply = connection.getresponse()
            return reply.status, reply.headers
        finally:
            connection.close()

    def _must(self, method, path, body=None, **options):
        reply = self.ask(method, path, body, **options)
        assert reply.status < 300, (method, path, reply)
        return reply.json() if reply.body else reply.status

    def get(self, path, **options):
        return self._must("GET", path, **options)

    def put(self, path, body=None):
        return self._must("PUT", path, body)

    def post(self, path, body=None, **options):
        return self._must("POST", path, body, **options)

    def delete(self, path):
        return self._must("DELETE", path)

    def refuses(self, method, path, body, *words):
        reply = self.ask(method, path, body)
        assert reply.status == 400, (body, reply)
        assert all(word in reply.json()["reason"] for word in words), reply
        return reply.json()

    def names(self, path):
        return [each["name"] for each in self.get(path)]

    def user(self, name, tags="", rights=(".*", ".*", ".*")):
        """Creates a user whose password is their name, and returns the API as they see it."""
        self.put(f"users/{name}", {"password": name, "tags": tags})
        if rights:
            self.grant(name, *rights)
        return Admin(self.dassie, (name, name))

    def grant(self, name, configure, write, read):
        self.put(f"permissions/%2F/{name}", {"configure": configure, "write": write, "read": read})

    def connect(self, **options):
        return self.dassie.connect(user=self.auth[0], password=self.auth[1], **options)

    def policy(self, pattern, definition, name="p", tier="policies", **more):
        body = {"pattern": f"^{pattern}$", "definition": definition, **more}
        return self.put(f"{tier}/%2F/{name}", body)

    def publish(self, queue, payload="", **properties):
        body = {"routing_key": queue, "payload": payload, "properties": properties}
        return self.post("exchanges/%2F/amq.default/publish", body)["routed"]

    def take(self, queue, ackmode="ack_requeue_false", count=100, **more):
        return self.post(f"queues/%2F/{queue}/get", {"count": count, "ackmode": ackmode, **more})
