//! Values as text. Applications match on RabbitMQ's error texts, which quote
//! values as Erlang terms, so that is the notation here.

use std::fmt::{self, Debug, Display, Formatter};

use super::{Array, ArrayBuf, MAX_TABLE_DEPTH, Table, TableBuf, Value};

/// The bare value, as it stands between the quotes of an "inequivalent arg" text.
impl Display for Value<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.as_bytes() {
            Some(text) => out.write_str(&String::from_utf8_lossy(text)),
            None => write_term(out, *self, 0),
        }
    }
}

impl Debug for Value<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write_typed(out, None, *self, 0)
    }
}

impl Debug for Table<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write_table(out, *self, 1)
    }
}

impl Debug for Array<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write_array(out, *self, 1)
    }
}

impl Debug for TableBuf {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(out)
    }
}

impl Debug for ArrayBuf {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.as_array().fmt(out)
    }
}

fn write_term(out: &mut Formatter<'_>, value: Value<'_>, depth: usize) -> fmt::Result {
    if let Some(integer) = value.as_i64() {
        write!(out, "{integer}")
    } else if let Some(seconds) = value.as_timestamp() {
        write!(out, "{seconds}")
    } else if let Some(float) = value.as_float() {
        write!(out, "{float:?}")
    } else if let Some(boolean) = value.as_bool() {
        write!(out, "{boolean}")
    } else if let Some((scale, digits)) = value.as_decimal() {
        write!(out, "{{{scale},{digits}}}")
    } else if let Some(bytes) = value.as_bytes() {
        write_binary(out, bytes)
    } else if let Some(table) = value.as_table() {
        write_table(out, table, depth + 1)
    } else if let Some(array) = value.as_array() {
        write_array(out, array, depth + 1)
    } else {
        out.write_str("undefined")
    }
}

fn write_binary(out: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    match bytes {
        [] => out.write_str("<<>>"),
        _ => write!(out, "<<{:?}>>", String::from_utf8_lossy(bytes)),
    }
}

fn write_table(out: &mut Formatter<'_>, table: Table<'_>, depth: usize) -> fmt::Result {
    let entries = table.iter().map(|(key, value)| (Some(key), value));
    write_list(out, entries, depth)
}

fn write_array(out: &mut Formatter<'_>, array: Array<'_>, depth: usize) -> fmt::Result {
    write_list(out, array.iter().map(|value| (None, value)), depth)
}

fn write_list<'a>(
    out: &mut Formatter<'_>,
    items: impl Iterator<Item = (Option<&'a [u8]>, Value<'a>)>,
    depth: usize,
) -> fmt::Result {
    if depth > MAX_TABLE_DEPTH {
        return out.write_str("[...]");
    }
    out.write_str("[")?;
    for (index, (key, value)) in items.enumerate() {
        if index > 0 {
            out.write_str(",")?;
        }
        write_typed(out, key, value, depth)?;
    }
    out.write_str("]")
}

fn write_typed(out: &mut Formatter<'_>, key: Option<&[u8]>, value: Value<'_>, depth: usize) -> fmt::Result {
    out.write_str("{")?;
    if let Some(key) = key {
        write_binary(out, key)?;
        out.write_str(",")?;
    }
    write!(out, "{},", value.type_name())?;
    write_term(out, value, depth)?;
    out.write_str("}")
}
