//! The clients that other nodes of a cluster pass to this one.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::cluster::{Arrivals, Protocol};
use crate::net::{self, Stopping};
use crate::{amqp, http};

pub async fn serve(mut arrivals: Arrivals, amqp: Arc<amqp::Server>, http: http::Server, stopping: Stopping) {
    let (mut tasks, mut stopped) = (JoinSet::new(), std::pin::pin!(stopping.wait()));
    loop {
        tokio::select! {
            () = &mut stopped => break,
            Some(_) = tasks.join_next() => {}
            Some((client, link)) = arrivals.recv() => drop(match client.protocol {
                Protocol::Amqp => tasks.spawn(amqp.clone().serve_relayed(link, client)),
                Protocol::Http => tasks.spawn(http.clone().serve_relayed(link, client)),
            }),
        }
    }
    drop(arrivals);
    net::wind_up(tasks).await;
}
