//! Idempotent producers: a publish that carries a name and a sequence is stored once, however often it is sent.

use bytes::Bytes;
use dassie_codec::Table;
use dassie_storage::record::{self, Producer};
use dassie_storage::{Key, Owner, UnixMillis};
use foldhash::HashMap;

use super::arguments::{integer_header, invalid_header, name_header};
use super::channel::{Channel, Mode};
use super::plan::Step;
use super::refusal::Refusal;
use super::{ChannelKey, Engine};

const PRODUCER: &str = "x-dassie-producer";
const SEQUENCE: &str = "x-dassie-sequence";
const EPOCH: &str = "x-dassie-epoch";
const IDLE_MILLIS: u64 = 7 * 24 * 3_600_000;
const MAX_STALLS: usize = 65_536;
/// What a channel's stalls may take even when the budget that they share with unacked deliveries is spent.
const STALLS_FLOOR_BYTES: usize = 256 << 10;

pub fn is_producer_header(name: &[u8]) -> bool {
    [PRODUCER, SEQUENCE, EPOCH].iter().any(|header| header.as_bytes() == name)
}

/// The lowest sequence that was nacked on a channel and is not yet stored, by producer and queue.
#[derive(Default)]
pub struct Stalls {
    refused: HashMap<Key, Producer>,
    name_bytes: usize,
}

impl Stalls {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.refused.len() * 2 * size_of::<(Key, Producer)>() + self.name_bytes
    }
}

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
    /// Where a publish stands, given the record under `key` and what its channel was refused.
    pub(super) fn standing_of(
        &mut self,
        publish: Sequenced<'_>,
        channel: ChannelKey,
        key: &Key,
        stored: Option<Producer>,
    ) -> Result<Standing, Refusal> {
        let Sequenced { name, epoch, sequence } = publish;
        if let Some(stored) = stored.filter(|stored| stored.epoch > epoch) {
            let name = String::from_utf8_lossy(name);
            return Err(invalid_header(
                EPOCH,
                format_args!("{epoch} is fenced off by epoch {} of producer '{name}'", stored.epoch),
            ));
        }
        let highest = stored.filter(|stored| stored.epoch == epoch).map(|stored| stored.sequence);
        if let Some(highest) = highest.filter(|highest| sequence <= *highest) {
            return Ok(Standing::Resent(highest));
        }
        let stalls = &self.channels[channel].stalls;
        let is_full = || {
            stalls.refused.len() >= MAX_STALLS || stalls.bytes() > STALLS_FLOOR_BYTES && self.is_pinned_memory_spent()
        };
        match stalls.refused.get(key) {
            Some(refused) if refused.epoch < epoch || refused.epoch == epoch && Some(refused.sequence) <= highest => {
                self.lift_stall(channel, key);
            }
            Some(refused) if refused.epoch == epoch && sequence > refused.sequence => {
                return Ok(Standing::BehindRefused);
            }
            None if is_full() => {
                let count = stalls.refused.len();
                return Err(invalid_header(
                    PRODUCER,
                    format_args!("{count} producers on this channel have refused publishes to resend"),
                ));
            }
            _ => {}
        }
        Ok(Standing::New)
    }

    pub(super) fn stall(&mut self, channel: ChannelKey, key: Key, refused: Producer) {
        let (name_bytes, Channel { mode, stalls, .. }) = (key.bytes.len(), &mut self.channels[channel]);
        // Without confirms the client never learns of the refusal, and so never resends.
        if matches!(mode, Mode::Confirm { .. }) && stalls.refused.insert(key, refused).is_none() {
            stalls.name_bytes += name_bytes;
            self.account_for_ledger(channel);
        }
    }

    fn lift_stall(&mut self, channel: ChannelKey, key: &Key) {
        let stalls = &mut self.channels[channel].stalls;
        stalls.refused.remove(key);
        stalls.refused.shrink_to(2 * stalls.refused.len());
        stalls.name_bytes -= key.bytes.len();
        self.account_for_ledger(channel);
    }
}
