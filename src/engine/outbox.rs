//! Every connection's gate.

use dassie_storage::CommitNumber;
use slotmap::SecondaryMap;

use super::ConnectionKey;
use super::gate::Gate;
use super::io::{ConnectionId, Output};
use super::journal::Journal;

#[derive(Default)]
pub struct Outbox {
    gates: SecondaryMap<ConnectionKey, (ConnectionId, Gate)>,
    /// The connections whose gates hold something.
    holding: Vec<ConnectionKey>,
    unsent: usize,
}

impl Outbox {
    pub fn open(&mut self, connection: ConnectionKey, id: ConnectionId) {
        self.gates.insert(connection, (id, Gate::default()));
    }

    /// Whatever is sent to the connection from now on is dropped.
    pub fn close(&mut self, connection: ConnectionKey) {
        self.unsent -= self.gates.remove(connection).map_or(0, |(_, gate)| gate.unsent());
    }

    #[inline]
    fn add(&mut self, connection: ConnectionKey, add: impl FnOnce(&mut Gate) -> usize) {
        if let Some((_, gate)) = self.gates.get_mut(connection) {
            if gate.is_empty() {
                self.holding.push(connection);
            }
            self.unsent += add(gate);
        }
    }

    /// Sends `output` once the commit `after` is durable.
    #[inline]
    pub fn send(&mut self, connection: ConnectionKey, after: CommitNumber, output: Output, journal: &mut Journal) {
        journal.hurry(after);
        self.add(connection, |gate| gate.hold(after, output));
    }

    pub fn send_ahead(&mut self, connection: ConnectionKey, output: Output) {
        self.add(connection, |gate| gate.pass_ahead(output));
    }

    pub fn release(&mut self, durable: CommitNumber, mut send: impl FnMut(ConnectionId, Vec<Output>)) {
        self.holding.retain(|connection| {
            let Some((id, gate)) = self.gates.get_mut(*connection) else { return false };
            if let Some(outputs) = gate.release(durable) {
                send(*id, outputs);
            }
            !gate.is_empty()
        });
    }

    pub fn written(&mut self, connection: ConnectionKey, weight: usize) {
        self.unsent -= self.gates.get_mut(connection).map_or(0, |(_, gate)| gate.written(weight));
    }

    #[inline]
    pub fn unsent_to(&self, connection: ConnectionKey) -> usize {
        self.gates.get(connection).map_or(0, |(_, gate)| gate.unsent())
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.unsent
    }
}
