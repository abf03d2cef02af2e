//! Runs a drain: its calls one at a time, and beside them the lifecycle of each job that it moves.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use jiff::Timestamp;

use super::{
    Gatekeeper,
    drive::{Started, Tasks, drive},
};
use crate::{
    consul::store::{TargetKeys, key_of},
    lifecycle::{
        Maintain,
        drain::{Call, Command, Drain, Input, Probe, Reply, Request},
    },
    model::{Event, Holder, Key, Node, Record, Summary},
    platform::Nodes,
};

/// What a drain leaves to its caller.
pub trait DrainWork: Sync {
    /// Moves one job off the nodes. See `Command::MoveJob`.
    fn move_job(&self, key: Key, ask: Maintain, is_quiet: bool) -> BoxFuture<'_, Summary>;

    /// Waits until every instance of the job is good. See `Command::AwaitJob`.
    fn await_job(&self, key: Key) -> BoxFuture<'_, Summary>;

    fn run_hook(&self, node: &Node) -> BoxFuture<'_, Result<(), String>>;

    fn tell_of_job(&self, key: &Key, event: Event);
}

pub struct Drainer<'a> {
    pub keeper: &'a Gatekeeper,
    pub nodes: Arc<dyn Nodes>,
    pub work: &'a dyn DrainWork,
    /// The key of the drain as a whole. Replacing its last part with a node's ID gives the key of that node's lock.
    pub key: Key,
}

impl Drainer<'_> {
    /// Runs the drain to its end. The future can be dropped at any point, just as the process can die at any point.
    pub async fn run(&self, request: Request) -> Summary {
        // A job is first checked in a dry run, which takes no lock. Its move does take one, but by then the node is
        // already ineligible. So the right to lock is proved during the check.
        let (store, will_move) = (&self.keeper.store, !request.dry_run);
        let may_lock = store.consul.prove_recordable(&store.prefix).boxed().shared();
        let start = |command: Command| {
            match command {
                Command::Call(call) => return Started::Task(self.answer(call).map(Input::Reply).boxed()),
                Command::MoveJob { key, ask, is_quiet } => {
                    let proof = OptionFuture::from((will_move && ask.dry_run).then(|| may_lock.clone()));
                    let job = self.work.move_job(key.clone(), ask, is_quiet);
                    let job = async move {
                        match proof.await {
                            Some(Err(error)) => error.into(),
                            _ => job.await,
                        }
                    };
                    return Started::Task(job.map(|summary| Input::JobEnded(key, summary)).boxed());
                }
                Command::AwaitJob(key) => {
                    let job = self.work.await_job(key.clone());
                    return Started::Task(job.map(|summary| Input::JobEnded(key, summary)).boxed());
                }
                Command::Tell(Some(key), event) => self.work.tell_of_job(&key, *event),
                Command::Tell(None, event) => (self.keeper.events)(*event),
                Command::LeaveBehind(what) => self.keeper.leave_behind(what),
                Command::Finish(summary) => return Started::Finished(summary.into()),
            }
            Started::Done
        };
        drive(Drain::new(request), &mut Tasks::new(start)).await
    }

    async fn answer(&self, call: Call) -> Reply {
        let nodes = &self.nodes;
        match call {
            Call::List => Reply::Listed(nodes.list().await),
            Call::Read(id) => Reply::Read(nodes.node(&id).await),
            Call::ReadRoom => Reply::RoomRead(nodes.free_room().await),
            Call::Apply(id, command) => Reply::Done(nodes.apply(&id, &command).await),
            Call::Lock(id) => {
                let holder = Holder { since: Timestamp::now(), ..self.keeper.identity.clone() };
                let result = self.keys(&id).take_lock(&holder, None).await.map(drop);
                Reply::Locked(result, self.keeper.store.session.ttl())
            }
            Call::Recall => Reply::Recalled(self.keys(&self.key[3]).own_record().await.map_err(Into::into)),
            Call::RecallJobs => {
                let jobs = self.keeper.store.keys(&["nomad".into(), self.key[1].clone()]).patient();
                let by_key = |(name, record): (String, Record)| Some((key_of(&name)?, record));
                let records = jobs.records().await.map(|all| all.into_iter().filter_map(by_key).collect());
                Reply::RecalledJobs(records.map_err(Into::into))
            }
            Call::Store { record, under_lock_of } => {
                let keys = self.keys(&self.key[3]);
                let step = keys.set_own_record(&record);
                let result = match under_lock_of {
                    Some(node) => self.keys(&node).write_under_lock(step).await,
                    None => keys.write(vec![step], None).await,
                };
                Reply::Done(result.map_err(Into::into))
            }
            Call::RunHook(node) => Reply::HookEnded(self.work.run_hook(&node).await),
            Call::Probe(id, agent) => {
                let checks = self.keeper.store.consul.node_checks(&agent);
                let (node, answer, checks) = tokio::join!(nodes.node(&id), nodes.ping(&id), checks);
                Reply::Probed(Probe { node, answer, checks: checks.map_err(Into::into) }.into())
            }
        }
    }

    fn keys(&self, last: &str) -> TargetKeys {
        let mut key = self.key.clone();
        key[3] = last.into();
        self.keeper.store.keys(&key).patient()
    }
}
