use super::{health::*, next::*};
use crate::{
    gate::tests::bench::{entry, id, instance, query, seconds},
    model::*,
};

/// One group, whose instances have all passed the gate.
struct Fleet {
    instances: Vec<Instance>,
    entries: Vec<Entry>,
    desired: usize,
    policy: Policy,
    examiner: Examiner,
}

impl Fleet {
    fn of(count: usize) -> Self {
        let mut examiner = Examiner::default();
        examiner.proven = (0..count).map(id).collect();
        let (instances, entries) = ((0..count).map(placed).collect(), (0..count).map(entry).collect());
        Self { instances, entries, desired: count, policy: Policy::default(), examiner }
    }

    fn fail(&mut self, numbers: std::ops::Range<usize>) -> &mut Self {
        self.entries[numbers].iter_mut().for_each(|entry| entry.checks[0].status = CheckStatus::Critical);
        self
    }

    /// Its check has not passed yet.
    fn add(&mut self, slot: usize) {
        let number = self.instances.len();
        self.instances.push(Instance { slot: slot.to_string(), ..placed(number) });
        self.entries.push(entry(number));
        self.fail(number..number + 1);
    }

    fn at(&mut self, time: u64) -> Health {
        let groups = vec![Group { name: "g".into(), desired: self.desired, ..Group::default() }];
        let snapshot = Snapshot { groups, instances: self.instances.clone(), ..Snapshot::default() };
        let catalog = [(query(), Ok(self.entries.clone().into()))].into();
        let seen = Observation { platform: Some(Ok(snapshot)), catalog, standby: None };
        self.examiner.examine(&seen, &self.policy, seconds(time))
    }
}

fn placed(number: usize) -> Instance {
    let placement = Placement { created: number as u64, ..Placement::default() };
    Instance { node: "n".into(), placement: Some(placement.into()), ..instance(number) }
}

#[test]
fn it_is_bad_below_half_or_below_the_floor_that_was_asked_for() {
    assert_eq!(Fleet::of(4).fail(0..2).at(0), Health::Good);
    let evidence = "group \"g\" has 1 of 3 good; i1: check \"alive\" of \"web\" is critical";
    assert_eq!(Fleet::of(3).fail(0..2).at(0), Health::Faulty(evidence.into()));

    let mut fleet = Fleet::of(4);
    fleet.policy.min_available = Some(Quantity::Count(9));
    assert_eq!(fleet.at(0), Health::Good);
    assert!(matches!(fleet.fail(0..1).at(0), Health::Faulty(_)));
}

#[test]
fn nodes_maintenance_and_what_a_person_let_through_are_not_its_fault() {
    let excuses: [fn(&mut Fleet); 5] = [
        |fleet| fleet.entries[0].checks[1].status = CheckStatus::Critical,
        |fleet| fleet.entries[0].checks.push(Check { maintenance: true, ..Check::default() }),
        |fleet| fleet.instances[0].run = Run::Stopping("its node is offline".into()),
        |fleet| fleet.instances[0].node.clear(),
        |fleet| fleet.examiner.excused = [id(0)].into(),
    ];
    for excuse in excuses {
        let mut fleet = Fleet::of(2);
        excuse(fleet.fail(0..2));
        assert_eq!(fleet.at(0), Health::Unsure);
    }
    assert_eq!(
        Examiner::default().examine(&Observation::default(), &Policy::default(), seconds(0)),
        Health::Unsure
    );
}

#[test]
fn a_missing_entry_is_its_fault_only_after_a_fault_of_its_own() {
    let mut fleet = Fleet::of(1);
    fleet.entries.clear();
    assert!(matches!(fleet.at(0), Health::Unlisted(_)));
    for run in [Run::Starting("it restarts".into()), Run::Running] {
        fleet.instances[0].run = run;
        assert!(matches!(fleet.at(1), Health::Faulty(_)));
    }
}

#[test]
fn the_instances_of_a_scaling_have_their_healthy_deadline() {
    let mut fleet = Fleet::of(1);
    fleet.desired = 4;
    (1..4).for_each(|slot| fleet.add(slot));
    assert_eq!([fleet.at(0), fleet.at(299)], [Health::Unsure, Health::Unsure]);
    assert_eq!(fleet.examiner.next_deadline(seconds(299)), Some(seconds(300)));
    assert!(matches!(fleet.at(300), Health::Faulty(_)));
}

#[test]
fn a_crash_counts_until_its_replacement_is_good_or_no_longer_wanted() {
    let mut fleet = Fleet::of(1);
    fleet.instances[0].run = Run::Crashed("exit code 1".into());
    let crashed = Health::Faulty("group \"g\" has 0 of 1 good; i0 crashed: exit code 1".into());
    assert_eq!(fleet.at(0), crashed);
    fleet.add(0);
    assert_eq!(fleet.at(1), crashed);
    fleet.entries[1] = entry(1);
    assert_eq!(fleet.at(2), Health::Good);
    fleet.instances[1].run = Run::Stopped("its node is drained".into());
    assert_eq!(fleet.at(3), Health::Unsure);
}

#[test]
fn a_spell_counts_only_while_every_read_shows_it_and_no_read_is_missed() {
    let (faulty, unlisted) = (Health::Faulty("f".into()), Health::Unlisted("u".into()));
    let after = |reads: &[(u64, &Health)], is_marked: bool| {
        let mut spells = Spells::default();
        reads.iter().for_each(|(time, health)| spells.note(health, seconds(*time)));
        next(reads[reads.len() - 1].1, &spells, is_marked, is_marked)
    };
    assert_eq!(after(&[(0, &unlisted), (10, &faulty), (20, &faulty)], false), Next::MarkBad("f".into()));
    assert_eq!(after(&[(0, &unlisted), (10, &faulty), (20, &faulty)], true), Next::ReadAgain);
    assert_eq!(after(&[(0, &faulty), (10, &faulty), (20, &faulty)], true), Next::RollBack);
    assert_eq!(after(&[(0, &unlisted), (10, &unlisted), (20, &unlisted)], true), Next::Rest);
    assert_eq!(after(&[(0, &faulty), (10, &Health::Unsure), (20, &faulty)], false), Next::ReadAgain);
    assert_eq!(after(&[(0, &faulty), (20, &faulty)], false), Next::ReadAgain);
    assert_eq!(after(&[(0, &Health::BeyondLimit("l".into()))], true), Next::RollBack);
}

#[test]
fn a_rollback_is_due_only_for_trouble_that_is_recent_and_began_within_the_watch() {
    let time = |second: i64| jiff::Timestamp::from_second(second).unwrap();
    let is_due = |since: i64, now: i64, outcome: Outcome| {
        let gone_bad = Some(GoneBad { since: time(since), ..GoneBad::default() });
        let watch = Some(Watch { rolls_back: true, gone_bad, ..Watch::default() }.into());
        awaits_rollback(
            &Progress { watch, outcome: Some(outcome), ..Progress::default() },
            seconds(600),
            time(now),
        )
    };
    assert!(is_due(600, 1500, Outcome::Succeeded));
    assert!(!is_due(601, 630, Outcome::Succeeded) && !is_due(600, 1501, Outcome::Succeeded));
    assert!(!is_due(60, 90, Outcome::Failed));
}
