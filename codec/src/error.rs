//! What can be wrong with bytes read, or with values to be written.

use amq_protocol::types::generation::{GenError, INVALID_LENGTH, INVALID_VALUE, NESTING_TOO_DEEP};
use nom::error::{ErrorKind, ParseError};

use crate::{MAX_TABLE_DEPTH, MethodId};

/// The byte stream cannot be cut into frames. Nothing after it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The first octet names no kind of frame.
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    /// The frame's head announces more than was negotiated.
    #[error("frame of {size_bytes} bytes exceeds frame_max {max_bytes}")]
    TooLarge {
        /// The whole frame, with its head and end.
        size_bytes: u64,
        /// The negotiated limit.
        max_bytes: u32,
    },
    /// The octet after the payload is not the frame end.
    #[error("frame ends with {0:#04x} instead of 0xce")]
    BadEnd(u8),
}

/// A frame is whole, but its payload breaks the grammar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    /// The bytes end before the last field does.
    #[error("a field is cut short")]
    Truncated,
    /// Bytes are left after the last field.
    #[error("unexpected bytes follow the last field")]
    TrailingBytes,
    /// A table or array holds a value with this unknown tag.
    #[error("unknown field type '{}'", .0.escape_ascii())]
    UnknownFieldType(u8),
    /// Tables and arrays nest beyond [`MAX_TABLE_DEPTH`].
    #[error("tables and arrays nest more than {MAX_TABLE_DEPTH} deep")]
    TooDeep,
    /// The property flags set a bit that stands for no property.
    #[error("property flags {0:#06x} name a property that does not exist")]
    UnknownProperty(u16),
    /// A short string or table key in a method is not UTF-8.
    #[error("a name or key is not valid UTF-8")]
    NotUtf8,
    /// A short string or table key in a method holds a NUL.
    #[error("a name or key contains a NUL character")]
    ContainsNul,
    /// The fields are well formed, but `amq-protocol` does not take their values.
    #[error("a field has a value that the protocol does not allow")]
    InvalidValue,
}

// The only way for nom's own parsers to fail here is to run out of input.
impl ParseError<&[u8]> for SyntaxError {
    #[inline]
    fn from_error_kind(_: &[u8], _: ErrorKind) -> Self {
        Self::Truncated
    }

    #[inline]
    fn append(_: &[u8], _: ErrorKind, cause: Self) -> Self {
        cause
    }
}

impl From<nom::Err<SyntaxError>> for SyntaxError {
    #[inline]
    fn from(error: nom::Err<SyntaxError>) -> Self {
        match error {
            nom::Err::Incomplete(_) => Self::Truncated,
            nom::Err::Error(cause) | nom::Err::Failure(cause) => cause,
        }
    }
}

/// A method frame's payload is not a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MethodError {
    /// AMQP 0-9-1 has no method with these ids.
    #[error("unknown method {0}")]
    Unknown(MethodId),
    /// The arguments are wrong. The ids are zero if even they are cut short.
    #[error("cannot decode method {0}: {1}")]
    Malformed(MethodId, SyntaxError),
}

impl MethodError {
    /// The ids to quote in `connection.close`.
    pub fn id(&self) -> MethodId {
        match *self {
            Self::Unknown(id) | Self::Malformed(id, _) => id,
        }
    }
}

/// A value has no form on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    /// A string or table outgrows its length prefix.
    #[error("a string or table is too long to encode")]
    TooLong,
    /// A short string holds a NUL, or stands in a table, which has no tag for it.
    #[error("a name or key contains a NUL character, or a table holds a short string")]
    InvalidValue,
    /// Tables and arrays nest beyond [`MAX_TABLE_DEPTH`].
    #[error("tables and arrays nest more than {MAX_TABLE_DEPTH} deep")]
    TooDeep,
    /// Any other refusal by `amq-protocol`.
    #[error("the value cannot be encoded")]
    Refused,
}

impl EncodeError {
    pub(crate) fn from_library(error: GenError) -> Self {
        match error {
            GenError::CustomError(INVALID_LENGTH) => Self::TooLong,
            GenError::CustomError(INVALID_VALUE) => Self::InvalidValue,
            GenError::CustomError(NESTING_TOO_DEEP) => Self::TooDeep,
            _ => Self::Refused,
        }
    }
}
