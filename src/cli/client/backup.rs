//! `dassie backup`
//!
//! The copy gets its name only once it is whole, verified and synced.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use tar::{Archive, EntryType};

use super::api::route;
use super::{Action, Fallible, Remote, output};
use crate::cli::Outcome;

/// The data holds messages and password hashes.
const OWNER_ONLY: u32 = 0o700;

#[derive(Args)]
pub struct Backup {
    /// The directory to create
    #[arg(value_name = "NEW_DIR")]
    directory: PathBuf,
}

impl Action for Backup {
    fn run(self, remote: &mut Remote) -> Outcome {
        let name = self.directory.display().to_string();
        let bytes = self.take(remote).map_err(|cause| format!("no backup was made in {name}: {cause}"))?;
        remote.report(&format!("Backed up {} to {name}.", ByteSize(bytes)), &json!({"directory": name, "bytes": bytes}))
    }
}

impl Backup {
    fn take(&self, remote: &Remote) -> Fallible<u64> {
        if self.directory.symlink_metadata().is_ok() {
            return Err("it already exists".into());
        }
        let parent = parent_of(&self.directory);
        let mut partial = tempfile::Builder::new()
            .prefix("dassie-backup-partial-")
            .permissions(Permissions::from_mode(OWNER_ONLY))
            .tempdir_in(parent)?;

        let counter = output::progress("{spinner} Copying {bytes} at {bytes_per_sec}", 0);
        let bytes = unpack(counter.wrap_read(remote.api.download(&route(["backup"]))?), partial.path())?;
        drop(counter);

        let _spinner = output::spinner("Verifying");
        let report = dassie_storage::check(partial.path())?;
        if let Some(problem) = report.problems.first() {
            return Err(format!("the copy is damaged: {problem}").into());
        }
        fs::rename(partial.path(), &self.directory)?;
        partial.disable_cleanup(true);
        sync(parent)?;
        Ok(bytes)
    }
}

pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Writes and syncs an archive's files, and returns their size. It takes no links and no path that leaves `root`.
fn unpack(stream: impl Read, root: &Path) -> Fallible<u64> {
    let mut archive = Archive::new(stream);
    let mut directories = BTreeSet::from([root.to_owned()]);
    let mut bytes = 0;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let stays_inside = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !stays_inside || !matches!(kind, EntryType::Regular | EntryType::Directory) {
            return Err(format!("the archive's '{}' is no file of a data directory", name.display()).into());
        }
        let path = root.join(&name);
        let directory = if kind.is_dir() { &path } else { parent_of(&path) };
        fs::create_dir_all(directory)?;
        directories.extend(directory.ancestors().take_while(|above| above.starts_with(root)).map(Path::to_owned));
        if kind.is_file() {
            let mut file = File::create_new(&path)?;
            if io::copy(&mut entry, &mut file)? != entry.size() {
                return Err(format!("the archive ends inside '{}'", name.display()).into());
            }
            file.sync_all()?;
            bytes += entry.size();
        }
    }
    // The reader stops at the first of the two zero blocks that end an archive, but also at a bare end of input.
    if io::copy(&mut archive.into_inner(), &mut io::sink())? == 0 {
        return Err("the archive is cut short".into());
    }
    directories.iter().try_for_each(|directory| sync(directory))?;
    Ok(bytes)
}
