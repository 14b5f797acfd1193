//! The web page: static files inside the binary. All that it shows and does goes through the HTTP API.
//!
//! The files need no login. The page sends the user's credentials itself with each API request, so the
//! browser holds nothing that it would attach to a request from another site.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, no framing, and no string is ever parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const SVG: &str = "image/svg+xml";

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        (concat!("/assets/", $name), $media_type, include_str!(concat!("assets/", $name)))
    };
}

/// The path, media type and content of each file.
const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("index.html")),
    asset!("icon.svg", SVG),
    asset!("base.css", CSS),
    asset!("parts.css", CSS),
    asset!("api.js", SCRIPT),
    asset!("app.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("dialog.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("json.js", SCRIPT),
    asset!("keys.js", SCRIPT),
    asset!("listing.js", SCRIPT),
    asset!("messages.js", SCRIPT),
    asset!("table.js", SCRIPT),
    asset!("targets.js", SCRIPT),
    asset!("traffic.js", SCRIPT),
    asset!("pages/clients.js", SCRIPT),
    asset!("pages/dead-letters.js", SCRIPT),
    asset!("pages/overview.js", SCRIPT),
    asset!("pages/queue.js", SCRIPT),
    asset!("pages/queues.js", SCRIPT),
];

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, content)| {
        router.route(path, get(move || async move { (headers(media_type), content) }))
    })
}

fn headers(media_type: &'static str) -> [(HeaderName, &'static str); 6] {
    [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        // After an upgrade, old and new scripts must not meet.
        (CACHE_CONTROL, "no-cache"),
    ]
}
