//! Method frames: the frequent ones borrowed, the rest through `amq-protocol`.

mod layout;

use std::fmt;

use amq_protocol::protocol::{AMQPClass, basic, channel, connection, parse_class};
use nom::number::complete::{be_u8, be_u16, be_u32, be_u64};

use crate::wire::{expect_end, short_bytes, short_string};
use crate::{MethodError, SyntaxError, Table};

/// Names a method on the wire. The default, two zeros, names none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    /// The class, such as 60 for `basic`.
    pub class: u16,
    /// The method within its class.
    pub method: u16,
}

impl MethodId {
    /// `basic.publish`, which errors in content frames are blamed on.
    pub const PUBLISH: Self = Self::basic(basic::Publish::METHOD_ID);
    pub(crate) const ACK: Self = Self::basic(basic::Ack::METHOD_ID);
    pub(crate) const NACK: Self = Self::basic(basic::Nack::METHOD_ID);
    pub(crate) const DELIVER: Self = Self::basic(basic::Deliver::METHOD_ID);
    pub(crate) const GET_OK: Self = Self::basic(basic::GetOk::METHOD_ID);
    pub(crate) const RETURN: Self = Self::basic(basic::Return::METHOD_ID);
    const REJECT: Self = Self::basic(basic::Reject::METHOD_ID);
    const QOS: Self = Self::basic(basic::Qos::METHOD_ID);
    const CONNECTION_CLOSE: Self = Self::new(connection::CLASS_ID, connection::Close::METHOD_ID);
    const CHANNEL_CLOSE: Self = Self::new(channel::CLASS_ID, channel::Close::METHOD_ID);

    /// The method `method` of the class `class`.
    pub const fn new(class: u16, method: u16) -> Self {
        Self { class, method }
    }

    const fn basic(method: u16) -> Self {
        Self::new(basic::CLASS_ID, method)
    }
}

impl From<&AMQPClass> for MethodId {
    fn from(method: &AMQPClass) -> Self {
        Self::new(method.get_amqp_class_id(), method.get_amqp_method_id())
    }
}

impl fmt::Display for MethodId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.class, self.method)
    }
}

/// The arguments of `basic.publish`. Its names may be any bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// Empty for the default exchange.
    pub exchange: &'a [u8],
    /// What the exchange routes by.
    pub routing_key: &'a [u8],
    /// Return the message if it reaches no queue.
    pub mandatory: bool,
    /// Return the message if no consumer takes it at once.
    pub immediate: bool,
}

/// The payload of a method frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Method<'a> {
    /// `basic.publish`
    Publish(Publish<'a>),
    /// `basic.ack`
    Ack {
        /// The delivery to settle.
        delivery_tag: u64,
        /// Also every earlier one.
        multiple: bool,
    },
    /// `basic.nack`
    Nack {
        /// The delivery to refuse.
        delivery_tag: u64,
        /// Also every earlier one.
        multiple: bool,
        /// Put it back rather than drop it.
        requeue: bool,
    },
    /// `basic.reject`
    Reject {
        /// The delivery to refuse.
        delivery_tag: u64,
        /// Put it back rather than drop it.
        requeue: bool,
    },
    /// `basic.qos`, here because `amq-protocol` hides `prefetch_size`.
    Qos {
        /// A window in bytes, or 0.
        prefetch_size: u32,
        /// A window in messages, or 0.
        prefetch_count: u16,
        /// For the whole channel rather than each consumer.
        global: bool,
    },
    /// Any other method. Its short strings and table keys are UTF-8 without NUL,
    /// so they can be sent back as they are.
    Other {
        /// The method with all its arguments.
        method: AMQPClass,
        /// Its one table as it arrived, or an empty one. Saves encoding it again.
        table: Table<'a>,
    },
}

impl<'a> Method<'a> {
    /// Parses the payload of a [`FrameKind::Method`](crate::FrameKind::Method) frame.
    /// Reserved fields and unused bits may hold anything.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, MethodError> {
        let (id, arguments) = split_id(payload).map_err(|cause| MethodError::Malformed(MethodId::default(), cause))?;
        let parsed = match id {
            MethodId::PUBLISH => publish(arguments).map(Self::Publish),
            MethodId::ACK => {
                settlement(arguments).map(|(delivery_tag, bits)| Self::Ack { delivery_tag, multiple: bit(bits, 0) })
            }
            MethodId::NACK => settlement(arguments).map(|(delivery_tag, bits)| Self::Nack {
                delivery_tag,
                multiple: bit(bits, 0),
                requeue: bit(bits, 1),
            }),
            MethodId::REJECT => {
                settlement(arguments).map(|(delivery_tag, bits)| Self::Reject { delivery_tag, requeue: bit(bits, 0) })
            }
            MethodId::QOS => qos(arguments),
            MethodId::CONNECTION_CLOSE | MethodId::CHANNEL_CLOSE => close(id, arguments),
            _ => {
                let layout = layout::of(id).ok_or(MethodError::Unknown(id))?;
                layout::check(layout, arguments).and_then(|table| other(payload, table))
            }
        };
        parsed.map_err(|cause| MethodError::Malformed(id, cause))
    }

    /// The ids to quote when refusing this method.
    #[inline]
    pub fn id(&self) -> MethodId {
        match self {
            Self::Publish(_) => MethodId::PUBLISH,
            Self::Ack { .. } => MethodId::ACK,
            Self::Nack { .. } => MethodId::NACK,
            Self::Reject { .. } => MethodId::REJECT,
            Self::Qos { .. } => MethodId::QOS,
            Self::Other { method, .. } => method.into(),
        }
    }
}

#[inline]
fn split_id(payload: &[u8]) -> Result<(MethodId, &[u8]), SyntaxError> {
    let (rest, class) = be_u16(payload)?;
    let (rest, method) = be_u16(rest)?;
    Ok((MethodId::new(class, method), rest))
}

#[inline]
fn bit(bits: u8, index: u8) -> bool {
    bits & (1 << index) != 0
}

#[inline]
fn publish(arguments: &[u8]) -> Result<Publish<'_>, SyntaxError> {
    let (rest, _reserved) = be_u16(arguments)?;
    let (rest, exchange) = short_bytes(rest)?;
    let (rest, routing_key) = short_bytes(rest)?;
    let (rest, bits) = be_u8(rest)?;
    expect_end(rest)?;
    Ok(Publish { exchange, routing_key, mandatory: bit(bits, 0), immediate: bit(bits, 1) })
}

#[inline]
fn settlement(arguments: &[u8]) -> Result<(u64, u8), SyntaxError> {
    let (rest, delivery_tag) = be_u64(arguments)?;
    let (rest, bits) = be_u8(rest)?;
    expect_end(rest)?;
    Ok((delivery_tag, bits))
}

fn qos(arguments: &[u8]) -> Result<Method<'static>, SyntaxError> {
    let (rest, prefetch_size) = be_u32(arguments)?;
    let (rest, prefetch_count) = be_u16(rest)?;
    let (rest, bits) = be_u8(rest)?;
    expect_end(rest)?;
    Ok(Method::Qos { prefetch_size, prefetch_count, global: bit(bits, 0) })
}

/// A client that cuts its reason to 255 bytes may cut a character in two.
/// `amq-protocol` would refuse that, and turn a clean close into an error.
fn close(id: MethodId, arguments: &[u8]) -> Result<Method<'static>, SyntaxError> {
    let (rest, reply_code) = be_u16(arguments)?;
    let (rest, reason) = short_bytes(rest)?;
    let (blamed, rest) = split_id(rest)?;
    expect_end(rest)?;
    let reply_text = short_string(&String::from_utf8_lossy(reason));
    let method = if id == MethodId::CONNECTION_CLOSE {
        AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close {
            reply_code,
            reply_text,
            class_id: blamed.class,
            method_id: blamed.method,
        }))
    } else {
        AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close {
            reply_code,
            reply_text,
            class_id: blamed.class,
            method_id: blamed.method,
        }))
    };
    let table = Table::default();
    Ok(Method::Other { method, table })
}

fn other<'a>(payload: &[u8], table: Table<'a>) -> Result<Method<'a>, SyntaxError> {
    let (_, method) = parse_class(payload).map_err(|_| SyntaxError::InvalidValue)?;
    Ok(Method::Other { method, table })
}
