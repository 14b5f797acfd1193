use dassie_codec::types::parsing::parse_field_table;
use dassie_codec::types::{AMQPValue, FieldTable};
use dassie_codec::{ArrayBuf, EncodeError, Field, MAX_TABLE_DEPTH, SyntaxError, Table, TableBuf, Value};
use proptest::prelude::*;

use crate::samples::{damaged, nested, seeded, sized, table};

fn assert_same_table(ours: Table<'_>, theirs: &FieldTable) {
    assert_eq!(ours.iter().count(), theirs.inner().len());
    for (key, value) in theirs {
        assert_same_value(ours.get(key.as_str()).unwrap(), value);
    }
}

fn assert_same_value(ours: Value<'_>, theirs: &AMQPValue) {
    assert_eq!(char::from(ours.tag()), theirs.get_type().get_id());
    match *theirs {
        AMQPValue::Boolean(value) => assert_eq!(ours.as_bool(), Some(value)),
        AMQPValue::ShortShortInt(value) => assert_eq!(ours.as_i64(), Some(value.into())),
        AMQPValue::ShortShortUInt(value) => assert_eq!(ours.as_i64(), Some(value.into())),
        AMQPValue::ShortInt(value) => assert_eq!(ours.as_i64(), Some(value.into())),
        AMQPValue::ShortUInt(value) => assert_eq!(ours.as_i64(), Some(value.into())),
        AMQPValue::LongInt(value) => assert_eq!(ours.as_f64(), Some(value.into())),
        AMQPValue::LongUInt(value) => assert_eq!(ours.as_i64(), Some(value.into())),
        AMQPValue::LongLongInt(value) => assert_eq!(ours.as_i64(), Some(value)),
        AMQPValue::Float(value) => assert_eq!(ours.as_f64(), Some(value.into())),
        AMQPValue::Double(value) => assert_eq!(ours.as_f64(), Some(value)),
        AMQPValue::DecimalValue(decimal) => {
            let expected = format!("{}e-{}", decimal.value, decimal.scale).parse();
            assert_eq!(ours.as_f64(), expected.ok());
        }
        AMQPValue::Timestamp(value) => {
            assert_eq!((ours.as_timestamp(), ours.as_i64()), (Some(value), None));
        }
        AMQPValue::LongString(ref text) => assert_eq!(ours.as_bytes(), Some(text.as_bytes())),
        AMQPValue::ByteArray(ref bytes) => assert_eq!(ours.as_bytes(), Some(bytes.as_slice())),
        AMQPValue::FieldTable(ref table) => assert_same_table(ours.as_table().unwrap(), table),
        AMQPValue::FieldArray(ref array) => {
            let values = ours.as_array().unwrap().iter();
            assert_eq!(values.clone().count(), array.len());
            for (ours, theirs) in values.zip(array) {
                assert_same_value(ours, theirs);
            }
        }
        AMQPValue::Void => assert!(ours.is_void()),
        AMQPValue::ShortString(_) => unreachable!("tables have no tag for it"),
    }
}

fn keys_are_utf8(table: Table<'_>) -> bool {
    fn within(value: Value<'_>) -> bool {
        value.as_table().is_none_or(keys_are_utf8) && value.as_array().is_none_or(|array| array.iter().all(within))
    }
    table.iter().all(|(key, value)| str::from_utf8(key).is_ok() && within(value))
}

fn encoded(table: FieldTable) -> Vec<u8> {
    let table = TableBuf::encode(&table).unwrap();
    table.as_table().as_bytes().to_vec()
}

/// The value of a table's only entry.
fn only(entry: &[u8]) -> Value<'_> {
    Table::parse(entry).unwrap().get("").unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_table_reads_as_the_library_wrote_it(theirs in table()) {
        assert_same_table(Table::parse(&encoded(theirs.clone())).unwrap(), &theirs);
    }

    #[test]
    fn a_damaged_table_is_judged_as_the_library_judges_it(
        bytes in damaged(table().prop_map(encoded)),
    ) {
        let library_accepts = parse_field_table(sized(&bytes).as_slice()).is_ok();
        match Table::parse(&bytes) {
            // The library also wants keys to be UTF-8.
            Ok(table) => prop_assert!(library_accepts || !keys_are_utf8(table)),
            // RabbitMQ and most clients do not know this tag, though the library does.
            Err(SyntaxError::UnknownFieldType(b'U')) => {}
            Err(_) => prop_assert!(!library_accepts),
        }
    }

    #[test]
    fn the_canonical_form_of_any_bytes_is_its_own_and_keeps_every_value(
        bytes in damaged(table().prop_map(encoded)),
    ) {
        let table = Table::trusted(&bytes);
        let canonical = table.canonical();
        prop_assert_eq!(&canonical.as_table().canonical(), &canonical);
        for (key, _) in table.iter() {
            let kept = canonical.as_table().get(key).unwrap();
            prop_assert!(kept.equivalent(table.get(key).unwrap()));
        }
    }
}

#[test]
fn every_kind_of_field_is_written_as_the_library_writes_it() {
    let mut inner = TableBuf::new();
    inner.push("k", Field::Void);
    let mut array = ArrayBuf::new();
    array.push(Field::Long(-1)).push(Field::Text(b"two"));
    let mut ours = TableBuf::new();
    ours.push("a", Field::Bool(true))
        .push("b", Field::Double(0.5))
        .push("c", Field::Timestamp(7))
        .push("d", Field::Table(inner.as_table()))
        .push("e", Field::Array(array.as_array()))
        .push("f", Field::Raw(only(b"\0b\xff")));

    let mut inner = FieldTable::default();
    inner.insert("k".into(), AMQPValue::Void);
    let array = vec![AMQPValue::LongLongInt(-1), AMQPValue::LongString("two".into())];
    let mut theirs = FieldTable::default();
    theirs
        .insert("a".into(), AMQPValue::Boolean(true))
        .insert("b".into(), AMQPValue::Double(0.5))
        .insert("c".into(), AMQPValue::Timestamp(7))
        .insert("d".into(), AMQPValue::FieldTable(inner))
        .insert("e".into(), AMQPValue::FieldArray(array.into()))
        .insert("f".into(), AMQPValue::ShortShortInt(-1));
    assert_eq!(TableBuf::encode(&theirs), Ok(ours));
}

#[test]
fn nesting_is_allowed_up_to_the_limit_and_no_further() {
    for tag in *b"FA" {
        let deepest = nested(MAX_TABLE_DEPTH, tag);
        assert!(Table::parse(&deepest).is_ok());
        assert!(parse_field_table(sized(&deepest).as_slice()).is_ok());
        for depth in [MAX_TABLE_DEPTH + 1, 100_000] {
            let bytes = nested(depth, tag);
            assert_eq!(Table::parse(&bytes), Err(SyntaxError::TooDeep));
            assert!(format!("{:?}", Table::trusted(&bytes)).contains("[...]"));
        }
    }
}

#[test]
fn a_bad_entry_is_named_by_parse_and_ends_a_trusted_table() {
    for (bytes, cause) in [
        (&b"\x01aV\x01bI\0\0"[..], SyntaxError::Truncated),
        (b"\x01aV\x01bS\xff\xff\xff\xff", SyntaxError::Truncated),
        (b"\x01aV\x01b?", SyntaxError::UnknownFieldType(b'?')),
    ] {
        assert_eq!(Table::parse(bytes), Err(cause));
        assert_eq!(Table::trusted(bytes).iter().count(), 1);
    }
}

#[test]
fn the_canonical_form_sorts_keys_widens_integers_and_keeps_the_first_of_a_key_first() {
    let table = Table::parse(b"\x01zB\x02\x01aV\x01zL\0\0\0\0\0\0\0\x01").unwrap();
    let mut expected = TableBuf::new();
    expected.push("a", Field::Void).push("z", Field::Long(2)).push("z", Field::Long(1));
    assert_eq!(table.canonical(), expected);
    assert_eq!(table.get("z").unwrap().as_i64(), Some(2));
}

#[test]
fn numbers_are_equivalent_across_widths_but_not_across_kinds() {
    let (byte, short) = (only(b"\0b\x01"), only(b"\0u\0\x01"));
    let (float, double) = (only(b"\0f\x3f\x80\0\0"), only(b"\0d\x3f\xf0\0\0\0\0\0\0"));
    assert!(byte.equivalent(short) && float.equivalent(double));
    assert!(!byte.equivalent(float) && !byte.equivalent(only(b"\0t\x01")));
    assert!(!only(b"\0b\xff").equivalent(only(b"\0B\xff")));
    assert!(!only(b"\0S\0\0\0\x01a").equivalent(only(b"\0S\0\0\0\x01b")));
}

#[test]
fn values_print_as_in_rabbitmqs_error_texts() {
    for (entry, type_name, text) in [
        (&b"\0I\0\0\x03\xe8"[..], "signedint", "1000"),
        (b"\0S\0\0\0\x02ab", "longstr", "ab"),
        (b"\0t\x01", "bool", "true"),
        (b"\0V", "void", "undefined"),
        (b"\0d\x3f\xf0\0\0\0\0\0\0", "double", "1.0"),
        (b"\0f\x3d\xcc\xcc\xcd", "float", "0.10000000149011612"),
        (b"\0D\x02\0\0\0\x05", "decimal", "{2,5}"),
        (b"\0A\0\0\0\x08S\0\0\0\x01ab\x01", "array", r#"[{longstr,<<"a">>},{byte,1}]"#),
        (b"\0F\0\0\0\x07\x01kS\0\0\0\0", "table", r#"[{<<"k">>,longstr,<<>>}]"#),
    ] {
        let value = only(entry);
        assert_eq!((value.type_name(), &*value.to_string()), (type_name, text));
    }
}

#[test]
fn a_key_that_cannot_be_encoded_never_yields_a_broken_table() {
    let mut theirs = FieldTable::default();
    theirs.insert("a\0b".into(), AMQPValue::Void);
    assert_eq!(TableBuf::encode(&theirs), Err(EncodeError::InvalidValue));

    let mut ours = TableBuf::new();
    ours.push([b'k'; 300], Field::Void);
    let parsed = Table::parse(ours.as_table().as_bytes()).unwrap();
    assert!(parsed.get([b'k'; 255]).is_some());
}
