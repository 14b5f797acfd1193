//! RabbitMQ's management API, and Dassie's additions to it.

mod queues;

use axum::Router;
use axum::routing::{delete, get, post, put};

use crate::access::Access;
use crate::node::Handle;

#[derive(Clone)]
pub struct Api {
    pub node: Handle,
    pub access: Access,
}

pub fn routes(api: Api) -> Router {
    Router::new()
        .route("/api/queues/{vhost}/{name}", get(queues::show))
        .route("/api/queues/{vhost}/{name}/contents", delete(queues::purge))
        .route("/api/queues/{vhost}/{name}/peek", get(queues::peek))
        .route("/api/queues/{vhost}/{name}/redrive", post(queues::redrive))
        .route("/api/queues/{vhost}/{name}/pause", put(queues::set_paused::<true>))
        .route("/api/queues/{vhost}/{name}/resume", put(queues::set_paused::<false>))
        .with_state(api)
}
