//! Reading the keys of a JSON object, or of a query string.
//!
//! Booleans and numbers may come as strings, as `rabbitmqadmin` sends them. Unknown keys are ignored.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde_json::{Map, Value};

use super::error::{Error, Result};

#[derive(Default)]
pub struct Fields(Map<String, Value>);

impl Fields {
    /// No text at all reads as an empty object.
    pub fn parse(text: &[u8]) -> Result<Self> {
        if text.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        let not_an_object = |cause| Error::bad_request(format_args!("the body is not a JSON object: {cause}"));
        serde_json::from_slice(text).map(Self).map_err(not_an_object)
    }

    fn read<'a, T>(&'a self, key: &str, what: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value
            .map(|value| read(value).ok_or_else(|| Error::bad_request(format_args!("'{key}' must be {what}"))))
            .transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn count(&self, key: &str) -> Result<Option<u64>> {
        self.read(key, "a whole number, 0 or more", |value| value.as_u64().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a number above 0", |value| {
            value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| *number > 0.0)
        })
    }
}

/// The query string.
pub struct Parameters(pub Fields);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri).map_err(Error::bad_request)?;
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        Ok(Self(Fields(given.map(|(key, value)| (key, Value::String(value))).collect())))
    }
}
