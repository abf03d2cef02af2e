//! Runs that are steered by hand, under the same oracle.
//!
//! Each states how its commands end. What they said, and what they left in Nomad and Consul, is in a snapshot of the
//! same name.

mod analysis;
mod deaths;
mod freezes;
mod hand_backs;
mod locks;
mod outages;
mod overrides;
mod platforms;
mod restarts;
mod scalings;
mod status;
mod submissions;
mod takeovers;
mod ungated;
mod waits;
mod zero_downtime;

use std::{
    fmt::Write,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{
    adapter::key,
    maintenance,
    nomad::{Check, Form, Job, Status, Task},
    oracle::Rules,
    process::Role,
    scenario::{Fault, FaultKind, FaultKind::*, Hook, Millis, Scenario, Trouble},
    world::{Happening, World},
};
use crate::{
    lifecycle::{Conduct, Goal, HookChoice, Onward, OverrideRequest, Request, Submit},
    model::{Outcome::*, *},
};

struct Script {
    world: World,
    /// How many lines of the transcript `until` has passed.
    read: usize,
}

/// Two instances, one at a time, with a soak of 2 s and a healthy deadline of 10 s.
fn job() -> Scenario {
    Scenario { count: 2, healthy_deadline: 10_000, is_scripted: true, ..Scenario::default() }
}

/// Its second instance never passes its check.
fn bad_job() -> Scenario {
    Scenario { trouble: Trouble::Critical, ..job() }
}

fn canary_job() -> Scenario {
    Scenario { canary: 1, ..job() }
}

fn flags(flags: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    flags.iter().map(|(name, value)| (*name, value.to_string())).collect()
}

impl Script {
    fn new(scenario: Scenario) -> Self {
        Self { world: World::new(scenario, 0, true), read: 0 }
    }

    /// With `run` under way, and the text said or sent.
    fn running(scenario: Scenario, text: &str) -> Self {
        let mut script = Self::new(scenario);
        script.run().until(text);
        script
    }

    /// With the job submitted, and nobody gating it.
    fn detached(scenario: Scenario) -> Self {
        let mut script = Self::new(scenario);
        script.run_with(|submit| submit.detach = true).until("detached").wait(100);
        script
    }

    fn run(&mut self) -> &mut Self {
        self.run_with(|_| {})
    }

    fn run_with(&mut self, edit: impl FnOnce(&mut Submit)) -> &mut Self {
        let form = if self.scenario.is_native { Form::Manual } else { Form::Borrowed };
        let job = Job::new(self.people.file, self.scenario.count, form);
        let mut submit = Submit { proposal: self.adapter().proposal(job), ..Submit::default() };
        edit(&mut submit);
        let request = self.world.request("run", Goal::Submit(submit.into()), !self.scenario.uses_meta, true);
        self.spawn(Role::Pipeline, request, Some(job));
        self
    }

    /// A command without flags or hooks, unless `edit` gives it some.
    fn start(&mut self, name: &str, goal: Goal, edit: impl FnOnce(&mut Request)) -> &mut Self {
        let mut request = self.request(name, goal, false, false);
        edit(&mut request);
        self.spawn(if name == "wait" { Role::Watcher } else { Role::Person }, request, None);
        self
    }

    fn gate(&mut self) -> &mut Self {
        self.start("gate", Goal::Gate, |_| {})
    }

    fn supervise(&mut self) -> &mut Self {
        self.supervise_with(|_| {})
    }

    fn supervise_with(&mut self, edit: impl FnOnce(&mut Request)) -> &mut Self {
        self.start("supervise", Goal::Adopt { key: key(), revert: None, wanted_since: None }, |request| {
            request.conduct = Conduct::SUPERVISOR;
            edit(request);
        })
    }

    fn order(&mut self, verb: Verb) -> &mut Self {
        self.order_with(asked(verb), Onward::IfAlone, |_| {})
    }

    fn order_with(
        &mut self,
        asked: OverrideRequest,
        onward: Onward,
        edit: impl FnOnce(&mut Request),
    ) -> &mut Self {
        let version = self.nomad.versions.len() - 1;
        self.oracle.rules.entry(version).and_modify(|rules| {
            rules.may_promote |= asked.verb == Verb::Promote;
            rules.may_revert |= asked.revert;
        });
        self.start(&format!("{:?}", asked.verb).to_lowercase(), Goal::Override(asked, onward), edit)
    }

    /// Submits a job past sluicegate.
    fn register(&mut self, content: u8, count: usize, form: Form) -> &mut Self {
        let (over, rules) = (self.nomad.versions.len(), Rules::plain(&self.scenario));
        self.world.register(Job::new(content, count, form), over, rules).unwrap();
        self.tell(format!("someone submits job {content} with a count of {count}, {form:?}"))
    }

    /// As an autoscaler does.
    fn scale(&mut self, count: usize) -> &mut Self {
        self.world.scale(count);
        self.tell(format!("someone scales the job to {count}"))
    }

    fn set_check(&mut self, allocation: usize, check: Check) -> &mut Self {
        self.world.nomad.set(allocation, Task::Running, check, self.world.now);
        self.tell(format!("a{allocation} is {check:?}"))
    }

    fn mend(&mut self) -> &mut Self {
        self.world.nomad.mend(&self.world.scenario, self.world.now);
        self.tell("the trouble is mended")
    }

    fn change(&mut self, edit: impl FnOnce(&mut Scenario)) -> &mut Self {
        edit(Arc::make_mut(&mut self.world.scenario));
        self
    }

    /// It strikes at the next request with this label.
    fn fault(&mut self, kind: FaultKind, at: &'static str, lasts: Millis) -> &mut Self {
        let nth = self.requests.iter().filter(|sent| **sent == at).count() + 1;
        self.change(|scenario| scenario.faults.push(Fault { at, nth, kind, lasts }))
    }

    fn outage(&mut self, kind: FaultKind, lasts: Millis) -> &mut Self {
        let end = self.now + lasts;
        self.struck.push((kind, end));
        self.at(end, Happening::Nothing);
        self.tell(format!("{kind:?} for {} s", lasts / 1000))
    }

    fn lose_kv(&mut self) -> &mut Self {
        self.world.lose_kv();
        self.tell("LostKv")
    }

    fn kill(&mut self, process: usize) -> &mut Self {
        self.world.end(process, None, false);
        self
    }

    /// As SIGTERM does.
    fn stop(&mut self, process: usize) -> &mut Self {
        self.world.end(process, None, true);
        self.wait(100)
    }

    /// Adds a line to the transcript, and lets the watches see what has changed.
    fn tell(&mut self, line: impl AsRef<str>) -> &mut Self {
        let now = self.now;
        self.transcript.as_mut().unwrap().push((now, format!("!! {}", line.as_ref())));
        self.at(now, Happening::Nothing);
        self
    }

    fn wait(&mut self, time: Millis) -> &mut Self {
        let end = self.now + time;
        self.at(end, Happening::Nothing);
        self.run_until(|world| world.now >= end);
        self
    }

    #[track_caller]
    fn until(&mut self, text: &str) -> &mut Self {
        let read = self.read;
        let find = |world: &World| {
            world.transcript.as_ref().unwrap()[read..].iter().position(|(_, line)| line.contains(text))
        };
        assert!(self.run_until(|world| find(world).is_some()), "nobody says {text:?} in\n{}", self.story());
        self.read += find(self).unwrap() + 1;
        self
    }

    /// Until every command has ended.
    #[track_caller]
    fn settle(&mut self) -> &mut Self {
        let has_ended =
            self.run_until(|world| world.processes.iter().all(|process| process.lifecycle.is_none()));
        assert!(has_ended, "it never ends:\n{}", self.story());
        self.wait(100)
    }

    /// The outcomes are those of the commands that were not killed or stopped, in the order of their start.
    #[track_caller]
    fn ends(&mut self, expected: &[Outcome]) {
        self.settle();
        self.people.ends.sort_by_key(|(process, _)| *process);
        let outcomes: Vec<Outcome> = self.people.ends.iter().map(|(_, summary)| summary.outcome).collect();
        assert_eq!((&outcomes[..], &self.oracle.violations[..]), (expected, &[][..]), "\n{}", self.story());
        let test =
            std::thread::current().name().unwrap().rsplit("scripts::").next().unwrap().replace("::", "__");
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(test, self.story_without_requests());
        });
    }

    /// Requests are left out, so that a change in their order alone fails no test.
    fn story_without_requests(&self) -> String {
        let said = self.transcript.iter().flatten().filter(|(_, line)| !line.contains(" -> "));
        String::from_iter(said.map(|(at, line)| format!("{:3}s {line}\n", at / 1000)))
            + &self.what_is_stored()
    }

    /// The transcript with each process's requests in a row on one line, and then what is stored.
    fn story(&self) -> String {
        let (mut story, mut last) = (String::new(), "");
        let lines = self.transcript.iter().flatten().filter(|(_, line)| !line.ends_with("store progress"));
        for (at, line) in lines.take(600) {
            match line.split_once(" -> ") {
                Some((who, request)) if who == last => write!(story, ", {request}").unwrap(),
                request => {
                    last = request.map_or("", |(who, _)| who);
                    write!(story, "\n{:3}s {line}", at / 1000).unwrap();
                }
            }
        }
        story + "\n" + &self.what_is_stored()
    }

    fn what_is_stored(&self) -> String {
        let mut story = String::new();
        for (number, version) in self.nomad.versions.iter().enumerate().skip(1) {
            let Job { content, form, temporary, .. } = version.job;
            write!(story, "\nversion {number}: job {content}, {form:?}, {:?}", version.status).unwrap();
            let given: Temporary = [(String::new(), temporary)].into_iter().collect();
            story.extend((!given.is_empty()).then(|| format!(", with {}", given.in_words())));
        }
        for Progress { version, outcome, released_version, overrides, .. } in self.consul.history.values() {
            write!(story, "\nhistory of {version}: {}", outcome.unwrap()).unwrap();
            released_version.iter().for_each(|released| write!(story, ", as {released}").unwrap());
            overrides.iter().for_each(|done| write!(story, "; {done}").unwrap());
        }
        if let Some(record) = &self.consul.record {
            let outcome = record.change.outcome.map_or("open".into(), |outcome| outcome.to_string());
            let next = record.next.as_ref().map(|next| format!(", announces {}", next.version));
            write!(story, "\nrecord of {}: {outcome}{}", record.change.version, next.unwrap_or_default())
                .unwrap();
        }
        story
    }
}

impl Deref for Script {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Script {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

fn asked(verb: Verb) -> OverrideRequest {
    let reason = Some("why not".into());
    OverrideRequest { verb, instances: Vec::new(), revert: false, by: "ana".into(), reason, rollout: None }
}

fn asked_for(verb: Verb, instances: &[&str]) -> OverrideRequest {
    OverrideRequest { instances: instances.iter().map(|id| id.to_string()).collect(), ..asked(verb) }
}

fn abort_and_revert() -> OverrideRequest {
    OverrideRequest { revert: true, ..asked(Verb::Abort) }
}
