//! Running totals since start-up, for the whole broker and for each queue, exchange and channel.

use std::ops::{Index, IndexMut};

/// Something that happens to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Came from a client; for a queue, entered it.
    Published,
    PublishedForConfirm,
    /// Once for each queue that it reached.
    Routed,
    Confirmed,
    Returned,
    DroppedUnroutable,
    DroppedDuplicate,
    Delivered,
    DeliveredNoAck,
    Got,
    GotNoAck,
    GotEmpty,
    Redelivered,
    Acked,
    Retried,
    DeadRejected,
    DeadExpired,
    DeadMaxLength,
    DeadDeliveryLimit,
    /// A dead letter that had no route, or was in a cycle.
    DroppedDead,
    Parked,
}

#[derive(Clone, Debug, Default)]
pub struct Counters([u64; Event::Parked as usize + 1]);

impl Index<Event> for Counters {
    type Output = u64;

    #[inline]
    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Counters {
    #[inline]
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}
