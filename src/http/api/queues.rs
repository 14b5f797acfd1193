//! The routes under `/api/queues`.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use bytes::Bytes;
use serde_json::{Value, json};

use super::Api;
use crate::engine::counters::Event;
use crate::engine::job::Redrive;
use crate::engine::refusal::Refusal;
use crate::engine::{Engine, QueueKey};
use crate::http::caller::Caller;
use crate::http::error::{Error, Result};
use crate::http::fields::{Fields, Parameters};
use crate::http::tables::{message_to_json, table_to_json};

type Name = Path<(String, String)>;

async fn with_queue<T: Send + 'static>(
    api: &Api,
    (vhost, name): (String, String),
    act: impl FnOnce(&mut Engine, QueueKey) -> Result<T, Refusal> + Send + 'static,
) -> Result<T> {
    Ok(api.node.call(move |engine| engine.find_queue(&vhost, &name).and_then(|key| act(engine, key))).await??)
}

pub async fn show(State(api): State<Api>, _: Caller, Path(name): Name) -> Result<Json<Value>> {
    let queue = with_queue(&api, name, |engine, key| Ok(engine.view_queue(key))).await?;
    let mut reply = json!({
        "name": *queue.name,
        "vhost": queue.vhost,
        "type": queue.kind,
        "state": "running",
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": queue.exclusive,
        "arguments": table_to_json(queue.arguments.as_table()),
        "paused": queue.paused,
        "consumers": queue.consumers,
        "messages": queue.ready.count + queue.unacked.count + queue.delayed,
        "messages_ready": queue.ready.count,
        "messages_unacknowledged": queue.unacked.count,
        "messages_delayed": queue.delayed,
        "messages_held": queue.held,
        "message_bytes": queue.ready.bytes + queue.unacked.bytes,
        "message_bytes_ready": queue.ready.bytes,
        "message_bytes_unacknowledged": queue.unacked.bytes,
        "dead_letters_dropped": queue.counters[Event::DroppedDead],
        "duplicates_dropped": queue.counters[Event::DroppedDuplicate],
    });
    if let Some(offsets) = queue.offsets {
        let entry = |(tag, offset, lag): &(std::sync::Arc<str>, _, _)| json!({ "consumer_tag": **tag, "offset": offset, "lag": lag });
        reply["stream_offsets"] = offsets.iter().map(entry).collect();
    }
    Ok(Json(reply))
}

pub async fn purge(State(api): State<Api>, _: Caller, Path(name): Name) -> Result<StatusCode> {
    with_queue(&api, name, |engine, key| engine.purge(key)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_paused<const PAUSED: bool>(State(api): State<Api>, _: Caller, Path(name): Name) -> Result<StatusCode> {
    with_queue(&api, name, |engine, key| {
        engine.set_paused(key, PAUSED);
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

pub async fn peek(
    State(api): State<Api>,
    _: Caller,
    Path(name): Name,
    Parameters(query): Parameters,
) -> Result<Json<Value>> {
    let count = query.count("count")?.unwrap_or(1) as usize;
    let queue = with_queue(&api, name.clone(), |engine, key| Ok(engine.view_queue(key))).await?;
    let start = move |engine: &mut Engine| engine.find_queue(&name.0, &name.1).map(|key| engine.start_peek(key, count));
    let peeked = api.node.job(start).await??.peeked;
    let total = queue.ready.count + queue.delayed + queue.held;
    let messages = peeked
        .iter()
        .zip(1..)
        .map(|(each, number)| message_to_json(&each.content, each.redelivered, total.saturating_sub(number)));
    Ok(Json(messages.collect()))
}

pub async fn redrive(State(api): State<Api>, _: Caller, Path((vhost, name)): Name, body: Bytes) -> Result<Json<Value>> {
    let body = Fields::parse(&body)?;
    let text = |key| Ok::<_, Error>(body.text(key)?.map(str::to_owned));
    let (count, per_second) = (body.count("count")?, body.positive("rate")?);
    let redrive = Redrive { count, per_second, to: text("to")?, reason: text("reason")?, from: text("from")? };
    let start = move |engine: &mut Engine| {
        let key = engine.find_queue(&vhost, &name)?;
        engine.start_redrive(key, redrive).map_err(|refusal| Error::bad_request(refusal.text))
    };
    Ok(Json(json!({ "moved": api.node.job(start).await??.moved })))
}
