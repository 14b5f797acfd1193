//! Who makes a request.

use std::net::SocketAddr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::api::Api;
use super::error::{Error, Result};
use crate::access::Credentials;

/// Where a request comes from.
#[derive(Clone, Copy)]
pub struct Client(pub SocketAddr);

/// A user who has given the right password.
pub struct Caller;

impl FromRequestParts<Api> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self> {
        let refused = || Error::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized");
        let (credentials, Client(address)) = credentials(parts).zip(parts.extensions.get()).ok_or_else(refused)?;
        api.access.authenticate(&credentials, address.ip()).await.map_err(|_| refused())?;
        Ok(Self)
    }
}

fn credentials(parts: &Parts) -> Option<Credentials> {
    let (scheme, encoded) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = decoded.iter().position(|byte| *byte == b':')?;
    Some(Credentials {
        user: str::from_utf8(&decoded[..colon]).ok()?.to_owned(),
        password: decoded[colon + 1..].to_vec(),
    })
}
