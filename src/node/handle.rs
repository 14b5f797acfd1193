//! How connections and the HTTP API reach the engine.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use dassie_storage::Store;
use tokio::sync::{mpsc, oneshot};

use super::disk::{DiskFigures, Status};
use super::driver::{Input, Reply};
use super::{NodeError, Options};
use crate::engine::io::{Batch, ConnectionId, Output, Peer};
use crate::engine::job::JobResult;
use crate::engine::refusal::{Code, Refusal};
use crate::engine::{Engine, JobKey};

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the broker is stopping")]
pub struct Stopped;

/// The channel itself has no bound. Each batch in it is charged to its connection until the engine is done with it.
#[derive(Clone)]
pub struct Handle {
    inputs: mpsc::UnboundedSender<Input>,
    status: Arc<Status>,
    connections_made: Arc<AtomicU64>,
    /// Weak, so that the store closes with the node.
    store: Weak<Store>,
    options: Arc<Options>,
}

impl Handle {
    pub(super) fn new(
        inputs: mpsc::UnboundedSender<Input>,
        status: Arc<Status>,
        store: Weak<Store>,
        options: Options,
    ) -> Self {
        Self { inputs, status, connections_made: Arc::default(), store, options: Arc::new(options) }
    }

    /// An input that comes after the engine has stopped is dropped, and its sender finds its own channel closed.
    pub(super) fn send(&self, input: Input) {
        let _ = self.inputs.send(input);
    }

    pub async fn open(&self, peer: Peer) -> Result<(Session, mpsc::UnboundedReceiver<Vec<Output>>), Refusal> {
        let id = ConnectionId(self.connections_made.fetch_add(1, Ordering::Relaxed));
        let session = Session { id, inputs: self.inputs.clone() };
        let ((outputs, receiver), (verdict, awaited)) = (mpsc::unbounded_channel(), oneshot::channel());
        self.send(Input::Connect { id, peer: Box::new(peer), outputs, verdict });
        awaited.await.unwrap_or_else(|_| Err(Code::ConnectionForced.because(Stopped)))?;
        Ok((session, receiver))
    }

    /// Runs `call` in the engine's task. The result comes once all that it changed or saw is durable.
    /// Messages wait while it runs, so it must be brief.
    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (result, awaited) = oneshot::channel();
        self.send(Input::Call(Box::new(move |engine| {
            let value = call(engine);
            Reply::WhenDurable(Box::new(move || drop(result.send(value))))
        })));
        awaited.await.map_err(|_| Stopped)
    }

    /// Looks at the engine without waiting for the disk, and so may see what a crash would take back.
    pub async fn peek<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (result, awaited) = oneshot::channel();
        self.send(Input::Call(Box::new(move |engine| {
            drop(result.send(look(engine)));
            Reply::Sent
        })));
        awaited.await.map_err(|_| Stopped)
    }

    /// Runs the job that `start` starts. The result comes once all that it did is durable.
    pub async fn job<E: Send + 'static>(
        &self,
        start: impl FnOnce(&mut Engine) -> Result<JobKey, E> + Send + 'static,
    ) -> Result<Result<JobResult, E>, Stopped> {
        let (result, awaited) = oneshot::channel();
        self.send(Input::Call(Box::new(move |engine| match start(engine) {
            Ok(job) => Reply::AfterJob(job, Box::new(move |outcome| drop(result.send(Ok(outcome))))),
            Err(error) => Reply::WhenDurable(Box::new(move || drop(result.send(Err(error))))),
        })));
        awaited.await.map_err(|_| Stopped)
    }

    /// Why the broker cannot take messages, if it cannot.
    pub fn health(&self) -> Result<(), String> {
        if self.inputs.is_closed() { Err(Stopped.to_string()) } else { self.status.health() }
    }

    /// The share of the memory budget for what has been read from sockets.
    pub fn intake_bytes(&self) -> usize {
        self.options.memory_limit as usize / 5
    }

    pub fn memory_limit(&self) -> u64 {
        self.options.memory_limit
    }

    pub fn data_dir(&self) -> &Path {
        &self.options.data_dir
    }

    pub fn disk(&self) -> DiskFigures {
        self.status.figures().clone()
    }

    /// Copies all that has been confirmed into a new data directory.
    pub async fn checkpoint(&self, directory: PathBuf) -> Result<(), NodeError> {
        let store = self.store.upgrade().ok_or(NodeError::Stopped)?;
        Ok(tokio::task::spawn_blocking(move || store.checkpoint(&directory))
            .await
            .map_err(|_| NodeError::Stopped)??)
    }
}

/// One connection's line to the engine. Dropping it says that the socket is gone.
pub struct Session {
    id: ConnectionId,
    inputs: mpsc::UnboundedSender<Input>,
}

impl Session {
    pub fn send(&self, batch: Batch) {
        let _ = self.inputs.send(Input::Commands(self.id, batch));
    }

    /// Outputs of this total weight are now the kernel's.
    pub fn written(&self, weight: usize) {
        let _ = self.inputs.send(Input::Written(self.id, weight));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.inputs.send(Input::Disconnect(self.id));
    }
}
