//! Versions that pass the gate and go bad later, and those that only seem to: their scenarios and their rules.

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    adapter::key,
    jobs::play_seeds,
    nomad::{Check, Form, Job, NEW, Status, Task},
    oracle::Rules,
    process::Role,
    scenario::{FaultKind, Millis, Scenario, pick_or},
    world::World,
};
use crate::{
    lifecycle::{Back, Conduct, Goal, Submit},
    model::{Outcome, Sequel, Settings, Watch},
};

const FIX: u8 = 3;
/// Long enough for every fault to end, and for a rollback after that.
const PLAYED_FOR: Millis = 420_000;

/// What becomes of the new version's instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Decay {
    None,
    /// All fail their checks, for less than the watch's patience.
    Blip,
    /// Half of them fail, or fewer.
    Few,
    Critical,
    Restarting,
    Unregistered,
    /// All fail their checks for two minutes.
    Passing,
}

/// What someone does without sluicegate, at about the time at which a rollback would come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meddling {
    None,
    SubmitsAFix,
    Scales,
}

#[derive(Clone, Debug)]
struct Story {
    scenario: Scenario,
    decay: Decay,
    /// Counted from the rollout's success, as is `meddles_at`.
    decays_at: Millis,
    meddles_at: Millis,
    meddling: Meddling,
}

fn draw(rng: &mut Rng) -> Story {
    let scenario = Scenario {
        has_parent: true,
        count: rng.usize(1..=4),
        max_parallel: rng.usize(1..=2),
        auto_revert: rng.u8(..4) > 0,
        is_native: rng.u8(..4) == 0,
        supervisors: rng.usize(1..=2),
        flags: vec![("watch", "5m".into())],
        ..Scenario::default()
    };
    let decays = [Decay::None, Decay::Blip, Decay::Few, Decay::Restarting, Decay::Unregistered];
    let passing = if scenario.auto_revert { Decay::Critical } else { Decay::Passing };
    let decays_at = rng.u64(1000..40_000);
    Story {
        scenario,
        decay: pick_or(rng, 2, passing, &decays),
        decays_at,
        meddles_at: decays_at + rng.u64(19_000..24_000),
        meddling: pick_or(rng, 2, Meddling::None, &[Meddling::SubmitsAFix, Meddling::Scales]),
    }
}

impl World {
    fn decay(&mut self, decay: Decay) {
        let live = (0..self.nomad.allocations.len()).filter(|id| self.nomad.allocations[*id].is_live());
        let most = if decay == Decay::Few { self.scenario.count / 2 } else { usize::MAX };
        for id in Vec::from_iter(live.take(most)) {
            let (task, check, lasts) = match decay {
                Decay::None => return,
                Decay::Blip => (Task::Running, Check::Critical, Some(self.rng.u64(1..9000))),
                Decay::Passing => (Task::Running, Check::Critical, Some(120_000)),
                Decay::Few | Decay::Critical => (Task::Running, Check::Critical, None),
                Decay::Restarting => (Task::Starting, Check::Unregistered, None),
                Decay::Unregistered => (Task::Running, Check::Unregistered, None),
            };
            self.nomad.set(id, task, check, self.now);
            self.nomad.allocations[id].due = lasts.map(|time| self.now + time);
        }
    }

    fn meddle_with_watch(&mut self, meddling: Meddling) {
        let latest = self.nomad.latest().unwrap().clone();
        match meddling {
            Meddling::SubmitsAFix => {
                let fix = Job::new(FIX, self.scenario.count, Form::Manual);
                self.register(fix, self.nomad.versions.len(), Rules::plain(&self.scenario)).unwrap();
            }
            // Nomad refuses to scale during a deployment. The job scales down, so that no good instance is added.
            Meddling::Scales
                if !latest.is_active() && latest.job.count > 1 && latest.job.form == Form::Own =>
            {
                self.scale(latest.job.count - 1);
            }
            _ => {}
        }
    }

    /// Keeps a watcher running, as src/supervisor/watching.rs does. `last` is the process of the watcher or its
    /// rollback.
    fn keep_watcher(&mut self, last: &mut Option<usize>) {
        if last.is_some_and(|id| self.processes[id].lifecycle.is_some()) || self.has(FaultKind::NomadDown) {
            return;
        }
        let end = self.people.ends.iter().find(|(id, _)| Some(*id) == *last);
        let (started, time) = (self.processes.len(), Timestamp::from_millisecond(self.now as i64).unwrap());
        if let Some(Sequel::RollBack { release, .. }) =
            end.and_then(|(_, end)| end.sequel.as_deref().cloned())
        {
            *last = self.start_rollback(&Back::FromBad(release), Settings::default()).ok().map(|()| started);
        } else if self
            .consul
            .progress
            .as_ref()
            .is_some_and(|it| it.needs_supervisors_watch(Watch::USUAL, time))
        {
            let mut request =
                self.request("supervise", Goal::Watch { key: key(), obstacle: None }, false, false);
            request.conduct = Conduct::SUPERVISOR;
            self.spawn(Role::Watcher, request, None);
            *last = Some(started);
        }
    }
}

fn play_out(story: &Story, seed: u64, is_traced: bool) -> World {
    let mut world = World::new(story.scenario.clone(), seed, is_traced);
    (world.is_calm, world.people.needs_a_command) = (true, false);
    world.run_until(|world| world.now >= 10_000);
    world.start_run(Role::Pipeline, Submit::default());
    world.settle().unwrap();
    (world.is_calm, world.requests) = (false, Vec::new());

    let (start, made) = (world.now, world.nomad.versions.len());
    let mut watchers = vec![(None, start); story.scenario.supervisors];
    let (mut decay, mut meddling) = (Some(story.decay), Some(story.meddling));
    while world.now < start + PLAYED_FOR && world.oracle.violations.is_empty() {
        world.step();
        let now = world.now;
        decay.take_if(|_| now >= start + story.decays_at).into_iter().for_each(|it| world.decay(it));
        meddling
            .take_if(|_| now >= start + story.meddles_at)
            .into_iter()
            .for_each(|it| world.meddle_with_watch(it));
        for (last, looks_at) in watchers.iter_mut().filter(|(_, looks_at)| *looks_at <= now) {
            world.keep_watcher(last);
            *looks_at = now + world.rng.u64(1..1500);
        }
        let is_early = now < start + story.decays_at + 20_000;
        let is_named = world.consul.progress.as_ref().is_some_and(|it| it.gone_bad().is_some());
        let is_written = world.nomad.versions.len() > made && meddling.is_some();
        // A relapse of an instance can begin the trouble up to 5 s sooner, and a second one again.
        let has_relapsed = world.nomad.allocations.iter().any(|it| it.has_had_a_fault);
        world.oracle.check(
            "nothing is done before 20 s of trouble",
            !is_early || !is_named && !is_written || has_relapsed,
        );
    }
    judge(&mut world, story, made);
    let result = world.oracle.violations.first().map(|rule| format!("it is not true that {rule}\n{story:?}"));
    result.inspect(|why| panic!("{}", if is_traced { world.explain(why) } else { why.clone() }));
    world
}

/// `made` is the number of versions that there were when the watch began.
fn judge(world: &mut World, story: &Story, made: usize) {
    let mut contents = Vec::from_iter(world.nomad.versions[made - 1..].iter().map(|it| it.job.content));
    contents.dedup();
    let evidence = world.consul.history.values().find_map(|past| past.went_bad()).cloned();
    let is_faulty = matches!(story.decay, Decay::Critical | Decay::Restarting);
    // A scaling can take the good instances away.
    let may_be_bad = story.decay == Decay::Few && story.meddling == Meddling::Scales;
    let is_bad = is_faulty || matches!(story.decay, Decay::Unregistered | Decay::Passing);
    let (is_wanted, is_rolled_back) = (story.scenario.auto_revert, contents.contains(&1));
    let is_excused = world.has_had(&[FaultKind::LostKv]) || story.meddling == Meddling::SubmitsAFix;
    let has_ended_well = world.nomad.latest().is_some_and(|it| it.status == Status::Successful);
    let is_over = world.consul.progress.as_ref().is_none_or(|it| it.gone_bad().is_none());
    let rules = [
        ("a version that is not bad is not named", is_bad || may_be_bad || evidence.is_none()),
        ("a version that is bad is named, with the evidence", !is_bad || evidence.is_some() || is_excused),
        ("only a version that is at fault is rolled back", !is_rolled_back || is_faulty || may_be_bad),
        ("a version is rolled back only if that is wanted", !is_rolled_back || is_wanted),
        (
            "a rollback comes once, and never over someone's version",
            [&[NEW][..], &[NEW, 1], &[NEW, FIX], &[NEW, 1, FIX]].contains(&&contents[..]),
        ),
        (
            "a rollback that is due is made",
            !is_faulty || !is_wanted || is_excused || is_rolled_back && has_ended_well,
        ),
        (
            "trouble that is over is no longer named",
            is_over || !is_rolled_back && story.decay != Decay::Passing,
        ),
    ];
    rules.into_iter().for_each(|(rule, holds)| world.oracle.check(rule, holds));
}

/// Returns whether the undisturbed version was rolled back.
fn play(seed: u64, is_traced: bool) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let mut story = draw(rng);
    let mut calm = play_out(&story, seed, is_traced);
    let is_rolled_back = calm.nomad.latest().unwrap().job.content == 1;
    if is_rolled_back && story.meddling == Meddling::None {
        calm.start_run(Role::Pipeline, Submit::default());
        let id = calm.processes.len() - 1;
        calm.run_until(|world| world.processes[id].lifecycle.is_none());
        let (_, end) = calm.people.ends.iter().find(|(ended, _)| *ended == id).unwrap();
        assert!(
            end.outcome == Outcome::Failed && end.message.contains("went bad"),
            "the same job again: {end:?}"
        );
    }
    story.scenario.draw_faults(rng, &calm.requests);
    story.scenario.faults.retain(|fault| fault.kind != FaultKind::SecondGatekeeper);
    play_out(&story, seed, is_traced);
    is_rolled_back
}

#[test]
fn a_version_that_goes_bad_is_named_and_rolled_back_once_and_no_other_is() {
    let rolled_back = play_seeds(0..200, play);
    assert!(rolled_back.len() < 200 || rolled_back.iter().filter(|it| **it).count() > 40);
}
