//! `dassie status`

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use hyper::StatusCode;
use serde_json::{Value, json};

use super::api::route;
use super::output::{self, text};
use super::{Action, Fallible, Remote};
use crate::cli::Outcome;

/// RabbitMQ has only the second.
const CHECKS: [&str; 2] = ["/healthz", "/api/health/checks/alarms"];

#[derive(Args)]
pub struct Status {}

impl Action for Status {
    fn run(self, remote: &mut Remote) -> Outcome {
        let problems = problems(remote)?;
        // A broker in trouble may have no totals to give, and its trouble is the news.
        let shown = show(remote, &problems);
        if problems.is_empty() { shown } else { Err(format!("unhealthy: {}", problems.join("; ")).into()) }
    }
}

fn problems(remote: &mut Remote) -> Fallible<Vec<String>> {
    let mut problems = Vec::new();
    for check in CHECKS {
        match remote.api.get(check)?.found() {
            Some(reply) if reply.status == StatusCode::SERVICE_UNAVAILABLE => {
                problems.push(reply.reason().unwrap_or_else(|| format!("{check} failed")));
            }
            Some(reply) => drop(reply.json()?),
            None => {}
        }
    }
    problems.dedup();
    Ok(problems)
}

fn show(remote: &mut Remote, problems: &[String]) -> Outcome {
    let overview = remote.api.read(&route(["overview"]))?;
    // Only a user with the tag `monitoring` sees nodes.
    let nodes = remote.api.get(&route(["nodes"]))?.json().unwrap_or_default();
    if remote.json {
        let healthy = problems.is_empty();
        return output::json(&json!({"healthy": healthy, "problems": problems, "overview": overview, "nodes": nodes}));
    }
    let at = |pointer: &str| overview.pointer(pointer).map_or("0".to_owned(), text);
    let rate = |name: &str| at(&format!("/message_stats/{name}_details/rate"));
    let (ready, unacked) = (at("/queue_totals/messages_ready"), at("/queue_totals/messages_unacknowledged"));
    let mut facts = vec![
        ("Health", if problems.is_empty() { "ok".to_owned() } else { problems.join("; ") }),
        ("Broker", format!("{} {} on {}", at("/product_name"), at("/product_version"), at("/node"))),
        ("Connections", at("/object_totals/connections")),
        ("Consumers", at("/object_totals/consumers")),
        ("Queues", at("/object_totals/queues")),
        ("Messages", format!("{ready} ready, {unacked} unacked")),
        ("Per second", format!("{} in, {} out, {} acked", rate("publish"), rate("deliver_get"), rate("ack"))),
    ];
    if let Some(node) =
        output::items(&nodes).iter().find(|node| node["name"] == overview["node"] && node["uptime"].is_u64())
    {
        facts.extend(resources(node));
    }
    output::facts(&facts)
}

fn resources(node: &Value) -> [(&'static str, String); 3] {
    let size = |key: &str| node[key].as_u64().map_or("-".to_owned(), |bytes| ByteSize(bytes).to_string());
    let uptime = Duration::from_secs(node["uptime"].as_u64().unwrap_or_default() / 1000);
    [
        ("Memory", format!("{} of {}", size("mem_used"), size("mem_limit"))),
        ("Disk", format!("{} free; publishers wait below {}", size("disk_free"), size("disk_free_limit"))),
        ("Uptime", humantime::format_duration(uptime).to_string()),
    ]
}
