//! Idempotent producers: a publish that carries a name and a sequence is stored once, however often it is sent.

use bytes::Bytes;
use dassie_codec::Table;
use dassie_storage::record::{self, Producer};
use dassie_storage::{Key, Owner, UnixMillis};
use foldhash::HashMap;

use super::arguments::{integer_header, invalid_header, name_header};
use super::channel::Mode;
use super::plan::Step;
use super::refusal::{Refusal, precondition};
use super::{ChannelKey, Engine};

const PRODUCER: &str = "x-dassie-producer";
const SEQUENCE: &str = "x-dassie-sequence";
const EPOCH: &str = "x-dassie-epoch";
const IDLE_MILLIS: u64 = 7 * 24 * 3_600_000;
const MAX_STALLS: usize = 65_536;

pub fn is_producer_header(name: &[u8]) -> bool {
    [PRODUCER, SEQUENCE, EPOCH].iter().any(|header| header.as_bytes() == name)
}

/// The lowest sequence that was nacked on a channel and is not yet stored, by producer and queue.
pub type Stalls = HashMap<Key, Producer>;

#[derive(Clone, Copy)]
pub struct Sequenced<'a> {
    pub name: &'a [u8],
    pub epoch: i64,
    pub sequence: i64,
}

#[derive(Clone, Copy)]
pub enum Standing {
    New,
    /// With the highest sequence that is stored.
    Resent(i64),
    /// Storing it would make the resend of a refused one look like a duplicate.
    BehindRefused,
}

impl<'a> Sequenced<'a> {
    pub fn parse(headers: Table<'a>) -> Result<Option<Self>, Refusal> {
        let sequence = integer_header(headers, SEQUENCE, 0..=i64::MAX)?;
        let epoch = integer_header(headers, EPOCH, 0..=i64::MAX)?;
        match (name_header(headers, PRODUCER)?, sequence) {
            (Some(name), Some(sequence)) => Ok(Some(Self { name, epoch: epoch.unwrap_or(0), sequence })),
            (Some(_), None) => Err(invalid_header(PRODUCER, format_args!("needs '{SEQUENCE}'"))),
            (None, Some(_)) => Err(invalid_header(SEQUENCE, format_args!("needs '{PRODUCER}'"))),
            (None, None) if epoch.is_some() => {
                Err(invalid_header(EPOCH, format_args!("needs '{PRODUCER}' and '{SEQUENCE}'")))
            }
            (None, None) => Ok(None),
        }
    }

    pub fn standing(&self, key: &Key, stored: Option<Producer>, stalls: &mut Stalls) -> Result<Standing, Refusal> {
        if let Some(stored) = stored.filter(|stored| stored.epoch > self.epoch) {
            let name = String::from_utf8_lossy(self.name);
            return Err(invalid_header(
                EPOCH,
                format_args!("{} is fenced off by epoch {} of producer '{name}'", self.epoch, stored.epoch),
            ));
        }
        let highest = stored.filter(|stored| stored.epoch == self.epoch).map(|stored| stored.sequence);
        if let Some(highest) = highest.filter(|highest| self.sequence <= *highest) {
            return Ok(Standing::Resent(highest));
        }
        match stalls.get(key) {
            Some(refused)
                if refused.epoch < self.epoch || refused.epoch == self.epoch && Some(refused.sequence) <= highest =>
            {
                stalls.remove(key);
            }
            Some(refused) if refused.epoch == self.epoch && self.sequence > refused.sequence => {
                return Ok(Standing::BehindRefused);
            }
            None if stalls.len() >= MAX_STALLS => {
                return Err(precondition(format_args!(
                    "{MAX_STALLS} producers on this channel have refused publishes to resend"
                )));
            }
            _ => {}
        }
        Ok(Standing::New)
    }

    fn position(&self) -> Producer {
        Producer { epoch: self.epoch, sequence: self.sequence }
    }

    pub fn record(&self, owner: Owner, now: UnixMillis) -> (Key, Bytes) {
        (Key::producer(owner, self.name), record::encode_until(now.after(IDLE_MILLIS), &self.position()))
    }

    pub fn stall(&self, owner: Owner, channel: ChannelKey) -> Step {
        Step::Stall(channel, Box::new((Key::producer(owner, self.name), self.position())))
    }
}

impl Engine {
    pub(super) fn stall(&mut self, channel: ChannelKey, key: Key, refused: Producer) {
        let channel = &mut self.channels[channel];
        // Without confirms the client never learns of the refusal, and so never resends.
        if matches!(channel.mode, Mode::Confirm { .. }) {
            channel.stalls.insert(key, refused);
        }
    }
}
