//! A delivery in the JSON form that the HTTP API gives messages.

use base64::prelude::{BASE64_STANDARD, Engine};
use dassie_codec::Properties;
use serde_json::{Value, json};

use crate::client::Message;
use crate::http::tables::{bytes_to_json, table_to_json};

pub fn to_json(message: &Message) -> Value {
    let (payload, encoding) = match str::from_utf8(&message.body) {
        Ok(text) => (text.to_owned(), "string"),
        Err(_) => (BASE64_STANDARD.encode(&message.body), "base64"),
    };
    json!({
        "exchange": bytes_to_json(&message.exchange),
        "routing_key": bytes_to_json(&message.routing_key),
        "redelivered": message.redelivered,
        "properties": properties(message.properties()),
        "payload": payload,
        "payload_bytes": message.body.len(),
        "payload_encoding": encoding,
    })
}

fn properties(properties: Properties<'_>) -> Value {
    let all = [
        ("content_type", properties.content_type().map(bytes_to_json)),
        ("content_encoding", properties.content_encoding().map(bytes_to_json)),
        ("headers", Some(properties.headers()).filter(|headers| !headers.is_empty()).map(table_to_json)),
        ("delivery_mode", properties.delivery_mode().map(Value::from)),
        ("priority", properties.priority().map(Value::from)),
        ("correlation_id", properties.correlation_id().map(bytes_to_json)),
        ("reply_to", properties.reply_to().map(bytes_to_json)),
        ("expiration", properties.expiration().map(bytes_to_json)),
        ("message_id", properties.message_id().map(bytes_to_json)),
        ("timestamp", properties.timestamp().map(Value::from)),
        ("type", properties.message_type().map(bytes_to_json)),
        ("user_id", properties.user_id().map(bytes_to_json)),
        ("app_id", properties.app_id().map(bytes_to_json)),
        ("cluster_id", properties.cluster_id().map(bytes_to_json)),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}
