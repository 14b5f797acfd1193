//! Queues, for the HTTP API.

use std::sync::Arc;

use dassie_codec::TableBuf;

use crate::engine::counters::Counters;
use crate::engine::queue::lane::Tally;
use crate::engine::refusal::Refusal;
use crate::engine::{Engine, QueueKey};

pub struct QueueView {
    pub name: Arc<str>,
    pub vhost: Box<str>,
    pub kind: &'static str,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
    pub arguments: TableBuf,
    pub paused: bool,
    pub ready: Tally,
    pub unacked: Tally,
    pub delayed: u64,
    pub held: u64,
    pub consumers: usize,
    pub counters: Counters,
    /// Each stored offset, with its tag and its lag.
    pub offsets: Option<Vec<(Arc<str>, u64, u64)>>,
}

impl Engine {
    pub fn find_queue(&self, vhost: &str, name: &str) -> Result<QueueKey, Refusal> {
        self.named_queue(self.vhost_called(vhost)?, name)
    }

    pub fn view_queue(&self, key: QueueKey) -> QueueView {
        let queue = &self.queues[key];
        QueueView {
            name: queue.name.clone(),
            vhost: self.vhosts[queue.vhost].name.clone(),
            kind: queue.settings.kind.name(),
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.owner.is_some(),
            arguments: queue.arguments.clone(),
            paused: queue.paused,
            ready: queue.ready(),
            unacked: queue.unacked(),
            delayed: queue.delayed(),
            held: queue.held(),
            consumers: queue.consumers.len(),
            counters: queue.counters.clone(),
            offsets: queue.stream.as_ref().map(|stream| {
                let lag = |offset: u64| stream.tail.saturating_sub(offset.max(stream.head));
                stream.offsets.iter().map(|(tag, offset)| (tag.clone(), *offset, lag(*offset))).collect()
            }),
        }
    }

    pub fn set_paused(&mut self, key: QueueKey, paused: bool) {
        self.queues[key].paused = paused;
        self.store_queue(key);
        self.list(key);
    }

    pub fn purge(&mut self, key: QueueKey) -> Result<u64, Refusal> {
        self.purge_queue(key)
    }
}
