//! One measurement: its tasks, what they share, and when it ends.

use std::error::Error;
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::HumanCount;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use super::report::{Latencies, Report};
use super::topology::Topology;
use super::{Load, consumer, publisher};
use crate::cli::client::{Fallible, output};
use crate::client::{AmqpUrl, Connection, Trust};

/// A body starts with its publisher's number and the nanosecond of the run that it was sent in.
pub const STAMP_BYTES: usize = 12;
const NOISE_BYTES: usize = 4 << 20;
const PURPOSE: &str = "dassie bench";
const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_STANDSTILL: Duration = Duration::from_secs(30);

pub type TaskResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The counts of one publisher's messages.
#[derive(Default)]
pub struct Lane {
    pub published: AtomicU64,
    pub consumed: AtomicU64,
    pub on_consumed: Notify,
}

pub struct Run {
    pub load: Load,
    pub began: Instant,
    pub lanes: Vec<Lane>,
    /// Random bytes that bodies are cut from, so that compression gains nothing.
    noise: Vec<u8>,
    /// When publishing ends. Ctrl-C brings it forward.
    pub deadline: watch::Sender<Instant>,
    pub is_over: watch::Sender<bool>,
    pub last_delivery_nanos: AtomicU64,
}

impl Run {
    fn new(load: Load) -> Self {
        let mut noise = vec![0; NOISE_BYTES + load.size];
        fastrand::fill(&mut noise);
        let began = Instant::now();
        Self {
            began,
            lanes: iter::repeat_with(Lane::default).take(load.publisher_count() as usize).collect(),
            noise,
            deadline: watch::Sender::new(began + load.duration),
            is_over: watch::Sender::new(false),
            last_delivery_nanos: AtomicU64::new(0),
            load,
        }
    }

    /// What follows the stamp in a body.
    pub fn filler(&self, random: &mut fastrand::Rng) -> &[u8] {
        &self.noise[random.usize(..NOISE_BYTES)..][..self.load.size - STAMP_BYTES]
    }

    fn published(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.published.load(Relaxed)).sum()
    }

    fn consumed(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.consumed.load(Relaxed)).sum()
    }
}

pub async fn measure(load: Load, url: &AmqpUrl, trust: &Trust) -> Fallible<Report> {
    let topology = Topology::new(&load);
    let mut control = Connection::open(url, trust, PURPOSE).await?;
    let broker = ["product", "version"].map(|key| control.server_property(key).unwrap_or_default()).join(" ");
    topology.declare(&mut control, &load.queue_type).await?;
    let interrupts = || signal(SignalKind::interrupt());
    let (first, second) = (interrupts()?, second_of(interrupts()?));
    let work = async {
        let report = drive(load, &topology, url, trust, broker, first).await;
        let deleted = topology.delete(control).await;
        report.and_then(|report| Ok(deleted.map(|()| report)?))
    };
    tokio::select! {
        report = work => report,
        () = second => Err("interrupted".into()),
    }
}

/// The first Ctrl-C ends publishing. The second must work even if the broker has stopped answering.
async fn second_of(mut interrupts: Signal) {
    interrupts.recv().await;
    interrupts.recv().await;
}

async fn drive(
    load: Load,
    topology: &Topology,
    url: &AmqpUrl,
    trust: &Trust,
    broker: String,
    interrupt: Signal,
) -> Fallible<Report> {
    let (mut consuming, mut publishing) = (Vec::new(), Vec::new());
    for queue in &topology.queues {
        let mut connection = Connection::open(url, trust, PURPOSE).await?;
        connection.consume(queue, (!load.transient).then_some(load.prefetch)).await?;
        consuming.push(connection);
    }
    for _ in 0..load.publisher_count() {
        let mut connection = Connection::open(url, trust, PURPOSE).await?;
        if !load.transient {
            connection.select_confirms().await?;
        }
        publishing.push(connection);
    }

    let run = Arc::new(Run::new(load));
    let mut consumers: JoinSet<_> = consuming.into_iter().map(|each| consumer::consume(each, run.clone())).collect();
    let mut publishers = JoinSet::new();
    for (number, connection) in publishing.into_iter().enumerate() {
        let queue = topology.queues[number % topology.queues.len()].clone();
        publishers.spawn(publisher::publish(connection, run.clone(), number, topology.exchange.clone(), queue));
    }
    let each_second = supervise(&run, publishers, &mut consumers, interrupt).await?;

    run.is_over.send_replace(true);
    let mut latencies = Latencies::new();
    while let Some(ended) = consumers.join_next().await {
        latencies.add(&ended?.map_err(|cause| cause.to_string())?)?;
    }
    // A paced run may be idle at its end, and that time counts.
    let elapsed = Duration::from_nanos(run.last_delivery_nanos.load(Relaxed)).max(*run.deadline.borrow() - run.began);
    let (published, consumed) = (run.published(), run.consumed());
    if consumed != published * run.load.copies() {
        return Err(format!("{consumed} messages arrived in place of {}", published * run.load.copies()).into());
    }
    Ok(Report { broker, load: run.load.clone(), elapsed, published, consumed, each_second, latencies })
}

/// Shows progress until all that was published is consumed. Returns the deliveries in each whole second.
async fn supervise(
    run: &Run,
    mut publishers: JoinSet<TaskResult<()>>,
    consumers: &mut JoinSet<TaskResult<Latencies>>,
    mut interrupt: Signal,
) -> Fallible<Vec<u64>> {
    let bar = output::progress("[{wide_bar}] {msg:50}", run.load.duration.as_millis() as u64);
    let mut looks = interval(LOOK_EVERY);
    let mut seconds = tokio::time::interval_at(run.began + Duration::from_secs(1), Duration::from_secs(1));
    let (mut each_second, mut counted, mut still_since) = (Vec::new(), 0, run.began);
    loop {
        // Read in this order, the difference cannot be negative for a broker that invents nothing.
        let consumed = run.consumed();
        let on_the_way = (run.published() * run.load.copies()).saturating_sub(consumed);
        if publishers.is_empty() && on_the_way == 0 {
            return Ok(each_second);
        }
        if still_since.elapsed() > MAX_STANDSTILL {
            let waited = MAX_STANDSTILL.as_secs();
            return Err(format!("no delivery for {waited} s; {on_the_way} messages have not arrived").into());
        }
        tokio::select! {
            Some(ended) = publishers.join_next() => ended?.map_err(|cause| cause.to_string())?,
            Some(ended) = consumers.join_next() => drop(ended?.map_err(|cause| cause.to_string())?),
            _ = looks.tick() => bar.set_position(run.began.elapsed().as_millis() as u64),
            now = seconds.tick() => {
                let rate = run.consumed() - counted;
                counted += rate;
                each_second.push(rate);
                still_since = if rate > 0 { now } else { still_since };
                bar.set_message(format!("{} messages/s, {} on the way", HumanCount(rate), HumanCount(on_the_way)));
            }
            _ = interrupt.recv() => run.deadline.send_modify(|deadline| *deadline = Instant::now().min(*deadline)),
        }
    }
}
