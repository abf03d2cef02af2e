//! The analyst against series as Prometheus gives them.

mod limits;

use serde_json::json;

use super::{Member, *};
use crate::model::*;

const RATE: &str = r#"{"metric": [{"name": "m", "failures": "f", "total": "t"}]}"#;

/// Instances that are scraped, and an analyst that reads the last 30 s each second.
struct Bench {
    analyst: Analyst,
    members: Vec<Member>,
    baselines: Baselines,
    earlier: Baselines,
    /// The name of the label that tells failures, on old and on new instances.
    labels: [&'static str; 2],
    /// The samples that Prometheus holds, by whether they count failures and by their labels.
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
        is_unproven: name.starts_with("failed"),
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
            earlier: Baselines::new(),
            labels: ["code"; 2],
            stored: BTreeMap::new(),
            counts: BTreeMap::new(),
            scrapers: vec![("a", 1)],
            now: 0,
        }
    }

    /// Each live instance has 100 requests a second, and fails this many. One of a failed version fails as many as a new one.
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
                Records { own: &self.baselines, earlier: &self.earlier },
                Duration::from_secs(self.now),
            );
        }
        self
    }

    fn scrape(&mut self, old: u32, new: u32) {
        self.now += 1;
        for member in self.members.iter().filter(|member| member.is_live) {
            let (failed, port) = (
                f64::from(if member.is_new || member.is_unproven { new } else { old }),
                member.endpoints[0].port,
            );
            let counts = self.counts.entry(member.id.to_string()).or_default();
            *counts = [counts[0] + 100.0 - failed, counts[1] + failed];
            for (number, (job, interval)) in self.scrapers.iter().enumerate() {
                for is_bad in [false, true]
                    .into_iter()
                    .filter(|_| (self.now + 7 * u64::from(port)).is_multiple_of(*interval))
                {
                    let labels = json!({"job": job, "instance": format!("[::1]:{port}"), self.labels[usize::from(member.is_new)]: is_bad.to_string()});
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
                Records { own: &bench.baselines, earlier: &bench.earlier },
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
fn an_old_version_of_which_nothing_can_be_learnt_fails_no_new_one() {
    let mut bench = Bench::new();
    bench.members[0].is_live = false;
    assert_eq!(bench.serve(60, 0, 1).finding().wait.unwrap().1, Wait::Blind);
}

#[test]
fn instances_of_a_failed_version_are_not_compared_with() {
    let members = vec![member("old", 1), member("new", 2), member("failed-1", 3), member("failed-2", 4)];
    let view = Bench { members, ..Bench::new() }.serve(60, 1, 30).finding().view;
    assert_eq!((view.state, view.old), (MetricState::Failed, Some(Requests { failed: 30, total: 3000 })));
}

#[test]
fn beside_only_a_failed_version_it_takes_the_last_good_record_of_the_same_queries_or_holds() {
    let finding = |definition: &str| {
        let earlier =
            serde_json::from_value(json!({"g": {definition: {"failed": 10, "total": 1000}}})).unwrap();
        let members = vec![member("failed", 1), member("new", 2)];
        Bench { members, earlier, ..Bench::new() }.serve(60, 1, 30).finding()
    };
    assert_eq!(finding("failures f of t").view.state, MetricState::Failed);
    assert_eq!(finding("failures other of t").wait.unwrap().1, Wait::Blind);
}

#[test]
fn an_instance_whose_series_lack_the_label_that_tells_failures_is_held() {
    let wait = |failures: &str, labels: [&'static str; 2]| {
        let text = json!({"metric": [{"name": "m", "failures": failures, "total": "t"}]}).to_string();
        Bench { analyst: analyst(&text), labels, ..Bench::new() }.serve(10, 0, 0).finding().wait
    };
    let held =
        Some(("`failures` selects by the label \"code\", which no series of new has".into(), Wait::Blind));
    assert_eq!(wait("t{code='true'}", ["code", "code"]), None);
    assert_eq!(wait("t{code='true'}", ["code", "status"]), held);
    assert_eq!(wait("t{code!='false'}", ["status", "status"]), held);
    assert_eq!(wait("t{error!=''}", ["code", "code"]), None);
    assert_eq!(wait("errors{kind='bad'}", ["code", "code"]), None);
}

/// Surveys one metric, with one running instance that has served 1000 requests.
fn surveyed(metric: serde_json::Value, running: Member, earlier: &Earlier) -> Result<Survey> {
    let analysis = Analysis::read(json!({"metric": [metric]})).unwrap();
    let series = Series {
        labels: [("id".into(), running.id.to_string()), ("code".into(), "200".into())].into(),
        samples: vec![(0, 0.0), (1000, 500.0), (2000, 1000.0)],
    };
    let healthy_deadline = Duration::from_secs(300);
    let group = GroupPlan { name: "g".into(), batch_size: 1, soak: Duration::ZERO, healthy_deadline };
    let part = Vec::from_iter(metric.get("failures").is_none().then(|| series.clone()));
    survey(&analysis, &[group], &[running], &vec![vec![series], part], earlier)
}

#[test]
fn a_survey_refuses_a_label_that_no_series_has_unless_it_makes_no_difference() {
    let result = |key: &str, part: &str, total: &str| {
        let survey =
            surveyed(json!({"name": "m", key: part, "total": total}), member("old", 1), &Earlier::default());
        survey.map(|survey| survey.warnings.len()).map_err(|error| (error.kind, error.with_hint()))
    };
    for (key, part) in [("failures", "t{status=~'5..'}"), ("successes", "{__name__='t', status!~'5..'}")] {
        let (kind, words) = result(key, part, "t").unwrap_err();
        assert!(kind == ErrorKind::Usage && words.contains("\"status\""), "{words}");
        assert!(words.contains("their labels are: code, id"), "{words}");
    }
    assert_eq!(result("failures", "t{code='500'}", "t"), Ok(0));
    assert_eq!(result("failures", "t{code='500', path!='/up'}", "t{path!='/up'}"), Ok(0));
    assert_eq!(result("successes", "t{error=''}", "t"), Ok(0));
    assert_eq!(result("failures", "errors{kind='bad'}", "t"), Ok(1));
}

#[test]
fn a_survey_of_a_failed_version_takes_the_last_good_record_and_without_one_refuses() {
    let baselines = |running: Member, record: serde_json::Value, rollback: Option<&str>| {
        let earlier = Earlier {
            baselines: serde_json::from_value(record).unwrap(),
            rollback: rollback.map(String::from),
        };
        let metric = json!({"name": "m", "failures": "t{code='500'}", "total": "t"});
        surveyed(metric, running, &earlier).map(|it| json!(it.baselines)).map_err(|error| error.with_hint())
    };
    let (failed, requests) = (|| member("failed", 1), json!({"failed": 7, "total": 700}));
    let record = json!({"g": {"failures t{code='500'} of t": requests}});
    assert_eq!(baselines(failed(), record, Some("undo")), Ok(json!({"g": {"m": requests}})));
    assert!(baselines(failed(), json!({}), Some("undo")).unwrap_err().contains("first with `undo`"));
    // A first version that failed, and a version that is down, must not keep their fix out.
    assert_eq!(baselines(failed(), json!({}), None), Ok(json!({"g": {}})));
    let down = Member { is_serving: false, ..failed() };
    assert_eq!(baselines(down, json!({}), Some("undo")), Ok(json!({"g": {}})));
}
