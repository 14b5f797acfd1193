"""A Celery application. QUEUE_TYPE=quorum configures it as Celery's guide to quorum queues does."""

import os
import time

from celery import Celery
from kombu import Exchange, Queue

app = Celery("tasks", broker=os.environ["AMQP_URL"], backend="rpc://")

if os.environ.get("QUEUE_TYPE") == "quorum":
    # Countdowns wait in the broker only if the exchange is not a direct one.
    exchange = Exchange("tasks", type="topic")
    app.conf.update(
        task_queues=[
            Queue("celery", exchange, "celery", queue_arguments={"x-queue-type": "quorum"})
        ],
        task_default_exchange="tasks",
        task_default_exchange_type="topic",
        broker_transport_options={"confirm_publish": True},
    )


@app.task
def add(x, y):
    return x + y


@app.task
def divide(x, y):
    return x / y


@app.task(bind=True)
def succeed_on_third_try(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task(bind=True)
def started(self):
    """When the task ran, and whether the broker had held it back rather than the worker."""
    return time.time(), self.request.delivery_info["routing_key"] != "celery"
