//! Dead letters. Leaving the queue and entering every target is one step, and so one commit.

use dassie_codec::TableBuf;
use dassie_storage::Message;

use super::agenda::Wait;
use super::counters::Event;
use super::death::{self, Reason};
use super::plan::Origin;
use super::queue::lane::Place;
use super::queues::QueueSpec;
use super::{Engine, QueueKey, VhostKey};

/// Takes the messages that have run out of deliveries or check-backs and have nowhere else to go.
pub const PARKING_QUEUE: &str = "dassie.parked";

impl Engine {
    /// Removes a message whose data is in memory, and dead-letters it.
    pub(super) fn dead_letter_head(
        &mut self,
        key: QueueKey,
        lane: u16,
        place: Place,
        reason: Reason,
    ) -> Result<(), Wait> {
        self.pace()?;
        let content = self.pluck(key, lane, place)?;
        self.dead_letter(key, &content.message(), reason);
        Ok(())
    }

    pub(super) fn dead_letter(&mut self, key: QueueKey, message: &Message<'_>, reason: Reason) {
        let queue = &self.queues[key];
        let (vhost, name) = (queue.vhost, queue.name.clone());
        let route = queue.settings.dead_letter.clone();
        let exchange = route.as_ref().and_then(|route| self.vhosts[vhost].exchange(route.exchange.as_bytes()));
        let routed = route.zip(exchange).is_some_and(|(route, exchange)| {
            let keeps_keys = route.routing_key.is_none();
            let letter = Message {
                exchange: route.exchange.as_bytes(),
                routing_key: route.routing_key.as_deref().map_or(message.routing_key, str::as_bytes),
                blind_keys: if keeps_keys { message.blind_keys } else { &[] },
                properties: &death::record(message, name.as_bytes(), reason, self.now, keeps_keys),
                dead_letter: true,
                ..*message
            };
            self.fuel -= 4;
            self.forward(exchange, &letter, Origin::DeadLetter) == Ok(true)
        });
        if routed {
            self.count_dead(key, [reason.event()], 1);
        } else if reason == Reason::DeliveryLimit {
            self.count_dead(key, [reason.event()], 1);
            self.queues[key].counters[Event::Parked] += 1;
            let properties = &death::record(message, name.as_bytes(), reason, self.now, true);
            self.park(vhost, &Message { properties, ..*message });
        } else {
            self.count_dead(key, [reason.event(), Event::DroppedDead], 1);
        }
    }

    pub(super) fn count_dead<const N: usize>(&mut self, key: QueueKey, events: [Event; N], count: u64) {
        for event in events {
            self.counters[event] += count;
            self.queues[key].counters[event] += count;
        }
    }

    pub(super) fn park(&mut self, vhost: VhostKey, message: &Message<'_>) {
        let key = self.vhosts[vhost].queue(PARKING_QUEUE.as_bytes()).unwrap_or_else(|| {
            let (name, mut arguments) = (PARKING_QUEUE.to_owned(), TableBuf::new());
            arguments.push("x-queue-type", dassie_codec::Field::Text(b"classic"));
            let spec = QueueSpec { name, durable: true, auto_delete: false, owner: None, arguments };
            self.create_queue(vhost, spec, Default::default())
        });
        self.counters[Event::Parked] += 1;
        self.enqueue_or_hold(key, &Message { dead_letter: true, ..*message }, None);
    }
}
