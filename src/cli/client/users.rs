//! `dassie users`

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::api::route;
use super::output::{self, Column};
use super::{Action, Fallible, Remote, input};
use crate::cli::Outcome;

#[derive(Args)]
pub struct Users {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// List users (the default)
    List,
    /// Add a user; the password is asked for, or read from standard input
    Add {
        #[arg(value_parser = input::name)]
        name: String,
        /// Such as administrator, monitoring, policymaker or management
        tags: Vec<String>,
        /// For a user who logs in with a certificate
        #[arg(long)]
        no_password: bool,
    },
    /// Change a password; it is asked for, or read from standard input
    SetPassword {
        #[arg(value_parser = input::name)]
        name: String,
    },
    /// Replace a user's tags
    SetTags {
        #[arg(value_parser = input::name)]
        name: String,
        tags: Vec<String>,
    },
    /// Delete a user and close their connections
    Delete {
        #[arg(value_parser = input::name)]
        name: String,
    },
}

impl Action for Users {
    fn run(self, remote: &mut Remote) -> Outcome {
        match self.verb.unwrap_or(Verb::List) {
            Verb::List => {
                let users = remote.api.read(&route(["users"]))?;
                // Output ends up in logs, so the hashes stay out of it.
                let public =
                    |user: &Value| json!({"name": user["name"], "tags": user["tags"], "limits": user["limits"]});
                let users = output::items(&users).iter().map(public).collect();
                remote.list(&users, &[Column("NAME", "/name"), Column("TAGS", "/tags")])
            }
            Verb::Add { name, tags, no_password } => {
                if let Some(reply) = remote.api.get(&route(["users", &name]))?.found() {
                    reply.json()?;
                    return Err(format!("user '{name}' exists; see set-password and set-tags").into());
                }
                let user = match no_password {
                    true => json!({"tags": tags.join(","), "password_hash": ""}),
                    false => json!({"tags": tags.join(","), "password": input::new_password()?}),
                };
                save(remote, &name, &user, "Added")
            }
            Verb::SetPassword { name } => {
                let user = json!({"tags": existing(remote, &name)?["tags"], "password": input::new_password()?});
                save(remote, &name, &user, "Changed")
            }
            Verb::SetTags { name, tags } => {
                let mut user = existing(remote, &name)?;
                user["tags"] = tags.join(",").into();
                save(remote, &name, &user, "Changed")
            }
            Verb::Delete { name } => {
                existing(remote, &name)?;
                remote.ask(&format!("Delete user '{name}' and close their connections"))?;
                remote.api.delete(&route(["users", &name]))?.json()?;
                remote.report(&format!("Deleted user '{name}'."), &json!({"deleted": name}))
            }
        }
    }
}

fn existing(remote: &mut Remote, name: &str) -> Fallible<Value> {
    Ok(remote.api.get(&route(["users", name]))?.found().ok_or(format!("no user '{name}'"))?.json()?)
}

fn save(remote: &mut Remote, name: &str, user: &Value, done: &str) -> Outcome {
    remote.api.put(&route(["users", name]), user)?.json()?;
    remote.report(&format!("{done} user '{name}'."), &json!({done.to_lowercase(): name}))
}
