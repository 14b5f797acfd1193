//! Times the store's hot paths on the disk that holds `TMPDIR`.
//!
//! `cargo bench -p dassie-storage -- [flow] [large] [latency] [backlog] [queues] [index] [MiB of memory]`

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use bytes::Bytes;
use dassie_storage::catalog::{Contents, Entry};
use dassie_storage::{
    Answer, Body, Change, Commit, Id, Key, LaneId, Message, Options, Owner, Read, Store, UnixMillis, record,
};
use rustix::time::{ClockId, clock_gettime};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

type Scenario = fn(&Path, Options);

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let memory_mib: usize = arguments.iter().find_map(|argument| argument.parse().ok()).unwrap_or(40);
    let scenarios: [(&str, Scenario); 6] = [
        ("flow", |dir, options| flow("3 runs of 64 KiB", dir, options, 64 * KIB, 3, 5000)),
        ("large", |dir, options| flow("1 run of 4 MiB", dir, options, 4 * MIB, 1, 250)),
        ("latency", |dir, options| flow("1 run of 300 bytes", dir, options, 300, 1, 20_000)),
        ("backlog", |dir, options| backlog(dir, options, 1)),
        ("queues", |dir, options| backlog(dir, options, 32)),
        ("index", index),
    ];
    let is_named = |name: &str| arguments.iter().any(|argument| argument == name);
    let runs_all = !scenarios.iter().any(|(name, _)| is_named(name));
    for (_, scenario) in scenarios.iter().filter(|(name, _)| runs_all || is_named(name)) {
        scenario(tempfile::tempdir().unwrap().path(), Options { memory_bytes: memory_mib * MIB });
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory {} with a budget of {memory_mib} MiB", peak.trim());
    }
}

/// Each write adds runs and deletes those of two writes before, as when consumers keep up.
fn flow(name: &str, dir: &Path, options: Options, run_bytes: usize, runs: u64, writes: u64) {
    let (store, records) = (Store::open(dir, options).unwrap(), run(run_bytes));
    measure(name, writes, run_bytes * runs as usize, |round| {
        let keys = |round: u64| (round * runs..(round + 1) * runs).map(|last| Key::run(lane(0), true, last));
        let puts = keys(round).map(|key| Change::Put(key, records.clone()));
        write(&store, puts.chain(round.checked_sub(2).into_iter().flat_map(keys).map(Change::DeleteOnce)));
    });
}

/// Fills 3 GB, restarts, drains, and waits for the space.
fn backlog(dir: &Path, options: Options, queues: u64) {
    const WRITES: u64 = 12_000;
    let (store, records) = (Store::open(dir, options).unwrap(), run(64 * KIB));
    let keys = |round: u64| (round * 4..round * 4 + 4).map(move |last| Key::run(lane(round % queues), true, last));
    measure(&format!("fill {queues} queues"), WRITES, 256 * KIB, |round| {
        write(&store, keys(round).map(|key| Change::Put(key, records.clone())));
    });
    drop(store);
    let (full, began) = (disk_bytes(dir), Instant::now());
    let store = Store::open(dir, options).unwrap();
    println!("restart with {} MB: {:.0?}", full / 1_000_000, began.elapsed());
    measure("drain", WRITES, 256 * KIB, |round| {
        let read = Read::Runs { lane: lane(round % queues), from: round * 4, to: WRITES * 4, max_bytes: 256 * KIB };
        assert!(matches!(store.read(read), Ok(Answer::Runs { runs, .. }) if runs.len() == 4));
        write(&store, keys(round).map(Change::DeleteOnce));
    });
    let began = Instant::now();
    while disk_bytes(dir) > full / 1000 && began.elapsed() < Duration::from_secs(60) {
        thread::sleep(Duration::from_millis(100));
    }
    println!("{} kB left after {:.1?}", disk_bytes(dir) / 1000, began.elapsed());
}

/// Stores ten million random keys, then looks up absent ones, a thousand at a time.
fn index(dir: &Path, options: Options) {
    let (store, mut dice) = (Store::open(dir, options).unwrap(), fastrand::Rng::with_seed(1));
    let seen = record::encode_until(UnixMillis::NEVER, &record::Seen);
    let mut keys = || -> Vec<_> {
        (0..1000).map(|_| Key::seen(Owner { id: Id(1), durable: true }, &dice.u128(..).to_be_bytes())).collect()
    };
    measure("put 1000 keys", 10_000, 0, |_| {
        write(&store, keys().into_iter().map(|key| Change::Put(key, seen.clone())))
    });
    measure("miss 1000 keys", 2000, 0, |_| drop(store.read(Read::Values { keys: keys(), max_bytes: MIB }).unwrap()));
    drop(store);
    let began = Instant::now();
    let _store = Store::open(dir, options).unwrap();
    println!("restart: {:.0?}", began.elapsed());
}

fn measure(name: &str, rounds: u64, round_bytes: usize, mut round: impl FnMut(u64)) {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let (began, cpu_before) = (Instant::now(), cpu());
    let mut times = Vec::new();
    for number in 0..rounds {
        let began = Instant::now();
        round(number);
        times.push(began.elapsed());
    }
    let (elapsed, cpu) = (began.elapsed(), (cpu() - cpu_before) / rounds as u32);
    times.sort();
    let [median, p99, worst] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    print!("{name}: median {median:.1?}, p99 {p99:.1?}, worst {worst:.1?}, CPU {cpu:.1?} each");
    match round_bytes {
        0 => println!(),
        bytes => println!(", {:.0} MB/s", bytes as f64 * rounds as f64 / elapsed.as_secs_f64() / 1e6),
    }
}

fn write(store: &Store, changes: impl Iterator<Item = Change>) {
    let contents = Entry::Contents(Contents::default()).put();
    store.write(&[Commit { changes: changes.chain([contents]).collect(), ..Commit::default() }], true).unwrap();
}

fn lane(queue: u64) -> LaneId {
    LaneId { queue: Id(queue), number: 0 }
}

fn run(bytes: usize) -> Bytes {
    let body: Vec<_> = (0..bytes).map(|_| fastrand::u8(..)).collect();
    Message { body: Body::Inline(&body), ..Message::default() }.to_vec().into()
}

fn disk_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
