//! A plain limit, with the ages of the samples behind its value.

use super::*;
use crate::model::ages::Role;

const OLD_SAMPLES: &str = "waiting for samples that are newer than the batch";

/// An analyst of one limit from 1 to 10. Prometheus' clock is an hour ahead of ours.
struct Bench {
    analyst: Analyst,
    members: Vec<Member>,
    /// The values that the query returns, each with the instance that it names, if any.
    values: Vec<(&'static str, f64)>,
    /// The series behind those values, each with its instance and the second of its last sample (`None` if always new).
    sources: Vec<(Role, &'static str, Option<u64>)>,
    /// By how many seconds queries are evaluated in the past.
    lag: u64,
    now: u64,
}

impl Bench {
    fn new(query: &str, value: f64) -> Self {
        Self {
            analyst: analyst(
                &json!({"metric": [{"name": "m", "query": query, "min": 1, "max": 10}]}).to_string(),
            ),
            members: vec![member("old", 1), member("new", 2)],
            values: vec![("", value)],
            sources: vec![(Role::Sample(0), "", None)],
            lag: 0,
            now: 0,
        }
    }

    /// Takes a reading each second.
    fn read(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.now += 1;
            let series = |id: &str, role: Option<Role>, value: f64| Series {
                labels: [("id".into(), id.into())].into_iter().chain(role.map(Role::label)).collect(),
                samples: vec![((3600 + self.now as i64) * 1000, value)],
            };
            let age = |&(role, id, second): &(Role, &str, Option<u64>)| {
                series(
                    id,
                    Some(role),
                    second.map_or(3600 + self.now - self.lag, |second| 3600 + second) as f64,
                )
            };
            let readings = vec![
                self.sources.iter().chain([&(Role::Clock, "", None)]).map(age).collect(),
                self.values.iter().map(|(id, value)| series(id, None, *value)).collect(),
            ];
            let records = Records { own: &Baselines::new(), earlier: &Baselines::new() };
            self.analyst.take(&["g"], &self.members, &readings, records, Duration::from_secs(self.now));
        }
        self
    }

    #[track_caller]
    fn says(&mut self, id: &str, message: &str, wait: Option<Wait>) -> &mut Self {
        let finding =
            self.analyst.findings("g", &[&InstanceId(id.into())], Duration::from_secs(self.now)).remove(0);
        assert_eq!((finding.view.message.as_str(), finding.wait.map(|(_, wait)| wait)), (message, wait));
        self
    }

    #[track_caller]
    fn passes(&mut self, id: &str) -> &mut Self {
        self.says(id, "5 is within its limit", None)
    }
}

#[test]
fn it_holds_at_once_fails_once_it_lasts_and_never_passes_on_nothing() {
    let mut bench = Bench { values: Vec::new(), ..Bench::new("q", 0.0) };
    bench.read(3).says("new", "its query gives no series", Some(Wait::Blind));
    bench.values = vec![("", 5.0), ("", f64::NAN)];
    bench.read(1).says("new", "its query gives NaN", Some(Wait::Blind));
    bench.values = vec![("old", 50.0), ("new", 10.0)];
    bench.read(1).says("new", "10 is within its limit", None);
    bench.values = vec![("new", 0.25)];
    bench.read(1).says("new", "0.25 is below its limit of 1", Some(Wait::Counted));
    bench.values = vec![("new", f64::INFINITY)];
    bench.read(30).says("new", "inf is above its limit of 10, and has been for 30s", None);
}

#[test]
fn one_for_each_instance_waits_for_the_batch_and_spares_what_does_not_serve_yet() {
    let members = vec![member("new-1", 1), Member { is_serving: false, ..member("new-2", 2) }];
    let mut bench = Bench { members, values: vec![("new-1", 5.0), ("new-2", 0.0)], ..Bench::new("q", 0.0) };
    bench.read(60).passes("new-1").says("new-2", "its query gives no series", Some(Wait::Blind));
    bench.values = vec![("a-stranger", 5.0)];
    bench.read(1).says("new-1", "its query gives no series", Some(Wait::Blind));
}

#[test]
fn a_sample_from_before_the_batch_neither_passes_nor_fails_it() {
    for value in [5.0, 50.0] {
        let mut bench = Bench::new("a + b", value);
        bench.sources.push((Role::Sample(1), "", Some(1)));
        bench.read(100).says("new", OLD_SAMPLES, Some(Wait::Brief));
        bench.read(100).says("new", OLD_SAMPLES, Some(Wait::Blind));
        (bench.sources[1].2, bench.values[0].1) = (Some(200), 5.0);
        bench.read(1).passes("new");
    }
}

#[test]
fn each_batch_needs_new_samples_and_so_does_an_instance_that_has_relapsed() {
    let mut bench = Bench { sources: vec![(Role::Sample(0), "", Some(3))], ..Bench::new("q", 5.0) };
    bench.read(3).members.push(member("new-2", 3));
    bench.read(10).passes("new").says("new-2", OLD_SAMPLES, Some(Wait::Brief));
    bench.members[1].is_serving = false;
    bench.read(1).members[1].is_serving = true;
    bench.read(10).says("new", OLD_SAMPLES, Some(Wait::Brief));
}

#[test]
fn a_server_that_answers_from_the_past_is_waited_for() {
    let mut bench = Bench { lag: 30, sources: Vec::new(), ..Bench::new("absent(q)", 5.0) };
    bench.read(32).says("new", OLD_SAMPLES, Some(Wait::Brief)).read(1).passes("new");
}

#[test]
fn a_query_of_the_instances_waits_until_the_new_one_has_been_scraped() {
    for (role, owner) in [(Role::Sample(0), ""), (Role::Scrape, ""), (Role::Sample(0), "old")] {
        let mut bench = Bench { sources: vec![(Role::Sample(0), "old", None)], ..Bench::new("sum(q)", 5.0) };
        bench.values[0].0 = owner;
        bench.read(10).says("new", "waiting for Prometheus to scrape new", Some(Wait::Brief));
        bench.sources.push((role, "new", None));
        bench.values.extend((owner == "old").then_some(("new", 5.0)));
        bench.read(1).passes("new");
    }
}

#[test]
fn an_instance_with_a_value_of_its_own_does_not_wait_for_the_samples_of_others() {
    let sources = vec![(Role::Sample(0), "old", Some(0)), (Role::Sample(0), "new", None)];
    Bench { sources, values: vec![("old", 5.0), ("new", 5.0)], ..Bench::new("q", 0.0) }.read(3).passes("new");
}

#[test]
fn a_range_must_lie_within_the_batchs_time_unless_it_is_there_to_compare_with_the_past() {
    let words = "its query looks back 1m, so the batch must serve for that long";
    for query in ["rate(q[1m])", "q offset 1m", "rate(q[1m]) / rate(q[1h] offset 1d) + rate(q[1h] @ 17)"] {
        Bench::new(query, 5.0).read(61).says("new", words, Some(Wait::Brief)).read(1).passes("new");
    }
}

#[test]
fn a_value_that_turns_bad_fails_before_its_range_is_over_and_one_that_was_bad_before_does_not() {
    let mut bench = Bench::new("rate(q[5m])", 5.0);
    bench.read(5).values[0].1 = 50.0;
    bench.read(31).says("new", "50 is above its limit of 10, and has been for 30s", None);
    let words = "its query looks back 5m, so the batch must serve for that long";
    Bench::new("rate(q[5m])", 50.0).read(300).says("new", words, Some(Wait::Brief));
}
