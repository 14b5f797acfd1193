//! A directory of links to a damaged database, with a `CURRENT` and a manifest of its own.
//!
//! One table that does not open makes every read of its column fail. Here the manifest can be told
//! that the table is gone, while the database itself stays as it is.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rocksdb::LiveFile;
use tempfile::TempDir;

use super::Report;
use crate::store::database::{Access, Column, Database};
use crate::store::error::{Context, Result, StoreError};
use crate::store::tuning::Budget;
use crate::store::{blob_files, directory, recovery};

const BLOCK_BYTES: usize = 32 << 10;
/// RocksDB's numbers for a whole record, and for two fields of an edit.
const FULL_RECORD: u8 = 1;
const DELETED_FILE: u64 = 6;
const COLUMN_FAMILY: u64 = 200;

pub(super) struct StandIn {
    links: TempDir,
    original: PathBuf,
    manifest: PathBuf,
}

impl StandIn {
    pub fn new(original: &Path, report: &mut Report) -> Result<Self> {
        let files = directory::list(&std::path::absolute(original).context("read", original)?)?;
        let names = || files.iter().filter_map(|file| Some((file, file.file_name()?.to_str()?)));
        let newest = names().map(|(_, name)| name.to_owned()).rfind(|name| name.starts_with("MANIFEST-"));
        let name = recovery::manifest(original).map_err(|error| report.add(error)).ok().or(newest);
        let name = name.ok_or_else(|| StoreError::damaged(original, "no MANIFEST file is left"))?;

        let links = tempfile::tempdir().context("write to", &std::env::temp_dir())?;
        let path = links.path();
        for (file, link) in names().filter(|(_, link)| *link != "CURRENT" && *link != name) {
            symlink(file, path.join(link)).context("write to", path)?;
        }
        let manifest = path.join(&name);
        let edits = fs::read(original.join(&name)).context("read", &original.join(&name))?;
        fs::write(&manifest, edits).context("write to", path)?;
        fs::write(path.join("CURRENT"), name + "\n").context("write to", path)?;
        Ok(Self { links, original: original.into(), manifest })
    }

    pub fn open(&self, budget: &Budget) -> Result<Database> {
        recovery::inspect(self.links.path(), budget, Access::Salvage).map_err(|error| match error {
            StoreError::Damaged { cause, .. } => StoreError::damaged(&self.original, self.rename(&cause)),
            error => error,
        })
    }

    /// Opens the database again without each table that cannot be read at either end.
    pub fn without_broken_tables(
        &self,
        mut database: Database,
        budget: &Budget,
        report: &mut Report,
    ) -> Result<Database> {
        loop {
            let tables = database.db.live_files().context("inspect", &self.original)?;
            let broken: Vec<_> =
                tables.iter().filter_map(|table| Some((table, broken_column(&database, table)?))).collect();
            if broken.is_empty() {
                return Ok(database);
            }
            for (table, column) in broken {
                report.add(format!("{}{} cannot be read and is left out", self.original.display(), table.name));
                self.forget(column, table)?;
            }
            database = self.open(budget)?;
            if database.db.live_files().context("inspect", &self.original)?.len() == tables.len() {
                return Ok(database);
            }
        }
    }

    /// Appends an edit that deletes the table. It starts a block, so that it is never split.
    fn forget(&self, column: Column, table: &LiveFile) -> Result<()> {
        let number = directory::number_of(Path::new(&table.name)).unwrap_or_default();
        let mut record = vec![FULL_RECORD];
        for mut field in [COLUMN_FAMILY, column as u64, DELETED_FILE, table.level as u64, number] {
            while field >= 0x80 {
                record.push(field as u8 | 0x80);
                field >>= 7;
            }
            record.push(field as u8);
        }
        let mut edits = fs::read(&self.manifest).context("read", &self.manifest)?;
        edits.resize(edits.len().next_multiple_of(BLOCK_BYTES), 0);
        edits.extend(blob_files::masked(crc32c::crc32c(&record)));
        edits.extend((record.len() as u16 - 1).to_le_bytes());
        edits.extend(record);
        fs::write(&self.manifest, edits).context("write", &self.manifest)
    }

    /// Makes a message name the real files, and not their links.
    pub fn rename(&self, message: &str) -> String {
        message.replace(&*self.links.path().to_string_lossy(), &self.original.to_string_lossy())
    }
}

fn broken_column(database: &Database, table: &LiveFile) -> Option<Column> {
    let column = Column::ALL.into_iter().find(|column| column.name() == table.column_family_name)?;
    let fails_at = |key: &Option<Vec<u8>>| {
        let mut cursor = database.cursor(column, key.as_deref().unwrap_or_default(), &[]);
        cursor.next().is_err_and(|error| error.to_string().contains(&table.name))
    };
    (fails_at(&table.start_key) && fails_at(&table.end_key)).then_some(column)
}
