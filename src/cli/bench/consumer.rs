//! One consumer: times and acks each message, until the run is over.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::report::Latencies;
use super::run::{Run, TaskResult};
use crate::client::{Connection, Event};

pub async fn consume(mut connection: Connection, run: Arc<Run>) -> TaskResult<Latencies> {
    let mut latencies = Latencies::new();
    let mut is_over = run.is_over.subscribe();
    let mut over = pin!(async move { is_over.wait_for(|&is_over| is_over).await.is_ok() });
    loop {
        take_deliveries(&mut connection, &run, &mut latencies)?;
        tokio::select! {
            outcome = connection.transfer() => outcome?,
            _ = &mut over => break,
        }
    }
    connection.close().await?;
    Ok(latencies)
}

fn take_deliveries(connection: &mut Connection, run: &Run, latencies: &mut Latencies) -> TaskResult<()> {
    // All of these came in one read, so they share its time.
    let now_nanos = run.began.elapsed().as_nanos() as u64;
    // Messages come in streaks from one publisher, and a streak is counted at once.
    let (mut publisher, mut streak) = (0, 0);
    let count = |publisher: usize, streak: u64| {
        if streak > 0 {
            run.last_delivery_nanos.fetch_max(now_nanos, Relaxed);
            run.lanes[publisher].consumed.fetch_add(streak, Relaxed);
            run.lanes[publisher].on_consumed.notify_one();
        }
    };
    while let Some(event) = connection.next_event()? {
        let Event::Delivered = event else { continue };
        let message = connection.message();
        let (sender, sent_nanos) = stamp(&message.body)
            .filter(|&(sender, _)| sender < run.lanes.len() && message.body.len() == run.load.size)
            .ok_or("a message arrived that this run did not send")?;
        latencies.record(now_nanos.saturating_sub(sent_nanos) / 1000);
        if !run.load.transient {
            connection.ack(message.tag, false);
        }
        if sender != publisher {
            count(publisher, streak);
            (publisher, streak) = (sender, 0);
        }
        streak += 1;
    }
    count(publisher, streak);
    Ok(())
}

fn stamp(body: &[u8]) -> Option<(usize, u64)> {
    let (sender, rest) = body.split_first_chunk()?;
    Some((u32::from_be_bytes(*sender) as usize, u64::from_be_bytes(*rest.first_chunk()?)))
}
