//! What routing and the engine cost for one message, with no socket and no disk: `scripts/cargo bench --bench micro`.

// The engine is private to the library, so it is compiled here a second time.
#[allow(unused, reason = "the benchmarks use a part of it")]
#[path = "../../src/engine/mod.rs"]
mod engine;
mod round_trip;
mod routing;

#[global_allocator]
static ALLOCATOR: divan::AllocProfiler = divan::AllocProfiler::system();

fn main() {
    divan::main();
}
