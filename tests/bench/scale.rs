//! `cargo bench --bench scale [-- NAME…]` prints the figures of docs/performance.md. It asserts no speed.
//!
//! *Delay* is from a batch's last entry passing in the catalog until Nomad has the verdict, less the soak.

mod adoption;
mod fake_nomad;
mod fleet;
mod gauge;
#[allow(dead_code, reason = "the benchmarks need only a part of it")]
#[path = "../e2e/support/job.rs"]
mod job;
mod program;
mod real;

use std::env;

use anyhow::Result;

type Benchmark = fn() -> Result<()>;

fn main() -> Result<()> {
    let chosen: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let all: [(&str, Benchmark); 12] = [
        ("one", real::one),
        ("held", real::held),
        ("speed", real::speed),
        ("requests", real::requests),
        ("lint", real::lint),
        ("pause", adoption::pause),
        ("fleet-1000", || fleet::rollouts(1000)),
        ("fleet-10000", || fleet::rollouts(10_000)),
        ("watched-1000", || fleet::watched(1000)),
        ("steps", fleet::steps),
        ("large", fleet::large),
        ("audit", fleet::audit),
    ];
    for (name, benchmark) in
        all.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("{name}:");
        benchmark()?;
    }
    Ok(())
}
