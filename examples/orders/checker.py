"""Answers the broker's check-backs from the shop's database."""

import json

from pika.adapters.blocking_connection import BlockingChannel

from .databases import Order, open_shop, settle
from .messaging import CHECKS, decide, deliveries, keep_trying


def answer_checks(channel: BlockingChannel) -> None:
    channel.confirm_delivery()
    shop = open_shop()
    for tag, _, body in deliveries(channel, CHECKS):
        order = Order(**json.loads(body))
        # A missing row may mean a slow shop. Writing "abandoned" keeps it from placing the order
        # after the rollback.
        placed = settle(shop, order, placed=False)
        decide(channel, order.id, placed)
        channel.basic_ack(tag)
        print(f"checker   order {order.id}: {'commit' if placed else 'rollback'}")


if __name__ == "__main__":
    keep_trying(answer_checks)
