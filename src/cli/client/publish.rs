//! `dassie publish`

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::{Value, json};

use super::input::{self, MAX_INPUT_BYTES, Pair};
use super::output::{self, messages};
use super::{Action, Remote};
use crate::cli::Outcome;

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;
const TEXT_PROPERTIES: [&str; 10] = [
    "content_type",
    "content_encoding",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
];
const NUMBER_PROPERTIES: [&str; 2] = ["priority", "timestamp"];

#[derive(Args)]
pub struct Publish {
    /// The queue's name, or with --exchange the routing key
    key: String,

    /// The message [default: standard input]
    body: Option<String>,

    /// Publish to this exchange
    #[arg(long, value_name = "NAME", default_value = "amq.default", value_parser = input::name)]
    exchange: String,

    /// Read the message from a file
    #[arg(long, conflicts_with = "body")]
    file: Option<PathBuf>,

    /// Publish each line of the input that is not blank as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,

    /// Set a header; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    header: Vec<Pair>,

    /// Set a property, such as content_type=text/plain or priority=5; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = property)]
    property: Vec<Pair>,

    /// Do not mark the message persistent
    #[arg(long)]
    transient: bool,
}

fn property(text: &str) -> Result<Pair, String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let key = key.to_lowercase().replace('-', "_");
    if TEXT_PROPERTIES.contains(&key.as_str()) {
        Ok((key, value.into()))
    } else if NUMBER_PROPERTIES.contains(&key.as_str()) {
        Ok((key, value.parse::<u64>().map_err(|_| "expected a whole number")?.into()))
    } else {
        Err(format!("the properties are {}, {}", TEXT_PROPERTIES.join(", "), NUMBER_PROPERTIES.join(", ")))
    }
}

impl Action for Publish {
    fn run(self, remote: &mut Remote) -> Outcome {
        let path = self.file.clone().unwrap_or_else(|| "-".into());
        let mut published = 0;
        if self.lines {
            let mut lines = input::open(&path)?;
            let counter = output::progress("{spinner} {human_pos} published", 0);
            while let Some(line) = input::line(&mut lines, MAX_INPUT_BYTES)? {
                if !line.trim_ascii().is_empty() {
                    self.send(remote, &line).map_err(|cause| format!("after {}: {cause}", messages(published)))?;
                    published += 1;
                    counter.inc(1);
                }
            }
        } else {
            let body = self.body.clone().map_or_else(|| input::read(&path), |body| Ok(body.into_bytes()))?;
            self.send(remote, &body)?;
            published = 1;
        }
        remote.report(&format!("Published {}.", messages(published)), &json!({"published": published}))
    }
}

impl Publish {
    fn properties(&self) -> Value {
        let mut properties = input::object(self.property.clone());
        properties["delivery_mode"] = if self.transient { TRANSIENT } else { PERSISTENT }.into();
        if !self.header.is_empty() {
            properties["headers"] = input::object(self.header.clone());
        }
        properties
    }

    fn send(&self, remote: &mut Remote, body: &[u8]) -> Outcome {
        let message = json!({
            "routing_key": self.key,
            "properties": self.properties(),
            "payload": BASE64_STANDARD.encode(body),
            "payload_encoding": "base64",
        });
        let reply = remote.api.post(&format!("{}/publish", remote.route("exchanges", &self.exchange)), &message)?;
        let exchange = remote.describe("exchange", &self.exchange);
        if reply.found().ok_or_else(|| format!("no {exchange}"))?.json()?["routed"] != true {
            return Err(format!("no queue took the message: {exchange} has no route for '{}'", self.key).into());
        }
        Ok(())
    }
}
