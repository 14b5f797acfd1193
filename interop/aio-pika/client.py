"""aio-pika's part in the scenarios that runner/scenarios.py describes."""

import asyncio
import os
import sys

import aio_pika
from aio_pika import DeliveryMode, ExchangeType, Message
from aio_pika.exceptions import MessageProcessError
from aio_pika.patterns import JsonRPC

JOBS = 300


async def publish(channel):
    arguments = {"x-dead-letter-exchange": "amq.fanout"}
    await channel.declare_queue("jobs", durable=True, arguments=arguments)
    dead = await channel.declare_queue("dead", durable=True)
    await dead.bind("amq.fanout")
    messages = (Message(b"%d" % job, delivery_mode=DeliveryMode.PERSISTENT) for job in range(JOBS))
    confirms = await asyncio.gather(
        *(channel.default_exchange.publish(message, "jobs") for message in messages)
    )
    print("confirmed", sum(confirm.name == "Basic.Ack" for confirm in confirms))


async def take(channel, queue_name, count):
    queue = await channel.get_queue(queue_name)
    async with queue.iterator() as messages:
        for _ in range(count):
            yield await anext(messages)


async def consume(channel):
    await channel.set_qos(prefetch_count=20)
    requeued = set()
    async for message in take(channel, "jobs", JOBS + JOBS // 3):
        job = int(message.body)
        print("job", job)
        if job % 3 == 1 and job not in requeued:
            requeued.add(job)
            await message.nack(requeue=True)
        elif job % 3 == 2:
            await message.reject()
        else:
            await message.ack()

    async for message in take(channel, "dead", JOBS // 3):
        async with message.process():
            death = message.headers["x-death"][0]
            print("dead", int(message.body), death["reason"], death["queue"], death["count"])


async def echo(channel):
    async def answer(request):
        async with request.process():
            reply = Message(request.body)
            await channel.default_exchange.publish(reply, request.reply_to, mandatory=False)

    exchange = await channel.declare_exchange("echo", ExchangeType.FANOUT)
    queue = await channel.declare_queue(exclusive=True)
    await queue.bind(exchange)
    await queue.consume(answer)
    await asyncio.Future()


async def patterns(channel):
    async def multiply(*, x, y):
        return x * y

    rpc = await JsonRPC.create(channel)
    await rpc.register("multiply", multiply, auto_delete=True)
    print(await rpc.proxy.multiply(x=6, y=7))
    try:
        await rpc.proxy.divide(x=6, y=7)
    except MessageProcessError:
        print("returned")
    await rpc.close()


async def main():
    scenarios = {scenario.__name__: scenario for scenario in (publish, consume, echo, patterns)}
    connection = await aio_pika.connect_robust(os.environ["AMQP_URL"], reconnect_interval=0.5)
    async with connection:
        await scenarios[sys.argv[1]](await connection.channel())


asyncio.run(main())
