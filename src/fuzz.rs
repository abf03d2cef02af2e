//! Seeded random input for the parsers' tests, each of which has `fuzz` in its name.
//!
//! They try one seed. `FUZZ_SECONDS=180` goes on with further seeds for that long.

use std::{env, time::Instant};

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

/// Mostly these pieces, which mean something to the parser, with any character in between.
pub fn text(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece =
        prop_oneof![6 => select(pieces).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..10).prop_map(|pieces| pieces.concat())
}

/// Panics with the smallest input that makes `test` panic.
#[track_caller]
pub fn check<S: Strategy>(inputs: S, test: impl Fn(S::Value)) {
    let (start, seconds) = (Instant::now(), env::var("FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap()));
    for seed in 1.. {
        let config = Config {
            cases: 1000,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let passes = |input| {
            test(input);
            Ok(())
        };
        TestRunner::new(config)
            .run(&inputs, passes)
            .unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
        if start.elapsed().as_secs() >= seconds {
            return println!("{seed},000 inputs passed");
        }
    }
}
