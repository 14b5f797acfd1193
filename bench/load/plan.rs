//! The command line.

use std::collections::HashMap;
use std::str::FromStr;

/// Every body starts with its publisher, its sequence number and its send time.
pub const STAMP: usize = 24;
pub const GROUP_HEADER: &str = "group";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Publishes and consumes, then deletes the queues.
    Flow,
    /// Only publishes.
    Fill,
    /// Consumes the `count` messages of a fill. A stream is read from its start.
    Drain,
    /// As `Drain`, but nacks each message with requeue, for a queue that retries after a wait.
    Requeue,
    /// Only declares the queues.
    Declare,
    Purge,
    /// Opens `count` connections with a channel each.
    Idle,
    /// Publishes for `seconds` without confirms.
    Flood,
    /// Consumes for `seconds` without a prefetch limit, and never reads.
    Stall,
    /// Keeps connecting for `seconds`, and sends random bytes.
    Garbage,
}

impl FromStr for Mode {
    type Err = ();

    fn from_str(name: &str) -> Result<Mode, ()> {
        Ok(match name {
            "flow" => Mode::Flow,
            "fill" => Mode::Fill,
            "drain" => Mode::Drain,
            "requeue" => Mode::Requeue,
            "declare" => Mode::Declare,
            "purge" => Mode::Purge,
            "idle" => Mode::Idle,
            "flood" => Mode::Flood,
            "stall" => Mode::Stall,
            "garbage" => Mode::Garbage,
            _ => return Err(()),
        })
    }
}

/// A field's key is its name, with `-` for `_`. Switches are 0 or 1.
pub struct Plan {
    pub port: u16,
    /// The broker's process id, to report its CPU time and memory.
    pub pid: u32,
    pub mode: Mode,
    /// Prefix of the queue, exchange and producer names.
    pub name: String,
    /// Its key is `type`.
    pub queue_type: String,
    /// More queue arguments, as `x-max-length:10,x-overflow:reject-publish`.
    pub arguments: String,
    pub queues: usize,
    /// Publishers share the queues in turn, or with `fanout=1` each reaches them all.
    pub publishers: usize,
    pub fanout: bool,
    /// Routes through a topic exchange with this many bindings per queue; each key matches one.
    pub bindings: u64,
    /// Routes through a delayed exchange, with this many milliseconds in `x-delay`.
    pub delay: u64,
    /// Gives each message a random-looking `x-deduplication-header`, the same on every run with this `seed`.
    pub dedup: bool,
    pub seed: u64,
    /// Gives each message its publisher's producer name and a sequence number.
    pub producer: bool,
    /// Declares grouped queues, and deals messages to this many groups in turn.
    pub groups: u64,
    /// Whether a message out of order is a failure. Order is per publisher and group.
    pub ordered: bool,
    pub size: usize,
    /// Persistent messages with confirms and manual acks; otherwise none of the three.
    pub durable: bool,
    /// Unconfirmed (or, when not durable, unconsumed) messages allowed per publisher.
    pub window: u64,
    pub prefetch: u16,
    /// The consumer acknowledges every this many messages, with `multiple` above 1.
    pub ack_every: u64,
    /// Messages per second per publisher; 0 is as fast as possible.
    pub rate: u64,
    pub seconds: f64,
    /// Messages per publisher; 0 leaves the end to `seconds`.
    pub count: u64,
    /// The first sequence number of a fill that continues another.
    pub first: u64,
}

struct Arguments(HashMap<String, String>);

impl Arguments {
    fn take<T: FromStr>(&mut self, key: &str, default: T) -> T {
        let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("'{text}' is no value for {key}"));
        self.0.remove(key).map_or(default, parse)
    }

    fn switch(&mut self, key: &str, default: bool) -> bool {
        self.take(key, u8::from(default)) != 0
    }
}

impl Plan {
    pub fn from_args() -> Plan {
        let pair = |arg: String| arg.split_once('=').map(|(k, v)| (k.into(), v.into())).expect("key=value");
        let mut args = Arguments(std::env::args().skip(1).map(pair).collect());
        let delay = args.take("delay", 0);
        let plan = Plan {
            port: args.take("port", 5672),
            pid: args.take("pid", 0),
            mode: args.take("mode", Mode::Flow),
            name: args.take("name", format!("load-{}", std::process::id())),
            queue_type: args.take("type", "classic".into()),
            arguments: args.take("arguments", String::new()),
            queues: args.take("queues", 1),
            publishers: args.take("publishers", 1),
            fanout: args.switch("fanout", false),
            bindings: args.take("bindings", 0),
            delay,
            dedup: args.switch("dedup", false),
            seed: args.take("seed", 0),
            producer: args.switch("producer", false),
            groups: args.take("groups", 0),
            ordered: args.switch("ordered", delay == 0),
            size: args.take("size", 256).max(STAMP),
            durable: args.switch("durable", true),
            window: args.take("window", 1000),
            prefetch: args.take("prefetch", 1000),
            ack_every: args.take("ack-every", 1),
            rate: args.take("rate", 0),
            seconds: args.take("seconds", 5.0),
            count: args.take("count", 0),
            first: args.take("first", 0),
        };
        assert!(args.0.is_empty(), "unknown arguments: {:?}", args.0);
        let exchanges = [plan.fanout, plan.bindings > 0, plan.delay > 0];
        assert!(exchanges.iter().filter(|&&chosen| chosen).count() <= 1, "choose one of fanout, bindings and delay");
        assert!(plan.first == 0 || plan.mode == Mode::Fill, "first is for mode=fill");
        plan
    }

    pub fn queue(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    /// The type of the exchange called `name`, unless messages take the default exchange.
    pub fn exchange_type(&self) -> Option<&'static str> {
        let choices = [(self.fanout, "fanout"), (self.bindings > 0, "topic"), (self.delay > 0, "x-delayed-message")];
        choices.into_iter().find_map(|(chosen, name)| chosen.then_some(name))
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> u64 {
        if self.fanout { self.queues as u64 } else { 1 }
    }
}
