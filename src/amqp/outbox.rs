//! Outputs as bytes, waiting for the socket.
//!
//! An output is encoded when it arrives, however full the socket is, so that a few messages do
//! not pin the run they came from. Only large bodies are kept by reference.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use dassie_codec::protocol::AMQPClass;
use dassie_codec::write::{self, Address};
use dassie_codec::{EncodeError, Properties};
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use crate::engine::io::{Content, Output};

/// A smaller body is cheaper to copy than to give a slice of its own.
const LARGE_BODY_BYTES: usize = 8 * 1024;
/// How many times its own size a delivery may keep alive.
const MAX_PINNING: usize = 4;
/// Linux takes no more in one call.
const MAX_SLICES: usize = 1024;
const NO_ROUTE: u16 = 312;

struct Segment {
    bytes: Bytes,
    /// The weight of the outputs that are written once this is.
    weight: usize,
}

pub struct Outbox {
    frame_max: u32,
    /// Encoded since the last write.
    fresh: Vec<u8>,
    /// Parts of large bodies, each with its place in `fresh`.
    splices: Vec<(usize, Bytes)>,
    fresh_weight: usize,
    segments: VecDeque<Segment>,
    written_weight: usize,
}

impl Outbox {
    pub fn new(frame_max: u32) -> Self {
        Self {
            frame_max,
            fresh: Vec::new(),
            splices: Vec::new(),
            fresh_weight: 0,
            segments: VecDeque::new(),
            written_weight: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.segments.is_empty()
    }

    /// The weight of the outputs that have reached the kernel since the last call.
    pub fn take_written_weight(&mut self) -> usize {
        mem::take(&mut self.written_weight)
    }

    pub fn push_heartbeat(&mut self) {
        write::heartbeat(&mut self.fresh);
    }

    pub fn push_method(&mut self, channel: u16, method: &AMQPClass) -> Result<(), EncodeError> {
        write::method(&mut self.fresh, channel, method)
    }

    pub fn push(&mut self, outputs: &[Output]) -> Result<(), EncodeError> {
        self.fresh.reserve(outputs.iter().map(copied_bytes_hint).sum());
        for output in outputs {
            self.fresh_weight += output.weight();
            self.encode(output)?;
        }
        Ok(())
    }

    fn encode(&mut self, output: &Output) -> Result<(), EncodeError> {
        match *output {
            Output::Method { channel, ref method } => self.push_method(channel, method)?,
            Output::Confirm { channel, tag, multiple, accepted: true } => {
                write::ack(&mut self.fresh, channel, tag, multiple);
            }
            Output::Confirm { channel, tag, multiple, accepted: false } => {
                write::nack(&mut self.fresh, channel, tag, multiple);
            }
            Output::Deliver { channel, ref consumer_tag, first_tag, redelivered, ref content } => {
                let mut tag = first_tag;
                self.encode_messages(channel, content, |out, address| {
                    write::deliver(out, channel, consumer_tag.as_bytes(), tag, redelivered, address);
                    tag += 1;
                });
            }
            Output::GetOk { channel, tag, redelivered, message_count, ref content } => {
                self.encode_messages(channel, content, |out, address| {
                    write::get_ok(out, channel, tag, redelivered, address, message_count);
                });
            }
            Output::Return { channel, ref content } => {
                self.encode_messages(channel, content, |out, address| {
                    write::returned(out, channel, NO_ROUTE, "NO_ROUTE", address);
                });
            }
        }
        Ok(())
    }

    #[inline]
    fn encode_messages(&mut self, channel: u16, content: &Content, mut method: impl FnMut(&mut Vec<u8>, Address<'_>)) {
        let lender = lender(content);
        for message in content.messages() {
            let body = message.body.inline();
            method(&mut self.fresh, Address { exchange: message.exchange, routing_key: message.routing_key });
            write::content_header(&mut self.fresh, channel, body.len() as u64, Properties::trusted(message.properties));
            match lender {
                Some(lender) if body.len() >= LARGE_BODY_BYTES => {
                    for part in write::body_parts(body, self.frame_max) {
                        self.fresh.extend_from_slice(&write::body_head(channel, part));
                        self.splices.push((self.fresh.len(), lender.slice_ref(part)));
                        self.fresh.push(write::FRAME_END);
                    }
                }
                _ => write::body(&mut self.fresh, channel, body, self.frame_max),
            }
        }
    }

    /// Writes until nothing is left or the socket is full.
    pub fn poll_flush(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        self.seal();
        let mut stream = Pin::new(stream);
        while let Some(first) = self.segments.front() {
            let written_bytes = if self.segments.len() == 1 {
                ready!(stream.as_mut().poll_write(context, &first.bytes))?
            } else {
                let segments = self.segments.iter().take(MAX_SLICES);
                let slices: SmallVec<[_; 32]> = segments.map(|segment| IoSlice::new(&segment.bytes)).collect();
                ready!(stream.as_mut().poll_write_vectored(context, &slices))?
            };
            if written_bytes == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(written_bytes);
        }
        self.segments.shrink_to(4);
        stream.poll_flush(context)
    }

    fn seal(&mut self) {
        if self.fresh.is_empty() {
            return;
        }
        let mut rest = Bytes::from(mem::take(&mut self.fresh));
        let mut offset = 0;
        for (place, part) in mem::take(&mut self.splices) {
            self.segments.push_back(Segment { bytes: rest.split_to(place - offset), weight: 0 });
            self.segments.push_back(Segment { bytes: part, weight: 0 });
            offset = place;
        }
        self.segments.push_back(Segment { bytes: rest, weight: mem::take(&mut self.fresh_weight) });
    }

    fn advance(&mut self, mut written_bytes: usize) {
        while let Some(segment) = self.segments.pop_front_if(|first| first.bytes.len() <= written_bytes) {
            written_bytes -= segment.bytes.len();
            self.written_weight += segment.weight;
        }
        if let Some(first) = self.segments.front_mut() {
            first.bytes.advance(written_bytes);
        }
    }
}

/// The buffer that the content's bodies lie in, unless keeping it would pin far more than them.
fn lender(content: &Content) -> Option<&Bytes> {
    let fills_run = content.records.len() * MAX_PINNING >= content.run.len();
    content.shared_body.as_ref().or(fills_run.then_some(&content.run))
}

/// Usually enough to encode the output without growing the buffer.
fn copied_bytes_hint(output: &Output) -> usize {
    const FRAMES_BYTES: usize = 256;
    let content = match output {
        Output::Deliver { content, .. } | Output::GetOk { content, .. } | Output::Return { content, .. } => content,
        Output::Method { .. } | Output::Confirm { .. } => return 32,
    };
    let is_large = content.messages().next().is_some_and(|first| first.body.size() >= LARGE_BODY_BYTES);
    if is_large && lender(content).is_some() { FRAMES_BYTES } else { output.weight() }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use dassie_storage::{Body, Message, Messages};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FRAME_MAX: u32 = 4096;
    const ADDRESS: Address<'_> = Address { exchange: b"orders", routing_key: b"created" };

    /// Takes `room_bytes` and is then full.
    #[derive(Default)]
    struct Socket {
        received: Vec<u8>,
        room_bytes: usize,
        writes: usize,
    }

    impl AsyncWrite for Socket {
        fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
            self.poll_write_vectored(context, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let taken: Vec<u8> = slices.iter().flat_map(|slice| slice.iter().copied()).take(self.room_bytes).collect();
            self.room_bytes -= taken.len();
            self.received.extend(&taken);
            self.writes += 1;
            if taken.is_empty() { Poll::Pending } else { Poll::Ready(Ok(taken.len())) }
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    fn flush(outbox: &mut Outbox, socket: &mut Socket, room_bytes: usize) -> bool {
        socket.room_bytes = room_bytes;
        outbox.poll_flush(socket, &mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn run_of(bodies: &[Vec<u8>]) -> Bytes {
        let Address { exchange, routing_key } = ADDRESS;
        let message = Message { exchange, routing_key, properties: &[0, 0], ..Message::default() };
        bodies.iter().flat_map(|body| Message { body: Body::Inline(body), ..message }.to_vec()).collect()
    }

    fn delivery(run: &Bytes, record_bytes: usize) -> Output {
        let count = Messages(&run[..record_bytes]).count();
        let content = Content { run: run.clone(), records: 0..record_bytes, count, shared_body: None };
        Output::Deliver { channel: 1, consumer_tag: "tag".into(), first_tag: 7, redelivered: false, content }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn deliveries_arrive_intact_however_little_the_socket_takes(
            sizes in prop::collection::vec(prop_oneof![0..100usize, 8000..20_000usize], 1..5),
            room_bytes in 500..30_000usize,
        ) {
            let bodies: Vec<Vec<u8>> = sizes.iter().map(|&size| (0..size).map(|at| (at % 251) as u8).collect()).collect();
            let mut expected = Vec::new();
            for (tag, body) in (7..).zip(&bodies) {
                write::deliver(&mut expected, 1, b"tag", tag, false, ADDRESS);
                write::content_header(&mut expected, 1, body.len() as u64, Properties::default());
                write::body(&mut expected, 1, body, FRAME_MAX);
            }
            let run = run_of(&bodies);
            let outputs = [delivery(&run, run.len())];
            let (mut outbox, mut socket) = (Outbox::new(FRAME_MAX), Socket::default());

            outbox.push(&outputs).unwrap();
            while !flush(&mut outbox, &mut socket, room_bytes) {
                prop_assert_eq!(outbox.take_written_weight(), 0);
            }
            prop_assert_eq!(socket.received, expected);
            prop_assert_eq!(outbox.take_written_weight(), outputs[0].weight());
        }
    }

    #[test]
    fn tiny_messages_weigh_what_their_frames_take() {
        let run = run_of(&vec![vec![1]; 1000]);
        let (mut outbox, output) = (Outbox::new(FRAME_MAX), delivery(&run, run.len()));
        let weight = output.weight();
        outbox.push(&[output]).unwrap();
        assert_eq!(weight, outbox.fresh.len() + size_of::<Output>());
    }

    #[test]
    fn outputs_that_are_pushed_together_take_one_write() {
        let run = run_of(&[vec![1; 10], vec![2; 20_000]]);
        let (mut outbox, mut socket) = (Outbox::new(FRAME_MAX), Socket::default());
        outbox.push(&[delivery(&run, run.len())]).unwrap();
        outbox.push(&[Output::Confirm { channel: 1, tag: 1, multiple: false, accepted: true }]).unwrap();

        assert!(flush(&mut outbox, &mut socket, usize::MAX));
        assert_eq!(socket.writes, 1);
    }

    #[test]
    fn a_full_socket_pins_a_run_only_for_a_delivery_that_fills_much_of_it() {
        let run = run_of(&vec![vec![0; LARGE_BODY_BYTES]; 8]);
        let mut outbox = Outbox::new(FRAME_MAX);

        outbox.push(&[delivery(&run, run.len() / 8)]).unwrap();
        assert!(run.is_unique());
        outbox.push(&[delivery(&run, run.len())]).unwrap();
        assert!(!run.is_unique());
    }
}
