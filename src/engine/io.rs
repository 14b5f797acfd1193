//! What connections and the engine say to each other.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use dassie_codec::TableBuf;
use dassie_codec::protocol::AMQPClass;
use dassie_storage::{Body, Message, Messages};

use super::refusal::Refusal;

/// What a message's frames take beyond its record, a consumer's tag aside.
pub const FRAMING_BYTES: usize = 33;

/// Names a connection for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// A client that has logged in and asks for a virtual host.
#[derive(Clone, Debug)]
pub struct Peer {
    pub user: String,
    pub vhost: String,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub mechanism: String,
    /// The TLS version, if there is one.
    pub tls: Option<String>,
    pub client_properties: TableBuf,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
}

/// Stands for the memory of a batch. Dropping the last clone gives that memory back to its budget.
pub type Receipt = Arc<dyn Send + Sync>;

/// All that one read of a socket brought, with the channel number of each command.
pub struct Batch {
    pub commands: Vec<(u16, Command)>,
    pub receipt: Receipt,
}

#[derive(Debug)]
pub enum Command {
    Publish(Publish),
    Settle(Settle),
    /// Any other method, on any channel. Channel 0 has `connection.close` and `update-secret`.
    Method(Box<AMQPClass>),
    /// A fault that the connection found, with the class and method ids to blame. It closes the
    /// channel or the connection once the commands before it have run.
    Refuse(Box<Refusal>, (u16, u16)),
}

/// Where a part of a [`Publish`] lies in its buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

/// A whole message. Its properties have been validated.
#[derive(Clone, Debug)]
pub struct Publish {
    pub buffer: Bytes,
    pub exchange: Span,
    pub routing_key: Span,
    pub properties: Span,
    pub body: Span,
    pub mandatory: bool,
}

impl Publish {
    /// Copies the parts into a buffer of their own.
    pub fn copy_of(exchange: &[u8], routing_key: &[u8], properties: &[u8], body: &[u8], mandatory: bool) -> Self {
        let parts = [exchange, routing_key, properties, body];
        let mut start = 0;
        let [exchange, routing_key, properties, body] = parts.map(|part| {
            let len = part.len() as u32;
            start += len;
            Span { start: start - len, len }
        });
        Self { buffer: parts.concat().into(), exchange, routing_key, properties, body, mandatory }
    }

    #[inline]
    pub fn part(&self, span: Span) -> &[u8] {
        &self.buffer[span.start as usize..][..span.len as usize]
    }
}

/// `basic.ack`, `basic.nack` or `basic.reject`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settle {
    pub tag: u64,
    pub multiple: bool,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Nack { requeue: bool },
    Reject { requeue: bool },
}

/// Something to write to a client.
#[derive(Debug)]
pub enum Output {
    /// After a `connection.close` or `close-ok` on channel 0 the engine has forgotten the connection.
    Method {
        channel: u16,
        method: Box<AMQPClass>,
    },
    /// `basic.ack` if accepted, otherwise `basic.nack`.
    Confirm {
        channel: u16,
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    /// A `basic.deliver` for each message, with consecutive tags.
    Deliver {
        channel: u16,
        consumer_tag: Arc<str>,
        first_tag: u64,
        redelivered: bool,
        content: Content,
    },
    GetOk {
        channel: u16,
        tag: u64,
        redelivered: bool,
        message_count: u32,
        content: Content,
    },
    /// `basic.return` with 312 `NO_ROUTE`.
    Return {
        channel: u16,
        content: Content,
    },
}

impl Output {
    /// What the output counts for until its connection reports it written: about its size when encoded.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Method { .. } => size_of::<AMQPClass>(),
                Self::Confirm { .. } => 0,
                Self::Deliver { content, consumer_tag, .. } => {
                    content.weight() + content.count * (FRAMING_BYTES + consumer_tag.len())
                }
                Self::GetOk { content, .. } | Self::Return { content, .. } => content.weight() + FRAMING_BYTES,
            }
    }
}

/// Consecutive messages of one run, not yet copied.
#[derive(Clone, Debug)]
pub struct Content {
    pub run: Bytes,
    pub records: std::ops::Range<usize>,
    pub count: usize,
    /// The body of the only message, if its record does not hold it.
    pub shared_body: Option<Bytes>,
}

impl Content {
    /// One message that is in no run. Its body must be inline.
    pub fn of(message: &Message<'_>) -> Self {
        let run = Bytes::from(message.to_vec());
        Self { records: 0..run.len(), count: 1, run, shared_body: None }
    }

    pub fn weight(&self) -> usize {
        self.records.len() + self.shared_body.as_ref().map_or(0, Bytes::len)
    }

    /// The first message, which is the only one unless the content is a consumer's.
    pub fn message(&self) -> Message<'_> {
        self.messages().next().unwrap_or_default()
    }

    /// Each message, with its body inline.
    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        Messages(&self.run[self.records.clone()]).map(|message| match &self.shared_body {
            Some(body) => Message { body: Body::Inline(body), ..message },
            None => message,
        })
    }
}
