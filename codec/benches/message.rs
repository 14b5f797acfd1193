//! What one 256-byte message costs on its way in and out: `cargo bench -p dassie-codec`.

use std::hint::black_box;

use dassie_codec::protocol::{AMQPClass, basic};
use dassie_codec::write::{self, Address};
use dassie_codec::{ContentHeader, Field, Frame, FrameKind, Method, Properties};
use divan::{AllocProfiler, Bencher};

#[global_allocator]
static ALLOCATOR: AllocProfiler = AllocProfiler::system();

const FRAME_MAX: u32 = 131_072;
const BODY: [u8; 256] = [b'x'; 256];
/// A content type, and delivery mode 2.
const PROPERTIES: Properties<'_> = Properties::trusted(b"\x90\x00\x10application/json\x02");

fn main() {
    divan::main();
}

fn publish_frames() -> Vec<u8> {
    let publish = AMQPClass::Basic(basic::AMQPMethod::Publish(basic::Publish {
        exchange: "orders".into(),
        routing_key: "order.created".into(),
        ..basic::Publish::default()
    }));
    let mut wire = Vec::new();
    write::method(&mut wire, 1, &publish).unwrap();
    write::content_header(&mut wire, 1, BODY.len() as u64, PROPERTIES);
    write::body(&mut wire, 1, &BODY, FRAME_MAX);
    wire
}

#[divan::bench]
fn read_publish(bencher: Bencher) {
    let wire = publish_frames();
    bencher.bench_local(|| {
        let mut unread = black_box(wire.as_slice());
        while let Some(frame) = Frame::cut(unread, FRAME_MAX).unwrap() {
            unread = &unread[frame.wire_len()..];
            match frame.kind {
                FrameKind::Method => {
                    black_box(&Method::parse(frame.payload));
                }
                FrameKind::Header => {
                    black_box(&ContentHeader::parse(frame.payload));
                }
                FrameKind::Body | FrameKind::Heartbeat => {
                    black_box(frame.payload);
                }
            }
        }
    });
}

#[divan::bench]
fn read_publish_with_amq_protocol(bencher: Bencher) {
    let wire = publish_frames();
    bencher.bench_local(|| {
        let mut unread = black_box(wire.as_slice());
        while let Ok((rest, frame)) = amq_protocol::frame::parse_frame(unread) {
            unread = rest;
            black_box(&frame);
        }
    });
}

#[divan::bench]
fn look_up_four_properties() -> (bool, Option<u8>, Option<u8>, Option<&'static [u8]>) {
    let properties = black_box(PROPERTIES);
    (properties.headers().is_empty(), properties.delivery_mode(), properties.priority(), properties.expiration())
}

#[divan::bench]
fn add_a_header() -> Vec<u8> {
    let edit = black_box(PROPERTIES).edit();
    edit.set_header("x-delivery-count", Field::Long(1)).finish()
}

#[divan::bench]
fn write_delivery(bencher: Bencher) {
    let address = Address { exchange: b"orders", routing_key: b"order.created" };
    let mut out = Vec::with_capacity(1024);
    bencher.bench_local(|| {
        out.clear();
        let (tag, address, properties, body) = black_box((&b"ctag-1"[..], address, PROPERTIES, &BODY[..]));
        write::deliver(&mut out, 1, tag, 42, false, address);
        write::content_header(&mut out, 1, body.len() as u64, properties);
        write::body(&mut out, 1, body, FRAME_MAX);
        black_box(&out);
    });
}
