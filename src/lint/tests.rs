use std::time::Duration;

use super::*;
use crate::model::*;

fn seconds(number: u64) -> Duration {
    Duration::from_secs(number)
}

/// A group that has no findings.
fn sound() -> GroupFacts {
    let service = ServiceFacts {
        name: "web".into(),
        shutdown_delay: seconds(5),
        has_check: true,
        ..Default::default()
    };
    GroupFacts {
        name: "g".into(),
        count: Some(3),
        batch_size: 1,
        services: vec![service],
        ..Default::default()
    }
}

fn job(name: &str, group: GroupFacts, settings: Settings) -> JobFacts {
    let name = RolloutName::of_key(&["nomad", "global", "default", name].map(String::from));
    JobFacts { name, settings, is_manual: false, groups: vec![group] }
}

fn report(group: GroupFacts, settings: Settings, delay: Option<Duration>) -> JobReport {
    Report::of(&[job("web", group, settings)], delay, None).jobs.remove(0)
}

fn names(report: &JobReport) -> String {
    Vec::from_iter(report.findings.iter().map(|finding| finding.name.to_string())).join(" ")
}

fn found(edit: impl FnOnce(&mut GroupFacts)) -> String {
    let mut group = sound();
    edit(&mut group);
    names(&report(group, Settings::default(), None))
}

#[test]
fn a_group_is_sound_if_some_instance_serves_through_each_batch() {
    for (count, batch_size, canaries, expected) in [
        (Some(2), 1, 0, ""),
        (Some(3), 1, 1, ""),
        (None, 5, 0, ""),
        (Some(1), 1, 0, "whole-group-down"),
        (Some(3), 3, 0, "whole-group-down"),
        (Some(9), 0, 1, "whole-group-down"),
        (None, 0, 0, "whole-group-down"),
        (Some(1), 1, 1, ""),
        (Some(3), 3, 1, ""),
    ] {
        let edit =
            |it: &mut GroupFacts| (it.count, it.batch_size, it.canaries) = (count, batch_size, canaries);
        assert_eq!(found(edit), expected, "{count:?} {batch_size} {canaries}");
    }
}

/// The group as it would be after adding the lines that each finding advises.
fn advised(mut group: GroupFacts) -> GroupFacts {
    let lines = report(group.clone(), Settings::default(), None).findings.into_iter().flat_map(|it| it.lines);
    for line in lines {
        match line.split_whitespace().collect::<Vec<&str>>()[..] {
            ["max_parallel", "=", size] => group.batch_size = size.parse().unwrap(),
            ["canary", "=", canaries] => group.canaries = canaries.parse().unwrap(),
            _ => {}
        }
    }
    group
}

#[test]
fn its_advice_leaves_no_finding_and_never_adds_a_copy_of_a_group_that_keeps_state() {
    for (count, batch_size, canaries) in (0..100).map(|n| (1 + n % 4, n / 4 % 5, n / 20)) {
        let group = GroupFacts { count: Some(count), batch_size, canaries, ..sound() };
        assert_eq!(found(|it| *it = advised(group.clone())), "", "{group:?}");

        let kept = advised(GroupFacts { harm_of_second_copy: Some("it keeps state".into()), ..group });
        assert!(kept.canaries == canaries, "{kept:?}");
        assert!(count == 1 || found(|it| *it = kept).is_empty());
    }
}

#[test]
fn a_single_instance_that_keeps_state_is_told_no_delay() {
    let database = |it: &mut GroupFacts| {
        (it.count, it.harm_of_second_copy) = (Some(1), Some("it keeps state".into()));
        it.services[0].shutdown_delay = Duration::ZERO;
    };
    assert_eq!(found(database), "whole-group-down");
}

#[test]
fn the_delay_that_is_needed_is_the_flags_or_the_jobs_or_the_proxys() {
    let behind_traefik = GroupFacts { has_traefik_tags: true, ..sound() };
    let lines = |group: &GroupFacts, own: &str, flag: Option<u64>| {
        let settings =
            if own.is_empty() { Settings::default() } else { Settings::one("shutdown_delay", own) };
        report(group.clone(), settings, flag.map(seconds))
            .findings
            .into_iter()
            .flat_map(|it| it.lines)
            .collect::<String>()
    };
    assert_eq!(lines(&behind_traefik, "", None), "shutdown_delay = \"20s\"");
    assert_eq!(lines(&behind_traefik, "5s", None), "");
    assert_eq!(lines(&sound(), "1m 30s", None), "shutdown_delay = \"90s\"");
    assert_eq!(lines(&sound(), "1m", Some(6)), "shutdown_delay = \"6s\"");
    assert_eq!(found(|it| it.services[0].shutdown_delay = seconds(4)), "short-shutdown-delay");
}

#[test]
fn the_services_of_one_owner_share_a_finding_about_their_delay() {
    let bare = |task: Option<&str>| ServiceFacts {
        task: task.map(String::from),
        has_check: true,
        ..Default::default()
    };
    assert_eq!(found(|it| it.services = vec![bare(None), bare(None)]), "no-shutdown-delay");
    assert_eq!(
        found(|it| it.services = vec![bare(None), bare(Some("t"))]),
        "no-shutdown-delay no-shutdown-delay"
    );
}

#[test]
fn each_fault_of_a_service_or_a_template_has_its_finding() {
    assert_eq!(found(|it| (it.services[0].has_check, it.ignores_checks) = (false, true)), "no-check");
    assert_eq!(found(|it| it.ignores_checks = true), "checks-ignored");
    assert_eq!(found(|it| it.services[0].presumed_checks.push("alive".into())), "check-starts-passing");
    assert_eq!(found(|it| it.services[0].leaves_late = true), "service-leaves-late");
    assert_eq!(found(|it| it.restarting_templates.push(TemplateFacts::default())), "template-restarts-all");
}

#[test]
fn a_job_silences_findings_by_name_and_a_slip_is_a_finding() {
    let risky = GroupFacts { count: Some(1), ignores_checks: true, ..sound() };
    let ignoring = |list: &str| report(risky.clone(), Settings::one(LINT_IGNORE, list), None);
    assert_eq!(names(&ignoring("Whole_Group_Down, no-check")), "checks-ignored");
    assert_eq!(ignoring("whole-group-down no-check").silenced.len(), 1);
    assert_eq!(names(&ignoring("whole-group,checks-ignored,bad-setting")), "whole-group-down bad-setting");
    assert_eq!(names(&report(sound(), Settings::one("bake", "soon"), None)), "bad-setting");
}

#[test]
fn jobs_are_ranked_by_their_worst_findings() {
    let mut careless = sound();
    careless.services[0] = ServiceFacts::default();
    let groups = [
        ("a-sound", sound()),
        ("b-careless", careless),
        ("c-lax", GroupFacts { ignores_checks: true, ..sound() }),
        ("d-single", GroupFacts { count: Some(1), ..sound() }),
    ];
    let report = Report::of(&groups.map(|(name, group)| job(name, group, Settings::default())), None, None);
    let ranked = Vec::from_iter(report.jobs.iter().map(|it| (it.job.as_str(), it.risk)));
    let (high, medium) = (Some(Severity::High), Some(Severity::Medium));
    assert_eq!(ranked, [("d-single", high), ("b-careless", medium), ("c-lax", medium), ("a-sound", None)]);
}

#[test]
fn a_job_is_covered_by_a_supervisor_that_adopts_it_or_that_it_asks_for() {
    let supervisor =
        |name: &str, adopted: &str| Selection::new(vec!["nomad"], &[], &[name.into()], &[adopted.into()]);
    let advice = |job: &JobFacts, supervisors: &[Selection]| {
        let report = Report::of(std::slice::from_ref(job), None, Some(supervisors));
        report.findings().map(|finding| finding.advice.clone()).collect::<String>()
    };
    let plain = job("web", sound(), Settings::default());
    assert_eq!(advice(&plain, &[]) + &advice(&plain, &[supervisor("*", "w*")]), "");
    assert_eq!(advice(&plain, &[supervisor("*", "api")]), "Set in the job:");
    assert!(advice(&plain, &[supervisor("api", "*")]).contains("--job and --adopt"));

    for asking in
        [job("web", sound(), Settings::one("supervise", "true")), JobFacts { is_manual: true, ..plain }]
    {
        assert_eq!(advice(&asking, &[supervisor("*", "")]), "");
        assert!(advice(&asking, &[]).contains("--namespace and --job"));
    }
    let system = job("web", GroupFacts { count: None, ..sound() }, Settings::default());
    for excused in [system, job("web", sound(), Settings::one("supervise", "false"))] {
        assert_eq!(advice(&excused, &[supervisor("*", "api")]), "");
    }
}
