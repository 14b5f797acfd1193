//! One publisher: sends what its window and its rate allow, until the deadline.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dassie_codec::Properties;
use dassie_codec::write::Address;
use tokio::time::{Instant, sleep_until};

use super::run::{Run, TaskResult};
use crate::client::{Confirms, Connection, Event};

const BATCH_BYTES: usize = 64 << 10;
/// Only `delivery-mode`, set to 2.
const PERSISTENT: Properties<'_> = Properties::trusted(&[0x10, 0x00, 2]);
/// How late our own timer may be. Any further delay of a paced message counts as its latency, or a
/// stalled broker would look good for the messages that it kept us from sending.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub async fn publish(
    mut connection: Connection,
    run: Arc<Run>,
    number: usize,
    exchange: String,
    queue: String,
) -> TaskResult<()> {
    let (load, lane) = (&run.load, &run.lanes[number]);
    let address = Address { exchange: exchange.as_bytes(), routing_key: queue.as_bytes() };
    let properties = if load.transient { Properties::default() } else { PERSISTENT };
    let due = |sequence: u64| load.rate.map(|rate| run.began + Duration::from_secs(sequence) / rate);
    let (mut confirms, mut random, mut body, mut sent) = (Confirms::default(), fastrand::Rng::new(), Vec::new(), 0);
    loop {
        take_confirms(&mut connection, &mut confirms)?;
        let now = Instant::now();
        let is_ending = now >= *run.deadline.borrow();
        if is_ending && confirms.open() == 0 {
            return Ok(connection.close().await?);
        }

        let done = if load.transient { lane.consumed.load(Relaxed) / load.copies() } else { confirms.through() };
        let may_send = |connection: &Connection, sent: u64| {
            !is_ending && sent < done + load.window && connection.backlog_bytes() < BATCH_BYTES
        };
        while may_send(&connection, sent) && due(sent).is_none_or(|due| due <= now) {
            let sent_at = due(sent).map_or(now, |due| now.min(due + TIMER_SLACK));
            body.clear();
            body.extend_from_slice(&(number as u32).to_be_bytes());
            body.extend_from_slice(&((sent_at - run.began).as_nanos() as u64).to_be_bytes());
            body.extend_from_slice(run.filler(&mut random));
            connection.publish(address, properties, &body);
            sent += 1;
            if !load.transient {
                confirms.expect_one();
            }
        }
        lane.published.store(sent, Relaxed);

        let wake_at = due(sent).filter(|_| may_send(&connection, sent));
        tokio::select! {
            biased;
            outcome = connection.transfer() => outcome?,
            () = lane.on_consumed.notified(), if load.transient => {}
            () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => {}
        }
    }
}

fn take_confirms(connection: &mut Connection, confirms: &mut Confirms) -> TaskResult<()> {
    while let Some(event) = connection.next_event()? {
        match event {
            Event::Confirmed { tag, multiple } => confirms.confirm(tag, multiple),
            Event::Nacked => return Err("the broker refused a message; does a policy limit the queues?".into()),
            Event::Returned => return Err("a queue was deleted during the run".into()),
            Event::Delivered | Event::Reply(_) => {}
        }
    }
    Ok(())
}
