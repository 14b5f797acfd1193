"""The order-and-payment pipeline in examples/orders."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from extensions.client import PARKED

from support.process import binary, clean_environment

PYTHON = {"PYTHONPATH": str(Path(__file__).parents[2] / "examples"), "PYTHONDONTWRITEBYTECODE": "1"}


class Pipeline:
    def __init__(self, dassie, directory, orders):
        self.directory, self.processes = directory, {}
        self.arguments = {"shop": [str(orders)]}
        self.environment = os.environ | {
            **PYTHON,
            "AMQP_URL": dassie.url,
            "API_URL": f"http://127.0.0.1:{dassie.http_port}",
            "ORDERS_DIR": str(directory),
        }

    def start(self, name):
        command = [sys.executable, "-um", f"orders.{name}", *self.arguments.get(name, [])]
        with (self.directory / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(command, env=self.environment, stdout=log)
        return self.processes[name]

    def kill(self, name):
        process = self.processes.pop(name)
        status = process.poll()
        process.kill()
        process.wait()
        assert status is None or (status == 0 and name in ("shop", "repair")), f"{name} failed"

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def rows(self, database, query):
        with closing(sqlite3.connect(self.directory / database, timeout=30)) as connection:
            return connection.execute(query).fetchall()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_demonstration_shows_every_path_and_its_books_agree():
    command = [sys.executable, "-m", "orders.demo", binary()]
    output = subprocess.check_output(command, env=clean_environment() | PYTHON, text=True)
    assert "order 3: commit" in output and "order 5: rollback" in output
    assert output.count("order 4: the bank is busy") == 1
    assert output.count("order 7: unknown currency CHF") == 4 and "redriven: 1" in output
    assert output.endswith("9 orders placed, 9 charged, 9 receipts\n")


@pytest.mark.parametrize(
    "rounds", [3, pytest.param(40, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
def test_every_committed_order_is_charged_once_whoever_is_killed(client, tmp_path, rounds):
    dice = random.Random(rounds)
    with closing(Pipeline(client.dassie, tmp_path, orders=10**9)) as pipeline:
        for name in ("shop", "checker", "payments"):
            pipeline.start(name)
        for _ in range(rounds):
            for victim in dice.sample(["shop", "checker", "payments", "broker"], 4):
                kill_while_busy(client, pipeline, victim, dice)

        # The shop takes a last ten orders, which covers any that it had only prepared.
        pipeline.kill("shop")
        ((last,),) = pipeline.rows("shop.db", "SELECT max(id) + 10 FROM orders")
        pipeline.arguments["shop"] = [str(last)]
        assert pipeline.start("shop").wait() == 0
        wait_until(lambda: len(pipeline.rows("shop.db", "SELECT id FROM orders")) == last)
        placed = pipeline.rows("shop.db", "SELECT id, cents FROM orders WHERE placed ORDER BY id")

        client.queue(name=PARKED)
        wait_until(lambda: client.ready(PARKED) > 0)

        def all_charged():
            if client.ready(PARKED):
                assert pipeline.start("repair").wait() == 0
            return client.ready("receipts") >= len(placed)

        wait_until(all_charged)
        for queue in ("orders.checks", "payments", PARKED):
            client.shows(queue, messages=0, messages_delayed=0)
        for name in ("checker", "payments"):
            pipeline.kill(name)

        receipts = map(json.loads, client.collect("receipts"))
        assert sorted((receipt["id"], receipt["cents"]) for receipt in receipts) == placed
        assert pipeline.rows("bank.db", "SELECT * FROM charges ORDER BY order_id") == placed
        assert {id % 10 for id, _ in placed} == set(range(10)) - {5}


def kill_while_busy(client, pipeline, victim, dice):
    """Waits until the shop and the payment service are both at work, then kills and restarts."""
    sizes = {name: len(pipeline.log(name)) for name in ("shop", "payments")}
    wait_until(lambda: all(len(pipeline.log(name)) > size for name, size in sizes.items()))
    time.sleep(dice.uniform(0, 0.05))
    if victim == "broker":
        client.crash_now()
    else:
        pipeline.kill(victim)
        pipeline.start(victim)
