//! Connections, channels and consumers, for the HTTP API.

use std::net::SocketAddr;
use std::sync::Arc;

use dassie_codec::TableBuf;
use dassie_storage::UnixMillis;

use super::readings::Reading;
use crate::engine::channel::{Channel, Mode, Phase};
use crate::engine::connection::NO_BLAME;
use crate::engine::io::Peer;
use crate::engine::refusal::Code;
use crate::engine::{ChannelKey, ConnectionKey, ConsumerKey, Engine, VhostKey};

pub struct ConnectionView {
    pub peer: Peer,
    pub opened_at: UnixMillis,
    pub channels: u16,
    pub blocked: bool,
}

/// What tells a channel from every other.
pub struct ChannelName {
    pub number: u16,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub user: String,
    pub vhost: String,
}

pub struct ChannelView {
    pub key: ChannelKey,
    pub name: ChannelName,
    pub confirms: bool,
    pub transactional: bool,
    pub blocked: bool,
    pub consumers: usize,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacked: u64,
    pub reading: Reading,
}

pub struct ConsumerView {
    pub tag: Arc<str>,
    pub channel: ChannelName,
    pub queue: Arc<str>,
    pub arguments: TableBuf,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub timeout: Option<u64>,
    /// On a queue with a single active consumer, whether this is the one.
    pub is_chosen: Option<bool>,
}

impl Engine {
    pub fn connections_where(&self, wanted: impl Fn(&Peer) -> bool) -> Vec<ConnectionKey> {
        let open = self.connections.iter().filter(|(_, connection)| connection.is_open() && wanted(&connection.peer));
        open.map(|(key, _)| key).collect()
    }

    pub fn view_connection(&self, key: ConnectionKey) -> Option<ConnectionView> {
        let connection = self.connections.get(key).filter(|connection| connection.is_open())?;
        let (opened_at, channels, blocked) = (connection.opened_at, connection.open_channels, connection.blocked);
        Some(ConnectionView { peer: connection.peer.clone(), opened_at, channels, blocked })
    }

    pub fn force_close(&mut self, key: ConnectionKey, reason: &str) {
        self.refuse_connection(key, &Code::ConnectionForced.because(reason), NO_BLAME);
    }

    pub fn channels_of(&self, connections: &[ConnectionKey]) -> Vec<ChannelKey> {
        let all = connections.iter().flat_map(|key| self.connections[*key].channels.values().copied());
        all.filter(|key| self.channels[*key].phase == Phase::Open).collect()
    }

    pub fn channel_called(&self, connection: ConnectionKey, number: u16) -> Option<ChannelKey> {
        self.connections[connection].channels.get(&number).copied()
    }

    fn name_channel(&self, channel: &Channel) -> ChannelName {
        let Peer { address, local_address, user, vhost, .. } = &self.connections[channel.connection].peer;
        let (address, local_address) = (*address, *local_address);
        ChannelName { number: channel.number, address, local_address, user: user.clone(), vhost: vhost.clone() }
    }

    pub fn view_channel(&self, key: ChannelKey) -> Option<ChannelView> {
        let channel = self.channels.get(key).filter(|channel| channel.phase == Phase::Open)?;
        Some(ChannelView {
            key,
            name: self.name_channel(channel),
            confirms: matches!(channel.mode, Mode::Confirm { .. }),
            transactional: matches!(channel.mode, Mode::Transaction(_)),
            blocked: self.connections[channel.connection].blocked,
            consumers: channel.consumers.len(),
            prefetch: channel.consumer_prefetch,
            global_prefetch: channel.shared_prefetch,
            unacked: channel.ledger.len(),
            reading: Reading::of(&channel.counters),
        })
    }

    pub fn consumers_on(&self, channel: ChannelKey) -> Vec<ConsumerKey> {
        self.channels[channel].consumers.values().copied().collect()
    }

    pub fn consumers_in(&self, vhosts: &[VhostKey]) -> Vec<ConsumerKey> {
        let vhosts: foldhash::HashSet<_> = vhosts.iter().collect();
        let channels = self.channels.values().filter(|channel| vhosts.contains(&channel.vhost));
        channels.flat_map(|channel| channel.consumers.values().copied()).collect()
    }

    /// `None` for a consumer of direct replies too, which has no queue.
    pub fn view_consumer(&self, key: ConsumerKey) -> Option<ConsumerView> {
        let consumer = self.consumers.get(key)?;
        let queue = self.queues.get(consumer.queue)?;
        Some(ConsumerView {
            tag: consumer.tag.clone(),
            channel: self.name_channel(self.channels.get(consumer.channel)?),
            queue: queue.name.clone(),
            arguments: consumer.arguments.clone(),
            no_ack: consumer.no_ack,
            exclusive: consumer.exclusive,
            prefetch: consumer.prefetch,
            timeout: consumer.timeout.or(queue.settings.consumer_timeout),
            is_chosen: queue.settings.single_active_consumer.then_some(queue.sole_consumer == Some(key)),
        })
    }
}
