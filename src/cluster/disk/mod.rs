//! What a member keeps: the log, which is synced, and the state, which is rebuilt from it after a crash.

mod damage;
mod log;
mod machine;
mod state;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;

use dassie_storage::{Answer, Key, Options, Read, Store, StoreError, record};
use minicbor::Decode;

use self::damage::Damage;
pub use self::damage::is_damage;
pub use self::log::{Identity, Log};
pub use self::machine::{Machine, Snapshot};
pub use self::state::State;

/// Opens both, within `memory_bytes` together.
pub fn open(data_dir: &Path, memory_bytes: usize) -> Result<(Log, Arc<State>), StoreError> {
    let damage = Damage::recall(data_dir)?;
    let state = State::open(data_dir, Options { memory_bytes: memory_bytes / 8 * 5 }, damage.clone())?;
    let log = Log::open(&Store::log_dir(data_dir), memory_bytes / 8 * 3, damage)?;
    if log.purged().map(|purged| purged.index) > state.applied().position.map(|applied| applied.index) {
        return Err(damaged(data_dir, "its database is missing, or older than its log"));
    }
    Ok((log, Arc::new(state)))
}

/// Runs a call to a store away from the runtime.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(io::Error::other)
}

fn damaged(path: &Path, cause: &str) -> StoreError {
    StoreError::Damaged { path: path.into(), cause: cause.into() }
}

/// The record under `key`, or the default if there is none.
fn read_record<T>(store: &Store, path: &Path, key: Key) -> Result<T, StoreError>
where
    T: Default + for<'a> Decode<'a, ()>,
{
    match &store.read(Read::Values { keys: vec![key], max_bytes: usize::MAX })? {
        Answer::Values { values, .. } if let Some(Some(value)) = values.first() => record::decode(value)
            .ok_or_else(|| damaged(path, "the record of its place in the cluster cannot be decoded")),
        _ => Ok(T::default()),
    }
}
