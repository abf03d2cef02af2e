//! How often the analysis fails an equal version, and how often it catches a worse one. docs/analysis.md has the
//! model. A fixed threshold and a repeated z-test look at the same runs.

#[allow(dead_code)]
#[path = "../../src/analysis/evidence.rs"]
mod evidence;
#[path = "../../src/analysis/increases.rs"]
mod increases;

use std::process::ExitCode;

use evidence::{Conclusion, Counts, Evidence, Stretch};
use increases::Increases;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Poisson};

const ROLLOUTS: u64 = 10_000;
const INSTANCES: usize = 3;
const RATES: [f64; 4] = [1.0, 10.0, 100.0, 1000.0];
const SCRAPE_INTERVALS: [u64; 3] = [1, 5, 15];
const SOAK: u64 = 10;
const HISTORY: u64 = 300;
const TOLERANCE: f64 = 1.5;
const MIN_REQUESTS: f64 = 100.0;
/// The share of requests that fail during a burst.
const IN_A_BURST: f64 = 0.5;
/// For a one-sided test at 1%.
const Z: f64 = 2.326;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Errors {
    Independent,
    /// Each instance has its own, of 2 s on average.
    Bursts,
    /// Bursts of 10 s on average hit every instance.
    Shared,
}

#[derive(Clone, Copy)]
struct Row {
    errors: Errors,
    rate: f64,
    /// The shares of requests that the versions fail.
    old: f64,
    new: f64,
}

#[derive(Default)]
struct Instance {
    is_in_a_burst: bool,
    offset: u64,
    scraped_at: Option<u64>,
    unscraped: Counts,
    failed: Increases,
    total: Increases,
}

/// Which of the three failed the version, and how long the first batch took.
#[derive(Default)]
struct Outcome {
    failed: [bool; 3],
    seconds: u64,
}

struct Service {
    row: Row,
    random: SmallRng,
    interval: u64,
    now: u64,
    instances: [Instance; INSTANCES],
}

impl Service {
    /// One second, in which the first `new` instances run the new version.
    fn serve(&mut self, new: usize) {
        let Row { errors, rate, old, .. } = self.row;
        self.now += 1;
        for number in 0..INSTANCES {
            let (length, busy) = (if errors == Errors::Bursts { 2.0 } else { 10.0 }, old / IN_A_BURST);
            let is_in_a_burst = match (errors, self.instances[number].is_in_a_burst) {
                (Errors::Shared, _) if number > 0 => self.instances[0].is_in_a_burst,
                (_, true) => !self.random.random_bool(1.0 / length),
                (_, false) => self.random.random_bool(busy / (1.0 - busy) / length),
            };
            let base = match errors {
                Errors::Independent => old,
                _ => IN_A_BURST * f64::from(is_in_a_burst),
            };
            let own = if number < new { (self.row.new - old) / (1.0 - old) } else { 0.0 };
            let (share, rate) = (base + (1.0 - base) * own, rate / INSTANCES as f64);
            let mut draw = |mean: f64| Poisson::new(mean).map_or(0.0, |it| it.sample(&mut self.random));
            let (failed, instance) = (draw(rate * share), &mut self.instances[number]);
            instance.is_in_a_burst = is_in_a_burst;
            instance.unscraped += Counts { failed, total: failed + draw(rate * (1.0 - share)) };
            if (self.now + instance.offset).is_multiple_of(self.interval) {
                let counts = std::mem::take(&mut instance.unscraped);
                if let Some(before) = instance.scraped_at.replace(self.now) {
                    instance.failed.push(before as f64, self.now as f64, counts.failed);
                    instance.total.push(before as f64, self.now as f64, counts.total);
                }
            }
        }
    }

    fn start(&mut self, number: usize) {
        let (offset, is_in_a_burst) =
            (self.random.random_range(0..self.interval), self.instances[number].is_in_a_burst);
        self.instances[number] = Instance { offset, is_in_a_burst, ..Instance::default() };
    }

    /// The time that every instance has been scraped up to, and what each has served until then.
    fn take(&mut self) -> (u64, [Counts; INSTANCES]) {
        let until = self.instances.iter().filter_map(|instance| instance.scraped_at).min().unwrap_or(0);
        let take = |it: &mut Instance| Counts {
            failed: it.failed.take_until(until as f64),
            total: it.total.take_until(until as f64),
        };
        (until, self.instances.each_mut().map(take))
    }
}

fn sum(all: &[Counts]) -> Counts {
    Counts { failed: all.iter().map(|it| it.failed).sum(), total: all.iter().map(|it| it.total).sum() }
}

fn z_score(new: Counts, old: Counts) -> f64 {
    let pooled = (new.failed + old.failed) / (new.total + old.total);
    (new.failed / new.total - old.failed / old.total)
        / (pooled * (1.0 - pooled) * (1.0 / new.total + 1.0 / old.total)).sqrt()
}

/// A worse version counts as caught only in its first batch.
fn roll_out(row: Row, seed: u64) -> Outcome {
    let interval = SCRAPE_INTERVALS[seed as usize % SCRAPE_INTERVALS.len()];
    let mut service = Service {
        row,
        random: SmallRng::seed_from_u64(seed),
        interval,
        now: 0,
        instances: Default::default(),
    };
    (0..INSTANCES).for_each(|number| service.start(number));
    (0..HISTORY).for_each(|_| service.serve(0));
    let ((mut counted, history), mut outcome) = (service.take(), Outcome::default());
    let mut evidence = Evidence::new(TOLERANCE, 1, sum(&history));
    for batch in 0..if row.new > row.old { 1 } else { INSTANCES } {
        service.start(batch);
        let (start, periods, mut served) = (service.now, evidence.periods, Counts::default());
        let conclusion = loop {
            service.serve(batch + 1);
            let (until, counts) = service.take();
            let (new, old) = counts.split_at(batch + 1);
            let seconds = until.saturating_sub(std::mem::replace(&mut counted, until)) as f64;
            evidence.add(Stretch { new: sum(new), old: sum(old), seconds, scrape_interval: interval as f64 });
            served += counts[batch];
            if served.total >= MIN_REQUESTS {
                outcome.failed[1] |= served.failed / served.total > TOLERANCE * row.old;
            }
            outcome.failed[2] |=
                z_score(evidence.new, if old.is_empty() { evidence.record } else { evidence.beside }) > Z;
            match evidence.conclusion(served.total, evidence.periods - periods, MIN_REQUESTS) {
                Conclusion::NoWorse if service.now < start + SOAK => {}
                Conclusion::TooFew | Conclusion::Doubtful => {}
                conclusion => break conclusion,
            }
        };
        outcome.seconds = if batch == 0 { service.now - start } else { outcome.seconds };
        if conclusion == Conclusion::Worse {
            outcome.failed[0] = true;
            break;
        }
    }
    outcome
}

fn main() -> ExitCode {
    if std::env::args().skip(1).any(|filter| !filter.starts_with('-') && filter != "analysis") {
        return ExitCode::SUCCESS;
    }
    let mut misses = 0;
    println!(
        "| Errors | Old | New | Requests/s | Failed: analysis | threshold | z-test | First batch: median | p99 |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (old, new) in [(0.001, 0.001), (0.01, 0.01), (0.1, 0.1), (0.01, 0.2)] {
        for errors in [Errors::Independent, Errors::Bursts, Errors::Shared] {
            for rate in RATES {
                let mut outcomes: Vec<Outcome> =
                    (0..ROLLOUTS).map(|seed| roll_out(Row { errors, rate, old, new }, seed)).collect();
                outcomes.sort_by_key(|outcome| outcome.seconds);
                let [ours, threshold, z_test] = [0, 1, 2].map(|which| {
                    100.0 * outcomes.iter().filter(|outcome| outcome.failed[which]).count() as f64
                        / ROLLOUTS as f64
                });
                let [median, p99] = [50, 99].map(|percent| outcomes[outcomes.len() * percent / 100].seconds);
                let is_met = match errors {
                    _ if new > old => ours >= 99.0,
                    Errors::Independent => ours <= 1.0,
                    _ => ours <= 5.0,
                };
                misses += usize::from(!is_met);
                println!(
                    "| {errors:?} | {}% | {}% | {rate} | {ours:.2}%{} | {threshold:.1}% | {z_test:.1}% | {median} s | {p99} s |",
                    100.0 * old,
                    100.0 * new,
                    if is_met { "" } else { " MISSED" }
                );
            }
        }
    }
    println!("\n{misses} rows missed their target");
    ExitCode::from(u8::from(misses > 0))
}
