"""The shop's database and the bank's. No transaction spans the two."""

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

SHOP = """
    CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, placed INTEGER, cents INTEGER);
"""
BANK = """
    CREATE TABLE IF NOT EXISTS currencies (code TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS charges (order_id INTEGER PRIMARY KEY, cents INTEGER);
    INSERT OR IGNORE INTO currencies VALUES ('EUR');
"""


@dataclass(frozen=True)
class Order:
    id: int
    cents: int
    currency: str


def open_shop() -> sqlite3.Connection:
    return _open("shop.db", SHOP)


def open_bank() -> sqlite3.Connection:
    return _open("bank.db", BANK)


def settle(shop: sqlite3.Connection, order: Order, placed: bool) -> bool:
    """Records an order as placed or abandoned unless it is recorded. Returns what stands.

    The shop and the checker can both get here for one order. The first row wins, so they always
    send the same decision.
    """
    with shop:
        shop.execute(
            "INSERT OR IGNORE INTO orders VALUES (?, ?, ?)", (order.id, placed, order.cents)
        )
    return bool(shop.execute("SELECT placed FROM orders WHERE id = ?", (order.id,)).fetchone()[0])


def _open(name: str, schema: str) -> sqlite3.Connection:
    database = sqlite3.connect(Path(os.environ["ORDERS_DIR"], name), timeout=30)
    database.executescript(schema)
    return database
