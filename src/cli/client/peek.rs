//! `dassie peek`

use std::time::{Duration, UNIX_EPOCH};

use clap::Args;
use serde_json::Value;

use super::output::{self, text};
use super::{Action, Remote, input};
use crate::cli::Outcome;

const SHOWN_CHARACTERS: usize = 2000;
/// `humantime` cannot print the year 10000.
const END_OF_DATES: u64 = 253_402_300_800;

#[derive(Args)]
pub struct Peek {
    #[arg(value_parser = input::name)]
    queue: String,

    /// How many messages to show
    #[arg(long, short = 'n', default_value_t = 10)]
    count: u32,
}

impl Action for Peek {
    fn run(self, remote: &mut Remote) -> Outcome {
        remote.queue(&self.queue)?;
        let found = remote.api.read(&format!("{}/peek?count={}", remote.route("queues", &self.queue), self.count))?;
        if remote.json {
            return output::json(&found);
        }
        if output::items(&found).is_empty() {
            return output::line("No messages.");
        }
        output::items(&found).iter().zip(1..).try_for_each(|(message, number)| show(message, number))
    }
}

fn show(message: &Value, number: u32) -> Outcome {
    if number > 1 {
        output::line("")?;
    }
    let address = format!("exchange {}, key {}", text(&message["exchange"]), text(&message["routing_key"]));
    let mut facts = vec![("Message", format!("{number}: {address}"))];
    let properties = &message["properties"];
    facts.extend(entries(properties, |key| key != "headers").map(|entry| ("Property", entry)));
    facts.extend(entries(&properties["headers"], |key| !is_about_death(key)).map(|entry| ("Header", entry)));
    facts.extend(output::items(&properties["headers"]["x-death"]).iter().map(|entry| ("Died", death(entry))));
    facts.push(("Body", body(message)));
    output::facts(&facts)
}

fn entries(object: &Value, is_shown: fn(&str) -> bool) -> impl Iterator<Item = String> {
    let shown = object.as_object().into_iter().flatten().filter(move |(key, _)| is_shown(key));
    shown.map(|(key, value)| format!("{key} = {}", text(value)))
}

fn is_about_death(header: &str) -> bool {
    header == "x-death" || header.starts_with("x-first-death-") || header.starts_with("x-last-death-")
}

fn death(entry: &Value) -> String {
    let time = entry["time"].as_u64().filter(|&seconds| seconds < END_OF_DATES);
    let time = time.map(|seconds| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)));
    let when = time.map(|time| format!(", at {time}")).unwrap_or_default();
    format!("in {}: {}, count {}{when}", text(&entry["queue"]), text(&entry["reason"]), text(&entry["count"]))
}

fn body(message: &Value) -> String {
    let payload = message["payload"].as_str().unwrap_or_default();
    let prefix = if message["payload_encoding"] == "base64" { "(base64) " } else { "" };
    match payload.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{prefix}{}... ({} bytes; see --json)", &payload[..end], message["payload_bytes"]),
        None => format!("{prefix}{payload}"),
    }
}
