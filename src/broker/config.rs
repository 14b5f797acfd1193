//! What a broker is started with.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

const MIB: u64 = 1024 * 1024;

/// A broker's settings. Start from [`Config::default`] and change what you need.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Where queues and messages are stored. Created if it is missing.
    pub data_dir: PathBuf,
    /// Use a temporary directory instead of `data_dir`, and remove it when the broker stops.
    pub ephemeral: bool,
    /// The addresses for AMQP. Port 0 picks a free port.
    pub listen: Vec<SocketAddr>,
    /// The addresses for HTTP. There may be none.
    pub http: Vec<SocketAddr>,
    /// The memory budget in bytes. `None` takes a share of the cgroup's or the machine's memory.
    pub memory_limit: Option<u64>,
    /// Publishers wait while the disk has fewer bytes free.
    pub disk_free_limit: u64,
    /// The largest message body, in bytes.
    pub max_message_size: u64,
    /// The most AMQP connections at once. The limit on open files may lower it.
    pub max_connections: u32,
    /// How long a client may take to log in and open a virtual host.
    pub handshake_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        // Clients resolve `localhost` to either address.
        let loopback = |port| vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        Self {
            data_dir: "./dassie-data".into(),
            ephemeral: false,
            listen: loopback(5672),
            http: loopback(15672),
            memory_limit: None,
            disk_free_limit: 256 * MIB,
            max_message_size: 16 * MIB,
            max_connections: 65_536,
            handshake_timeout: Duration::from_secs(10),
        }
    }
}
