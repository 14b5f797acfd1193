//! Whatever the codec accepts can be walked, shown and edited, and is still valid afterwards.
#![no_main]

use dassie_codec::{ContentHeader, Field, Frame, Method, Properties, Table};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    check_payload(bytes);
    let mut unread = bytes;
    while let Ok(Some(frame)) = Frame::cut(unread, 131_072) {
        check_payload(frame.payload);
        unread = &unread[frame.wire_len()..];
    }
});

fn check_payload(payload: &[u8]) {
    if let Ok(Method::Other { table, .. }) = Method::parse(payload) {
        check_table(table);
    }
    if let Ok(header) = ContentHeader::parse(payload) {
        check_properties(header.properties);
    }
    if let Ok(table) = Table::parse(payload) {
        check_table(table);
    }
}

fn check_table(table: Table<'_>) {
    for (key, value) in table.iter() {
        assert!(table.get(key).is_some());
        std::hint::black_box(value.to_string());
    }
    let canonical = table.canonical();
    let again = Table::parse(canonical.as_table().as_bytes()).expect("a canonical table is valid").canonical();
    assert_eq!(again.as_table().as_bytes(), canonical.as_table().as_bytes());
}

fn check_properties(before: Properties<'_>) {
    check_table(before.headers());
    let edit = before.edit().set_header("x-death", Field::Bool(true)).remove_header("BCC").remove_expiration();
    let edited = edit.finish();
    let after = Properties::parse(&edited).expect("edited properties are valid");
    assert_eq!(after.headers().get("x-death").and_then(|value| value.as_bool()), Some(true));
    assert!(after.headers().get("BCC").is_none() && after.expiration().is_none());
    assert_eq!(
        (after.content_type(), after.priority(), after.reply_to(), after.message_id(), after.cluster_id()),
        (before.content_type(), before.priority(), before.reply_to(), before.message_id(), before.cluster_id())
    );
}
