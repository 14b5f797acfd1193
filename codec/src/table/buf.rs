//! Building tables and arrays.

use amq_protocol::types::FieldTable;
use amq_protocol::types::generation::gen_field_table;
use bytes::BufMut;

use super::value::tag;
use super::{Array, Table, Value};
use crate::EncodeError;
use crate::wire::{LONG_PREFIX_BYTES, put_long_bytes, put_short_bytes};

/// A value to write into a table or array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    /// A boolean.
    Bool(bool),
    /// A signed 64-bit integer, with the tag `l`.
    Long(i64),
    /// A 64-bit float.
    Double(f64),
    /// Seconds since 1970.
    Timestamp(u64),
    /// A long string.
    Text(&'a [u8]),
    /// A nested table.
    Table(Table<'a>),
    /// An array.
    Array(Array<'a>),
    /// No value.
    Void,
    /// A value read elsewhere, copied byte for byte.
    Raw(Value<'a>),
}

impl Field<'_> {
    pub(crate) fn put_as_entry(self, out: &mut Vec<u8>, key: &[u8]) {
        put_short_bytes(out, key);
        self.put(out);
    }

    fn put(self, out: &mut Vec<u8>) {
        out.push(self.tag());
        match self {
            Self::Bool(boolean) => out.push(boolean.into()),
            Self::Long(integer) => out.put_i64(integer),
            Self::Double(float) => out.put_f64(float),
            Self::Timestamp(seconds) => out.put_u64(seconds),
            Self::Text(bytes) | Self::Table(Table(bytes)) | Self::Array(Array(bytes)) => {
                put_long_bytes(out, bytes);
            }
            Self::Void => {}
            Self::Raw(value) => out.extend_from_slice(value.payload()),
        }
    }

    fn tag(self) -> u8 {
        match self {
            Self::Bool(_) => tag::BOOL,
            Self::Long(_) => tag::I64,
            Self::Double(_) => tag::DOUBLE,
            Self::Timestamp(_) => tag::TIMESTAMP,
            Self::Text(_) => tag::TEXT,
            Self::Table(_) => tag::TABLE,
            Self::Array(_) => tag::ARRAY,
            Self::Void => tag::VOID,
            Self::Raw(value) => value.tag(),
        }
    }
}

/// An owned [`Table`]. It compares, sorts and hashes by its bytes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    /// An empty table. Does not allocate.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// For entries that were validated before: see [`Table::trusted`].
    pub const fn trusted(entries: Vec<u8>) -> Self {
        Self(entries)
    }

    /// Encodes a table of `amq-protocol`, whose keys are sorted.
    pub fn encode(table: &FieldTable) -> Result<Self, EncodeError> {
        let encoded = gen_field_table(table)(Vec::new().into());
        let mut entries = encoded.map_err(EncodeError::from_library)?.write;
        entries.drain(..LONG_PREFIX_BYTES);
        Ok(Self(entries))
    }

    /// The table, to read.
    #[inline]
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }

    /// Appends an entry, even if the key is there already. A key is cut to 255 bytes.
    pub fn push(&mut self, key: impl AsRef<[u8]>, field: Field<'_>) -> &mut Self {
        field.put_as_entry(&mut self.0, key.as_ref());
        self
    }
}

/// An owned [`Array`].
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    /// An empty array. Does not allocate.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Appends a value.
    pub fn push(&mut self, field: Field<'_>) -> &mut Self {
        field.put(&mut self.0);
        self
    }

    /// The array, to read.
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}
