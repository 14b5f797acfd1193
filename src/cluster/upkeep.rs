//! What every node does now and then: it watches its disk and its leader, and trims its log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::ServerState;
use tokio::time::sleep;

use super::ClusterError;
use super::disk::blocking;
use super::member::{Member, SILENCE, entries_at, has_majority, is_present, metrics};
use super::types::{Metrics, Raft};
use crate::node::Medium;

const PERIOD: Duration = Duration::from_millis(200);
/// The log is trimmed by this much, and at least this much stays for a node that is away.
const SEGMENT_BYTES: u64 = 64 << 20;
/// How many segments are kept for a node that answers and is still catching up: 4 GiB.
const MAX_SEGMENTS: usize = 64;

pub async fn run(member: &Arc<Member>, raft: &Raft) -> ClusterError {
    let (mut segments, mut had_majority_at) = (Segments::default(), Instant::now());
    loop {
        let looked_at = member.clone();
        let sound = blocking(move || {
            looked_at.log.failure().map_or(Ok(()), Err)?;
            looked_at.state.with_store(Medium::vitals).map(|vitals| looked_at.handle.note(vitals))
        });
        if let Err(failure) = sound.await {
            return failure.into();
        }
        let now = metrics(raft);
        if let Err(fatal) = &now.running_state {
            return ClusterError::Raft(fatal.to_string());
        }
        member.forget_silent_leader();

        if now.state != ServerState::Leader || has_majority(&now) || !member.state.applied().formed {
            had_majority_at = Instant::now();
        }
        // A follower that hears a leader votes for nobody else, so a leader without a majority falls silent by turns.
        let turn = had_majority_at.elapsed().as_secs() / SILENCE.as_secs();
        raft.runtime_config().heartbeat(turn.is_multiple_of(2));

        segments.note(&now, member.log.appended_bytes());
        let needed = if member.handle.disk().low { None } else { first_needed(&now) };
        if let Some(through) = segments.due(needed).filter(|due| Some(*due) > now.purged.map(|purged| purged.index)) {
            // A snapshot is a flush of the state. If Raft has stopped, the next round says why.
            let is_flushed = now.snapshot.is_some_and(|snapshot| snapshot.index >= through);
            let _ = if is_flushed { raft.trigger().purge_log(through).await } else { raft.trigger().snapshot().await };
        }
        sleep(PERIOD).await;
    }
}

/// The first entry that a leader has yet to send to a node that answers.
fn first_needed(now: &Metrics) -> Option<u64> {
    let others = now.membership_config.nodes().map(|(id, _)| *id).filter(|id| *id != now.id && is_present(now, *id));
    others.map(|id| entries_at(now, id)).min()
}

#[derive(Default)]
struct Segments {
    /// The last index of each, oldest first. The first stands for all that came before it.
    ends: VecDeque<u64>,
    bytes_at_latest: u64,
}

impl Segments {
    fn note(&mut self, now: &Metrics, appended_bytes: u64) {
        if let Some(applied) = now.last_applied {
            self.advance(applied.index, appended_bytes);
        }
    }

    fn advance(&mut self, applied: u64, appended_bytes: u64) {
        if self.ends.is_empty() || appended_bytes - self.bytes_at_latest >= SEGMENT_BYTES {
            self.bytes_at_latest = appended_bytes;
            self.ends.push_back(applied);
            self.ends.drain(..self.ends.len().saturating_sub(MAX_SEGMENTS + 1));
        }
    }

    /// The index through which the log may go.
    fn due(&self, needed: Option<u64>) -> Option<u64> {
        let unneeded = self.ends.iter().rev().skip(1).find(|end| needed.is_none_or(|needed| **end < needed));
        unneeded.or(self.ends.front().filter(|_| self.ends.len() > MAX_SEGMENTS)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Segments of ten entries.
    fn segments(count: u64) -> Segments {
        let mut segments = Segments::default();
        (0..=count).for_each(|number| segments.advance(10 * number, number * SEGMENT_BYTES));
        segments
    }

    #[test]
    fn the_latest_segment_stays() {
        assert_eq!(segments(0).due(None), None);
        assert_eq!(segments(3).due(None), Some(20));
    }

    #[test]
    fn a_node_that_catches_up_holds_the_log_back_but_only_so_far() {
        assert_eq!(segments(5).due(Some(15)), Some(10));
        assert_eq!(segments(5).due(Some(0)), None);
        assert_eq!(segments(70).due(Some(0)), Some(60));
    }
}
