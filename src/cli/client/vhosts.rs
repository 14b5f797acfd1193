//! `dassie vhosts`

use clap::{Args, Subcommand};
use serde_json::json;

use super::api::route;
use super::output::Column;
use super::{Action, Remote, input};
use crate::cli::Outcome;

const COLUMNS: [Column; 4] = [
    Column("NAME", "/name"),
    Column("MESSAGES", "/messages"),
    Column("QUEUE TYPE", "/default_queue_type"),
    Column("DESCRIPTION", "/description"),
];

#[derive(Args)]
pub struct Vhosts {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// List virtual hosts (the default)
    List,
    /// Add a virtual host, with all permissions for you
    Add {
        #[arg(value_parser = input::name)]
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        description: String,
        /// The type of a queue that is declared without one
        #[arg(long, value_name = "TYPE", default_value = "classic", value_parser = ["classic", "quorum", "stream"])]
        default_queue_type: String,
    },
    /// Delete a virtual host with everything in it
    Delete {
        #[arg(value_parser = input::name)]
        name: String,
    },
}

impl Action for Vhosts {
    fn run(self, remote: &mut Remote) -> Outcome {
        match self.verb.unwrap_or(Verb::List) {
            Verb::List => {
                let vhosts = remote.api.read(&route(["vhosts"]))?;
                remote.list(&vhosts, &COLUMNS)
            }
            Verb::Add { name, description, default_queue_type } => {
                if let Some(reply) = remote.api.get(&route(["vhosts", &name]))?.found() {
                    reply.json()?;
                    return Err(format!("vhost '{name}' exists").into());
                }
                let vhost = json!({"description": description, "default_queue_type": default_queue_type});
                remote.api.put(&route(["vhosts", &name]), &vhost)?.json()?;
                remote.report(&format!("Added vhost '{name}'."), &json!({"added": name}))
            }
            Verb::Delete { name } => {
                remote.ask(&format!("Delete vhost '{name}' with all its queues and messages"))?;
                remote.api.delete(&route(["vhosts", &name]))?.found().ok_or(format!("no vhost '{name}'"))?.json()?;
                remote.report(&format!("Deleted vhost '{name}'."), &json!({"deleted": name}))
            }
        }
    }
}
