//! Runs the engine: gives it the clock, its inputs and the store, and carries its outputs away.
//!
//! The engine is a task on the runtime that serves the connections, so that on a small machine a
//! message changes threads only to reach the disk. No RocksDB call is made on that runtime.

mod allocator;
mod disk;
mod driver;
mod handle;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use dassie_storage::{Store, StoreError, UnixMillis};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use self::disk::Disk;
pub use self::disk::DiskFigures;
use self::driver::{Driver, Input};
pub use self::handle::{Handle, Session, Stopped};
use crate::engine::memory::Limits;
use crate::engine::{Engine, RecoveryError};

pub struct Options {
    pub data_dir: PathBuf,
    pub memory_limit: u64,
    pub disk_free_limit: u64,
    pub max_message_size: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot recover from {}: {source}", directory.display())]
    Recovery { directory: PathBuf, source: RecoveryError },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error("the engine has stopped")]
    Stopped,
}

pub struct Node {
    handle: Handle,
    /// `None` once its failure has been reported.
    driver: Option<JoinHandle<Result<(), NodeError>>>,
}

impl Node {
    /// Opens the store and starts the engine. Must be called inside a runtime.
    pub fn start(options: Options) -> Result<Self, NodeError> {
        let memory_bytes = usize::try_from(options.memory_limit).unwrap_or(usize::MAX);
        allocator::fit_to(memory_bytes);
        let store =
            Arc::new(Store::open(&options.data_dir, dassie_storage::Options { memory_bytes: memory_bytes / 4 })?);
        let limits = Limits::within(memory_bytes, options.max_message_size as usize);
        let engine = Engine::recover(limits, fastrand::u64(..), now(), store.catalog()?)
            .map_err(|source| NodeError::Recovery { directory: options.data_dir.clone(), source })?;
        let (inputs, inbox) = mpsc::unbounded_channel();
        let disk = Disk::start(store.clone(), options.disk_free_limit, &inputs)?;
        let handle = Handle::new(inputs, disk.status(), Arc::downgrade(&store), options);
        let driver = tokio::spawn(Driver::new(engine, disk).run(inbox));
        Ok(Self { handle, driver: Some(driver) })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Completes when a write or a read has failed. Nothing is confirmed after that.
    pub async fn failed(&mut self) -> NodeError {
        self.finished().await.err().unwrap_or(NodeError::Stopped)
    }

    async fn finished(&mut self) -> Result<(), NodeError> {
        let driver = self.driver.as_mut().ok_or(NodeError::Stopped)?;
        let outcome = driver.await.unwrap_or(Err(NodeError::Stopped));
        self.driver = None;
        outcome
    }

    /// Closes every client with 320, and refuses new ones.
    pub fn begin_shutdown(&self) {
        self.handle.send(Input::ShutDown);
    }

    /// Writes what is left, and closes the store.
    pub async fn stop(mut self) -> Result<(), NodeError> {
        self.handle.send(Input::Stop);
        self.finished().await
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.handle.send(Input::Stop);
    }
}

fn now() -> UnixMillis {
    UnixMillis(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}
