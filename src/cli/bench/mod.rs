//! `dassie bench`: a load generator for any AMQP 0-9-1 broker.

mod consumer;
mod publisher;
mod report;
mod run;
mod topology;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use tokio::runtime::Runtime;

use super::{Outcome, values};
use crate::client::{AmqpUrl, Trust};
use run::STAMP_BYTES;

const MAX_SIZE_BYTES: u64 = 512 << 20;
const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Args)]
pub struct Bench {
    /// The broker: amqp[s]://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(env = "DASSIE_AMQP_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    url: String,

    #[command(flatten)]
    load: Load,

    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, env = "DASSIE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

#[derive(Args, Clone)]
struct Load {
    /// How long to publish; the run ends once all is consumed
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,

    /// The size of a body
    #[arg(long, default_value = "256", value_parser = size)]
    size: usize,

    /// Queues, each with a consumer on its own connection
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    queues: u32,

    /// Publishers, each on its own connection; they share out the queues [default: one a queue, or one with --fanout]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=1000))]
    publishers: Option<u32>,

    /// Send every message to all the queues
    #[arg(long)]
    fanout: bool,

    /// The queues' x-queue-type
    #[arg(long, value_name = "TYPE", default_value = "classic", value_parser = ["classic", "quorum"])]
    queue_type: String,

    /// No persistence, confirms or acks
    #[arg(long)]
    transient: bool,

    /// A publisher's unconfirmed messages, or with --transient its unconsumed ones
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = value_parser!(u64).range(1..=10_000_000))]
    window: u64,

    /// A consumer's unacked messages; it acks each by itself
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    prefetch: u16,

    /// Messages a second from each publisher [default: as many as it can]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

impl Load {
    fn publisher_count(&self) -> u32 {
        self.publishers.unwrap_or(if self.fanout { 1 } else { self.queues })
    }

    /// How many queues each message reaches.
    fn copies(&self) -> u64 {
        if self.fanout { self.queues.into() } else { 1 }
    }
}

fn size(text: &str) -> Result<usize, String> {
    match values::size(text)? {
        bytes if (STAMP_BYTES as u64..=MAX_SIZE_BYTES).contains(&bytes) => Ok(bytes as usize),
        _ => Err(format!("expected {STAMP_BYTES} bytes to 512MiB")),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = values::duration(text)?;
    if duration.is_zero() || duration > MAX_DURATION { Err("expected more than 0s, up to 7days") } else { Ok(duration) }
}

impl Bench {
    pub fn run(self) -> Outcome {
        if !self.load.fanout && self.load.publisher_count() < self.load.queues {
            return Err("--publishers must be at least --queues, since each publisher feeds one queue".into());
        }
        let url = AmqpUrl::parse(&self.url)?;
        let report = Runtime::new()?.block_on(run::measure(self.load, &url, &Trust::new(self.ca_file)))?;
        if self.json { report.print_json() } else { report.print() }
    }
}
