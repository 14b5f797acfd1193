//! Users, and a new broker's first one.

use std::collections::BTreeMap;

use crate::engine::settings::{Pattern, Permission, User, VhostOptions};
use crate::engine::{Engine, VhostKey};

/// The global parameter that marks a broker as set up, even once its last user is deleted.
pub const CLUSTER_ID: &str = "internal_cluster_id";

impl Engine {
    pub fn users(&self) -> &BTreeMap<String, User> {
        &self.users
    }

    pub fn is_new(&self) -> bool {
        self.users.is_empty() && !self.parameters.contains_key(CLUSTER_ID)
    }

    /// Goes with the first user, however they are made.
    pub(super) fn mark_as_set_up(&mut self) {
        if !self.parameters.contains_key(CLUSTER_ID) {
            let id = self.unique_name("dassie-cluster-id-");
            self.set_parameter(CLUSTER_ID, Some(id.into()));
        }
    }

    /// `vhost` takes the place of `/`.
    pub fn bootstrap(&mut self, name: &str, user: User, vhost: &str) {
        self.mark_as_set_up();
        let key = self.vhost_called(vhost).unwrap_or_else(|_| self.create_vhost(vhost));
        if let Some(unused) =
            self.vhost_called("/").ok().filter(|root| *root != key && self.vhosts[*root].queues.is_empty())
        {
            self.delete_vhost(unused);
        }
        self.set_vhost_options(
            key,
            VhostOptions { description: "Default virtual host".to_owned(), ..Default::default() },
        );
        self.set_user(name, Some(user));
        self.grant_everything(key, name);
    }

    pub fn grant_everything(&mut self, vhost: VhostKey, user: &str) {
        let all = Pattern::try_from(".*".to_owned()).expect("this pattern is valid");
        self.set_permission(vhost, user, Some(Permission { configure: all.clone(), write: all.clone(), read: all }));
    }
}
