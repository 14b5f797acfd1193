//! lapin's part in the scenarios that `runner/scenarios.py` describes.

use std::collections::HashSet;
use std::env;
use std::error::Error;
use std::time::Duration;

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicNackOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const JOBS: usize = 300;
const PERSISTENT: u8 = 2;

#[tokio::main]
async fn main() -> Result {
    let scenario = env::args().nth(1).ok_or("which scenario?")?;
    let mut properties = ConnectionProperties::default();
    if scenario == "echo" {
        properties = properties
            .enable_auto_recover()
            .configure_backoff(|backoff| backoff.with_max_delay(Duration::from_secs(1)).without_max_times());
    }
    let connection = Connection::connect(&env::var("AMQP_URL")?, properties).await?;
    let channel = connection.create_channel().await?;
    match scenario.as_str() {
        "publish" => publish(&channel).await?,
        "consume" => consume(&channel).await?,
        "echo" => echo(&channel).await?,
        other => return Err(format!("no scenario '{other}'").into()),
    }
    Ok(connection.close(200, "done".into()).await?)
}

async fn publish(channel: &Channel) -> Result {
    let durable = QueueDeclareOptions::durable();
    let mut arguments = FieldTable::default();
    arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("amq.fanout".into()));
    channel.queue_declare("jobs".into(), durable, arguments).await?;
    channel.queue_declare("dead".into(), durable, FieldTable::default()).await?;
    bind(channel, "dead", "amq.fanout").await?;

    channel.confirm_select(Default::default()).await?;
    let mut confirms = Vec::new();
    for job in 0..JOBS {
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let body = job.to_string();
        let confirm =
            channel.basic_publish("".into(), "jobs".into(), Default::default(), body.as_bytes(), properties).await?;
        confirms.push(confirm);
    }
    for confirm in confirms {
        assert!(confirm.await?.is_ack());
    }
    println!("confirmed {JOBS}");
    Ok(())
}

async fn consume(channel: &Channel) -> Result {
    channel.basic_qos(20, Default::default()).await?;
    let mut requeued = HashSet::new();
    let mut jobs = subscribe(channel, "jobs").await?.take(JOBS + JOBS / 3);
    while let Some(delivery) = jobs.try_next().await? {
        let job: usize = str::from_utf8(&delivery.data)?.parse()?;
        println!("job {job}");
        let requeue = job % 3 == 1 && requeued.insert(job);
        if requeue || job % 3 == 2 {
            delivery.nack(BasicNackOptions { requeue, multiple: false }).await?;
        } else {
            delivery.ack(Default::default()).await?;
        }
    }

    let mut dead = subscribe(channel, "dead").await?.take(JOBS / 3);
    while let Some(delivery) = dead.try_next().await? {
        let death = latest_death(&delivery).ok_or("no x-death")?;
        println!("dead {} {death}", str::from_utf8(&delivery.data)?);
        delivery.ack(Default::default()).await?;
    }
    Ok(())
}

fn latest_death(delivery: &Delivery) -> Option<String> {
    let deaths = delivery.properties.headers().as_ref()?.inner().get("x-death")?;
    let death = deaths.as_array()?.as_slice().first()?.as_field_table()?.inner();
    let reason = death.get("reason")?.as_long_string()?;
    let queue = death.get("queue")?.as_long_string()?;
    let count = death.get("count")?.as_long_long_int()?;
    Some(format!("{reason} {queue} {count}"))
}

async fn echo(channel: &Channel) -> Result {
    let none = FieldTable::default;
    channel.exchange_declare("echo".into(), ExchangeKind::Fanout, Default::default(), none()).await?;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    channel.queue_declare("requests".into(), exclusive, none()).await?;
    bind(channel, "requests", "echo").await?;

    let mut requests = subscribe(channel, "requests").await?;
    while let Some(request) = requests.next().await {
        let request = match request {
            Ok(request) => request,
            Err(error) => {
                channel.wait_for_recovery(error).await?;
                continue;
            }
        };
        let reply_to = request.properties.reply_to().clone().ok_or("no reply-to")?;
        let answer = async {
            channel.basic_publish("".into(), reply_to, Default::default(), &request.data, Default::default()).await?;
            request.ack(Default::default()).await
        };
        if let Err(error) = answer.await {
            channel.wait_for_recovery(error).await?;
        }
    }
    Ok(())
}

async fn bind(channel: &Channel, queue: &str, exchange: &str) -> lapin::Result<()> {
    channel.queue_bind(queue.into(), exchange.into(), "".into(), Default::default(), FieldTable::default()).await
}

async fn subscribe(channel: &Channel, queue: &str) -> lapin::Result<Consumer> {
    channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()).await
}
