//! Gathers one scrape's figures from the engine, a slice at a time, with messages flowing in between.
//!
//! Sums cover every queue. Only some queues get series of their own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::engine::Engine;
use crate::engine::metrics::{Depth, QueueFigures, Totals};
use crate::node::{Handle, Stopped};

const MAX_LISTED_QUEUES: usize = 1000;
const MAX_LISTED_LAGS: usize = 5000;
/// How many queues or channels the engine reads in one go.
const SLICE: usize = 500;

#[derive(Default)]
pub struct Sums {
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    pub held: u64,
    pub parked: u64,
    pub oldest_age_millis: u64,
}

impl Sums {
    fn add(&mut self, depth: &Depth) {
        self.ready += depth.ready;
        self.unacked += depth.unacked;
        self.delayed += depth.delayed;
        self.held += depth.held;
        self.parked += depth.parked;
        self.oldest_age_millis = self.oldest_age_millis.max(depth.oldest_age_millis.unwrap_or(0));
    }
}

pub struct Snapshot {
    pub totals: Totals,
    pub sums: Sums,
    pub publishers: usize,
    pub listed: Vec<QueueFigures>,
}

/// When not all queues can be listed, those that an alert would name come first.
fn urgency(depth: &Depth) -> impl Ord + use<> {
    let count = depth.ready + depth.unacked + depth.delayed + depth.held;
    (depth.parked > 0, depth.has_stored_offsets, depth.oldest_age_millis.unwrap_or(0), count)
}

/// This task and the engine's would otherwise hand the thread to each other, and no socket be read meanwhile.
async fn look<T: Send + 'static>(node: &Handle, at: impl FnOnce(&Engine) -> T + Send + 'static) -> Result<T, Stopped> {
    tokio::task::yield_now().await;
    node.peek(at).await
}

impl Snapshot {
    pub async fn take(node: &Handle) -> Result<Self, Stopped> {
        let totals = node.peek(|engine| engine.totals()).await?;

        let mut publishers = 0;
        for keys in totals.channels.chunks(SLICE).map(<[_]>::to_vec) {
            publishers += look(node, move |engine| engine.count_publishers(&keys)).await?;
        }

        let (mut sums, mut most_urgent) = (Sums::default(), BinaryHeap::new());
        for keys in totals.queues.chunks(SLICE).map(<[_]>::to_vec) {
            for (key, depth) in look(node, move |engine| engine.depths(&keys)).await? {
                sums.add(&depth);
                // The key breaks ties, so that idle queues do not come and go between scrapes.
                let entry = (Reverse(urgency(&depth)), key);
                if most_urgent.len() < MAX_LISTED_QUEUES {
                    most_urgent.push(entry);
                } else if let Some(mut least) = most_urgent.peek_mut().filter(|least| entry < **least) {
                    *least = entry;
                }
            }
        }

        // In one go, since a queue that is deleted and declared again must not be listed twice.
        let keys: Vec<_> = most_urgent.into_sorted_vec().into_iter().map(|(_, key)| key).collect();
        let listed = look(node, move |engine| engine.queue_figures(&keys, MAX_LISTED_LAGS)).await?;
        Ok(Self { totals, sums, publishers, listed })
    }
}
