//! Deduplication keys that last while a message with the key is in the queue.
//!
//! Publishes alone never give a key two holders, so such a key is simply set and deleted. Dead letters
//! always enter, so a queue that has taken one counts holders from then on. A change to a count that
//! is not in memory is noted in a lane, in the same commit, and publishes wait until the notes are applied.

use dassie_storage::{Body, Key, Message, UnixMillis, record};

use super::agenda::Wait;
use super::queue::lane::Head;
use super::queue::{KEY_NOTES, Queue};
use super::tickets::ready_from;
use super::{Engine, QueueKey};

const HOLD: &[u8] = b"+";
const RELEASE: &[u8] = b"-";

/// The record of a key with this many holders.
pub fn holders_record(count: u64) -> Option<bytes::Bytes> {
    (count > 0).then(|| record::encode_until(UnixMillis::NEVER, &(count,)))
}

impl Queue {
    pub fn awaits_key_notes(&self) -> bool {
        self.lane_index(KEY_NOTES).is_some_and(|index| self.lanes[index].ready.count > 0)
    }
}

impl Engine {
    /// `checked` says that the key was found absent.
    pub(super) fn hold_key(&mut self, key: QueueKey, name: &[u8], checked: bool) {
        if !checked {
            self.queues[key].lane_mut(KEY_NOTES);
        }
        self.change_holders(key, name, HOLD);
    }

    pub(super) fn release_key(&mut self, key: QueueKey, name: &[u8]) {
        self.change_holders(key, name, RELEASE);
    }

    fn change_holders(&mut self, key: QueueKey, name: &[u8], change: &[u8]) {
        let queue = &mut self.queues[key];
        if queue.lane_index(KEY_NOTES).is_none() {
            let record = Key::seen(queue.side_mut(&mut self.journal).shelf, name);
            self.lookups.set(record, holders_record((change == HOLD).into()), &mut self.journal);
        } else if queue.awaits_key_notes() || self.count_holder(key, name, change).is_err() {
            let queue = &mut self.queues[key];
            let (note, durable) =
                (Message { routing_key: change, body: Body::Inline(name), ..Message::default() }, queue.durable);
            queue.lane_mut(KEY_NOTES).append(&note, None, durable, &mut self.journal);
            self.list(key);
        }
        self.note_change(key);
    }

    fn count_holder(&mut self, key: QueueKey, name: &[u8], change: &[u8]) -> Result<(), Wait> {
        let record = Key::seen(self.queues[key].side_mut(&mut self.journal).shelf, name);
        let value = self.lookups.get(&record, &mut self.journal)?;
        let (count,) = value.and_then(|value| record::decode_live(&value, self.now)).unwrap_or((0u64,));
        let count = if change == HOLD { count + 1 } else { count.saturating_sub(1) };
        self.lookups.set(record, holders_record(count), &mut self.journal);
        Ok(())
    }

    pub(super) fn apply_key_notes(&mut self, key: QueueKey) -> Result<(), Wait> {
        while self.queues[key].awaits_key_notes() {
            let Head::At(place) = self.queues[key].lane_mut(KEY_NOTES).head(&mut self.journal) else { break };
            self.pace()?;
            let (content, asked) = (self.content(key, KEY_NOTES, place), self.lookups.asked());
            let note = content.message();
            if let Err(wait) = self.count_holder(key, note.body.inline(), note.routing_key) {
                let queue = &mut self.queues[key];
                let shelf = queue.side_mut(&mut self.journal).shelf;
                let is_new_question = self.lookups.asked() > asked;
                for note in
                    ready_from(queue.lane_mut(KEY_NOTES).run(place), place.index).take_while(|_| is_new_question)
                {
                    let _ = self.lookups.get(&Key::seen(shelf, note.body.inline()), &mut self.journal);
                }
                return Err(wait);
            }
            self.queues[key].lane_mut(KEY_NOTES).settle(place, &mut self.journal);
            self.note_change(key);
        }
        Ok(())
    }
}
