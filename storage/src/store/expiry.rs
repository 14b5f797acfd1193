//! The compaction filter that drops index values whose deadline has passed.

use std::ffi::CStr;
use std::time::{SystemTime, UNIX_EPOCH};

use rocksdb::compaction_filter::{CompactionFilter, Decision};
use rocksdb::compaction_filter_factory::{CompactionFilterContext, CompactionFilterFactory};

use crate::{UnixMillis, record};

const NAME: &CStr = c"dassie.expiry";

/// Its own factory, so that the clock is read once for a compaction and not once for a key.
pub(super) struct Expiry {
    now: UnixMillis,
}

impl Expiry {
    pub fn as_of_now() -> Self {
        Self { now: now() }
    }
}

impl CompactionFilter for Expiry {
    fn filter(&mut self, _level: u32, _key: &[u8], value: &[u8]) -> Decision {
        match record::deadline(value) {
            Some(deadline) if deadline <= self.now => Decision::Remove,
            _ => Decision::Keep,
        }
    }

    fn name(&self) -> &CStr {
        NAME
    }
}

impl CompactionFilterFactory for Expiry {
    type Filter = Self;

    fn create(&mut self, _context: CompactionFilterContext) -> Self {
        Self::as_of_now()
    }

    fn name(&self) -> &CStr {
        NAME
    }
}

pub(super) fn now() -> UnixMillis {
    UnixMillis(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}
