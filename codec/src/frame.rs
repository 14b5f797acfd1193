//! Cutting frames from a byte stream, and the content header.

use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};
use nom::number::complete::{be_u16, be_u64};

use crate::{FrameError, Properties, SyntaxError};

/// What a client sends first, and what a server answers to any other greeting.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// The bytes a frame adds to its payload: seven before it and one after.
pub const FRAME_OVERHEAD: usize = FRAME_HEAD_BYTES + 1;

pub(crate) const FRAME_HEAD_BYTES: usize = 7;

/// What a frame's payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    /// For [`Method::parse`](crate::Method::parse).
    Method = FRAME_METHOD,
    /// For [`ContentHeader::parse`].
    Header = FRAME_HEADER,
    /// A part of a message's body.
    Body = FRAME_BODY,
    /// A sign of life. Its payload means nothing.
    Heartbeat = FRAME_HEARTBEAT,
}

/// One whole frame, its payload not yet looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// What the payload is.
    pub kind: FrameKind,
    /// Zero for the connection itself.
    pub channel: u16,
    /// The bytes between the frame's head and its end.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the front of `buffer`, or `None` until all of it has arrived.
    /// Advance the buffer by [`Frame::wire_len`] to reach the next one.
    ///
    /// An oversized or unknown frame is refused as soon as its seven-byte head is
    /// there, so a buffer never needs more than `frame_max + FRAME_OVERHEAD` bytes.
    /// The overhead comes on top because some clients leave it out when they split
    /// a body, and RabbitMQ lets them. There is always a limit: 0 does not lift it.
    #[inline]
    pub fn cut(buffer: &'a [u8], frame_max: u32) -> Result<Option<Self>, FrameError> {
        let Some((head, rest)) = buffer.split_first_chunk::<FRAME_HEAD_BYTES>() else {
            return Ok(None);
        };
        let [kind, channel_high, channel_low, size @ ..] = *head;
        let kind = match kind {
            FRAME_METHOD => FrameKind::Method,
            FRAME_HEADER => FrameKind::Header,
            FRAME_BODY => FrameKind::Body,
            FRAME_HEARTBEAT => FrameKind::Heartbeat,
            unknown => return Err(FrameError::UnknownKind(unknown)),
        };
        let payload_bytes = u32::from_be_bytes(size);
        if payload_bytes > frame_max {
            return Err(FrameError::TooLarge {
                size_bytes: u64::from(payload_bytes) + FRAME_OVERHEAD as u64,
                max_bytes: frame_max,
            });
        }
        match rest.split_at_checked(payload_bytes as usize) {
            Some((payload, [FRAME_END, ..])) => {
                Ok(Some(Self { kind, channel: u16::from_be_bytes([channel_high, channel_low]), payload }))
            }
            Some((_, [end, ..])) => Err(FrameError::BadEnd(*end)),
            _ => Ok(None),
        }
    }

    /// How many bytes of the buffer this frame took.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }
}

/// The frame between a publish and its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// The class of the method it follows. The caller checks that it is 60, `basic`.
    pub class_id: u16,
    /// The bytes to come in body frames. The caller checks it against its limit.
    pub body_size: u64,
    /// Validated, and safe to keep as bytes for [`Properties::trusted`].
    pub properties: Properties<'a>,
}

impl<'a> ContentHeader<'a> {
    /// Validates the payload of a [`FrameKind::Header`] frame.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, SyntaxError> {
        let (rest, class_id) = be_u16(payload)?;
        let (rest, _weight) = be_u16(rest)?;
        let (rest, body_size) = be_u64(rest)?;
        Ok(Self { class_id, body_size, properties: Properties::parse(rest)? })
    }
}
