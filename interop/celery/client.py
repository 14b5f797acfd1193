"""Calls the tasks of tasks.py as an application would, and prints what comes back."""

import sys
import time

from celery.exceptions import TimeoutError
from tasks import add, app, divide, started, succeed_on_third_try

COUNTDOWN_SECONDS = 3
STALL_SECONDS = 15


def inspect():
    return app.control.inspect(limit=1)


def await_worker():
    while not inspect().ping():
        pass


def results():
    print([result.get() for result in [add.delay(n, n) for n in range(5)]])
    print(type(divide.delay(1, 0).get(propagate=False)).__name__)


def retries():
    print("retries", succeed_on_third_try.delay().get())


def countdown():
    due = time.time() + COUNTDOWN_SECONDS
    ran_at, held_by_broker = started.apply_async(countdown=COUNTDOWN_SECONDS).get()
    # The broker's delay is in whole seconds, rounded down.
    print(
        "early" if ran_at < due - 1 else "waited",
        "in the",
        "broker" if held_by_broker else "worker",
    )


def inspection():
    print(inspect().ping())
    print(*inspect().registered()["worker@test"])
    print(*(queue["name"] for queue in inspect().active_queues()["worker@test"]))


def plain_task_behind_countdowns():
    for _ in range(10):
        add.apply_async((0, 0), countdown=3600)
    try:
        print(add.delay(2, 3).get(timeout=STALL_SECONDS))
    except TimeoutError:
        print("stalled")


scenarios = (results, retries, countdown, inspection, plain_task_behind_countdowns)
await_worker()
{scenario.__name__: scenario for scenario in scenarios}[sys.argv[1]]()
