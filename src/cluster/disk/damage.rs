//! Damage that shows only while a node runs.
//!
//! A start reads just a sample of the data. Without a note of what was found, a restarted node would
//! vote and lead again, and pass for a whole copy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dassie_storage::{Store, StoreError};
use tracing::warn;

pub struct Damage {
    note: PathBuf,
    found: OnceLock<StoreError>,
}

impl Damage {
    /// Fails if an earlier process has found any.
    pub fn recall(data_dir: &Path) -> Result<Arc<Self>, StoreError> {
        let note = Store::log_dir(data_dir).join("DAMAGED");
        match fs::read_to_string(&note) {
            Ok(finding) => {
                let cause = format!("empty it, so that the node is rebuilt; {} says: {finding}", note.display());
                Err(super::damaged(data_dir, &cause))
            }
            Err(_) => Ok(Arc::new(Self { note, found: OnceLock::new() })),
        }
    }

    /// Does the work unless damage has been found, and notes any that the work finds.
    pub fn watch<T>(&self, work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        if let Some(found) = self.found.get() {
            return Err(found.clone());
        }
        work().inspect_err(|error| {
            if is_damage(error)
                && self.found.set(error.clone()).is_ok()
                && let Err(cause) = self.write_note(error)
            {
                warn!("cannot write {}: {cause}", self.note.display());
            }
        })
    }

    fn write_note(&self, finding: &StoreError) -> io::Result<()> {
        let mut file = File::create(&self.note)?;
        writeln!(file, "{finding}")?;
        file.sync_all()
    }
}

pub fn is_damage(error: &StoreError) -> bool {
    match error {
        StoreError::Damaged { .. } => true,
        // What a compaction finds is known only from RocksDB's log.
        StoreError::Failed { cause, .. } => cause.contains("Corruption"),
        _ => false,
    }
}
