//! `dassie permissions`

use clap::{Args, Subcommand};
use serde_json::json;

use super::api::route;
use super::output::Column;
use super::{Action, Remote, input};
use crate::cli::Outcome;

const COLUMNS: [Column; 5] = [
    Column("VHOST", "/vhost"),
    Column("USER", "/user"),
    Column("CONFIGURE", "/configure"),
    Column("WRITE", "/write"),
    Column("READ", "/read"),
];

#[derive(Args)]
pub struct Permissions {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// List permissions (the default)
    List,
    /// Replace a user's permissions with three regular expressions; '.*' allows all and '' nothing
    Set {
        #[arg(value_name = "USER", value_parser = input::name)]
        name: String,
        /// The queues and exchanges they may declare and delete
        configure: String,
        /// Those they may publish or bind to
        write: String,
        /// Those they may consume, purge or bind from
        read: String,
    },
    /// Shut a user out of the virtual host
    Clear {
        #[arg(value_name = "USER", value_parser = input::name)]
        name: String,
    },
}

impl Action for Permissions {
    fn run(self, remote: &mut Remote) -> Outcome {
        match self.verb.unwrap_or(Verb::List) {
            Verb::List => {
                let of_vhost = remote.chosen_vhost().map(|vhost| route(["vhosts", vhost, "permissions"]));
                let permissions = remote.api.read(&of_vhost.unwrap_or_else(|| route(["permissions"])))?;
                remote.list(&permissions, &COLUMNS)
            }
            Verb::Set { name, configure, write, read } => {
                let patterns = json!({"configure": configure, "write": write, "read": read});
                remote.api.put(&remote.route("permissions", &name), &patterns)?.json()?;
                remote.report(&format!("Set {}.", remote.describe("permissions of", &name)), &json!({"set": name}))
            }
            Verb::Clear { name } => {
                let described = remote.describe("permissions of", &name);
                remote.ask(&format!("Clear {described}"))?;
                let reply = remote.api.delete(&remote.route("permissions", &name))?;
                reply.found().ok_or(format!("no {described}"))?.json()?;
                remote.report(&format!("Cleared {described}."), &json!({"cleared": name}))
            }
        }
    }
}
