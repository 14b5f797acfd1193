use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, ProtocolVersion};
use dassie_codec::protocol::AMQPClass;
use dassie_codec::protocol::basic::{self, AMQPMethod};
use dassie_codec::write::{self, Address};
use dassie_codec::{
    ContentHeader, EncodeError, FRAME_OVERHEAD, Frame, FrameError, FrameKind, PROTOCOL_HEADER, Properties,
};
use proptest::prelude::*;

use crate::samples::{basic_frame, frame_bytes, name, sample, seeded};

const FRAME_MAX: u32 = 4096;

/// What `write` appends to a buffer that already holds something.
fn appended(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = b"earlier".to_vec();
    write(&mut out);
    out.strip_prefix(b"earlier").unwrap().to_vec()
}

#[test]
fn a_frame_is_cut_only_once_all_of_it_has_arrived() {
    let bytes = frame_bytes(&AMQPFrame::Body(258, b"body".to_vec()));
    for arrived in 0..bytes.len() {
        assert_eq!(Frame::cut(&bytes[..arrived], FRAME_MAX), Ok(None));
    }
    let twice = bytes.repeat(2);
    let frame = Frame::cut(&twice, FRAME_MAX).unwrap().unwrap();
    assert_eq!((frame.kind, frame.channel), (FrameKind::Body, 258));
    assert_eq!((frame.payload, frame.wire_len()), (&b"body"[..], bytes.len()));
}

#[test]
fn an_oversized_frame_is_refused_from_its_head_alone() {
    let cut = |size: u32| {
        let head = [&[3, 0, 1][..], &size.to_be_bytes()].concat();
        Frame::cut(&head, FRAME_MAX).map(|frame| frame.is_some())
    };
    assert_eq!(cut(FRAME_MAX), Ok(false));
    for size in [FRAME_MAX + 1, u32::MAX] {
        let expected = FrameError::TooLarge { size_bytes: u64::from(size) + 8, max_bytes: FRAME_MAX };
        assert_eq!(cut(size), Err(expected));
    }
}

#[test]
fn an_unknown_kind_and_a_bad_end_are_refused() {
    let cut = |bytes| Frame::cut(bytes, FRAME_MAX);
    assert_eq!(cut(&[9, 0, 0, 0, 0, 0, 0]), Err(FrameError::UnknownKind(9)));
    assert_eq!(cut(&[8, 0, 0, 0, 0, 0, 0, 7]), Err(FrameError::BadEnd(7)));
}

#[test]
fn the_greeting_and_the_heartbeat_are_the_librarys() {
    let greeting = AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1());
    assert_eq!(frame_bytes(&greeting), PROTOCOL_HEADER);
    assert_eq!(appended(write::heartbeat), frame_bytes(&AMQPFrame::Heartbeat));
}

#[test]
fn a_body_is_split_into_frames_that_fill_frame_max() {
    let room = FRAME_MAX as usize - FRAME_OVERHEAD;
    for size in [0, 1, room, room + 1, 3 * room] {
        let body: Vec<u8> = (0..=250).cycle().take(size).collect();
        let frames = body.chunks(room).map(|part| AMQPFrame::Body(5, part.to_vec()));
        let expected: Vec<u8> = frames.flat_map(|frame| frame_bytes(&frame)).collect();
        for frame_max in [FRAME_MAX, 8, 0] {
            assert_eq!(appended(|out| write::body(out, 5, &body, frame_max)), expected);
        }
    }
}

#[test]
fn a_method_that_cannot_be_encoded_leaves_the_buffer_alone() {
    let method = AMQPClass::Basic(AMQPMethod::ConsumeOk(basic::ConsumeOk { consumer_tag: "a\0b".into() }));
    let mut out = b"earlier".to_vec();
    assert_eq!(write::method(&mut out, 1, &method), Err(EncodeError::InvalidValue));
    assert_eq!(out, b"earlier");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn methods_are_written_as_the_library_writes_them(
        (exchange, routing_key, text) in (name(), name(), name()),
        (channel, delivery_tag, flag, message_count) in (1..=u16::MAX, any::<u64>(), any::<bool>(), any::<u32>()),
    ) {
        let address = Address {
            exchange: exchange.as_str().as_bytes(),
            routing_key: routing_key.as_str().as_bytes(),
        };
        let tag = text.as_str().as_bytes();
        let cases = [
            (
                appended(|out| write::deliver(out, channel, tag, delivery_tag, flag, address)),
                AMQPMethod::Deliver(basic::Deliver {
                    consumer_tag: text.clone(),
                    delivery_tag,
                    redelivered: flag,
                    exchange: exchange.clone(),
                    routing_key: routing_key.clone(),
                }),
            ),
            (
                appended(|out| write::get_ok(out, channel, delivery_tag, flag, address, message_count)),
                AMQPMethod::GetOk(basic::GetOk {
                    delivery_tag,
                    redelivered: flag,
                    exchange: exchange.clone(),
                    routing_key: routing_key.clone(),
                    message_count,
                }),
            ),
            (
                appended(|out| write::returned(out, channel, 312, text.as_str(), address)),
                AMQPMethod::Return(basic::Return {
                    reply_code: 312,
                    reply_text: text.clone(),
                    exchange: exchange.clone(),
                    routing_key: routing_key.clone(),
                }),
            ),
            (
                appended(|out| write::ack(out, channel, delivery_tag, flag)),
                AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: flag }),
            ),
            (
                appended(|out| write::nack(out, channel, delivery_tag, flag)),
                AMQPMethod::Nack(basic::Nack { delivery_tag, multiple: flag, requeue: false }),
            ),
        ];
        for (ours, method) in cases {
            prop_assert_eq!(&ours, &basic_frame(channel, method.clone()));
            let method = AMQPClass::Basic(method);
            prop_assert_eq!(appended(|out| write::method(out, channel, &method).unwrap()), ours);
        }
    }

    #[test]
    fn a_content_header_is_read_and_written_as_the_library_does(
        sample in sample(),
        body_size in any::<u64>(),
    ) {
        let header = AMQPContentHeader { class_id: 60, body_size, properties: sample.to_library() };
        let theirs = frame_bytes(&AMQPFrame::Header(3, header));
        let bytes = sample.encode();
        let properties = Properties::trusted(&bytes);

        let frame = Frame::cut(&theirs, 131_072).unwrap().unwrap();
        prop_assert_eq!(frame.kind, FrameKind::Header);
        let expected = ContentHeader { class_id: 60, body_size, properties };
        prop_assert_eq!(ContentHeader::parse(frame.payload), Ok(expected));

        prop_assert_eq!(theirs.len(), bytes.len() + write::CONTENT_HEADER_OVERHEAD);
        prop_assert_eq!(&appended(|out| write::content_header(out, 3, body_size, properties)), &theirs);
        let edit = properties.edit();
        prop_assert_eq!(appended(|out| write::edited_content_header(out, 3, body_size, &edit)), theirs);
    }
}
