//! Values that change under a job whose template asks for a restart: their scenarios and their rules.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    jobs::play_seeds,
    nomad::{Allocation, Check, Nomad, Task, Value},
    oracle::Rules,
    process::Role,
    scenario::{FaultKind, Millis, Scenario, Trouble, pick_or},
    world::World,
};
use crate::{
    lifecycle::{Goal, RestartWanted},
    model::{Freeze, FreezeScope, MarkedTemplates, Outcome, Purpose, Sequel, Summary, Want},
};

const SPLAY: Millis = 3000;
const START: Millis = 10_000;
/// Long enough for a restart to fail, and for its extra instances to be given back.
const FAILS_WITHIN: Millis = 150_000;
const FLAPS_FOR: Millis = 900_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Plot {
    /// Good values, each soon after the other.
    Burst,
    /// A second good value comes while the first is being rolled out.
    Midway,
    Bad,
    /// The bad value may come midway, and the correction before the failure or after it.
    Corrected,
    NeverSettles,
}

#[derive(Clone, Debug)]
struct Story {
    scenario: Scenario,
    plot: Plot,
    /// When the value changes, and whether the new one is bad.
    changes: Vec<(Millis, bool)>,
    frozen_until: Millis,
    /// A pipeline runs `restart --wanted` after the first change.
    has_command: bool,
}

/// Decides when a supervisor asks whether a restart is due, as src/supervisor/wants.rs does.
#[derive(Clone, Default)]
pub struct Noticed {
    pub since: Option<Timestamp>,
    wants: Vec<Want>,
    next_look: Option<Millis>,
}

fn time(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at as i64).unwrap()
}

impl Noticed {
    pub fn is_due(&mut self, nomad: &Nomad, now: Millis) -> bool {
        let wants = Vec::from_iter(nomad.allocations.iter().filter_map(Allocation::want));
        if wants.is_empty() {
            *self = Self::default();
        } else if wants != self.wants {
            *self = Self {
                since: self.since.or(Some(time(now))),
                wants,
                next_look: self.next_look.or(Some(now + 1000)),
            };
        }
        self.next_look.take_if(|at| *at <= now).is_some()
    }

    pub fn looked(&mut self, end: Option<&Summary>, now: Millis) {
        self.next_look = match end.and_then(|end| end.sequel.as_deref()) {
            Some(Sequel::AskAgain(after)) => {
                after.map(|it| now + it.as_millis() as Millis).or(self.next_look)
            }
            _ => Some(now + 1000),
        };
    }
}

impl Allocation {
    fn want(&self) -> Option<Want> {
        // A task keeps ten events.
        let kept = &self.asks[self.asks.len().saturating_sub(10)..];
        let (since, latest) = kept.first().zip(kept.last()).filter(|_| self.task == Task::Running)?;
        Some(Want { tasks: ["web".into()].into(), since: time(*since), latest: time(*latest) })
    }

    pub fn marked_templates(&self) -> MarkedTemplates {
        MarkedTemplates {
            tasks: ["web".into()].into(),
            splay: Duration::from_millis(SPLAY),
            want: self.want(),
        }
    }
}

fn draw(rng: &mut Rng) -> Story {
    let flags = [("zero_downtime", "true"), ("advance", "instance")].into_iter().filter(|_| rng.bool());
    let flags = flags.map(|(name, value)| (name, value.to_owned())).collect();
    let scenario = Scenario {
        maintenance: Some(Purpose::restart(true)),
        groups: pick_or(rng, 5, 1, &[2]),
        count: rng.usize(1..=5),
        max_parallel: rng.usize(1..=2),
        soak: rng.u64(500..=2000),
        healthy_deadline: 40_000,
        trouble: pick_or(rng, 2, Trouble::Critical, &[Trouble::Crashes, Trouble::Unregistered]),
        supervisors: rng.usize(1..=2),
        flags,
        ..Scenario::default()
    };
    let plot = match rng.u8(..20) {
        0 => Plot::NeverSettles,
        _ => pick_or(rng, 2, Plot::Corrected, &[Plot::Burst, Plot::Midway, Plot::Bad]),
    };
    let midway = START + rng.u64(7000..14_000);
    let changes = match plot {
        Plot::Burst => (0..rng.u64(1..15)).map(|nth| (START + nth * 1500, false)).collect(),
        Plot::Midway => vec![(START, false), (midway, false)],
        Plot::Bad => vec![(START, true)],
        Plot::Corrected => {
            vec![(START, rng.bool()), (midway, true), (midway + rng.u64(1000..FAILS_WITHIN), false)]
        }
        Plot::NeverSettles => (START..FLAPS_FOR).step_by(4000).map(|at| (at, false)).collect(),
    };
    let frozen_until = pick_or(rng, 5, 0, &[START + 60_000]);
    let has_command = matches!(plot, Plot::Burst | Plot::Bad) && frozen_until == 0 && rng.u8(..3) == 0;
    let supervisors = if has_command { rng.usize(..=1) } else { scenario.supervisors };
    Story { scenario: Scenario { supervisors, ..scenario }, plot, changes, frozen_until, has_command }
}

impl World {
    /// Changes the value that the templates read. Returns which allocations will ask for a restart, and when.
    fn change_value(&mut self, is_bad: bool) -> Vec<(usize, Millis)> {
        self.nomad.value = Value { number: self.nomad.value.number + 1, is_bad };
        let running = self.nomad.allocations.iter().enumerate().filter(|(_, it)| it.task == Task::Running);
        running.map(|(id, _)| (id, self.now + self.rng.u64(..SPLAY))).collect()
    }

    /// Runs `restart --wanted` as src/cli/restart.rs does. `last` is the process of its latest lifecycle.
    fn run_restart_wanted(&mut self, last: &mut Option<usize>, repeats: &mut u32) {
        let end = self.people.ends.iter().find(|(id, _)| Some(*id) == *last).map(|(_, end)| end);
        if last.is_some() && !matches!(end.and_then(|end| end.sequel.as_deref()), Some(Sequel::AskAgain(_))) {
            return;
        }
        *repeats -= u32::from(last.replace(self.processes.len()).is_some());
        let patience = Duration::from_secs(15);
        let ask = RestartWanted { began_at: time(START), patience, repeats: *repeats, dry_run: false };
        let request = self.request("restart", Goal::RestartWanted(ask), false, false);
        self.spawn(Role::Pipeline, request, None);
    }

    /// How many instances have started with a bad value, other than through a fault, in the group that has most. Extra
    /// instances do not count.
    fn most_broken(&self) -> usize {
        let all = &self.nomad.allocations;
        let is_latest =
            |id: usize| !all[id + 1..].iter().any(|it| (it.group, it.slot) == (all[id].group, all[id].slot));
        let is_broken =
            |id: &usize| all[*id].value.is_bad && all[*id].task != Task::Stopped && is_latest(*id);
        let broken = Vec::from_iter((0..all.len()).filter(is_broken).map(|id| &all[id]));
        let own = broken.iter().filter(|it| !it.has_had_a_fault && it.slot < self.scenario.count);
        (0..self.scenario.groups)
            .map(|group| own.clone().filter(|it| it.group == group).count())
            .max()
            .unwrap_or(0)
    }
}

fn play_out(story: &Story, seed: u64, is_traced: bool) -> World {
    let mut world = World::new(story.scenario.clone(), seed, is_traced);
    world.oracle.rules.insert(0, Rules::with_flags(&story.scenario));
    world.oracle.starts_batches = true;
    if story.frozen_until > 0 {
        let (scope, until) =
            (FreezeScope::of("w*", None, None).unwrap(), format!("{}ms", story.frozen_until));
        world.consul.freezes = vec![Freeze::new(scope, "ana", "an incident", Some(&until), time(0)).unwrap()];
    }
    let (mut changes, mut asks) = (story.changes.iter().peekable(), Vec::new());
    let (mut command, mut repeats) = (None, 3);
    let backs_off = if story.plot == Plot::NeverSettles { 1_200_000 } else { 0 };
    let until = story.changes.last().unwrap().0 + story.frozen_until + 4 * FAILS_WITHIN + backs_off;
    while world.now < until && world.oracle.violations.is_empty() {
        world.step();
        let now = world.now;
        if let Some((_, is_bad)) = changes.next_if(|(at, _)| *at <= now) {
            asks.extend(world.change_value(*is_bad));
        }
        for (id, _) in asks.extract_if(.., |(_, at)| *at <= now) {
            world.nomad.allocations[id].asks.push(now);
            world.nomad.index += 1;
        }
        if story.has_command && now >= START {
            world.run_restart_wanted(&mut command, &mut repeats);
        }
        let is_untouched = || world.nomad.allocations.iter().all(|it| it.renewed_at() == 0);
        let obeys = now >= story.frozen_until || world.has_had(&[FaultKind::LostKv]) || is_untouched();
        world.oracle.check("no restart begins during a freeze", obeys);
        let is_contained =
            world.people.has_lost_a_restart || world.most_broken() <= story.scenario.max_parallel;
        world.oracle.check("bad values never break more than one batch", is_contained);
    }
    judge(&mut world, story, command);
    if let Err(why) = world.check_rules() {
        let why = format!("{why}\n{story:?}");
        panic!("{}", if is_traced { world.explain(&why) } else { why });
    }
    world
}

/// `command` is the pipeline's last process.
fn judge(world: &mut World, story: &Story, command: Option<usize>) {
    let (value, is_calm) = (world.nomad.value, world.struck.is_empty());
    let live = Vec::from_iter(world.nomad.allocations.iter().filter(|it| it.is_live()));
    let is_renewed = live.len() == story.scenario.groups * story.scenario.count
        && live.iter().all(|it| it.value == value && it.check == Check::Passing);
    let rounds = Vec::from_iter(world.consul.history.values().filter(|past| past.purpose.is_some()));
    let job = world.nomad.latest().unwrap().job;
    let end = world.people.ends.iter().find(|(id, _)| Some(*id) == command).map(|(_, end)| end);
    let says_what_is_left =
        |reason: &Option<String>| reason.as_ref().is_some_and(|it| it.contains("the old value"));
    // With every instance crashed, none is left to ask, and Nomad replaces them in its own time.
    let is_all_down = (0..story.scenario.groups).any(|group| live.iter().all(|it| it.group != group));
    let is_excused = is_all_down || world.people.has_lost_a_restart || world.has_had(&[FaultKind::LostKv]);
    let crashes = story.scenario.trouble == Trouble::Crashes;
    let rules = [
        ("a good value reaches every instance in the end", value.is_bad || is_renewed || is_excused),
        (
            "extra instances are given back",
            job == job.plain() || value.is_bad && (!is_calm || crashes) || is_excused,
        ),
        (
            "many changes in a row make one restart",
            story.plot != Plot::Burst || !is_calm || rounds.len() == 1,
        ),
        (
            "a bad value is tried once, and the failure says what is left",
            story.plot != Plot::Bad
                || !is_calm
                || matches!(rounds[..], [only] if says_what_is_left(&only.reason)),
        ),
        ("a template that never settles is backed off from", rounds.len() <= 8),
        (
            "the command fails over a bad value, and only then",
            !is_calm
                || !story.has_command
                || end.is_some_and(|end| end.outcome.exit_code() == u8::from(value.is_bad)),
        ),
    ];
    rules.into_iter().for_each(|(rule, holds)| world.oracle.check(rule, holds));
}

/// Returns whether an undisturbed restart has failed, and a later one has succeeded.
fn play(seed: u64, is_traced: bool) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let mut story = draw(rng);
    let calm = play_out(&story, seed, is_traced);
    let ends =
        Vec::from_iter(calm.consul.history.values().filter(|it| it.purpose.is_some()).map(|it| it.outcome));
    // Only a supervisor goes on after a command has died.
    story.scenario.supervisors = story.scenario.supervisors.max(1);
    story.scenario.draw_faults(rng, &calm.requests);
    story.scenario.faults.retain(|fault| fault.kind != FaultKind::SecondGatekeeper);
    play_out(&story, seed, is_traced);
    ends.contains(&Some(Outcome::Failed)) && ends.last() == Some(&Some(Outcome::Succeeded))
}

#[test]
fn a_new_value_reaches_every_instance_and_a_bad_one_only_a_batch() {
    let mended = play_seeds(0..100, play);
    assert!(mended.len() < 100 || mended.iter().filter(|it| **it).count() > 20);
}
