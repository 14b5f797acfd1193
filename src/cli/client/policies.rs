//! `dassie policies`

use clap::{Args, Subcommand};
use serde_json::json;

use super::input::{self, Pair};
use super::output::Column;
use super::{Action, Remote};
use crate::cli::Outcome;

const COLUMNS: [Column; 6] = [
    Column("VHOST", "/vhost"),
    Column("NAME", "/name"),
    Column("PATTERN", "/pattern"),
    Column("APPLY TO", "/apply-to"),
    Column("PRIORITY", "/priority"),
    Column("DEFINITION", "/definition"),
];
const TARGETS: [&str; 6] = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];

#[derive(Args)]
pub struct Policies {
    #[command(subcommand)]
    verb: Option<Verb>,

    /// Act on operator policies
    #[arg(long, global = true)]
    operator: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List policies (the default)
    List,
    /// Create or replace a policy
    Set {
        #[arg(value_parser = input::name)]
        name: String,
        /// A regular expression for the names it applies to
        pattern: String,
        /// Such as max-length=10000 dead-letter-exchange=dlx
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = input::pair)]
        definition: Vec<Pair>,
        /// What it applies to
        #[arg(long, value_name = "KIND", default_value = "queues", value_parser = TARGETS)]
        apply_to: String,
        /// Of the policies that match, only the highest applies
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
    },
    /// Delete a policy
    Delete {
        #[arg(value_parser = input::name)]
        name: String,
    },
}

impl Action for Policies {
    fn run(self, remote: &mut Remote) -> Outcome {
        let (kind, noun) =
            if self.operator { ("operator-policies", "operator policy") } else { ("policies", "policy") };
        match self.verb.unwrap_or(Verb::List) {
            Verb::List => {
                let policies = remote.api.read(&remote.list_route(kind))?;
                remote.list(&policies, &COLUMNS)
            }
            Verb::Set { name, pattern, definition, apply_to, priority } => {
                let definition = input::object(definition);
                let policy =
                    json!({"pattern": pattern, "definition": definition, "apply-to": apply_to, "priority": priority});
                remote.api.put(&remote.route(kind, &name), &policy)?.json()?;
                remote.report(&format!("Set {}.", remote.describe(noun, &name)), &json!({"set": name}))
            }
            Verb::Delete { name } => {
                let described = remote.describe(noun, &name);
                remote.ask(&format!("Delete {described}"))?;
                remote.api.delete(&remote.route(kind, &name))?.found().ok_or(format!("no {described}"))?.json()?;
                remote.report(&format!("Deleted {described}."), &json!({"deleted": name}))
            }
        }
    }
}
