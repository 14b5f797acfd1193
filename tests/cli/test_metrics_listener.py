"""--metrics"""

import http.client
import re


def test_the_metrics_listener_needs_no_login_and_serves_nothing_else(start_dassie):
    broker = start_dassie("--metrics", "127.0.0.1:0")
    port = int(re.search(r"listening for metrics address=\S+:(\d+)", broker.log())[1])

    def get(path):
        client = http.client.HTTPConnection("127.0.0.1", port)
        client.request("GET", path)
        reply = client.getresponse()
        return reply.status, reply.read()

    status, body = get("/metrics")
    assert status == 200 and b"\nrabbitmq_identity_info{" in body
    assert [get(path)[0] for path in ("/", "/api/overview")] == [404, 404]
