"""The producer: prepares each order's message, commits the order, then commits the message.

Usage: python -m orders.shop LAST_ORDER_ID
"""

import json
import sys
from dataclasses import asdict

import pika
from pika.adapters.blocking_connection import BlockingChannel

from .databases import Order, open_shop, settle
from .messaging import CHECKS, PAYMENTS, decide, keep_trying

# Three orders in every ten go wrong on purpose, by their last digit.
STOPS_AFTER_THE_DATABASE = 3
STOPS_BEFORE_THE_DATABASE = 5
FOREIGN_CURRENCY = 7


def prepare(channel: BlockingChannel, order: Order) -> None:
    headers = {
        "x-dassie-prepare": f"order-{order.id}",
        "x-dassie-check-queue": CHECKS,
        "x-dassie-check-after": 1000,
        "x-dassie-check-every": 1000,
        "x-dassie-check-limit": 600,
    }
    properties = pika.BasicProperties(headers=headers, content_type="application/json")
    channel.basic_publish("", PAYMENTS, json.dumps(asdict(order)), properties)


def take_orders(channel: BlockingChannel) -> None:
    channel.confirm_delivery()
    shop = open_shop()
    (last,) = shop.execute("SELECT coalesce(max(id), 0) FROM orders").fetchone()
    for id in range(last + 1, int(sys.argv[1]) + 1):
        order = Order(id, cents=100 * id, currency="CHF" if id % 10 == FOREIGN_CURRENCY else "EUR")
        prepare(channel, order)
        if id % 10 == STOPS_BEFORE_THE_DATABASE:
            print(f"shop      order {id}: prepared, but never written to the database")
            continue
        placed = settle(shop, order, placed=True)
        if id % 10 == STOPS_AFTER_THE_DATABASE:
            print(f"shop      order {id}: written to the database, but no decision sent")
            continue
        decide(channel, id, placed)
        print(f"shop      order {id}: {'placed' if placed else 'too late'}")


if __name__ == "__main__":
    keep_trying(take_orders)
