//! Why a command is refused. The reply code decides whether the channel or the connection closes.

use std::fmt::{self, Display};

use dassie_codec::protocol::{AMQPClass, channel, connection};
use dassie_codec::short_string;

/// The AMQP reply codes that close something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }

    /// A refusal with this code. The text is RabbitMQ's wherever it has one: clients match on it.
    pub fn because(self, text: impl Display) -> Refusal {
        Refusal { code: self, text: text.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub text: String,
}

impl Refusal {
    pub fn closes_connection(&self) -> bool {
        !(400..500).contains(&(self.code as u16))
    }

    pub fn connection_close(&self, (class_id, method_id): (u16, u16)) -> AMQPClass {
        let (reply_code, reply_text) = (self.code as u16, short_string(&self.to_string()));
        AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close {
            reply_code,
            reply_text,
            class_id,
            method_id,
        }))
    }

    pub fn channel_close(&self, (class_id, method_id): (u16, u16)) -> AMQPClass {
        let (reply_code, reply_text) = (self.code as u16, short_string(&self.to_string()));
        AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close { reply_code, reply_text, class_id, method_id }))
    }
}

impl Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} - {}", self.code.name(), self.text)
    }
}

impl std::error::Error for Refusal {}

/// The commonest refusal: 406.
pub fn precondition(text: impl Display) -> Refusal {
    Code::PreconditionFailed.because(text)
}
