//! `dassie queues`, `pause`, `resume` and `purge`

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::input::{self, Pair};
use super::output::{self, Column, messages, text};
use super::{Action, Remote};
use crate::cli::Outcome;

const COLUMNS: [Column; 10] = [
    Column("VHOST", "/vhost"),
    Column("NAME", "/name"),
    Column("TYPE", "/type"),
    Column("READY", "/messages_ready"),
    Column("UNACKED", "/messages_unacknowledged"),
    Column("DELAYED", "/messages_delayed"),
    Column("CONSUMERS", "/consumers"),
    Column("IN/S", "/message_stats/publish_details/rate"),
    Column("OUT/S", "/message_stats/deliver_get_details/rate"),
    Column("PAUSED", "/paused"),
];

const DETAILS: [(&str, &str); 14] = [
    ("Name", "name"),
    ("Vhost", "vhost"),
    ("Type", "type"),
    ("Durable", "durable"),
    ("Paused", "paused"),
    ("Ready", "messages_ready"),
    ("Unacked", "messages_unacknowledged"),
    ("Delayed", "messages_delayed"),
    ("Held", "messages_held"),
    ("Consumers", "consumers"),
    ("Arguments", "arguments"),
    ("Policy", "policy"),
    ("Operator policy", "operator_policy"),
    ("From policies", "effective_policy_definition"),
];

#[derive(Args)]
pub struct Queues {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// List queues (the default)
    List {
        /// Only those whose name contains this
        text: Option<String>,
    },
    /// Show one queue
    Show {
        #[arg(value_parser = input::name)]
        queue: String,
    },
    /// Create a durable queue, unless it exists with the same arguments
    Declare {
        #[arg(value_parser = input::name)]
        queue: String,
        /// Such as x-queue-type=quorum x-delivery-limit=5
        #[arg(value_name = "KEY=VALUE", value_parser = input::pair)]
        arguments: Vec<Pair>,
    },
    /// Delete a queue and its messages
    Delete {
        #[arg(value_parser = input::name)]
        queue: String,
    },
}

impl Action for Queues {
    fn run(self, remote: &mut Remote) -> Outcome {
        match self.verb.unwrap_or(Verb::List { text: None }) {
            Verb::List { text } => list(remote, &text.unwrap_or_default()),
            Verb::Show { queue } => {
                let queue = remote.queue(&queue)?;
                if remote.json {
                    return output::json(&queue);
                }
                output::facts(&DETAILS.map(|(label, key)| (label, text(&queue[key]))))
            }
            Verb::Declare { queue, arguments } => {
                let body = json!({"durable": true, "arguments": input::object(arguments)});
                remote.api.put(&remote.route("queues", &queue), &body)?.json()?;
                remote.report(&format!("Declared {}.", remote.describe("queue", &queue)), &json!({"declared": queue}))
            }
            Verb::Delete { queue } => {
                let held = messages(remote.queue(&queue)?["messages"].as_u64().unwrap_or_default());
                let described = remote.describe("queue", &queue);
                remote.ask(&format!("Delete {described} and its {held}"))?;
                remote.api.delete(&remote.route("queues", &queue))?.json()?;
                remote.report(&format!("Deleted {described}."), &json!({"deleted": queue}))
            }
        }
    }
}

fn list(remote: &mut Remote, text: &str) -> Outcome {
    let mut route = remote.list_route("queues");
    if !remote.json {
        let wanted = COLUMNS.map(|Column(_, pointer)| pointer[1..].replace('/', "."));
        route = format!("{route}?columns={}", wanted.join(","));
    }
    let mut queues = remote.api.read(&route)?;
    if let Value::Array(queues) = &mut queues {
        queues.retain(|queue| queue["name"].as_str().is_some_and(|name| name.contains(text)));
    }
    remote.list(&queues, &COLUMNS)
}

#[derive(Args)]
pub struct Pause {
    #[arg(value_parser = input::name)]
    queue: String,
}

impl Action for Pause {
    fn run(self, remote: &mut Remote) -> Outcome {
        switch(remote, &self.queue, "pause", "Paused")
    }
}

#[derive(Args)]
pub struct Resume {
    #[arg(value_parser = input::name)]
    queue: String,
}

impl Action for Resume {
    fn run(self, remote: &mut Remote) -> Outcome {
        switch(remote, &self.queue, "resume", "Resumed")
    }
}

fn switch(remote: &mut Remote, queue: &str, verb: &str, done: &str) -> Outcome {
    remote.queue(queue)?;
    remote.api.put(&format!("{}/{verb}", remote.route("queues", queue)), &json!({}))?.json()?;
    remote.report(&format!("{done} {}.", remote.describe("queue", queue)), &json!({done.to_lowercase(): queue}))
}

#[derive(Args)]
pub struct Purge {
    #[arg(value_parser = input::name)]
    queue: String,
}

impl Action for Purge {
    fn run(self, remote: &mut Remote) -> Outcome {
        let found = remote.queue(&self.queue)?;
        let count = ["messages_ready", "messages_delayed"].iter().filter_map(|key| found[key].as_u64()).sum();
        let described = remote.describe("queue", &self.queue);
        remote.ask(&format!("Remove {} from {described}", messages(count)))?;
        let spinner = output::spinner("Purging");
        remote.api.delete(&format!("{}/contents", remote.route("queues", &self.queue)))?.json()?;
        drop(spinner);
        remote.report(&format!("Purged {described}."), &json!({"purged": self.queue}))
    }
}
