use super::*;
use crate::lifecycle::{Back, Past};

/// Each job as `run` leaves it: a held version and its hand-back.
fn released(jobs: &[&str]) -> Vec<Version> {
    let pair = |(job, number): (&&str, u64)| {
        let own = Version { own_values: own_values(job), ..unheld(2 * number + 1, job, Succeeded) };
        [borrowed(2 * number, job, Succeeded), own]
    };
    jobs.iter().zip(0..).flat_map(pair).collect()
}

fn past(versions: &[Version], record: Record) -> Past {
    Past { target: target(versions), record, history: Vec::new() }
}

/// Its number, and the version that is submitted again.
fn chosen(past: &Past, back: Back) -> (u64, u64) {
    past.choose(&back).map(|rollback| (rollback.number, rollback.version)).unwrap()
}

#[test]
fn our_own_versions_restarts_and_failures_are_no_releases() {
    let mut versions = released(&["a", "b", "b", "c", "c"]);
    versions.insert(6, Version { is_delay_step: true, ..borrowed(60, "x", Succeeded) });
    versions.insert(2, borrowed(20, "y", failed()));
    let past = past(&versions, Record::default());
    assert_eq!(past.reachable(), [2, 0]);
    assert_eq!(chosen(&past, Back::ToPrevious), (2, 3));
    assert_eq!([0, 1].map(|number| chosen(&past, Back::To(number)).1), [1, 1]);
    for number in [20, 60, 99] {
        assert!(
            past.choose(&Back::To(number))
                .err()
                .unwrap()
                .with_hint()
                .ends_with("go back to these versions: 2, 0")
        );
    }
}

#[test]
fn a_rollback_that_is_unfinished_or_has_failed_is_chosen_again_instead_of_undone() {
    let going_back = Change { rolls_back_to: Some(0), ..change_of(4) };
    for (phase, outcome) in [(Running, None), (failed(), Some(Outcome::Failed))] {
        let versions = [released(&["a", "b"]), vec![borrowed(4, "a", phase)]].concat();
        assert_eq!(
            chosen(&past(&versions, Change { outcome, ..going_back.clone() }.into()), Back::ToPrevious),
            (0, 1)
        );
        assert_eq!(chosen(&past(&versions, record_of(4)), Back::ToPrevious), (2, 3), "a run of the old file");
    }
}

#[test]
fn a_rollback_that_was_only_announced_is_chosen_again_too() {
    let next =
        Box::new(Change { version: 4, rolls_back_to: Some(0), ..*announcing(4, Some("a")).next.unwrap() });
    let chosen_over = |job| {
        let versions =
            [released(&["a", "b"]), vec![Version { fingerprint: None, ..borrowed(4, job, Running) }]]
                .concat();
        chosen(&past(&versions, Record { next: Some(next.clone()), ..record_of(2) }), Back::ToPrevious)
    };
    assert_eq!([chosen_over("a"), chosen_over("c")], [(0, 1), (2, 3)]);
}

/// A rollout that a person started, and that succeeded.
fn on_record(version: u64, rolls_back_to: Option<u64>) -> Progress {
    Progress {
        rolls_back_to,
        outcome: Some(Outcome::Succeeded),
        occasion: Occasion::new("ana", None),
        started_at: at(1000 * (100 + version)).time,
        ..progress_of(version)
    }
}

/// What a plain `rollback` says if it finds that it has been done.
fn repeated(past: &Past) -> Option<String> {
    let rollback = past.choose(&Back::ToPrevious).unwrap();
    let said = rollback.explain(Summary::new(Outcome::Unchanged, "no change"));
    assert_eq!(said.hint.is_some(), rollback.version == past.target.versions[0].number);
    Some(format!("{}; {}", said.message, said.hint?))
}

#[test]
fn a_second_rollback_changes_nothing_and_names_the_way_on() {
    let done = Change { rolls_back_to: Some(0), outcome: Some(Outcome::Succeeded), ..change_of(4) }.into();
    let past = past(&released(&["a", "b", "a"]), done);
    let said = repeated(&past).unwrap();
    assert!(
        said.contains("already been rolled back to version 0") && said.ends_with("rollback web --to VERSION")
    );
    assert_eq!(chosen(&past, Back::To(2)), (2, 3));
}

#[test]
fn a_rollback_counts_until_another_release_has_succeeded() {
    let is_repeated = |later: Vec<Version>| {
        let versions = [released(&["a", "b", "a"]), later].concat();
        let history = vec![on_record(4, Some(0)), on_record(2, None)];
        repeated(&Past { history, ..past(&versions, Record::default()) }).is_some()
    };
    assert!(is_repeated(vec![unheld(6, "a", Succeeded)]), "a scaling");
    assert!(is_repeated(vec![borrowed(6, "b", failed()), borrowed(7, "a", Succeeded)]), "a revert");
    assert!(!is_repeated(vec![borrowed(6, "c", failed())]));
    assert!(!is_repeated(vec![borrowed(6, "c", Succeeded)]));
    assert!(!is_repeated(vec![borrowed(6, "b", Succeeded)]));
}

#[test]
fn a_return_that_is_not_on_record_as_a_release_is_not_undone_on_a_guess() {
    let with = |history| Past { history, ..past(&released(&["a", "b", "a"]), Record::default()) };
    assert_eq!(chosen(&with(vec![on_record(4, None)]), Back::ToPrevious), (2, 3));
    let past_sluicegate = Progress { occasion: Occasion::default(), ..on_record(4, None) };
    let of_a_purged_job = Progress { rollout: "other".into(), ..on_record(4, None) };
    for history in [vec![], vec![past_sluicegate], vec![of_a_purged_job]] {
        let refusal = with(history).choose(&Back::ToPrevious).err().unwrap().with_hint();
        assert!(refusal.contains("back from version 2") && refusal.contains("--to VERSION"), "{refusal}");
    }
}

#[test]
fn a_second_rollback_is_known_where_earlier_versions_are_known_only_by_their_instances() {
    let earlier = |second, job: &str| Version {
        instances: vec![id(job)],
        is_stable: false,
        rollout: None,
        ..version(second, job, Running)
    };
    // The rollback began in second 104.
    for (made, is_repeated) in [(90, true), (110, false)] {
        let mut past = past(&[earlier(made, "b"), version(9, "a", Succeeded)], Record::default());
        past.target.capabilities = Capabilities { forgets_outcomes: true, ..Capabilities::default() };
        past.history = vec![on_record(4, Some(80))];
        assert_eq!(repeated(&past).is_some(), is_repeated);
    }
}

#[test]
fn each_release_has_its_images_and_the_labels_of_its_rollout() {
    let mut versions = released(&["a", "b"]);
    versions.iter_mut().for_each(|it| it.images = vec![format!("web:{}", it.content.digest)]);
    // Nomad has dropped the version that was held, and keeps its hand-back under our tag.
    versions.remove(0);
    versions[0].tag = Some(Tag::Ours(0));
    let mut history = vec![on_record(2, None), on_record(0, None)];
    history[1].occasion.labels.insert("commit".into(), "3f2a".into());
    let past = Past { history, ..past(&versions, Record::default()) };
    assert_eq!(
        serde_json::json!(past.contents()),
        serde_json::json!([
            {"version": 2, "current": true, "images": ["web:b"], "labels": {}, "caveat": null},
            {"version": 0, "current": false, "images": ["web:a"], "labels": {"commit": "3f2a"}, "caveat": null},
        ])
    );
    assert_eq!([0, 2].map(|number| past.images_of(&progress_of(number)).unwrap()), [["web:a"], ["web:b"]]);
    assert_eq!(past.images_of(&Progress { rollout: "of a purged job".into(), ..progress_of(2) }), None);
}

/// A rollout of this job, with what its watch has found.
fn watched(version: u64, job: &str, gone_bad: Option<GoneBad>) -> Progress {
    let watch = Watch { version, release: job.into(), gone_bad, ..Watch::default() };
    Progress { watch: Some(watch.into()), ..on_record(version, None) }
}

fn bad() -> GoneBad {
    GoneBad { evidence: "0 of 2 are good".into(), ..GoneBad::default() }
}

#[test]
fn a_release_that_went_bad_is_neither_offered_nor_chosen_unless_it_is_named() {
    let with = |jobs: &[&str], history| Past { history, ..past(&released(jobs), Record::default()) };
    let replaced = with(&["a", "b", "c"], vec![watched(4, "c", None), watched(2, "b", Some(bad()))]);
    assert_eq!((replaced.reachable(), chosen(&replaced, Back::ToPrevious)), (vec![0], (0, 1)));
    assert_eq!(chosen(&replaced, Back::FromBad("c".into())), (0, 1));
    let events = replaced.choose(&Back::To(2)).unwrap().events;
    let warning = "version 2 went bad after its rollout: 0 of 2 are good";
    assert!(events.iter().any(|event| matches!(event, Event::Warning(text) if text == warning)));

    let alone = with(&["b", "c"], vec![watched(0, "b", Some(bad()))]);
    assert!(alone.choose(&Back::ToPrevious).err().unwrap().with_hint().ends_with("--to 0 --redeploy"));

    let recovered = watched(2, "b", Some(GoneBad { until: Some(at(1).time), ..bad() }));
    assert_eq!(with(&["a", "b", "c"], vec![recovered]).reachable(), [2, 0]);
    let passed_again = vec![watched(6, "b", None), watched(4, "c", None), watched(2, "b", Some(bad()))];
    assert_eq!(with(&["a", "b", "c", "b", "d"], passed_again).reachable(), [2, 4, 0]);
}

#[test]
fn a_second_rollback_from_a_release_that_went_bad_still_changes_nothing() {
    let history = vec![on_record(4, Some(0)), watched(2, "b", Some(bad()))];
    let past = Past { history, ..past(&released(&["a", "b", "a"]), Record::default()) };
    assert!(repeated(&past).unwrap().contains("already been rolled back to version 0"));
}

#[test]
fn a_release_that_was_let_through_is_offered_with_a_caveat_until_it_has_passed_the_whole_gate() {
    let overrides = vec![Override::new(Verb::Approve, None, at(0).time)];
    let history = vec![Progress { overrides, ..watched(0, "a", None) }];
    let mut past = Past { history, ..past(&released(&["a", "b"]), Record::default()) };
    let events = past.choose(&Back::ToPrevious).unwrap().events;
    assert!(events.iter().any(|event| matches!(event, Event::Warning(text) if text.ends_with("by hand"))));
    assert!(past.contents()[1].caveat.as_ref().unwrap().ends_with("approved by hand"));
    past.history.insert(0, watched(1, "a", None));
    assert_eq!(past.contents()[1].caveat, None);
}

fn settings(text: &str) -> Settings {
    let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
    Settings(pairs.map(|(name, value)| (name.into(), value.into())).collect())
}

#[test]
fn a_rollback_keeps_what_protects_more_and_nothing_that_protects_less() {
    let seconds = Duration::from_secs;
    let timing =
        Timing { min_healthy: seconds(10), healthy_deadline: seconds(60), progress_deadline: seconds(600) };
    let kept = |running: &str, earlier: &str| {
        let mut current = Version { settings: settings(running), ..version(2, "b", Succeeded) };
        current.content.counts = vec![10];
        let groups = [GroupNeeds { timing, ..GroupNeeds::default() }];
        past(&[current], Record::default()).kept_protection(&settings(earlier), &groups)
    };
    let all = "zero_downtime=true surge=true shutdown_delay=9s min_available=80% min_healthy_time=30s bake=1m \
               max_parallel=1 canary=1 log_lines=0 keep_releases=9";
    assert_eq!(kept(all, ""), settings(all));
    assert_eq!(
        kept(all, "zero_downtime=false shutdown_delay=1s min_available=7 max_parallel=50%"),
        settings(all)
    );
    assert_eq!(kept("surge=false", "surge=true"), settings("surge=false"));
    for (running, earlier) in [
        (all, all),
        ("zero_downtime=false shutdown_delay=0s min_available=7 max_parallel=5 bake=1s", all),
        ("surge=true", "surge=false"),
        (
            "ignore_check=alive allow_warning=true healthy_deadline=20s on_failure=revert before_release=smoke",
            "",
        ),
        ("min_healthy_time=1s", ""),
        ("min_healthy_time=2m", ""),
        ("bake=soon zero_downtme=true", ""),
    ] {
        assert_eq!(kept(running, earlier), Settings::default(), "{running}");
    }
}

#[test]
fn a_rollback_that_is_tried_again_still_protects_the_instances_that_it_has_not_replaced() {
    let asks = Version { settings: settings("bake=1m"), ..version(1, "b", Succeeded) };
    let kept = |phase| {
        past(&[asks.clone(), borrowed(2, "a", phase)], Record::default())
            .kept_protection(&Settings::default(), &[])
    };
    assert_eq!([Running, failed(), Succeeded].map(kept), ["bake=1m", "bake=1m", ""].map(settings));
}

#[test]
fn a_stack_undoes_only_its_own_change() {
    let undo = |versions: &[Version]| {
        let before = Before { content: version(0, "a", Succeeded).content, version: 1 };
        past(versions, Record::default())
            .choose(&Back::Undo(before))
            .map(|it| it.digest)
            .map_err(|it| it.kind)
    };
    assert_eq!(
        [undo(&released(&["a", "b"])), undo(&released(&["a", "b", "a"]))],
        [Ok("a".into()), Ok("a".into())]
    );
    assert_eq!(undo(&released(&["a", "b", "c"])), Err(ErrorKind::Conflict));
    let fixed = [released(&["a"]), vec![borrowed(2, "b", failed()), version(3, "c", Succeeded)]].concat();
    assert_eq!(undo(&fixed), Err(ErrorKind::Conflict), "a fix for its failure");
}

#[test]
fn a_platform_that_forgets_outcomes_skips_what_the_history_says_has_failed() {
    let old = |number, job| Version { is_stable: false, rollout: None, ..version(number, job, Running) };
    let mut past = past(&[old(1, "a"), old(2, "b"), version(3, "c", Succeeded)], Record::default());
    past.target.capabilities = Capabilities { forgets_outcomes: true, ..Capabilities::default() };
    assert_eq!(past.reachable(), [2, 1]);
    past.history = vec![Progress { outcome: Some(Outcome::Failed), ..progress_of(2) }];
    assert_eq!(past.reachable(), [1]);
}

#[test]
fn only_earlier_releases_are_tagged_and_only_our_own_tags_removed() {
    let mut versions = released(&["a", "b", "c", "d", "e"]);
    (versions[1].tag, versions[3].tag, versions[5].tag) =
        (Some(Tag::Ours(0)), Some(Tag::Other), Some(Tag::Other));
    let mut target = target(&versions);
    assert_eq!(target.retag(2), None);
    target.capabilities.takes_tags = true;
    assert_eq!(target.retag(2), Some(PlatformCommand::Tag { add: vec![(6, 7)], remove: vec![0] }));
    assert_eq!(target.retag(5), Some(PlatformCommand::Tag { add: vec![(6, 7)], remove: vec![] }));
}

#[test]
fn without_version_numbers_the_current_images_are_those_of_the_last_success() {
    let with_image =
        |number, job: &str| Version { images: vec![job.into()], ..version(number, job, Succeeded) };
    let mut past = past(&[with_image(3, "a"), with_image(9, "b")], Record::default());
    assert_eq!(past.images_of(&on_record(5, None)), None);
    past.target.capabilities.no_versions = Some(Error::usage("it keeps none"));
    assert_eq!(past.images_of(&on_record(5, None)).unwrap(), ["b"]);
    assert_eq!(past.images_of(&on_record(2, None)), None, "it came before the other version");
    assert_eq!(past.images_of(&Progress { outcome: Some(Outcome::Failed), ..on_record(5, None) }), None);
}
