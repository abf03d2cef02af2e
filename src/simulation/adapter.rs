//! Translates the model of Nomad into the lifecycle's types, as src/platform/nomad does for the real one.

use std::time::Duration;

use super::{
    nomad::{self, Allocation, Form, Job, JobVersion, Nomad, Status, Task},
    scenario::Scenario,
};
use crate::model::*;

const KEPT_VERSIONS: usize = 6;
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Adapter<'a> {
    pub nomad: &'a Nomad,
    pub scenario: &'a Scenario,
}

pub fn id_of(allocation: usize) -> InstanceId {
    InstanceId(format!("a{allocation}").into())
}

pub fn allocation_of(id: &InstanceId) -> usize {
    id.0[1..].parse().unwrap()
}

pub fn rollout_id(version: usize) -> String {
    format!("d{version}")
}

pub fn key() -> Key {
    ["nomad", "global", "default", "web"].map(String::from)
}

pub fn flags_of(scenario: &Scenario) -> Settings {
    Settings(scenario.flags.iter().map(|(name, value)| (name.to_string(), value.clone())).collect())
}

fn query() -> Query {
    Query { subject: Subject::Service("web".into()), scope: Scope::default().into() }
}

/// One set of temporary values for the whole job, since the model's groups are all alike. It takes those of the group
/// with the most extra instances.
pub fn values_of(temporary: &Temporary) -> TemporaryValues {
    temporary.0.values().copied().max_by_key(|values| values.extra).unwrap_or_default()
}

pub fn held_with(job: Job, temporary: &Temporary) -> Job {
    if temporary.is_empty() {
        job
    } else {
        Job { form: Form::Borrowed, temporary: values_of(temporary), ..job }
    }
}

fn content(job: Job) -> Content {
    Content {
        digest: format!("{}{}", job.content, if job.is_stopped { " stopped" } else { "" }),
        counts: vec![job.count],
    }
}

impl Adapter<'_> {
    pub fn target(&self, identify: Option<u64>) -> Result<TargetState> {
        let current = self
            .nomad
            .versions
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::usage("there is no job \"web\""))?;
        let version = |(number, version): (usize, &JobVersion)| Version {
            number: number as u64,
            content: content(version.job),
            counts: (0..self.scenario.groups).map(|group| (format!("g{group}"), version.job.count)).collect(),
            fingerprint: (identify == Some(number as u64)).then(|| format!("{:?}", version.job)),
            tag: self.nomad.tags.get(&number).copied().map(Tag::Ours),
            is_held: version.job.form != Form::Own,
            not_gateable: (version.job.form == Form::Own && version.is_active())
                .then(|| Error::usage("Nomad judges it")),
            can_be_paced: self.scenario.is_adopted && version.job.form == Form::Own && version.is_active(),
            is_borrowed: version.job.form == Form::Borrowed,
            own_values: (version.job.form != Form::Borrowed).then(|| self.own_values(version.job.form)),
            temporary: (0..self.scenario.groups)
                .map(|group| (format!("g{group}"), version.job.temporary))
                .collect(),
            is_delay_step: version.job.is_delay_step,
            is_stable: version.is_stable,
            is_empty: version.job.is_stopped,
            rollout: (!version.is_collected && !version.job.is_stopped).then(|| RolloutState {
                id: rollout_id(number),
                phase: phase(version),
                reverted_to: version.reverted_to.map(|to| to as u64),
            }),
            settings: self.meta(version.job),
            groups: if number == current { self.needs(version.job.form) } else { Vec::new() },
            ..Version::default()
        };
        let is_kept = |(number, _): &(usize, &JobVersion)| {
            number + KEPT_VERSIONS > current || self.nomad.tags.contains_key(number)
        };
        let is_stopped = self.nomad.versions[current].job.is_stopped;
        let mut target = TargetState {
            name: RolloutName { version: current as u64, ..RolloutName::of_key(&key()) },
            capabilities: Capabilities {
                fails_by_pausing: self.scenario.is_system,
                forgets_own_values: true,
                takes_temporary_values: true,
                takes_tags: !self.scenario.is_scripted,
                no_surge: self.scenario.is_system.then(|| "it is a system job".into()),
                ..Capabilities::default()
            },
            versions: self.nomad.versions.iter().enumerate().rev().filter(is_kept).map(version).collect(),
            queries: vec![query()],
            not_running: is_stopped.then(|| Error::usage("it is stopped, so it has nothing to wait for")),
            is_stopped,
            ..TargetState::default()
        };
        (self.scenario.edit_target)(&mut target);
        Ok(target.without_copied_delay_steps())
    }

    /// What submitting `job` would do. `job` is in the form in which it would be submitted.
    pub fn proposal(&self, job: Job) -> Proposal {
        let (versions, scenario) = (&self.nomad.versions, self.scenario);
        let current = versions.last().map(|version| version.job);
        let undone = versions
            .iter()
            .rev()
            .map(|version| version.job)
            .find(|other| Some(other.content) != current.map(|current| current.content));
        let is_same = |stored: &Job| content(*stored) == content(job);
        let step = |group: usize| GroupForecast {
            group: format!("g{group}"),
            wanted: job.count,
            stopped: if scenario.canary > 0 { 0 } else { scenario.max_parallel },
            ..GroupForecast::default()
        };
        Proposal {
            name: RolloutName::of_key(&key()),
            version: versions.len() as u64,
            over: versions.len() as u64,
            fingerprint: Some(format!("{job:?}")),
            same_as: current.filter(is_same).or(undone.filter(is_same)).map(content),
            borrowed: (job.form == Form::Borrowed).then(|| self.own_values(Form::Own)),
            own_values: Some(self.own_values(if job.form == Form::Manual {
                Form::Manual
            } else {
                Form::Own
            })),
            settings: self.meta(job),
            groups: self.needs(Form::Own),
            queries: vec![query()],
            first_batches: (0..scenario.groups).map(step).collect(),
            ungated: scenario.is_batch.then(|| Ungated {
                refusal: Error::usage("it gets no deployment"),
                afterwards: Afterwards::Finishes,
                is_expected: true,
            }),
            ..Proposal::default()
        }
    }

    pub fn forecast(&self, job: Job) -> Forecast {
        let (current, scenario) = (self.nomad.latest().map(|version| version.job), self.scenario);
        let step = |group: usize| {
            let live = self.nomad.allocations.iter().filter(|old| old.group == group && old.is_live());
            let (kept, surplus): (Vec<_>, Vec<_>) =
                live.partition(|old| !old.is_canary && old.slot < job.total());
            let (in_place, replaced): (Vec<&Allocation>, Vec<_>) =
                kept.iter().partition(|old| old.fits(job, scenario));
            let room = job.batch_size(scenario).saturating_sub(job.total().saturating_sub(kept.len()));
            GroupForecast {
                group: format!("g{group}"),
                wanted: job.count,
                present: current.map_or(0, Job::total),
                batch_size: job.batch_size(scenario),
                canaries: scenario.canary,
                replaces: !replaced.is_empty() || !surplus.is_empty() && kept.len() < job.total(),
                stopped: surplus.len() + if scenario.canary > 0 { 0 } else { room.min(replaced.len()) },
                lowest_replaced: replaced.iter().map(|old| old.slot).min().unwrap_or(0),
                interrupted: in_place.iter().filter(|old| old.content != job.content).count(),
                unplaced: (scenario.is_full && job.temporary.extra > 0 || scenario.is_pinned)
                    .then(|| "memory is exhausted".into()),
                shutdown_delays: (
                    current.map(|job| job.temporary.shutdown_delay),
                    Some(job.temporary.shutdown_delay),
                ),
                ..GroupForecast::default()
            }
        };
        Forecast {
            first_batches: (0..scenario.groups).map(step).collect(),
            fingerprint: Some(format!("{job:?}")),
        }
    }

    /// A snapshot of all the job's instances, whichever version started them, as for `Instances::OfJob`.
    pub fn instances_of_job(&self, number: usize) -> Snapshot {
        let placed = |(id, allocation): (usize, &Allocation)| {
            let restarts = [("web".into(), allocation.restarts)].into();
            let placement = Placement {
                created: id as u64,
                node_id: allocation.node.into(),
                restarts,
                ..Placement::default()
            };
            let templates = self.scenario.has_marker().then(|| allocation.marked_templates().into());
            Instance { placement: Some(placement.into()), templates, ..instance(id, allocation) }
        };
        Snapshot {
            phase: match number + 1 == self.nomad.versions.len() {
                true => Phase::Running,
                false => Phase::Superseded("the job has changed".into()),
            },
            instances: self
                .nomad
                .allocations
                .iter()
                .enumerate()
                .filter(|(_, it)| !it.is_collected)
                .map(placed)
                .collect(),
            old: Vec::new(),
            ..self.snapshot(number, true)
        }
    }

    /// A snapshot of this version's deployment, or with `is_running` of the job as it runs.
    pub fn snapshot(&self, number: usize, is_running: bool) -> Snapshot {
        let (nomad, version) = (self.nomad, &self.nomad.versions[number]);
        let mut snapshot = Snapshot { phase: phase(version), ..Snapshot::default() };
        if version.is_collected && !is_running {
            snapshot.phase = Phase::Superseded("the job was purged".into());
        }
        for (id, allocation) in nomad.allocations.iter().enumerate().filter(|(_, it)| !it.is_collected) {
            let instance = || Instance {
                verdict: verdict(allocation).filter(|_| !is_running),
                is_extra: allocation.slot >= version.job.count && version.job.temporary.extra > 0,
                ..instance(id, allocation)
            };
            match is_running {
                true if allocation.version >= number && allocation.is_live() => {
                    snapshot.instances.push(instance())
                }
                false if allocation.version == number => snapshot.instances.push(instance()),
                _ if allocation.version < number && allocation.is_live() => snapshot.old.push(instance()),
                // Old instances that have stopped are included, since they say which zone has been begun.
                false if allocation.version + 1 == number && self.scenario.flag("order_by").is_some() => {
                    snapshot.old.push(instance())
                }
                _ => {}
            }
        }
        let group = |needs: GroupNeeds| Group {
            name: needs.name,
            desired: version.job.total(),
            extra: version.job.temporary.extra,
            batch_size: version.job.batch_size(self.scenario),
            drain_batch_size: self.scenario.max_parallel,
            canaries: if is_running { 0 } else { version.canaries },
            promoted: version.is_promoted,
            promotes_itself: self.scenario.is_adopted
                && self.scenario.auto_promote
                && version.job.form == Form::Own,
            auto_revert: self.scenario.auto_revert && version.job.form != Form::Borrowed,
            timing: needs.timing,
            unplaced: version.is_unplaced.then(|| "no node fits".into()),
            ..Group::default()
        };
        snapshot.groups = self.needs(version.job.form).into_iter().map(group).collect();
        if is_running {
            let is_full = snapshot.old.is_empty()
                && snapshot.instances.len() >= self.scenario.groups * version.job.total();
            snapshot.phase = match snapshot.phase {
                _ if is_full => Phase::Succeeded,
                failed @ Phase::Failed(_) => failed,
                _ => Phase::Running,
            };
        }
        (self.scenario.edit_snapshot)(&mut snapshot);
        snapshot
    }

    pub fn entries(&self) -> Vec<Entry> {
        let entry = |(id, allocation): (usize, &Allocation)| {
            let status = match allocation.check {
                nomad::Check::Unregistered => return None,
                nomad::Check::Critical => CheckStatus::Critical,
                nomad::Check::Warning => CheckStatus::Warning,
                nomad::Check::Passing | nomad::Check::Stale => CheckStatus::Passing,
            };
            let (create_index, modify_index) = allocation.indexes;
            let check = Check {
                id: "alive".into(),
                name: "alive".into(),
                status,
                create_index,
                modify_index,
                ..Check::default()
            };
            Some(Entry {
                id: format!("a{id}"),
                name: "web".into(),
                tags: Vec::from_iter((id == self.scenario.count - 1).then(|| "leader".into())),
                checks: vec![check],
                create_index,
                ..Entry::default()
            })
        };
        self.nomad.allocations.iter().enumerate().filter_map(entry).collect()
    }

    fn meta(&self, job: Job) -> Settings {
        if self.scenario.uses_meta && job.content == nomad::NEW || self.scenario.has_marker() {
            flags_of(self.scenario)
        } else {
            Settings::default()
        }
    }

    fn needs(&self, form: Form) -> Vec<GroupNeeds> {
        let healthy_deadline = Duration::from_millis(self.scenario.healthy_deadline);
        let progress_deadline = if form == Form::Borrowed { WEEK } else { 4 * healthy_deadline };
        let timing = Timing {
            min_healthy: Duration::from_millis(self.scenario.soak),
            healthy_deadline,
            progress_deadline,
        };
        (0..self.scenario.groups)
            .map(|group| GroupNeeds { name: format!("g{group}"), timing, services: Vec::new() })
            .collect()
    }

    pub fn own_values(&self, form: Form) -> Borrowed {
        let Scenario { auto_revert, auto_promote, max_parallel, canary, .. } = *self.scenario;
        let own = |needs: GroupNeeds| {
            let health_check = if form == Form::Own { "checks" } else { "manual" }.into();
            let progress_deadline_ns = needs.timing.progress_deadline.as_nanos() as u64;
            (
                needs.name,
                OwnValues {
                    health_check,
                    auto_revert,
                    auto_promote,
                    progress_deadline_ns,
                    max_parallel,
                    canary,
                },
            )
        };
        Borrowed(self.needs(form).into_iter().map(own).collect())
    }
}

fn phase(version: &JobVersion) -> Phase {
    match version.status {
        Status::Running => Phase::Running,
        Status::Paused => Phase::Paused,
        Status::Successful => Phase::Succeeded,
        Status::Failed => Phase::Failed("Nomad says: failed".into()),
        Status::Cancelled => Phase::Superseded("a later deployment has replaced it".into()),
    }
}

fn verdict(allocation: &Allocation) -> Option<Verdict> {
    allocation.healthy.map(|healthy| if healthy { Verdict::Healthy } else { Verdict::Unhealthy })
}

fn instance(number: usize, allocation: &Allocation) -> Instance {
    let id = id_of(number);
    let service = ExpectedService {
        task: None,
        source: Source::Catalog(query()),
        marks: vec![Mark::id(&*id.0)],
        name: "web".into(),
        form: None,
        checks: vec![ExpectedCheck { name: "alive".into(), ..ExpectedCheck::default() }],
    };
    Instance {
        id,
        group: format!("g{}", allocation.group),
        number: allocation.slot as u32,
        slot: format!("{}.{}", allocation.group, allocation.slot),
        node: "node".into(),
        node_attributes: Some(std::sync::Arc::new(super::steps::Zone::of(allocation))),
        run: match allocation.task {
            Task::Starting => Run::Starting("it is starting".into()),
            Task::Running => Run::Running,
            Task::Crashed => Run::Crashed("exit code 1".into()),
            Task::Stopped => Run::Stopped("stopped".into()),
        },
        incarnation: allocation.restarts,
        canary: allocation.is_canary,
        is_in_place: allocation.is_in_place,
        displaces_old: allocation.displaced_one && !allocation.is_in_place,
        services: [service].into(),
        ..Instance::default()
    }
}
