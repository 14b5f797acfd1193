//! AMQP tables and messages as JSON.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use dassie_codec::{Properties, Table};
use dassie_storage::Body;
use serde_json::{Map, Value, json};

use crate::engine::io::Content;

pub fn table_to_json(table: Table<'_>) -> Value {
    table.iter().map(|(key, value)| (String::from_utf8_lossy(key), value_to_json(value))).collect()
}

fn value_to_json(value: dassie_codec::Value<'_>) -> Value {
    None.or_else(|| value.as_bool().map(Value::from))
        .or_else(|| value.as_timestamp().map(Value::from))
        .or_else(|| value.as_i64().map(Value::from))
        .or_else(|| value.as_f64().map(Value::from))
        .or_else(|| value.as_bytes().map(bytes_to_json))
        .or_else(|| value.as_table().map(table_to_json))
        .or_else(|| value.as_array().map(|array| array.iter().map(value_to_json).collect()))
        .unwrap_or_default()
}

/// The prefix is RabbitMQ's.
fn bytes_to_json(bytes: &[u8]) -> Value {
    str::from_utf8(bytes)
        .map_or_else(|_| format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(), Value::from)
}

fn properties_to_json(properties: Properties<'_>) -> Map<String, Value> {
    let texts = [
        ("content_type", properties.content_type()),
        ("content_encoding", properties.content_encoding()),
        ("correlation_id", properties.correlation_id()),
        ("reply_to", properties.reply_to()),
        ("expiration", properties.expiration()),
        ("message_id", properties.message_id()),
        ("type", properties.message_type()),
        ("user_id", properties.user_id()),
        ("app_id", properties.app_id()),
        ("cluster_id", properties.cluster_id()),
    ];
    let others = [
        ("delivery_mode", properties.delivery_mode().map(Value::from)),
        ("priority", properties.priority().map(Value::from)),
        ("timestamp", properties.timestamp().map(Value::from)),
        ("headers", Some(properties.headers()).filter(|headers| !headers.is_empty()).map(table_to_json)),
    ];
    let all = texts.into_iter().map(|(name, text)| (name, text.map(bytes_to_json))).chain(others);
    all.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// `behind` is how many messages follow it in its queue.
pub fn message_to_json(content: &Content, redelivered: bool, behind: u64) -> Value {
    let message = content.message();
    let body = if let Body::Inline(body) = message.body { body } else { &[] };
    let (payload, encoding) = match str::from_utf8(body) {
        Ok(text) => (text.to_owned(), "string"),
        Err(_) => (BASE64_STANDARD.encode(body), "base64"),
    };
    json!({
        "payload_bytes": body.len(),
        "redelivered": redelivered,
        "exchange": bytes_to_json(message.exchange),
        "routing_key": bytes_to_json(message.routing_key),
        "message_count": behind,
        "properties": properties_to_json(Properties::trusted(message.properties)),
        "payload": payload,
        "payload_encoding": encoding,
    })
}
