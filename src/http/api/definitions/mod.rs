//! Definitions: everything but the messages, as one JSON file that RabbitMQ reads and writes too.

mod read;
mod write;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tracing::{info, warn};

use self::read::Plan;
pub(super) use self::write::export;
use super::{Api, Route};
use crate::http::caller::{Administrator, Tag};
use crate::http::error::{Error, Result};
use crate::http::fields::Parameters;
use crate::node::{Handle, Stopped};

/// How many unsupported entries an error's text names.
const MAX_NAMED: usize = 20;

/// Nothing was imported.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}")]
    Invalid(String),
    #[error("nothing was imported, because Dassie does not support: {}", abridge(.0))]
    Unsupported(Vec<String>),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

fn abridge(entries: &[String]) -> String {
    let named = entries[..entries.len().min(MAX_NAMED)].join("; ");
    if entries.len() > MAX_NAMED { format!("{named}; and {} more", entries.len() - MAX_NAMED) } else { named }
}

/// Imports all of a definitions file in one commit, or none of it.
pub async fn import(node: &Handle, text: Vec<u8>) -> Result<(), ImportError> {
    import_into(node, text, None, false).await.map(drop)
}

/// Returns what was skipped.
async fn import_into(
    node: &Handle,
    text: Vec<u8>,
    vhost: Option<String>,
    skip_unsupported: bool,
) -> Result<Vec<String>, ImportError> {
    let read = tokio::task::spawn_blocking(move || Plan::read(&text, vhost)).await.map_err(|_| Stopped)?;
    let plan = read.map_err(ImportError::Invalid)?;
    if !plan.unsupported.is_empty() && !skip_unsupported {
        return Err(ImportError::Unsupported(plan.unsupported));
    }
    let (outcome, plan) = node.call(move |engine| (engine.import(&plan.changes), plan)).await?;
    outcome.map_err(|(index, refusal)| ImportError::Invalid(format!("{}: {}", plan.origin(index), refusal.text)))?;
    info!(entries = plan.changes.len(), "definitions imported");
    if !plan.unsupported.is_empty() {
        warn!(skipped = ?abridge(&plan.unsupported), "some definitions are not supported");
    }
    Ok(plan.unsupported)
}

pub(super) async fn upload(
    State(api): State<Api>,
    Administrator(caller): Administrator,
    route: Route,
    Parameters(query): Parameters,
    body: Body,
) -> Result<Response> {
    let (skip_unsupported, vhost) = (query.is_set("skip_unsupported")?, route.vhost().map(str::to_owned));
    api.ask(move |engine| caller.vhosts(engine, route.vhost(), Tag::Administrator)).await?;
    let (text, _room) = api.bodies.read(body).await?;
    let _turn = api.importing.acquire().await;
    match import_into(&api.node, text, vhost, skip_unsupported).await {
        Ok(skipped) if skipped.is_empty() => Ok(StatusCode::NO_CONTENT.into_response()),
        Ok(skipped) => Ok(Json(json!({ "unsupported": skipped })).into_response()),
        Err(ImportError::Stopped(stopped)) => Err(stopped.into()),
        Err(error @ ImportError::Invalid(_)) => Err(Error::bad_request(error)),
        Err(ref error @ ImportError::Unsupported(ref entries)) => {
            let reason = format!("{error}. Remove them, or import with ?skip_unsupported=true");
            let body = json!({ "error": "bad_request", "reason": reason, "unsupported": entries });
            Ok((StatusCode::BAD_REQUEST, Json(body)).into_response())
        }
    }
}
