//! A stored message that can be read is written and read again unchanged.
#![no_main]

use dassie_storage::{Message, Messages};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|run: &[u8]| {
    for message in Messages(run) {
        let record = message.to_vec();
        assert!(record.len() <= message.size_hint());
        let mut unread = record.as_slice();
        assert_eq!(Message::decode(&mut unread), Some(message));
        assert!(unread.is_empty());
    }
});
