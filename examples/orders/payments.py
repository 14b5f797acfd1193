"""The consumer: charges each order once, and publishes one receipt for it."""

import json
import sqlite3

import pika
from pika.adapters.blocking_connection import BlockingChannel

from .databases import Order, open_bank
from .messaging import PAYMENTS, RECEIPTS, deliveries, keep_trying


class Declined(Exception):
    pass


def charge(bank: sqlite3.Connection, order: Order, returns: int) -> None:
    if order.id % 4 == 0 and returns == 0:
        raise Declined("the bank is busy")
    if not bank.execute("SELECT 1 FROM currencies WHERE code = ?", (order.currency,)).fetchone():
        raise Declined(f"unknown currency {order.currency}")
    # A crash between this commit and the broker's brings the order back. The primary key makes
    # the second charge do nothing.
    with bank:
        bank.execute("INSERT OR IGNORE INTO charges VALUES (?, ?)", (order.id, order.cents))


def take_payments(channel: BlockingChannel) -> None:
    channel.tx_select()
    bank = open_bank()
    for tag, headers, body in deliveries(channel, PAYMENTS):
        order = Order(**json.loads(body))
        try:
            charge(bank, order, returns=headers.get("x-delivery-count", 0))
        except Declined as reason:
            channel.basic_nack(tag, requeue=True)
            outcome = str(reason)
        else:
            channel.basic_publish("", RECEIPTS, body, pika.BasicProperties(delivery_mode=2))
            channel.basic_ack(tag)
            outcome = "charged"
        channel.tx_commit()
        print(f"payments  order {order.id}: {outcome}")


if __name__ == "__main__":
    keep_trying(take_payments)
