//! The analyst against series as Prometheus gives them.

use serde_json::json;

use super::{Member, *};
use crate::model::*;

const RATE: &str = r#"{"metric": [{"name": "m", "failures": "f", "total": "t"}]}"#;

/// Instances that are scraped, and an analyst that reads the last 30 s each second.
struct Bench {
    analyst: Analyst,
    members: Vec<Member>,
    baselines: Baselines,
    /// By whether they are of failures, and by their labels.
    stored: BTreeMap<(bool, Labels), Vec<(i64, f64)>>,
    counts: BTreeMap<String, [f64; 2]>,
    /// Each scraper's job, and the seconds between its scrapes.
    scrapers: Vec<(&'static str, u64)>,
    now: u64,
}

fn member(name: &str, port: u16) -> Member {
    let endpoints = vec![Endpoint { service: "web".into(), address: "::1".into(), port }];
    Member {
        id: InstanceId(name.into()),
        group: "g".into(),
        endpoints,
        is_new: name.starts_with("new"),
        is_live: true,
        is_serving: true,
    }
}

fn analyst(text: &str) -> Analyst {
    Analyst::new(Analysis::read(&mut serde_json::Deserializer::from_str(text)).unwrap().into())
}

impl Bench {
    fn new() -> Self {
        Self {
            analyst: analyst(RATE),
            members: vec![member("old", 1), member("new", 2)],
            baselines: Baselines::new(),
            stored: BTreeMap::new(),
            counts: BTreeMap::new(),
            scrapers: vec![("a", 1)],
            now: 0,
        }
    }

    /// Each live instance has 100 requests a second, and fails this many.
    fn serve(&mut self, seconds: u64, old: u32, new: u32) -> &mut Self {
        for _ in 0..seconds {
            self.scrape(old, new);
            let readings = [false, true].map(|failures| {
                let recent = |samples: &Vec<(i64, f64)>| {
                    Vec::from_iter(
                        samples.iter().copied().filter(|(at, _)| *at > (self.now as i64 - 30) * 1000),
                    )
                };
                let all = self.stored.iter().filter(|((is_bad, _), _)| *is_bad || !failures);
                all.map(|((_, labels), samples)| Series { labels: labels.clone(), samples: recent(samples) })
                    .filter(|it| !it.samples.is_empty())
                    .collect()
            });
            self.analyst.take(
                &["g"],
                &self.members,
                &readings.into(),
                &self.baselines,
                Duration::from_secs(self.now),
            );
        }
        self
    }

    fn scrape(&mut self, old: u32, new: u32) {
        self.now += 1;
        for member in self.members.iter().filter(|member| member.is_live) {
            let (failed, port) = (f64::from(if member.is_new { new } else { old }), member.endpoints[0].port);
            let counts = self.counts.entry(member.id.to_string()).or_default();
            *counts = [counts[0] + 100.0 - failed, counts[1] + failed];
            for (number, (job, interval)) in self.scrapers.iter().enumerate() {
                for is_bad in [false, true]
                    .into_iter()
                    .filter(|_| (self.now + 7 * u64::from(port)).is_multiple_of(*interval))
                {
                    let labels =
                        json!({"job": job, "instance": format!("[::1]:{port}"), "code": is_bad.to_string()});
                    let (count, time) =
                        (counts[usize::from(is_bad)], self.now as i64 * 1000 + 10 * number as i64);
                    if count > 0.0 {
                        self.stored
                            .entry((is_bad, serde_json::from_value(labels).unwrap()))
                            .or_default()
                            .push((time, count));
                    }
                }
            }
        }
    }

    fn finding(&self) -> Finding {
        self.analyst.findings("g", &[&InstanceId("new".into())], Duration::from_secs(self.now)).remove(0)
    }

    fn state(&self) -> MetricState {
        self.finding().view.state
    }

    fn of_new(&self) -> (u64, u64) {
        self.finding().view.new.map(|it| (it.failed, it.total)).unwrap()
    }
}

#[test]
fn a_worse_version_is_held_at_once_and_failed_once_that_lasts() {
    let mut bench = Bench::new();
    assert_eq!(bench.serve(3, 1, 22).finding().wait.unwrap().1, Wait::Brief);
    assert_eq!(bench.serve(27, 1, 22).state(), MetricState::Waiting);
    assert_eq!(
        bench.serve(20, 1, 22).finding().view.to_string(),
        "metric \"m\": new instances failed 660 of 3000 requests (22%), old ones 30 of 3000 (1%)"
    );
    assert_eq!(bench.state(), MetricState::Failed);
}

#[test]
fn a_burst_holds_and_then_passes() {
    let mut bench = Bench::new();
    assert_eq!(bench.serve(3, 1, 1).state(), MetricState::Passed);
    assert_eq!(bench.serve(15, 1, 100).state(), MetricState::Waiting);
    assert_eq!(bench.serve(30, 1, 1).state(), MetricState::Passed);
}

#[test]
fn a_shared_outage_is_nobodys_fault_though_scrapes_are_not_aligned() {
    let mut bench = Bench { scrapers: vec![("a", 15)], ..Bench::new() };
    bench.serve(60, 0, 0);
    for _ in 0..5 {
        assert_ne!(bench.serve(100, 100, 100).serve(10, 0, 0).state(), MetricState::Failed);
    }
    assert_eq!(bench.state(), MetricState::Passed);
}

#[test]
fn a_late_series_counts_from_zero_and_so_does_one_that_was_reset() {
    let mut bench = Bench::new();
    assert_eq!(bench.serve(11, 5, 0).serve(2, 5, 7).of_new(), (14, 1200));
    bench.counts.remove("new");
    assert_eq!(bench.serve(3, 5, 2).of_new(), (20, 1500));
}

#[test]
fn an_instance_that_is_scraped_twice_counts_once_also_when_one_scraper_stops() {
    let mut bench = Bench { scrapers: vec![("a", 1), ("b", 1), ("c", 5)], ..Bench::new() };
    assert_eq!(bench.serve(11, 5, 5).of_new(), (50, 1000));
    bench.scrapers[0].1 = u64::MAX;
    let (failed, total) = bench.serve(60, 5, 5).of_new();
    assert!((4000..=7000).contains(&total) && failed == total / 20, "{failed} of {total}");
}

#[test]
fn what_an_earlier_instance_served_on_the_same_port_is_not_the_new_ones() {
    let mut bench = Bench { members: vec![member("old", 1)], ..Bench::new() };
    bench.serve(20, 50, 0).members[0].is_live = false;
    bench.members.push(member("new", 1));
    let view = bench.serve(4, 0, 1).finding().view;
    assert_eq!(
        (bench.of_new(), view.old, view.state),
        ((3, 300), Some(Requests { failed: 950, total: 1900 }), MetricState::Passed)
    );
}

#[test]
fn a_series_that_names_an_instance_belongs_to_it_whatever_its_address() {
    let members = [Member { is_live: false, ..member("pod/uid-1", 1) }, member("new/uid-2", 1)];
    let series = |label: &str| Series {
        labels: [("instance".into(), "[::1]:1".into()), ("any".into(), label.into())].into(),
        samples: Vec::new(),
    };
    let all = ["pod", "uid-1", "new", "other"].map(series);
    assert_eq!(Vec::from_iter(Owners::new(&members).sort(&all).values().map(Vec::len)), [2, 2]);
}

#[test]
fn stale_series_hold_and_count_against_the_deadline_only_while_others_are_fresh() {
    let mut bench = Bench::new();
    bench.serve(5, 1, 1);
    for (scrapes, wait) in [(true, Wait::Counted), (false, Wait::Blind)] {
        for _ in 0..12 {
            bench.now += 1;
            let old = Series {
                labels: [("id".into(), "old".into())].into(),
                samples: vec![(bench.now as i64 * 1000, 1.0)],
            };
            let readings = vec![Vec::from_iter(scrapes.then_some(old))];
            bench.analyst.take(
                &["g"],
                &bench.members,
                &readings,
                &bench.baselines,
                Duration::from_secs(bench.now),
            );
        }
        assert_eq!(bench.finding().wait, Some(("Prometheus has no fresh series of new".into(), wait)));
    }
}

#[test]
fn without_old_instances_it_takes_their_record_and_a_first_version_has_none() {
    let alone = |baselines: serde_json::Value| {
        let baselines = serde_json::from_value(baselines).unwrap();
        Bench { members: vec![member("new", 2)], baselines, ..Bench::new() }.serve(40, 0, 20).state()
    };
    let record = |failed: u32, total: u32| alone(json!({"g": {"m": {"failed": failed, "total": total}}}));
    use MetricState::*;
    assert_eq!([record(10, 1000), record(200, 1000), record(0, 5)], [Failed, Passed, Waiting]);
    assert_eq!([alone(json!({})), alone(json!({"g": {}}))], [Skipped, Skipped]);
}

#[test]
fn successes_count_the_other_way_round_and_hold_if_nobody_has_them() {
    let successes = || Bench { analyst: analyst(&RATE.replace("failures", "successes")), ..Bench::new() };
    assert_eq!(successes().serve(40, 99, 70).state(), MetricState::Failed);
    assert_eq!(successes().serve(40, 0, 0).finding().wait.unwrap().1, Wait::Blind);
}

#[test]
fn a_limit_holds_at_once_fails_once_it_lasts_and_never_passes_on_nothing() {
    let mut analyst = analyst(r#"{"metric": [{"name": "m", "query": "q", "min": 1, "max": 10}]}"#);
    let mut read = |second: u64, values: &[(&str, f64)]| {
        let series = |(id, value): &(&str, f64)| Series {
            labels: [("id".into(), id.to_string())].into(),
            samples: vec![(0, *value)],
        };
        let (now, readings) = (Duration::from_secs(second), vec![values.iter().map(series).collect()]);
        analyst.take(&["g"], &[member("old", 1), member("new", 2)], &readings, &Baselines::new(), now);
        let Finding { view, wait } = analyst.findings("g", &[], now).remove(0);
        (view.message, wait.map(|(_, wait)| wait))
    };
    assert_eq!(read(0, &[]), ("its query gives no series".into(), Some(Wait::Blind)));
    assert_eq!(read(1, &[("", 5.0), ("", f64::NAN)]), ("its query gives NaN".into(), Some(Wait::Blind)));
    assert_eq!(read(2, &[("old", 50.0), ("new", 10.0)]), ("10 is within its limit".into(), None));
    assert_eq!(read(3, &[("new", 0.25)]), ("0.25 is below its limit of 1".into(), Some(Wait::Counted)));
    assert_eq!(
        read(33, &[("new", f64::INFINITY)]),
        ("inf is above its limit of 10, and has been for 30s".into(), None)
    );
}

#[test]
fn a_metric_that_makes_no_sense_is_refused_by_its_key() {
    let rate = |more: serde_json::Value| {
        let mut metric = json!({"name": "m", "failures": "f", "total": "t"});
        metric.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Analysis::read(json!({"metric": [metric]})).unwrap_err()
    };
    assert!(rate(json!({"tolerance": 0.5})).starts_with("metric[0]: `tolerance`"));
    assert!(rate(json!({"min_requests": -1})).starts_with("metric[0].min_requests: "));
    for more in [json!({"successes": "s"}), json!({"query": "q", "max": 1}), json!({"total": null})] {
        assert!(rate(more).contains("either `failures` or `successes`"));
    }
    assert!(Analysis::read(json!({"metrics": []})).unwrap_err().contains("unknown field `metrics`"));
    assert_eq!([0.0, 0.00123, 0.0123, 0.225].map(percent), ["0%", "0.12%", "1%", "22%"]);
}

#[test]
fn a_limit_for_each_instance_waits_for_the_batch_and_spares_what_does_not_serve_yet() {
    let mut analyst = analyst(r#"{"metric": [{"name": "m", "query": "up", "min": 1}]}"#);
    let members = [member("new-1", 1), Member { is_serving: false, ..member("new-2", 2) }];
    let up = |id: &str, value: f64| Series {
        labels: [("id".into(), id.into())].into(),
        samples: vec![(0, value)],
    };
    let mut states = |second: u64, series: Vec<Series>| {
        let now = Duration::from_secs(second);
        analyst.take(&["g"], &members, &vec![series], &Baselines::new(), now);
        members.each_ref().map(|member| analyst.findings("g", &[&member.id], now)[0].view.state)
    };
    for second in [0, 60] {
        assert_eq!(
            states(second, vec![up("new-1", 1.0), up("new-2", 0.0)]),
            [MetricState::Passed, MetricState::Waiting]
        );
    }
    assert_eq!(states(61, vec![up("a-stranger", 1.0)]), [MetricState::Waiting; 2]);
}

#[test]
fn an_old_version_of_which_nothing_can_be_learnt_fails_no_new_one() {
    let mut bench = Bench::new();
    bench.members[0].is_live = false;
    assert_eq!(bench.serve(60, 0, 1).finding().wait.unwrap().1, Wait::Blind);
}
