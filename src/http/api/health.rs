//! Health checks. One that fails answers 503 with its reason.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Api, Route};
use crate::http::caller::Caller;
use crate::http::error::{Error, Result};

const ALIVENESS_TIMEOUT: Duration = Duration::from_secs(10);

type Verdict = (StatusCode, Json<Value>);

fn verdict(outcome: Result<(), String>, mut details: Value) -> Verdict {
    details["status"] = if outcome.is_ok() { "ok" } else { "failed" }.into();
    let Err(reason) = outcome else { return (StatusCode::OK, Json(details)) };
    details["reason"] = reason.into();
    (StatusCode::SERVICE_UNAVAILABLE, Json(details))
}

/// Passes if the engine answers, and all that it has taken so far reaches the disk.
pub async fn aliveness(State(api): State<Api>, caller: Caller, route: Route) -> Result<Verdict> {
    let synced = timeout(ALIVENESS_TIMEOUT, api.ask(move |engine| caller.enter(engine, route.get("vhost"))));
    let outcome = match synced.await {
        Ok(entered) => entered.map(|_| api.node.health())?,
        Err(_) => Err("a write to the disk has stalled".to_owned()),
    };
    Ok(verdict(outcome, json!({})))
}

pub async fn node(State(api): State<Api>, _: Caller, route: Route) -> Result<Verdict> {
    if route.find("name").is_some_and(|name| name != api.node_name) {
        return Err(Error::not_found());
    }
    Ok(verdict(api.node.health(), json!({})))
}

pub async fn check(State(api): State<Api>, _: Caller, route: Route) -> Result<Verdict> {
    let outcome = match route.get("check") {
        "alarms" | "local-alarms" | "is-in-service" | "ready-to-serve-clients" => api.node.health(),
        // Virtual hosts run for as long as the engine does, and that has just answered for the login.
        "virtual-hosts" => Ok(()),
        "node-is-quorum-critical" if let Some(cluster) = &api.cluster => {
            let reason = "the cluster would lose its majority with one more node";
            if cluster.status().is_quorum_critical() { Err(reason.to_owned()) } else { Ok(()) }
        }
        "node-is-quorum-critical" => return Ok(verdict(Ok(()), json!({ "reason": "single node cluster" }))),
        _ => return Err(Error::not_found()),
    };
    Ok(verdict(outcome, json!({})))
}

fn listening(found: bool) -> Result<(), String> {
    found.then_some(()).ok_or_else(|| "No active listener".to_owned())
}

pub async fn port(State(api): State<Api>, _: Caller, route: Route) -> Result<Verdict> {
    let port: u16 =
        route.get("port").parse().map_err(|_| Error::bad_request("the port must be a number up to 65535"))?;
    let ports: BTreeSet<_> = api.endpoints().iter().map(|endpoint| endpoint.address.port()).collect();
    let found = ports.contains(&port);
    Ok(verdict(
        listening(found),
        if found { json!({ "port": port }) } else { json!({ "missing": port, "ports": ports }) },
    ))
}

pub async fn protocols(State(api): State<Api>, _: Caller, route: Route) -> Verdict {
    let served: BTreeSet<_> = api.endpoints().iter().map(|endpoint| endpoint.protocol).collect();
    let wanted = route.get("protocols").to_ascii_lowercase();
    let wanted = wanted.split(',').map(|protocol| match protocol.trim() {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" => "amqp",
        "amqps" | "amqp/tls" | "amqp+tls" | "amqp+ssl" => "amqp/ssl",
        "management" | "http_api" | "ui" => "http",
        other => other,
    });
    let missing: Vec<_> = wanted.filter(|protocol| !served.contains(protocol)).collect();
    let mut details = json!({ "protocols": served });
    if !missing.is_empty() {
        details["missing"] = json!(missing);
    }
    verdict(listening(missing.is_empty()), details)
}

/// For load balancers and probes, which have no login.
pub async fn probe(State(api): State<Api>) -> Verdict {
    verdict(api.node.health(), json!({}))
}
