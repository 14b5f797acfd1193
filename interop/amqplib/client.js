// amqplib's part in the scenarios that runner/scenarios.py describes.

import amqplib from "amqplib";

const JOBS = 300;
const DIRECT_REPLY_TO = "amq.rabbitmq.reply-to";
const url = process.env.AMQP_URL;

async function withChannel(work) {
  const connection = await amqplib.connect(url);
  const channel = await connection.createConfirmChannel();
  await work(channel);
  await channel.close();
  await connection.close();
}

function take(channel, queue, count, handle) {
  return new Promise((resolve, reject) => {
    const counting = (message) => {
      handle(message);
      if (--count === 0) resolve();
    };
    channel.consume(queue, counting).catch(reject);
  });
}

async function publish(channel) {
  await channel.assertQueue("jobs", { durable: true, deadLetterExchange: "amq.fanout" });
  await channel.assertQueue("dead", { durable: true });
  await channel.bindQueue("dead", "amq.fanout", "");
  for (let job = 0; job < JOBS; job++) {
    channel.sendToQueue("jobs", Buffer.from(`${job}`), { persistent: true });
  }
  await channel.waitForConfirms();
  console.log(`confirmed ${JOBS}`);
}

async function consume(channel) {
  await channel.prefetch(20);
  const requeued = new Set();
  await take(channel, "jobs", JOBS + JOBS / 3, (message) => {
    const job = Number(message.content.toString());
    console.log(`job ${job}`);
    if (job % 3 === 1 && !requeued.has(job)) {
      requeued.add(job);
      channel.nack(message, false, true);
    } else if (job % 3 === 2) {
      channel.nack(message, false, false);
    } else {
      channel.ack(message);
    }
  });

  await take(channel, "dead", JOBS / 3, (message) => {
    const [{ reason, queue, count }] = message.properties.headers["x-death"];
    console.log(`dead ${message.content} ${reason} ${queue} ${count}`);
    channel.ack(message);
  });
}

async function rpc(channel) {
  const serve = ({ content, properties }) =>
    channel.sendToQueue(properties.replyTo, Buffer.from(content.toString().toUpperCase()));
  await channel.assertQueue("upper", { exclusive: true });
  await channel.consume("upper", serve, { noAck: true });

  const answer = await new Promise((resolve, reject) => {
    channel
      .consume(DIRECT_REPLY_TO, resolve, { noAck: true })
      .then(() => channel.sendToQueue("upper", Buffer.from("ping"), { replyTo: DIRECT_REPLY_TO }))
      .catch(reject);
  });
  await channel.waitForConfirms();
  console.log(answer.content.toString());
}

async function echo() {
  async function setup(model) {
    const channel = await model.createChannel();
    await channel.assertExchange("echo", "fanout", { durable: false });
    const { queue } = await channel.assertQueue("", { exclusive: true });
    await channel.bindQueue(queue, "echo", "");
    await channel.consume(queue, (request) => {
      channel.sendToQueue(request.properties.replyTo, request.content);
      channel.ack(request);
    });
  }
  const connection = await amqplib.connect(url, { recovery: { maxDelay: 500, setup } });
  connection.on("error", (error) => console.error(error.message));
}

const scenario = process.argv[2];
await (scenario === "echo" ? echo() : withChannel({ publish, consume, rpc }[scenario]));
