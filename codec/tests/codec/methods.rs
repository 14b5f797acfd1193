use dassie_codec::protocol::{AMQPClass, basic, channel, connection, parse_class, queue};
use dassie_codec::{Method, MethodError, MethodId, Publish, SyntaxError, TableBuf, short_string};
use proptest::prelude::*;

use crate::samples::{damaged, method_payload, name, nested, seeded, sized, table};

const QUEUE_DECLARE: MethodId = MethodId::new(50, 10);

fn payload(id: MethodId, arguments: &[u8]) -> Vec<u8> {
    [&id.class.to_be_bytes(), &id.method.to_be_bytes(), arguments].concat()
}

fn queue_declare(name: &[u8], entries: &[u8]) -> Vec<u8> {
    let head = [0, 0, u8::try_from(name.len()).unwrap()];
    payload(QUEUE_DECLARE, &[&head, name, &[0], &sized(entries)].concat())
}

fn parse_other(payload: &[u8]) -> AMQPClass {
    match Method::parse(payload) {
        Ok(Method::Other { method, .. }) => method,
        unexpected => panic!("parsed as {unexpected:?}"),
    }
}

fn bind() -> impl Strategy<Value = queue::Bind> {
    (name(), name(), name(), table()).prop_map(|(queue, exchange, routing_key, arguments)| queue::Bind {
        queue,
        exchange,
        routing_key,
        nowait: false,
        arguments,
    })
}

fn bind_payload(bind: queue::Bind) -> Vec<u8> {
    method_payload(&AMQPClass::Queue(queue::AMQPMethod::Bind(bind)))
}

#[test]
fn exactly_the_librarys_methods_are_known_and_each_only_at_its_own_length() {
    let ids = (0..=100).flat_map(|class| (0..=130).map(move |method| MethodId::new(class, method)));
    for id in ids {
        let zeros = payload(id, &[0; 40]);
        let Ok((rest, _)) = parse_class(zeros.as_slice()) else {
            assert_eq!(Method::parse(&zeros), Err(MethodError::Unknown(id)));
            continue;
        };
        let length = zeros.len() - rest.len();
        let parse = |length| Method::parse(&zeros[..length]).map(|method| method.id());
        let malformed = |cause| Err(MethodError::Malformed(id, cause));
        assert_eq!(parse(length), Ok(id));
        assert_eq!(parse(length + 1), malformed(SyntaxError::TrailingBytes));
        for shorter in 4..length {
            assert_eq!(parse(shorter), malformed(SyntaxError::Truncated));
        }
    }
}

#[test]
fn a_payload_too_short_for_its_ids_blames_no_method() {
    let expected = MethodError::Malformed(MethodId::default(), SyntaxError::Truncated);
    assert_eq!(Method::parse(&[0, 60, 0]), Err(expected));
}

#[test]
fn bad_names_and_tables_in_a_method_are_told_apart() {
    for (payload, cause) in [
        (queue_declare(b"\xff", b""), SyntaxError::NotUtf8),
        (queue_declare(b"a\0b", b""), SyntaxError::ContainsNul),
        (queue_declare(b"q", b"\x01\xffV"), SyntaxError::NotUtf8),
        (queue_declare(b"q", b"\x01kF\0\0\0\x03\x01\0V"), SyntaxError::ContainsNul),
        (queue_declare(b"q", b"\x01kI\0\0"), SyntaxError::Truncated),
        (queue_declare(b"q", &nested(18_000, b'F')), SyntaxError::TooDeep),
    ] {
        let expected = MethodError::Malformed(QUEUE_DECLARE, cause);
        assert_eq!(Method::parse(&payload), Err(expected));
    }
}

#[test]
fn a_publish_may_name_any_bytes() {
    let expected = Publish { exchange: b"\0", routing_key: b"\xff", mandatory: false, immediate: false };
    let bytes = payload(MethodId::PUBLISH, b"\x12\x34\x01\0\x01\xff\xfc");
    assert_eq!(Method::parse(&bytes), Ok(Method::Publish(expected)));
}

#[test]
fn qos_shows_its_prefetch_size() {
    let expected = Method::Qos { prefetch_size: 256, prefetch_count: 7, global: true };
    assert_eq!(Method::parse(b"\0\x3c\0\x0a\0\0\x01\0\0\x07\x01"), Ok(expected));
}

#[test]
fn the_reserved_fields_of_connection_open_may_be_set() {
    let open = connection::Open { virtual_host: "/".into() };
    let expected = AMQPClass::Connection(connection::AMQPMethod::Open(open));
    assert_eq!(parse_other(b"\0\x0a\0\x28\x01/\x03old\xff"), expected);
}

#[test]
fn a_close_whose_reason_ends_in_half_a_character_is_still_a_close() {
    let close = channel::Close { reply_code: 200, reply_text: "a\u{fffd}".into(), class_id: 1, method_id: 2 };
    let expected = AMQPClass::Channel(channel::AMQPMethod::Close(close));
    assert_eq!(parse_other(b"\0\x14\0\x28\0\xc8\x02a\xc3\0\x01\0\x02"), expected);
}

#[test]
fn a_short_string_is_cut_between_characters_and_holds_no_nul() {
    assert_eq!(short_string(&"é".repeat(200)).as_str(), "é".repeat(127));
    assert_eq!(short_string(&"\0".repeat(255)).as_str(), "\u{fffd}".repeat(85));
    assert_eq!(short_string("plain").as_str(), "plain");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_borrowed_methods_read_as_the_library_wrote_them(
        (exchange, key) in (name(), name()),
        (delivery_tag, first, second) in any::<(u64, bool, bool)>(),
    ) {
        let cases = [
            (
                basic::AMQPMethod::Publish(basic::Publish {
                    exchange: exchange.clone(),
                    routing_key: key.clone(),
                    mandatory: first,
                    immediate: second,
                }),
                Method::Publish(Publish {
                    exchange: exchange.as_str().as_bytes(),
                    routing_key: key.as_str().as_bytes(),
                    mandatory: first,
                    immediate: second,
                }),
            ),
            (
                basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: first }),
                Method::Ack { delivery_tag, multiple: first },
            ),
            (
                basic::AMQPMethod::Nack(basic::Nack { delivery_tag, multiple: first, requeue: second }),
                Method::Nack { delivery_tag, multiple: first, requeue: second },
            ),
            (
                basic::AMQPMethod::Reject(basic::Reject { delivery_tag, requeue: first }),
                Method::Reject { delivery_tag, requeue: first },
            ),
        ];
        for (theirs, ours) in cases {
            let payload = method_payload(&AMQPClass::Basic(theirs));
            prop_assert_eq!(Method::parse(&payload), Ok(ours));
        }
    }

    #[test]
    fn another_method_comes_with_its_table_as_it_arrived(bind in bind()) {
        let arguments = TableBuf::encode(&bind.arguments).unwrap();
        let payload = bind_payload(bind.clone());
        let method = AMQPClass::Queue(queue::AMQPMethod::Bind(bind));
        prop_assert_eq!(Method::parse(&payload), Ok(Method::Other { method, table: arguments.as_table() }));
    }

    #[test]
    fn a_damaged_method_gets_a_precise_cause_or_can_be_sent_back(
        payload in damaged(bind().prop_map(bind_payload)),
    ) {
        match Method::parse(&payload) {
            Ok(Method::Other { method, .. }) => {
                prop_assert_eq!(dassie_codec::write::method(&mut Vec::new(), 1, &method), Ok(()));
            }
            Err(MethodError::Malformed(_, cause)) => prop_assert_ne!(cause, SyntaxError::InvalidValue),
            Ok(_) | Err(MethodError::Unknown(_)) => prop_assert_ne!(&payload[..4], [0, 50, 0, 20]),
        }
    }
}
