"""What an operator does about parked orders: removes the cause, then redrives them."""

import base64
import json
import os
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from .databases import open_bank
from .messaging import PAYMENTS


def parking(action: str, body: object = None) -> Any:
    """Calls a route of the queue dassie.parked, as the user in AMQP_URL."""
    url = urlsplit(os.environ["AMQP_URL"])
    login = base64.b64encode(unquote(f"{url.username}:{url.password}").encode()).decode()
    request = Request(
        f"{os.environ['API_URL']}/api/queues/%2F/dassie.parked/{action}",
        None if body is None else json.dumps(body).encode(),
        {"Authorization": f"Basic {login}", "Content-Type": "application/json"},
    )
    with build_opener(ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def repair() -> None:
    bank = open_bank()
    for message in parking("peek?count=100"):
        order = json.loads(message["payload"])
        print(f"repair    order {order['id']}: parked; accepting {order['currency']}")
        with bank:
            bank.execute("INSERT OR IGNORE INTO currencies VALUES (?)", (order["currency"],))
    print(f"repair    redriven: {parking('redrive', {'from': PAYMENTS})['moved']}")


if __name__ == "__main__":
    repair()
