//! What keeps another site from acting through a browser that has logged in here.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::Error;

pub async fn guard(request: Request, next: Next) -> Response {
    if !request.method().is_safe() && is_from_another_site(request.headers()) {
        return Error::new(StatusCode::FORBIDDEN, "forbidden", "the request comes from another site").into_response();
    }
    // A page that sends the password itself does not want the browser's dialogue.
    let is_scripted = request.headers().contains_key("x-requested-with");
    let mut response = next.run(request).await;
    let challenges = response.status() == StatusCode::UNAUTHORIZED && !is_scripted;
    let headers = response.headers_mut();
    if challenges {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Dassie\", charset=\"UTF-8\""));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Browsers send `Sec-Fetch-Site` only to HTTPS and loopback addresses. Other clients send neither header.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    !origin.zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}
