//! `dassie move`
//!
//! A message is acked at the source only after the target has confirmed it and all before it. A
//! stop at any moment may leave some in both queues, and none in neither.

use clap::Args;
use dassie_codec::Properties;
use dassie_codec::protocol::{AMQPClass, exchange, queue};
use dassie_codec::write::Address;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use xxhash_rust::xxh3::xxh3_64;

use super::output::{self, messages};
use super::remote::AmqpOption;
use super::{Action, Fallible, Remote, input};
use crate::cli::Outcome;
use crate::client::{AmqpUrl, Confirms, Connection, Event, Extent, Message, Subscription};

/// The source is not read while more than this waits to be sent to the target.
const MAX_BACKLOG_BYTES: usize = 4 << 20;

#[derive(Args)]
pub struct Move {
    /// The queue to empty
    #[arg(value_parser = input::name)]
    queue: String,

    /// The broker that has it: amqp[s]://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(long, value_name = "URL", env = "DASSIE_MOVE_FROM", hide_env_values = true)]
    from: String,

    /// The queue to fill, which must exist [default: the same name]
    #[arg(long, value_name = "QUEUE", value_parser = input::name)]
    to: Option<String>,

    /// Stop after this many messages [default: as many as the queue holds now]
    #[arg(long, short = 'n')]
    count: Option<u64>,

    /// Messages in flight, and so the most that a killed move can duplicate
    #[arg(long, value_name = "COUNT", default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    prefetch: u16,

    /// Keep each message's routing key, by publishing through a temporary fanout exchange
    #[arg(long)]
    keep_routing_key: bool,

    #[command(flatten)]
    amqp: AmqpOption,
}

impl Action for Move {
    fn run(self, remote: &mut Remote) -> Outcome {
        let from = AmqpUrl::parse(&self.from).map_err(|problem| format!("--from: {problem}"))?;
        let connection = remote.connect(&self.amqp, "dassie move")?;
        let (moved, remaining) = remote.api.block_on(self.carry_out(remote, &from, connection))?;
        let sentence = format!("Moved {}; {remaining} left at the source.", messages(moved));
        remote.report(&sentence, &json!({"moved": moved, "remaining": remaining}))
    }
}

impl Move {
    async fn carry_out(&self, remote: &Remote, from: &AmqpUrl, mut connection: Connection) -> Fallible<(u64, u32)> {
        let to = self.to.as_ref().unwrap_or(&self.queue);
        connection.ready_count(to).await?;
        let mut origin = Connection::open(from, &remote.api.trust, "dassie move").await?;
        let total = u64::from(origin.ready_count(&self.queue).await?).min(self.count.unwrap_or(u64::MAX));
        remote.ask(&format!("Take {} out of '{}' on {}", messages(total), self.queue, from.endpoint))?;

        let mut target = Target::prepare(connection, to, self.keep_routing_key).await?;
        let extent = Extent { count: self.count, follow: false, prefetch: self.prefetch };
        let mut source = Subscription::start(origin, &self.queue, extent).await?;
        let relayed = relay(&mut source, &mut target).await;
        let moved = target.confirms.through();
        source.settle(moved);
        let (remaining, closed) = (source.close().await, target.close().await);
        relayed
            .map_err(|cause| format!("stopped after {}, and the rest are at the source: {cause}", messages(moved)))?;
        closed?;
        Ok((moved, remaining?))
    }
}

async fn relay(source: &mut Subscription, target: &mut Target) -> Outcome {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut is_interrupted = false;
    let bar = output::message_bar(source.wanted());
    loop {
        target.take_confirms()?;
        source.settle(target.confirms.through());
        bar.set_position(target.confirms.through());
        while !is_interrupted && let Some(message) = source.next_message()? {
            target.publish(message);
        }
        let wants_more = !is_interrupted && !source.has_ended();
        if !wants_more && target.confirms.open() == 0 {
            return if is_interrupted { Err("interrupted".into()) } else { Ok(()) };
        }
        let has_room = target.connection.backlog_bytes() < MAX_BACKLOG_BYTES;
        tokio::select! {
            outcome = source.wait(), if wants_more && has_room => outcome?,
            outcome = target.connection.transfer() => outcome?,
            // The first Ctrl-C waits for the open confirms, so that nothing is duplicated.
            _ = interrupt.recv() => match is_interrupted {
                false => is_interrupted = true,
                true => return Err("interrupted twice".into()),
            },
        }
    }
}

struct Target {
    connection: Connection,
    confirms: Confirms,
    queue: String,
    /// Bound to the queue alone, so that any routing key reaches it.
    funnel: Option<String>,
}

impl Target {
    async fn prepare(mut connection: Connection, queue: &str, keep_routing_key: bool) -> Fallible<Self> {
        // The same name on every run, so that the next removes what a killed one left.
        let funnel = keep_routing_key.then(|| format!("dassie-move-{:016x}", xxh3_64(queue.as_bytes())));
        if let Some(name) = &funnel {
            let (exchange, queue) = (Connection::name(name)?, Connection::name(queue)?);
            let declare = exchange::Declare { exchange: exchange.clone(), kind: "fanout".into(), ..Default::default() };
            connection.call(AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))).await?;
            let bind = queue::Bind { queue, exchange, ..Default::default() };
            connection.call(AMQPClass::Queue(queue::AMQPMethod::Bind(bind))).await?;
        }
        connection.select_confirms().await?;
        Ok(Self { connection, confirms: Confirms::default(), queue: queue.to_owned(), funnel })
    }

    fn publish(&mut self, message: &Message) {
        let address = match &self.funnel {
            Some(funnel) => Address { exchange: funnel.as_bytes(), routing_key: &message.routing_key },
            None => Address { exchange: b"", routing_key: self.queue.as_bytes() },
        };
        let properties = message.properties().edit().remove_headers_where(would_divert).finish();
        self.connection.publish(address, Properties::trusted(&properties), &message.body);
        self.confirms.expect_one();
    }

    fn take_confirms(&mut self) -> Outcome {
        while let Some(event) = self.connection.next_event()? {
            match event {
                Event::Confirmed { tag, multiple } => self.confirms.confirm(tag, multiple),
                Event::Nacked => return Err(format!("'{}' refused a message; is it full?", self.queue).into()),
                Event::Returned => return Err(format!("'{}' was deleted or unbound", self.queue).into()),
                Event::Delivered | Event::Reply(_) => {}
            }
        }
        Ok(())
    }

    async fn close(mut self) -> Outcome {
        // A target that owes confirms may be stalled, and nothing depends on its answer.
        if self.confirms.open() > 0 {
            return Ok(());
        }
        if let Some(funnel) = &self.funnel {
            let delete = exchange::Delete { exchange: Connection::name(funnel)?, ..Default::default() };
            self.connection.call(AMQPClass::Exchange(exchange::AMQPMethod::Delete(delete))).await?;
        }
        Ok(self.connection.close().await?)
    }
}

/// Headers that would send a message to more queues, or keep it from this one.
fn would_divert(header: &[u8]) -> bool {
    header == b"CC" || header == b"BCC" || header.starts_with(b"x-dassie-")
}
