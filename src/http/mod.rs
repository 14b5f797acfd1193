//! The HTTP interface: the management API and a health check.

mod api;
mod caller;
mod error;
mod fields;
pub mod metrics;
mod tables;
mod web;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tracing::debug;

use self::api::Api;
use self::caller::Client;
use crate::access::Access;
use crate::net::{Listener, Stopping};
use crate::node::Handle;

/// For a request's head to arrive. It also ends a connection that is idle for as long.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 * 1024;

/// What all HTTP connections share.
#[derive(Clone)]
pub struct Server {
    router: Router,
    seats: Arc<Semaphore>,
    stopping: Stopping,
}

impl Server {
    pub fn new(node: Handle, access: Access, max_connections: usize, stopping: Stopping) -> Self {
        let router = Router::new()
            .route("/healthz", get(health))
            .with_state(node.clone())
            .merge(web::router())
            .merge(metrics::router_with_login(Api { node: node.clone(), access: access.clone() }))
            .merge(api::routes(Api { node, access }));
        Self { router, seats: Arc::new(Semaphore::new(max_connections)), stopping }
    }

    pub async fn serve(self, listener: Listener) {
        let admit = |stream, client| {
            let seat = self.seats.clone().try_acquire_owned().ok()?;
            let server = self.clone();
            Some(async move {
                if let Err(error) = server.converse(stream, client).await {
                    debug!(%client, "HTTP connection ended: {error}");
                }
                drop(seat);
            })
        };
        listener.serve(self.stopping.clone(), admit).await;
    }

    // `axum::serve` would wait for a silent client for ever.
    async fn converse(self, stream: TcpStream, client: SocketAddr) -> hyper::Result<()> {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        let service = TowerToHyperService::new(self.router.layer(Extension(Client(client))));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            outcome = connection.as_mut() => return outcome,
            () = self.stopping.wait() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }
}

async fn health(State(node): State<Handle>) -> (StatusCode, Json<Value>) {
    match node.health() {
        Ok(()) => (StatusCode::OK, Json(json!({ "status": "ok" }))),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "failed", "reason": reason }))),
    }
}
