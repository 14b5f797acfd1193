//! Exchanges and bindings, for the HTTP API.

use dassie_codec::TableBuf;

use super::readings::Reading;
use super::{BindingSpec, Destination, ExchangeSpec, Target};
use crate::engine::access::{Right, Rights};
use crate::engine::bindings::BindingName;
use crate::engine::prepared::DECIDE_EXCHANGE;
use crate::engine::refusal::Refusal;
use crate::engine::{Engine, ExchangeKey, QueueKey, VhostKey};

pub struct ExchangeView {
    pub key: ExchangeKey,
    pub vhost: Box<str>,
    pub spec: ExchangeSpec,
    pub policy: Option<String>,
    pub reading: Reading,
    /// What a delayed exchange holds.
    pub delayed: Option<u64>,
}

#[derive(Clone)]
pub enum BindingKey {
    /// From the default exchange.
    Implicit(QueueKey),
    Declared(Box<BindingName>),
}

pub struct BindingView {
    pub vhost: Box<str>,
    pub spec: BindingSpec,
    /// Whether a definitions file has both of its ends.
    pub is_portable: bool,
}

/// Whether every virtual host has it, or the broker made its name up. Definitions leave these out.
pub fn is_built_in(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.") || name == DECIDE_EXCHANGE
}

impl Engine {
    pub fn exchanges_in(&self, vhosts: &[VhostKey]) -> Vec<ExchangeKey> {
        let vhosts = vhosts.iter().filter_map(|key| self.vhosts.get(*key));
        vhosts.flat_map(|vhost| vhost.exchanges.values().copied()).collect()
    }

    pub fn find_exchange(&self, vhost: VhostKey, name: &str) -> Result<ExchangeKey, Refusal> {
        let vhost = &self.vhosts[vhost];
        vhost.exchange(name.as_bytes()).ok_or_else(|| vhost.missing("exchange", name))
    }

    pub fn view_exchange(&self, key: ExchangeKey) -> Option<ExchangeView> {
        let exchange = self.exchanges.get(key)?;
        let vhost = &self.vhosts[exchange.vhost];
        Some(ExchangeView {
            key,
            vhost: vhost.name.clone(),
            spec: exchange.spec.clone(),
            policy: vhost.settings.applied(&exchange.spec.name, None).policy.map(str::to_owned),
            reading: Reading::of(&exchange.counters),
            delayed: exchange.delayed.as_ref().map(|timer| timer.schedule.len()),
        })
    }

    pub fn remove_exchange(&mut self, vhost: VhostKey, name: &str, if_unused: bool) -> Result<(), Refusal> {
        self.find_exchange(vhost, name)?;
        self.delete_named_exchange(vhost, name, if_unused)
    }

    pub fn destinations_in(&self, vhosts: &[VhostKey]) -> Vec<Destination> {
        let queues = self.queues_in(vhosts).into_iter().map(Destination::Queue);
        queues.chain(self.exchanges_in(vhosts).into_iter().map(Destination::Exchange)).collect()
    }

    pub fn find_destination(&self, vhost: VhostKey, target: &Target) -> Result<Destination, Refusal> {
        match target {
            Target::Queue(name) => self.named_queue(vhost, name).map(Destination::Queue),
            Target::Exchange(name) => self.find_exchange(vhost, name).map(Destination::Exchange),
        }
    }

    /// From `source`, or with `None` from any exchange.
    pub fn bindings_between(&self, source: Option<ExchangeKey>, destination: Destination) -> Vec<BindingKey> {
        let is_default = |key| self.exchanges.get(key).is_some_and(|exchange| exchange.spec.name.is_empty());
        let implicit = match destination {
            Destination::Queue(key) if source.is_none_or(is_default) => Some(BindingKey::Implicit(key)),
            _ => None,
        };
        let declared = self.bindings_to(destination).filter(|name| source.is_none_or(|source| source == name.source));
        implicit.into_iter().chain(declared.map(|name| BindingKey::Declared(Box::new(name.clone())))).collect()
    }

    pub fn view_binding(&self, key: &BindingKey) -> Option<BindingView> {
        match key {
            BindingKey::Implicit(queue) => {
                let queue = self.queues.get(*queue)?;
                let (target, routing_key) = (Target::Queue(queue.name.to_string()), queue.name.to_string());
                let spec = BindingSpec { source: String::new(), target, routing_key, arguments: TableBuf::new() };
                Some(BindingView { vhost: self.vhosts[queue.vhost].name.clone(), spec, is_portable: false })
            }
            BindingKey::Declared(name) => {
                self.bindings.get(name)?;
                let (target, is_portable) = match name.destination {
                    Destination::Queue(key) => {
                        let queue = &self.queues[key];
                        (
                            Target::Queue(queue.name.to_string()),
                            queue.owner.is_none() && !queue.name.starts_with("amq."),
                        )
                    }
                    Destination::Exchange(key) => (Target::Exchange(self.exchanges[key].spec.name.clone()), true),
                };
                let source = &self.exchanges[name.source];
                let (routing_key, arguments) = (name.routing_key.to_string(), name.arguments.clone());
                let spec = BindingSpec { source: source.spec.name.clone(), target, routing_key, arguments };
                Some(BindingView { vhost: self.vhosts[source.vhost].name.clone(), spec, is_portable })
            }
        }
    }

    /// The rights that making or removing the binding takes over AMQP.
    pub fn authorize_binding(&self, rights: &Rights, vhost: VhostKey, spec: &BindingSpec) -> Result<(), Refusal> {
        match &spec.target {
            Target::Queue(name) => rights.require(Right::Write, "queue", name)?,
            Target::Exchange(name) => rights.require(Right::Write, "exchange", name)?,
        }
        rights.require(Right::Read, "exchange", &spec.source)?;
        let source = self.find_exchange(vhost, &spec.source)?;
        self.require_topic(rights, Right::Read, source, spec.routing_key.as_bytes())
    }

    pub fn remove_one_binding(&mut self, vhost: VhostKey, spec: &BindingSpec) -> Result<bool, Refusal> {
        self.require_shared_target(vhost, spec)?;
        self.unbind(vhost, spec)
    }

    pub(super) fn require_shared_target(&self, vhost: VhostKey, spec: &BindingSpec) -> Result<(), Refusal> {
        if let Target::Queue(name) = &spec.target {
            self.find_shared_queue(vhost, name)?;
        }
        Ok(())
    }
}
