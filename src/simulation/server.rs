//! What the models answer to each request and watch, with the oracle looking on.

use std::sync::Arc;

use super::{
    adapter::{Adapter, allocation_of, held_with, values_of},
    nomad::{Form, Job, NEW, Status, Task},
    oracle::{Decision, Rules, serving},
    process::{Lane, Role, label},
    scenario::{FaultKind, Hook, Millis},
    world::{Happening, World},
};
use crate::{
    lifecycle::{Call, Command, Input, LockWrite, Reply, Stored},
    model::*,
};

pub struct Request {
    pub process: usize,
    pub lane: Lane,
    pub generation: u32,
    pub command: Command,
    /// The version that its process had last looked at, whose deployment a request to Nomad names.
    pub version: usize,
    pub given_at: Millis,
    pub loss: Option<FaultKind>,
    pub delay: Millis,
}

fn no_answer() -> Error {
    Error::unavailable("no answer")
}

fn no_kv() -> StoreError {
    StoreError::Unavailable(no_answer())
}

impl World {
    pub fn adapter(&self) -> Adapter<'_> {
        Adapter { nomad: &self.nomad, scenario: &self.scenario }
    }

    pub fn serve(
        &mut self,
        Request { process: id, lane, generation, command, version, given_at, loss, delay }: Request,
    ) {
        let is_sent = loss != Some(FaultKind::LostRequest);
        let (nomad, consul) =
            (is_sent && !self.has(FaultKind::NomadDown), is_sent && !self.has(FaultKind::ConsulDown));
        let is_answered = loss.is_none();
        self.processes[id].was_disturbed |= !nomad || !consul || !is_answered || delay > 0;
        let refusal = self.scenario.refusal.clone().filter(|(refused, _)| *refused == label(&command));
        let (nomad, consul) = (nomad && refusal.is_none(), consul && refusal.is_none());
        let no_answer = || refusal.clone().map_or_else(no_answer, |(_, error)| error);
        let from_nomad =
            |result: Option<Result<()>>| result.filter(|_| is_answered).unwrap_or_else(|| Err(no_answer()));
        let from_consul = |result: Option<Result<(), StoreError>>| {
            result.filter(|_| is_answered).unwrap_or_else(|| Err(no_kv()))
        };
        let (sees_nomad, sees_consul) = (nomad && is_answered, consul && is_answered);
        let denied = (!self.scenario.may_write_kv)
            .then(|| StoreError::Denied(Error::unavailable("permission denied")));
        let mut delay = delay;
        let input = match command {
            Command::Lock(write) => {
                let result = consul.then(|| denied.map_or_else(|| self.write_lock(id, write), Err));
                Input::Locked(result.filter(|_| is_answered).unwrap_or_else(|| Err(no_kv())))
            }
            Command::Write(write, session) => {
                Input::Written(from_consul(consul.then(|| self.consul.write(write, &session))))
            }
            Command::RunHook(group, batch, _) => {
                delay += self.rng.u64(..600);
                Input::Hook(group, self.run_hook(&batch.ready, given_at))
            }
            Command::Call(call) => Input::Reply(match call {
                Call::Look { identify, .. } if sees_nomad => {
                    Reply::Looked(self.adapter().target(identify).map(Arc::new))
                }
                Call::Zones(_) => {
                    let open = self.nomad.open_nodes.iter().flatten().map(|node| node.to_string());
                    Reply::Zones(sees_nomad.then(|| open.collect()).ok_or_else(no_answer))
                }
                Call::Look { .. } => Reply::Looked(Err(no_answer())),
                Call::Prove { .. } => Reply::Proved(from_nomad(consul.then_some(Ok(())))),
                Call::Recall(_) if sees_consul => Reply::Recalled(self.consul.stored().into()),
                Call::Recall(_) => Reply::Recalled(
                    Stored {
                        record: Err(no_kv()),
                        progress: Err(no_kv()),
                        control: Err(no_kv()),
                        freezes: Err(no_kv()),
                    }
                    .into(),
                ),
                Call::Read(instances, policy) => {
                    let mut seen = self.observe((version, instances), sees_nomad, Vec::new(), true);
                    let queries = seen
                        .snapshot()
                        .zip(policy.as_ref())
                        .into_iter()
                        .flat_map(|(snapshot, policy)| snapshot.queries(policy));
                    seen.catalog = self
                        .observe((version, instances), false, queries.cloned().collect(), sees_consul)
                        .catalog;
                    Reply::Read(seen)
                }
                Call::Confirm(queries, fence) => {
                    let fenced = fence.map_or(Ok(()), |(write, session)| {
                        from_consul(consul.then(|| self.consul.write(write, &session)))
                    });
                    Reply::Confirmed(
                        self.observe(self.processes[id].watched, sees_nomad, queries, sees_consul),
                        fenced,
                    )
                }
                Call::Forecast(version, temporary) if sees_nomad => {
                    let stored = version.map(|version| self.nomad.versions[version as usize].job.plain());
                    let job = stored.unwrap_or_else(|| self.processes[id].job.unwrap().0);
                    Reply::Forecast(Ok(self.adapter().forecast(held_with(job, &temporary))))
                }
                Call::ForecastMove(_, temporary) if sees_nomad => {
                    let job = self.nomad.versions[self.processes[id].looked_at].job.plain();
                    Reply::Forecast(Ok(self.adapter().forecast(held_with(job, &temporary))))
                }
                Call::Forecast(..) | Call::ForecastMove(..) => Reply::Forecast(Err(no_answer())),
                Call::Submit { temporary, follows_delay_step } => {
                    let submit = |world: &mut Self| world.submit(id, &temporary, follows_delay_step);
                    Reply::Submitted(
                        from_nomad(nomad.then(|| self.counting_stops(id, submit))).map(|()| true),
                    )
                }
                Call::Apply(command) => {
                    self.people.has_lost_a_restart |=
                        !nomad && matches!(command, PlatformCommand::Restart(_));
                    Reply::Applied(from_nomad(nomad.then(|| {
                        self.counting_stops(id, |world| world.apply(id, &command, version, given_at))
                    })))
                }
                Call::Tails(ids, _) => Reply::Tails(
                    ids.into_iter().filter_map(|id| Some((id, Output::tail("web", "oops", 1)?))).collect(),
                ),
                Call::AddOverride(rollout, done, _) => {
                    let result = consul.then(|| {
                        denied.map_or(Ok(()), Err).map(|()| self.consul.add_override(&rollout, done))
                    });
                    self.people.has_lost_an_override |= !sees_consul;
                    Reply::OverrideStored(from_consul(result))
                }
                Call::SwapWatch(known, watch) => {
                    let is_swapped = consul.then(|| self.consul.swap_watch(&known, watch));
                    Reply::WatchSwapped(is_swapped.filter(|_| is_answered).ok_or_else(no_kv))
                }
                Call::WithdrawOverride(rollout, done, _) => {
                    let withdraw = |all: &mut Overrides, _| all.known.retain(|old| old.at != done.at);
                    self.people.has_lost_an_override |= !self.struck.is_empty();
                    Reply::OverrideStored(from_consul(
                        consul.then(|| self.consul.edit_overrides(&rollout, withdraw)).map(Ok),
                    ))
                }
            }),
            _ => unreachable!("it is no request"),
        };
        let arrival = self.now + self.latency() + delay;
        self.at(arrival, Happening::Input(id, lane, generation, input.into()));
    }

    /// What a watch shows now, or `None` if it has nothing new.
    pub fn show(&mut self, id: usize, lane: Lane) -> Option<Input> {
        let (down, stale, index) = match lane {
            Lane::Control => (FaultKind::ConsulDown, FaultKind::ControlStale, self.consul.index),
            Lane::Platform => (FaultKind::NomadDown, FaultKind::NomadStale, self.nomad.index),
            _ => (FaultKind::ConsulDown, FaultKind::CatalogStale, self.nomad.catalog_index),
        };
        let (is_up, is_stale) = (!self.has(down), self.has(stale));
        let index = Some(if is_up { index } else { u64::MAX });
        let process = &mut self.processes[id];
        let watch = process.watch(lane);
        if watch.seen == index || watch.seen.is_some() && is_stale && is_up {
            return None;
        }
        watch.seen = index;
        process.was_disturbed |= !is_up;
        let (watched, queries) = (process.watched, process.queries.clone());
        Some(match lane {
            Lane::Control => Input::Control(is_up.then(|| self.consul.control()).ok_or_else(no_kv)),
            Lane::Platform => Input::Platform(self.observe(watched, is_up, Vec::new(), true).platform?),
            _ => self
                .observe(watched, false, queries, is_up)
                .catalog
                .into_iter()
                .map(|(query, entries)| Input::Catalog(query, entries))
                .next()?,
        })
    }

    pub fn observe(
        &self,
        (version, instances): (usize, Instances),
        sees_nomad: bool,
        queries: Vec<Query>,
        sees_consul: bool,
    ) -> Observation {
        let blind = || Blind("no answer".into());
        let snapshot = || match instances {
            Instances::OfBatchJob if self.scenario.is_batch => self.adapter().batch_job(version),
            Instances::OfJob | Instances::Watched => self.adapter().instances_of_job(version),
            _ => self.adapter().snapshot(version, instances == Instances::Running),
        };
        let platform = sees_nomad.then(snapshot).ok_or_else(blind);
        let catalog = queries
            .into_iter()
            .map(|query| (query, sees_consul.then(|| self.adapter().entries().into()).ok_or_else(blind)));
        Observation { platform: Some(platform), catalog: catalog.collect(), standby: None }
    }

    fn write_lock(&mut self, id: usize, write: LockWrite) -> Result<String, StoreError> {
        let (name, is_alive) = (format!("s{id}.{}", self.now), self.processes[id].lifecycle.is_some());
        let session = match self.processes[id].session.clone() {
            Some(session) => session,
            None => {
                self.consul.sessions.insert(name.clone());
                if !is_alive {
                    self.at(self.now + 15_000, Happening::SessionEnds(name.clone()));
                }
                self.processes[id].session.insert(name).clone()
            }
        };
        self.processes[id].session.take_if(|session| !self.consul.sessions.contains(session));
        let result = self.consul.write_lock(write, &session);
        self.processes[id].was_disturbed |= result.is_err();
        result
    }

    fn run_hook(&mut self, batch: &[InstanceView], began: Millis) -> Result<(), String> {
        let ids: Vec<usize> = batch.iter().map(|view| allocation_of(&view.id)).collect();
        let is_new =
            |id: &usize| self.nomad.allocations[*id].content == NEW || self.scenario.maintenance.is_some();
        let is_new = ids.iter().any(is_new) && !self.nomad.is_mended;
        let fails = match self.scenario.hook {
            Hook::FailsAtFirst => self.requests.iter().filter(|label| **label == "hook").count() <= 2,
            hook => hook == Hook::FailsForTheNewVersion && is_new,
        };
        self.oracle.hook_passes.extend(ids.iter().filter(|_| !fails).map(|id| (*id, began)));
        if fails { Err("exit status 1".into()) } else { Ok(()) }
    }

    /// Has the oracle judge what a request stops.
    fn counting_stops(&mut self, id: usize, request: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = serving(&self.nomad);
        let by_person = self.processes[id].is_override && !self.processes[id].has_started;
        request(self)?;
        if !by_person {
            self.oracle.stopping(&self.nomad, &before);
        }
        Ok(())
    }

    fn submit(&mut self, id: usize, temporary: &Temporary, follows_delay_step: bool) -> Result<()> {
        let (job, over) = self.processes[id].job.unwrap();
        let (job, over) = (held_with(job, temporary), over + usize::from(follows_delay_step));
        if follows_delay_step && !self.nomad.latest().is_some_and(|latest| latest.job.is_delay_step) {
            return Err(Error::conflict("someone else changed the job"));
        }
        let rules =
            if job.content == NEW { Rules::with_flags(&self.scenario) } else { Rules::plain(&self.scenario) };
        self.register(job, over, self.processes[id].rules.clone().unwrap_or(rules))
    }

    /// Submits a job. It is refused unless the job has exactly `over` versions so far.
    pub fn register(&mut self, job: Job, over: usize, rules: Rules) -> Result<()> {
        if over != self.nomad.versions.len() {
            return Err(Error::conflict("someone else changed the job"));
        }
        let may_be_lost = job.form == Form::Manual && self.has_had(&[FaultKind::LostKv]);
        self.oracle
            .rules
            .insert(over, if may_be_lost { rules.or(&Rules::plain(&self.scenario)) } else { rules });
        self.oracle.held_by_person = None;
        self.nomad.register(job, &self.scenario, self.now);
        Ok(())
    }

    fn apply(
        &mut self,
        id: usize,
        command: &PlatformCommand,
        version: usize,
        given_at: Millis,
    ) -> Result<()> {
        let (process, now, scenario) = (&self.processes[id], self.now, self.scenario.clone());
        let decision = Decision { confirmed_at: process.confirmed_at, sent_at: given_at };
        // A process that was started for an override sends that, and nothing else, before it gates anything.
        let by_person = process.is_override && !process.has_started;
        let (job, rules) = (self.nomad.versions[version].job, self.oracle.rules[&version].clone());
        let numbers = |ids: &[InstanceId]| ids.iter().map(allocation_of).collect::<Vec<usize>>();
        if scenario.is_adopted
            && job.form == Form::Own
            && !self.oracle.hand_backs.contains(&version)
            && let Some(result) = self.pace(id, command, version, decision)
        {
            return result;
        }
        match command {
            PlatformCommand::ProveMayStop(_) => return Ok(()),
            PlatformCommand::Stop(ids) if scenario.maintenance.is_none() => {
                self.start_chosen_batch(id, &numbers(ids), version, decision)
            }
            PlatformCommand::Delay(delays) => {
                let step =
                    Job { form: Form::Borrowed, temporary: values_of(delays), is_delay_step: true, ..job };
                return self.register(step, version + 1, Rules::with_flags(&scenario));
            }
            PlatformCommand::Surge(temporary) => {
                return self.register(
                    held_with(job.plain(), temporary),
                    version + 1,
                    Rules::with_flags(&scenario),
                );
            }
            PlatformCommand::Stop(ids) => self.start_batch(id, &numbers(ids), true, decision),
            PlatformCommand::RestartTasks(batch) => {
                self.start_batch(id, &Vec::from_iter(batch.keys().map(allocation_of)), false, decision)
            }
            PlatformCommand::ReplaceCrashed => {
                let crashed = self.nomad.allocations.iter_mut().filter(|it| it.task == Task::Crashed);
                crashed.for_each(|it| it.due = it.due.map(|_| now + 1));
                return Ok(());
            }
            PlatformCommand::RemoveMarker => {
                self.oracle.check("only a success is handed back", self.nomad.versions[version].is_stable);
                let second = Job { temporary: TemporaryValues { marker: None, ..job.temporary }, ..job };
                return self.register(second, version + 1, Rules { may_promote: true, ..rules });
            }
            PlatformCommand::HandBack(own) => {
                let was_let_through = self
                    .nomad
                    .members(version)
                    .any(|(id, member)| member.is_live() && self.oracle.by_hand.contains(&(version, id)));
                let is_success = self.nomad.versions[version].is_stable;
                self.oracle.check("only a success is handed back", is_success || job.is_delay_step);
                let forms = [Form::Own, Form::Manual].into_iter().take(1 + usize::from(scenario.is_native));
                let form = forms.into_iter().find(|form| *own == Some(self.adapter().own_values(*form)));
                self.oracle.check(
                    "what a person let through is not handed back",
                    !was_let_through || form != Some(Form::Own) || self.has_lost_records(),
                );
                self.oracle.check(
                    "a job gets its own values back",
                    form.is_some() || own.is_none() && job != job.plain(),
                );
                if job.temporary.extra > 0 && version + 1 == self.nomad.versions.len() {
                    self.oracle.advancing(&self.nomad, version, decision);
                }
                self.register(
                    Job { form: form.unwrap_or(Form::Borrowed), ..job.plain() },
                    version + 1,
                    rules,
                )?;
                self.oracle.hand_backs.insert(version + 1);
                return Ok(());
            }
            PlatformCommand::Revert { to, counts, own, temporary } => {
                let stable = self.nomad.versions[*to as usize].clone();
                self.oracle.check("a revert is wanted", rules.may_revert || self.people.has_lost_an_override);
                self.oracle.check(
                    "a revert goes back to a stable version",
                    stable.is_stable
                        && (stable.job.content != job.content
                            || job != job.plain()
                            || stable.job.count != job.count),
                );
                let is_manual =
                    own.as_ref().is_some_and(|own| *own == self.adapter().own_values(Form::Manual));
                let job =
                    Job { form: if is_manual { Form::Manual } else { Form::Borrowed }, ..stable.job.plain() };
                let job = held_with(
                    Job { count: counts.values().copied().max().unwrap_or(job.count), ..job },
                    temporary,
                );
                // A revert that is made without Consul has no record.
                let rules = if self.processes[id].session.is_none()
                    || by_person && self.people.has_lost_an_override
                {
                    rules.or(&Rules::plain(&scenario))
                } else {
                    rules
                };
                return self.register(
                    job,
                    version + 1,
                    Rules { may_revert: false, may_promote: true, ..rules },
                );
            }
            PlatformCommand::Restart(ids) => {
                for id in numbers(ids) {
                    self.oracle
                        .check("only --retries restarts an instance", scenario.flag("retries").is_some());
                    self.nomad.allocations[id].retries += 1;
                    self.nomad.restart(id, now);
                }
                return Ok(());
            }
            PlatformCommand::RemoveFailed { .. } | PlatformCommand::Explain(_) | PlatformCommand::Tidy => {}
            PlatformCommand::Tag { add, remove } => {
                self.nomad.tags.retain(|_, number| !remove.contains(number));
                self.nomad.tags.extend(add.iter().map(|(number, version)| (*version as usize, *number)));
                let is_release = |at: &usize| *at < version && !self.nomad.versions[*at].job.is_delay_step;
                self.oracle.check(
                    "only an earlier release is tagged",
                    add.iter().all(|(_, at)| is_release(&(*at as usize))),
                );
                return Ok(());
            }
            _ if !self.nomad.versions[version].is_active() => {
                return Err(Error::unavailable("the deployment has ended"));
            }
            PlatformCommand::Approve(ids) => {
                let ids = numbers(ids);
                if by_person {
                    self.oracle.by_hand.extend(ids.iter().map(|id| (version, *id)));
                    self.oracle.last_by_hand = Some(now);
                } else {
                    self.oracle.approving(&self.nomad, version, &ids, decision);
                }
                let before = self.nomad.allocations.len();
                for id in ids {
                    self.nomad.allocations[id].healthy.get_or_insert(true);
                }
                self.nomad.schedule(&scenario, now);
                let displacing: Vec<usize> = self.nomad.allocations[before..]
                    .iter()
                    .filter(|new| new.displaced_one)
                    .map(|new| new.group)
                    .collect();
                for group in displacing.into_iter().filter(|_| !by_person && job.form == Form::Borrowed) {
                    self.oracle.stopped_old(&self.nomad, version, group, decision);
                }
            }
            PlatformCommand::PauseToPace(_) => self.nomad.versions[version].status = Status::Paused,
            PlatformCommand::Pause => {
                let is_for_promotion =
                    self.nomad.canaries_are_healthy(&scenario) && !self.nomad.versions[version].is_promoted;
                if by_person && self.people.is_pausing(&scenario) {
                    self.oracle.held_by_person = Some((now, None));
                } else if !by_person && self.processes[id].frozen_until > given_at {
                    self.people.may_have_a_stray_pause = true;
                } else if !by_person && !is_for_promotion {
                    self.people.is_paused_by_failure = true;
                }
                self.nomad.versions[version].status = Status::Paused;
            }
            PlatformCommand::Resume => {
                self.oracle.last_resume = Some(now);
                // The pause for chosen batches ends once there is none left to start.
                let has_taken_all = scenario.flag("steps").is_some()
                    && self.nomad.allocations.iter().all(|it| !it.is_live() || it.version == version);
                if by_person {
                    self.people.resumed(&mut self.oracle, now);
                } else if self.nomad.versions[version].status == Status::Paused && !has_taken_all {
                    self.oracle.advancing(&self.nomad, version, decision);
                }
                self.nomad.versions[version].status = Status::Running;
            }
            PlatformCommand::Promote => {
                if !self.nomad.versions[version].is_promoted {
                    self.oracle.promoting(&self.nomad, version, decision);
                    self.oracle.advancing(&self.nomad, version, decision);
                }
                if !self.nomad.promote(&scenario, now) {
                    return Err(Error::unavailable("there are no canaries to promote"));
                }
            }
            PlatformCommand::Fail { failure, undecided } => {
                self.oracle.check("a system job is never failed", !scenario.is_system);
                numbers(&failure.instances)
                    .into_iter()
                    .chain(numbers(undecided))
                    .for_each(|id| self.nomad.allocations[id].healthy = Some(false));
                let is_decided = self.nomad.members(version).all(|(_, member)| {
                    member.healthy.is_some() || !member.is_live() || member.log[0].0 + 6000 > given_at
                });
                self.oracle.check(
                    "a failure leaves no instance without a verdict",
                    is_decided || self.processes[id].was_disturbed || self.processes[id].role == Role::Person,
                );
                self.oracle
                    .rules
                    .insert(version + 1, Rules { may_revert: false, may_promote: true, ..rules });
                self.nomad.fail(&scenario, now);
            }
        }
        self.nomad.schedule(&scenario, now);
        Ok(())
    }
}
