//! A delivery in the JSON form that the HTTP API gives messages.

use base64::prelude::{BASE64_STANDARD, Engine};
use dassie_codec::{Properties, Table};
use serde_json::{Value, json};

use crate::client::Message;

pub fn to_json(message: &Message) -> Value {
    let (payload, encoding) = match str::from_utf8(&message.body) {
        Ok(text) => (text.to_owned(), "string"),
        Err(_) => (BASE64_STANDARD.encode(&message.body), "base64"),
    };
    json!({
        "exchange": text(&message.exchange),
        "routing_key": text(&message.routing_key),
        "redelivered": message.redelivered,
        "properties": properties(message.properties()),
        "payload": payload,
        "payload_bytes": message.body.len(),
        "payload_encoding": encoding,
    })
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}

fn properties(properties: Properties<'_>) -> Value {
    let all = [
        ("content_type", properties.content_type().map(text)),
        ("content_encoding", properties.content_encoding().map(text)),
        ("headers", Some(properties.headers()).filter(|headers| !headers.is_empty()).map(table)),
        ("delivery_mode", properties.delivery_mode().map(Value::from)),
        ("priority", properties.priority().map(Value::from)),
        ("correlation_id", properties.correlation_id().map(text)),
        ("reply_to", properties.reply_to().map(text)),
        ("expiration", properties.expiration().map(text)),
        ("message_id", properties.message_id().map(text)),
        ("timestamp", properties.timestamp().map(Value::from)),
        ("type", properties.message_type().map(text)),
        ("user_id", properties.user_id().map(text)),
        ("app_id", properties.app_id().map(text)),
        ("cluster_id", properties.cluster_id().map(text)),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn table(table: Table<'_>) -> Value {
    table.iter().map(|(key, value)| (String::from_utf8_lossy(key), field(value))).collect()
}

fn field(value: dassie_codec::Value<'_>) -> Value {
    (value.as_bool().map(Value::from))
        .or_else(|| value.as_timestamp().map(Value::from))
        .or_else(|| value.as_i64().map(Value::from))
        .or_else(|| value.as_f64().map(Value::from))
        .or_else(|| value.as_bytes().map(text))
        .or_else(|| value.as_table().map(table))
        .or_else(|| value.as_array().map(|array| array.iter().map(field).collect()))
        .unwrap_or_default()
}
