//! Generated values, and their encodings by `amq-protocol`.

use std::collections::BTreeMap;

use amq_protocol::frame::{AMQPFrame, gen_frame};
use dassie_codec::protocol::basic::{self, AMQPProperties, gen_properties};
use dassie_codec::protocol::{AMQPClass, gen_class};
use dassie_codec::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use proptest::{array, option};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(5672), failure_persistence: None, ..Config::default() }
}

pub fn name() -> impl Strategy<Value = ShortString> {
    let letters = vec(prop::sample::select(&['a', 'b', '.', 'é'][..]), 0..5);
    prop_oneof![
        20 => letters.prop_map(String::from_iter),
        1 => Just("n".repeat(255)),
    ]
    .prop_map(ShortString::from)
}

fn scalar() -> impl Strategy<Value = AMQPValue> {
    prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        any::<f32>().prop_map(AMQPValue::Float),
        any::<f64>().prop_map(AMQPValue::Double),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        (0..6u8, any::<u32>()).prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        vec(any::<u8>(), 0..9).prop_map(|bytes| AMQPValue::LongString(bytes.into())),
        vec(any::<u8>(), 0..9).prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        Just(AMQPValue::Void),
    ]
}

pub fn table() -> impl Strategy<Value = FieldTable> {
    let value = scalar().prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|values| AMQPValue::FieldArray(values.into())),
            btree_map(name(), inner, 0..3).prop_map(|map| AMQPValue::FieldTable(map.into())),
        ]
    });
    btree_map(name(), value, 0..6).prop_map(FieldTable::from)
}

/// Every property, each present or not.
#[derive(Clone, Debug)]
pub struct Sample {
    /// In their order on the wire.
    pub strings: [Option<ShortString>; 10],
    pub headers: Option<BTreeMap<ShortString, AMQPValue>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub timestamp: Option<u64>,
}

impl Sample {
    pub const REPLY_TO: usize = 3;
    pub const EXPIRATION: usize = 4;

    pub fn to_library(&self) -> AMQPProperties {
        fn with<T>(
            properties: AMQPProperties,
            value: Option<T>,
            set: fn(AMQPProperties, T) -> AMQPProperties,
        ) -> AMQPProperties {
            value.into_iter().fold(properties, set)
        }
        let setters = [
            AMQPProperties::with_content_type,
            AMQPProperties::with_content_encoding,
            AMQPProperties::with_correlation_id,
            AMQPProperties::with_reply_to,
            AMQPProperties::with_expiration,
            AMQPProperties::with_message_id,
            AMQPProperties::with_type,
            AMQPProperties::with_user_id,
            AMQPProperties::with_app_id,
            AMQPProperties::with_cluster_id,
        ];
        let mut all = AMQPProperties::default();
        for (string, set) in self.strings.iter().zip(setters) {
            all = with(all, string.clone(), set);
        }
        let headers = self.headers.clone().map(FieldTable::from);
        all = with(all, headers, AMQPProperties::with_headers);
        all = with(all, self.delivery_mode, AMQPProperties::with_delivery_mode);
        all = with(all, self.priority, AMQPProperties::with_priority);
        with(all, self.timestamp, AMQPProperties::with_timestamp)
    }

    pub fn encode(&self) -> Vec<u8> {
        let properties = self.to_library();
        gen_properties(&properties)(Vec::new().into()).unwrap().write
    }
}

pub fn sample() -> impl Strategy<Value = Sample> {
    let strings = array::uniform(option::of(name()));
    let headers = option::of(table().prop_map(|table| table.inner().clone()));
    (strings, headers, any::<(Option<u8>, Option<u8>, Option<u64>)>()).prop_map(
        |(strings, headers, (delivery_mode, priority, timestamp))| Sample {
            strings,
            headers,
            delivery_mode,
            priority,
            timestamp,
        },
    )
}

/// Overwrites a few bytes. This gets deeper into a parser than noise does.
pub fn damaged(bytes: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), 0..4u8, Just(b'F'), Just(b'A')];
    (bytes, vec((any::<Index>(), byte), 1..4)).prop_map(|(mut bytes, changes)| {
        for (at, byte) in changes {
            if !bytes.is_empty() {
                *at.get_mut(&mut bytes) = byte;
            }
        }
        bytes
    })
}

/// The entries of a table that is `depth` deep, through tables (`F`) or arrays (`A`).
pub fn nested(depth: usize, tag: u8) -> Vec<u8> {
    let key: &[u8] = if tag == b'F' { b"\x01k" } else { b"" };
    let mut bytes = b"\x01k".to_vec();
    for inner_levels in (0..depth - 1).rev() {
        let length = u32::try_from(inner_levels * (key.len() + 5)).unwrap();
        bytes.push(tag);
        bytes.extend(length.to_be_bytes());
        if inner_levels > 0 {
            bytes.extend(key);
        }
    }
    bytes
}

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

pub fn method_payload(method: &AMQPClass) -> Vec<u8> {
    gen_class(method)(Vec::new().into()).unwrap().write
}

pub fn frame_bytes(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).unwrap().write
}

pub fn basic_frame(channel: u16, method: basic::AMQPMethod) -> Vec<u8> {
    frame_bytes(&AMQPFrame::Method(channel, AMQPClass::Basic(method)))
}
