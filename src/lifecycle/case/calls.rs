//! The calls to the platform and to Consul, each with its reply.

use std::{sync::Arc, time::Duration};

use super::{flow::Flow, inputs::Writes, state::Case};
use crate::{
    lifecycle::{
        messages::{Call, Command, Input, Reply, Stored},
        request::Goal,
        routine::reply_of,
    },
    model::{
        ErrorKind, Event, Forecast, InstanceId, Instances, MetricQuery, Observation, PlatformCommand, Policy,
        Query, Readings, Result, StoreError, TargetState, Temporary,
    },
};

/// More would bury the cause.
const MOST_TAILS: usize = 3;
const LONGEST_PORT_CONFLICT: Duration = Duration::from_secs(60);

impl Case {
    /// A usage error means that there is no such target.
    pub async fn look(&mut self) -> Flow<Result<Arc<TargetState>>> {
        let announced = self.records.record.announced().filter(|next| next.fingerprint.is_some());
        let awaits_rollout =
            !matches!(self.request.goal, Goal::Wait { .. } | Goal::WaitIfRunning | Goal::Watch { .. });
        self.look_for(announced.and_then(|next| next.version), awaits_rollout).await
    }

    /// The same, with the fingerprint of this version.
    pub async fn look_for(
        &mut self,
        identify: Option<u64>,
        awaits_rollout: bool,
    ) -> Flow<Result<Arc<TargetState>>> {
        self.ask(Call::Look { identify, awaits_rollout }, reply_of!(Reply::Looked)).await
    }

    /// Brings the target up to date.
    pub async fn look_again(&mut self) -> Flow<Result<()>> {
        let target = self.look().await?;
        Ok(self.take_look(target))
    }

    /// A target that is gone has no versions.
    pub fn take_look(&mut self, target: Result<Arc<TargetState>>) -> Result<()> {
        self.target = match target {
            Ok(target) if self.lacks_version() => target.with_rollout_of(self.change()).into(),
            Err(error) if error.kind == ErrorKind::Usage => {
                TargetState { versions: Vec::new(), ..TargetState::clone(&self.target) }.into()
            }
            target => target?,
        };
        Ok(())
    }

    /// A token that sees an empty catalog would fail a healthy rollout.
    pub async fn prove_readable(&mut self, queries: Vec<Query>) -> Flow<Result<()>> {
        self.ask(Call::Prove { queries, writes: false }, reply_of!(Reply::Proved)).await
    }

    pub async fn recall(&mut self, limit: Duration) -> Flow<Box<Stored>> {
        self.ask(Call::Recall(limit), reply_of!(Reply::Recalled)).await
    }

    /// Reads the target's keys, without the right to write them. What could be read is kept, whatever the result.
    pub async fn peek(&mut self, limit: Duration) -> Flow<Result<(), StoreError>> {
        let stored = self.recall(limit).await?;
        let error = stored.error();
        self.records.peek(*stored);
        Ok(error.map_or(Ok(()), Err))
    }

    /// With a policy, it reads the catalog too.
    pub async fn read(&mut self, instances: Instances, policy: Option<Policy>) -> Flow<Observation> {
        self.ask(Call::Read(instances, policy), reply_of!(Reply::Read)).await
    }

    /// What submitting this stored version again would do with these values. `None` stands for the proposal.
    pub async fn forecast(&mut self, version: Option<u64>, temporary: &Temporary) -> Flow<Result<Forecast>> {
        self.steady_forecast(|| Call::Forecast(version, temporary.clone())).await
    }

    /// The same for the current version, if its instances had to leave the nodes with these IDs.
    pub async fn forecast_move(&mut self, nodes: &[String], temporary: &Temporary) -> Flow<Result<Forecast>> {
        self.steady_forecast(|| Call::ForecastMove(nodes.to_vec(), temporary.clone())).await
    }

    /// During a conflict of ports a plan finds no room, and replaces instances that it would update in place.
    async fn steady_forecast(&mut self, call: impl Fn() -> Call) -> Flow<Result<Forecast>> {
        let (gives_up_at, mut has_told) = (self.now().moment + LONGEST_PORT_CONFLICT, false);
        loop {
            let forecast = self.ask(call(), reply_of!(Reply::Forecast)).await?;
            let mut groups = forecast.iter().flat_map(|forecast| &forecast.first_batches);
            if !groups.any(|group| group.meets_port_conflict) || self.now().moment >= gives_up_at {
                return Ok(forecast);
            }
            if !std::mem::replace(&mut has_told, true) {
                self.note("two instances on a node share a port; waiting for the old one to stop");
            }
            self.sleep(Duration::from_secs(1)).await?;
        }
    }

    pub async fn apply(&mut self, command: PlatformCommand) -> Flow<Result<()>> {
        self.ask(Call::Apply(command), reply_of!(Reply::Applied)).await
    }

    pub async fn measure(&mut self, queries: Vec<MetricQuery>) -> Flow<Result<Readings>> {
        self.port.send(Command::Measure(queries));
        loop {
            if let Some(Input::Measured(readings)) = self.next_input(Writes::Held).await? {
                return Ok(readings);
            }
        }
    }

    /// Shows the last lines of the error output of the first few.
    pub async fn show_tails(&mut self, mut instances: Vec<InstanceId>, lines: usize) -> Flow<()> {
        instances.truncate(MOST_TAILS);
        if lines > 0 && !instances.is_empty() {
            let tails = self.ask(Call::Tails(instances, lines), reply_of!(Reply::Tails)).await?;
            tails.into_iter().for_each(|(id, output)| self.tell(Event::Output(id, output)));
        }
        Ok(())
    }

    pub async fn ask<T>(&mut self, call: Call, value: fn(Reply) -> Option<T>) -> Flow<T> {
        let writes =
            if matches!(call, Call::Apply(_) | Call::Submit { .. }) { Writes::Flow } else { Writes::Held };
        self.port.send(Command::Call(call));
        loop {
            if let Some(Input::Reply(reply)) = self.next_input(writes).await?
                && let Some(value) = value(reply)
            {
                return Ok(value);
            }
        }
    }
}
