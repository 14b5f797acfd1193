//! A light AMQP 0-9-1 load generator that also checks what it receives.
//!
//! Build: `rustc -O --edition 2024 main.rs`. Arguments are `key=value` (see [`plan::Plan`]).
//! It talks to 127.0.0.1 only, stops by itself, and prints one JSON line.
//! It fails when a message is lost, repeated, reordered, changed or early.

mod broker;
mod consumer;
mod link;
mod nuisance;
mod plan;
mod publisher;
mod run;
mod template;
mod topology;

use std::time::Instant;

use link::Link;
use plan::{Mode, Plan};

/// Does one job, and reports its time and how much the broker grew while its result was held.
fn cost_of<Held>(plan: &Plan, job: impl FnOnce(&Plan) -> Held) {
    let (began, before) = (Instant::now(), broker::memory_kib(plan.pid));
    let _held = job(plan);
    let grown = broker::memory_kib(plan.pid).saturating_sub(before);
    println!(r#"{{"seconds": {:.3}, "grown_kib": {grown}}}"#, began.elapsed().as_secs_f64());
}

fn main() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("load: {panic}");
        std::process::exit(1);
    }));
    let plan = Plan::from_args();
    match plan.mode {
        Mode::Flow | Mode::Fill | Mode::Drain | Mode::Requeue => run::measure(plan),
        Mode::Declare => cost_of(&plan, topology::declare),
        Mode::Purge => cost_of(&plan, topology::purge),
        Mode::Idle => cost_of(&plan, |plan| Vec::from_iter((0..plan.count).map(|_| Link::idle(plan.port)))),
        Mode::Flood => cost_of(&plan, nuisance::flood),
        Mode::Stall => cost_of(&plan, nuisance::stall),
        Mode::Garbage => cost_of(&plan, nuisance::garbage),
    }
}
