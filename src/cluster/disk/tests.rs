use bytes::Bytes;
use dassie_storage::{Change, Family};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tempfile::TempDir;

use super::*;
use crate::cluster::format::{Position, split_changes};
use crate::cluster::types::{Command, Entry, Types};

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let (log, state) = open(directory.path(), 0).unwrap();
        Ok((directory, log, Machine(state)))
    }
}

fn entry(index: u64, command: Command) -> Entry {
    Entry { log_id: Position { term: 1, leader: 1, index }.into(), payload: EntryPayload::Normal(command) }
}

fn put(family: Family, value: &'static str) -> Change {
    Change::Put(Key::new(family, b"key"), Bytes::from(value))
}

fn commit(reign: u64, number: u64, value: &'static str) -> Command {
    Command::Commit { reign, number, changes: split_changes([put(Family::Shelf, value)].iter()).0.unwrap() }
}

fn value(state: &State, family: Family) -> Option<Bytes> {
    let read = Read::Values { keys: vec![Key::new(family, b"key")], max_bytes: usize::MAX };
    let Answer::Values { mut values, .. } = state.with_store(|store| store.read(read)).unwrap() else { panic!() };
    values.remove(0)
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}

#[test]
fn a_commit_out_of_sequence_or_of_an_earlier_reign_is_void() {
    let directory = TempDir::new().unwrap();
    let (_, state) = open(directory.path(), 0).unwrap();
    let commands = [
        Command::Begin,
        commit(1, 1, "kept"),
        commit(1, 3, "early"),
        commit(1, 1, "again"),
        Command::Begin,
        commit(1, 2, "late"),
    ];
    let entries: Vec<_> = (1..).zip(commands).map(|(index, command)| entry(index, command)).collect();
    assert_eq!(state.apply(&entries).unwrap(), [true, true, false, false, true, false]);
    assert_eq!(value(&state, Family::Shelf).unwrap(), "kept");
}

#[test]
fn forgetting_the_scratch_keeps_what_was_applied() {
    let directory = TempDir::new().unwrap();
    let (_, state) = open(directory.path(), 0).unwrap();
    state.apply(&[entry(1, Command::Begin), entry(2, commit(1, 1, "durable"))]).unwrap();
    state.write_scratch(vec![put(Family::Scratch, "transient")], || true).unwrap();
    assert_eq!(value(&state, Family::Scratch).unwrap(), "transient");
    state.forget_scratch().unwrap();
    state.write_scratch(vec![put(Family::Scratch, "of a deposed engine")], || false).unwrap();
    assert_eq!(value(&state, Family::Scratch), None);
    assert_eq!(value(&state, Family::Shelf).unwrap(), "durable");
}

#[tokio::test]
async fn a_log_opens_as_it_was_left() {
    let directory = TempDir::new().unwrap();
    let entries: Vec<_> = (0..6).map(|index| entry(index, Command::Begin)).collect();
    let mut log = Log::open(directory.path(), 1 << 20).unwrap();
    log.blocking_append(entries.clone()).await.unwrap();
    log.purge(entries[1].log_id).await.unwrap();
    log.truncate_after(Some(entries[3].log_id)).await.unwrap();
    drop(log);
    let found = Log::open(directory.path(), 1 << 20).unwrap().try_get_log_entries(..).await.unwrap();
    assert_eq!(found.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>(), [2, 3]);
}

#[tokio::test]
async fn a_state_that_is_older_than_its_log_is_refused() {
    let directory = TempDir::new().unwrap();
    let (mut log, state) = open(directory.path(), 0).unwrap();
    log.purge(entry(5, Command::Begin).log_id).await.unwrap();
    drop((log, state));
    assert!(matches!(open(directory.path(), 0), Err(StoreError::Damaged { .. })));
}
