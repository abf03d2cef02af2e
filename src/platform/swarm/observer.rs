//! Turns a service and its tasks into snapshots for the gate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio::{sync::Mutex, time::sleep};

use super::{
    Swarm,
    hold::{Hold, PAUSED},
    service::{APPROVED, Service, is_same_template},
    standing::Standing,
    task::{Node, Task},
};
use crate::{
    http::{Backoff, Request},
    model::{
        Blind, ErrorKind, Group, Instance, InstanceId, Observed, Phase, Result, Snapshot, Timing, Verdict,
    },
    platform::Rollout,
};

/// How often the tasks are read, since Docker has no events for them. A task that restarts gets a new ID, so no restart
/// can hide between two reads.
const POLL: Duration = Duration::from_millis(400);

pub struct Observer {
    pub swarm: Swarm,
    /// The service and its hold as they were when the rollout was found. Without a hold, the observer shows the service
    /// as it runs.
    pub service: Service,
    pub hold: Option<Hold>,
    /// The names of the nodes, by their IDs.
    nodes: Mutex<BTreeMap<String, String>>,
    found_at: Timestamp,
}

/// The service, its hold and its tasks, from one round of reads.
pub struct Now {
    pub standing: Standing,
    /// The hold of the observed rollout, while the service still has it.
    pub hold: Option<Hold>,
    pub snapshot: Snapshot,
}

impl Observer {
    pub fn new(swarm: &Swarm, service: Service, hold: Option<Hold>) -> Arc<Self> {
        Arc::new(Self {
            swarm: swarm.clone(),
            service,
            hold,
            nodes: Mutex::default(),
            found_at: Timestamp::now(),
        })
    }

    pub fn id(&self) -> String {
        self.hold.as_ref().map(|hold| hold.rollout(&self.service.spec)).unwrap_or_default()
    }
}

#[async_trait]
impl Rollout for Observer {
    fn watch(self: Arc<Self>) -> BoxStream<'static, Observed<Snapshot>> {
        let polls = stream::unfold(
            (self.clone(), Duration::ZERO, Backoff::default()),
            |(observer, pause, mut backoff)| async move {
                sleep(pause).await;
                let sight = observer.read().await;
                if sight.is_ok() {
                    backoff.reset();
                }
                let pause = if sight.is_ok() { POLL } else { backoff.next_delay() };
                Some((sight, (observer, pause, backoff)))
            },
        );
        polls.boxed()
    }

    async fn read(&self) -> Observed<Snapshot> {
        match self.now().await {
            Ok(now) => Ok(now.snapshot),
            Err(error) if error.kind == ErrorKind::Conflict => {
                Ok(Snapshot { phase: Phase::Superseded(error.message), ..Snapshot::default() })
            }
            Err(error) => Err(Blind(error.message)),
        }
    }
}

impl Observer {
    /// Reads the service, its hold and its tasks. A conflict error means that the service is gone.
    pub async fn now(&self) -> Result<Now> {
        // The tasks are read first, so that a task never comes without the spec that explains it.
        let tasks = self.swarm.list::<Task>("tasks", "service", &self.service.id).await;
        let standing = self.swarm.standing(&self.service.id).await?;
        let is_ours = |hold: &Hold| self.hold.as_ref().is_some_and(|ours| ours.name() == hold.name());
        let hold = standing.hold.clone().filter(is_ours);
        let mut tasks = tasks?;
        if let Some(trial) = standing.trial_service().filter(|_| hold.is_some()) {
            tasks.extend(self.swarm.tasks_if_any(trial).await?);
        }
        let mut nodes = self.nodes.lock().await;
        if tasks
            .iter()
            .any(|task| task.is_live() && !task.node_id.is_empty() && !nodes.contains_key(&task.node_id))
        {
            let listed: Vec<Node> = self.swarm.call(Request::get(&["nodes"])).await?;
            nodes.extend(listed.iter().map(|node| (node.id.clone(), node.name().into())));
        }
        let snapshot = self.snapshot(&standing, hold.as_ref(), &tasks, &nodes);
        Ok(Now { standing, hold, snapshot })
    }

    fn snapshot(
        &self,
        standing: &Standing,
        hold: Option<&Hold>,
        tasks: &[Task],
        nodes: &BTreeMap<String, String>,
    ) -> Snapshot {
        let (spec, id, since) = (&standing.service.spec, self.id(), self.hold.as_ref().map(Hold::since));
        let is_trial = |task: &Task| task.service_id != self.service.id;
        let is_new =
            |task: &Task| is_trial(task) || is_same_template(&task.spec, self.service.spec.template());
        let is_recent = |task: &Task| is_trial(task) || since.is_some_and(|since| task.created_at >= since);
        let approved: Vec<&str> = spec.label(APPROVED).unwrap_or_default().split(',').collect();
        let is_handed_back = self.hold.is_some() && hold.is_none();
        let mut snapshot = Snapshot::default();
        for task in tasks.iter().filter(|task| {
            task.is_live()
                || is_recent(task)
                || since.is_none() && task.status.timestamp >= Some(self.found_at)
                || !is_new(task) && since.is_some_and(|since| task.status.timestamp >= Some(since))
        }) {
            let instance = Instance {
                id: InstanceId(task.id.as_str().into()),
                group: spec.name().into(),
                number: if is_trial(task) { 0 } else { task.slot },
                slot: if is_trial(task) { "trial".into() } else { task.slot.to_string() },
                is_extra: is_trial(task),
                node: nodes.get(&task.node_id).unwrap_or(&task.node_id).clone(),
                run: task.run(),
                verdict: (hold.is_some() && approved.contains(&task.id.as_str()) || is_handed_back)
                    .then_some(Verdict::Healthy),
                displaces_old: is_recent(task)
                    && !is_trial(task)
                    && tasks.iter().any(|other| other.slot == task.slot && !is_new(other)),
                services: task.expected(spec).into(),
                advice: Some(
                    "the label sluicegate/services must name the service as it is registered, and the entry must have the task's ID in its service ID, as registrator's entries do, or as a meta value",
                ),
                ..Instance::default()
            };
            if is_new(task) { &mut snapshot.instances } else { &mut snapshot.old }.push(instance);
        }
        let mut live = snapshot.instances.iter().filter(|instance| instance.is_live());
        let is_full = live.clone().filter(|instance| !instance.is_extra).count() >= spec.replicas()
            && !snapshot.old.iter().any(Instance::is_live);
        let is_complete = is_full && (self.hold.is_none() || live.all(|instance| instance.verdict.is_some()));
        // A failed trial counts as a failure even for an observer without a hold. The tasks that it leaves are good,
        // but they have the old version, which is not what anyone waits for.
        let failure =
            standing.failure().filter(|_| hold.is_some() || self.hold.is_none() && standing.is_on_trial);
        let is_trial_over = standing.is_on_trial && failure.is_some();
        let extra = usize::from(hold.is_some_and(|hold| hold.saved.trial.is_some()) && !is_trial_over);
        snapshot.phase = match failure {
            _ if spec.template() != self.service.spec.template() => {
                Phase::Superseded("a later change to the service has replaced it".into())
            }
            Some(cause) => Phase::failed(cause),
            None if is_complete => Phase::Succeeded,
            None if is_handed_back => Phase::Superseded("someone has taken the hold off the service".into()),
            None if hold.is_some_and(|hold| hold.note(PAUSED, &id).is_some()) => Phase::Paused,
            None => Phase::Running,
        };
        snapshot.groups.push(Group {
            name: spec.name().into(),
            desired: spec.replicas() + extra,
            extra,
            batch_size: self.service.spec.batch_size(),
            auto_revert: self
                .hold
                .as_ref()
                .is_some_and(|hold| hold.saved.update["FailureAction"] == "rollback"),
            timing: Timing::default(),
            unplaced: tasks.iter().filter(|task| is_new(task)).find_map(Task::unplaced),
            ..Group::default()
        });
        snapshot
    }
}
