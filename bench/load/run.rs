//! One measurement: its threads, what they share, and its report.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::plan::{Mode, Plan, STAMP};
use crate::{broker, consumer, publisher, topology};

const NOISE_BYTES: usize = 1 << 22;

/// Random bytes, the same on every run.
pub fn noise(length: usize) -> Vec<u8> {
    let mut state = 0x9E37_79B9_7F4A_7C15u64;
    let next = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state as u8
    };
    std::iter::repeat_with(next).take(length).collect()
}

/// The wall clock, which a fill and a later drain agree on.
pub fn unix_nanos() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

pub struct Run {
    pub plan: Plan,
    /// Random bytes that bodies are cut from, so that compression gains nothing.
    noise: Vec<u8>,
    pub ready: Barrier,
    pub published: AtomicU64,
    pub consumed: AtomicU64,
    pub publishing_ended: AtomicBool,
    /// The longest that a publisher waited without hearing a confirm.
    pub longest_pause_us: AtomicU64,
}

impl Run {
    /// What follows the stamp in a body.
    pub fn filler(&self, sequence: u64) -> &[u8] {
        let offset = (sequence as usize).wrapping_mul(self.plan.size + 7) % NOISE_BYTES;
        &self.noise[offset..offset + self.plan.size - STAMP]
    }
}

fn finished<T>(threads: &[ScopedJoinHandle<T>]) -> bool {
    threads.iter().all(ScopedJoinHandle::is_finished)
}

pub fn measure(plan: Plan) {
    let publishers = if matches!(plan.mode, Mode::Flow | Mode::Fill) { plan.publishers } else { 0 };
    let consumers = if plan.mode == Mode::Fill { 0 } else { plan.queues };
    topology::declare(&plan);
    let run = &Run {
        noise: noise(NOISE_BYTES + plan.size),
        ready: Barrier::new(publishers + consumers + 1),
        published: AtomicU64::new(if publishers == 0 { plan.count * plan.publishers as u64 } else { 0 }),
        consumed: AtomicU64::new(0),
        publishing_ended: AtomicBool::new(false),
        longest_pause_us: AtomicU64::new(0),
        plan,
    };
    let pid = run.plan.pid;
    let mut consumed_by_second = vec![0];
    let (seconds, cpu, memory_kib, mut latencies) = std::thread::scope(|scope| {
        let publishing: Vec<_> = (0..publishers).map(|id| scope.spawn(move || publisher::publish(run, id))).collect();
        let consuming: Vec<_> = (0..consumers).map(|id| scope.spawn(move || consumer::consume(run, id))).collect();
        run.ready.wait();
        let (began, cpu_before, mut memory_kib) = (Instant::now(), broker::cpu_seconds(pid), 0);
        while !finished(&publishing) || !finished(&consuming) {
            run.publishing_ended.store(finished(&publishing), SeqCst);
            memory_kib = memory_kib.max(broker::memory_kib(pid));
            if began.elapsed().as_secs() >= consumed_by_second.len() as u64 && !finished(&publishing) {
                consumed_by_second.push(run.consumed.load(SeqCst));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let latencies: Vec<u64> = consuming.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        (began.elapsed().as_secs_f64(), broker::cpu_seconds(pid) - cpu_before, memory_kib, latencies)
    });
    if run.plan.mode == Mode::Flow {
        topology::delete(&run.plan);
    }
    latencies.sort_unstable();
    let micros = |share: f64| latencies.get((latencies.len() as f64 * share) as usize).map_or(0, |nanos| nanos / 1000);
    let messages = (run.published.load(SeqCst) * run.plan.copies()) as f64;
    let slowest_second = consumed_by_second.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0);
    let figures = [
        format!(r#""messages": {messages}"#),
        format!(r#""per_second": {:.0}"#, messages / seconds),
        format!(r#""slowest_second": {slowest_second}"#),
        format!(r#""cpu_us_per_message": {:.2}"#, cpu * 1e6 / messages),
        format!(r#""memory_mib": {}"#, memory_kib / 1024),
        format!(r#""p50_us": {}"#, micros(0.5)),
        format!(r#""p99_us": {}"#, micros(0.99)),
        format!(r#""longest_pause_us": {}"#, run.longest_pause_us.load(SeqCst)),
    ];
    println!("{{{}}}", figures.join(", "));
}
