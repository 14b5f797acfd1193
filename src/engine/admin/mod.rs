//! What the HTTP API asks of the engine: copies of its state, and changes to it.

pub mod queues;
pub mod users;

use super::refusal::{Code, Refusal};
use super::{Engine, VhostKey};

impl Engine {
    fn vhost_called(&self, name: &str) -> Result<VhostKey, Refusal> {
        self.vhost_names.get(name).copied().ok_or_else(|| Code::NotFound.because(format_args!("no vhost '{name}'")))
    }
}
