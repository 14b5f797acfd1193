//! Streams: one offset for each message, no gaps, and stored offsets that neither skip nor go back.

use std::collections::BTreeMap;

use super::{Certainty, CopyId, Id, Model, Settlement, State, Viewpoint};
use crate::simulation::wire::Delivery;

#[derive(Default)]
pub struct Log {
    messages: BTreeMap<u64, Id>,
    offsets: BTreeMap<Id, u64>,
    /// The tracked consumer has acked all below the first offset durably, and nothing from the second on.
    durably_acked: u64,
    acked: u64,
}

impl Model {
    pub(super) fn read_from_stream(&mut self, view: &mut Viewpoint, (queue, id): CopyId, delivery: &Delivery) {
        let offset = delivery.offset.unwrap_or_else(|| panic!("message {id} has no offset"));
        let (log, is_trimmed) = (&mut self.queues[queue].log, self.scenario.queues[queue].retained_bytes.is_some());
        assert_eq!(
            *log.messages.entry(offset).or_insert(id),
            id,
            "offset {offset} of q{queue} has changed its message"
        );
        assert_eq!(*log.offsets.entry(id).or_insert(offset), offset, "message {id} is in q{queue} twice");
        let (least, most) = match view.last_offset.replace(offset) {
            Some(last) => (last + 1, last + 1),
            None if view.tracks_offset => (view.resumes_from, log.acked),
            None => (0, 0),
        };
        let is_in_place = least <= offset && (offset <= most || is_trimmed);
        assert!(is_in_place, "q{queue} delivers offset {offset} in place of {least}..={most}");
        let state = State::Settled { how: Settlement::Ack, certainty: Certainty::Doubtful, by: view.client, tick: 0 };
        self.copies.entry((queue, id)).and_modify(|copy| copy.state = state);
    }

    pub fn stored_offset(&self, queue: usize) -> u64 {
        self.queues[queue].log.durably_acked
    }

    /// The tracked consumer has acked everything below `end`.
    pub fn acked_in_stream(&mut self, queue: usize, end: u64, durably: bool) {
        let log = &mut self.queues[queue].log;
        let bound = if durably { &mut log.durably_acked } else { &mut log.acked };
        *bound = end.max(*bound);
    }
}
