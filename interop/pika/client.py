"""pika's part in the scenarios that runner/scenarios.py describes."""

import os
import sys
from itertools import islice

import pika
from pika.exceptions import NackError, UnroutableError

JOBS = 300
DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"


def publish(channel):
    channel.queue_declare("jobs", durable=True, arguments={"x-dead-letter-exchange": "amq.fanout"})
    channel.queue_declare("dead", durable=True)
    channel.queue_bind("dead", "amq.fanout")
    channel.confirm_delivery()
    persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
    for job in range(JOBS):
        channel.basic_publish("", "jobs", str(job), persistent, mandatory=True)
    print("confirmed", JOBS)


def consume(channel):
    channel.basic_qos(prefetch_count=20)
    requeued = set()
    for delivery, _, body in islice(channel.consume("jobs"), JOBS + JOBS // 3):
        job = int(body)
        print("job", job)
        if job % 3 == 1 and job not in requeued:
            requeued.add(job)
            channel.basic_nack(delivery.delivery_tag, requeue=True)
        elif job % 3 == 2:
            channel.basic_nack(delivery.delivery_tag, requeue=False)
        else:
            channel.basic_ack(delivery.delivery_tag)
    channel.cancel()

    for delivery, properties, body in islice(channel.consume("dead"), JOBS // 3):
        death = properties.headers["x-death"][0]
        print("dead", int(body), death["reason"], death["queue"], int(death["count"]))
        channel.basic_ack(delivery.delivery_tag)


def rpc(channel):
    def serve(channel, _delivery, properties, body):
        channel.basic_publish("", properties.reply_to, body.upper())

    def show(channel, _delivery, _properties, body):
        print(body.decode())
        channel.stop_consuming()

    channel.queue_declare("upper", exclusive=True)
    channel.connection.channel().basic_consume("upper", serve, auto_ack=True)
    channel.basic_consume(DIRECT_REPLY_TO, show, auto_ack=True)
    channel.basic_publish("", "upper", "ping", pika.BasicProperties(reply_to=DIRECT_REPLY_TO))
    channel.start_consuming()


def refusals(channel):
    channel.confirm_delivery()
    try:
        channel.basic_publish("", "nowhere", "lost", mandatory=True)
    except UnroutableError as error:
        returned = error.messages[0].method
        print("returned", returned.reply_code, returned.reply_text)

    limits = {"x-max-length": 1, "x-overflow": "reject-publish"}
    channel.queue_declare("small", durable=True, arguments=limits)
    channel.basic_publish("", "small", "fits")
    try:
        channel.basic_publish("", "small", "does not")
    except NackError:
        print("nacked")


scenarios = {scenario.__name__: scenario for scenario in (publish, consume, rpc, refusals)}
with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
    scenarios[sys.argv[1]](connection.channel())
