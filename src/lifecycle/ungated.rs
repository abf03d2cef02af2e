//! `--allow-ungated`: a job that has no rollout to hold is submitted as it is. It takes no lock and keeps no record.

use std::sync::Arc;

use super::{Call, Goal, Reply, State, Submit, context::Context};
use crate::model::{
    Afterwards, Capabilities, Error, ErrorKind, LeftBehind, Outcome, Result, Summary, TargetState, Temporary,
    Ungated,
};

impl Context {
    pub(super) fn check_ungated(&mut self, submit: &Submit, ungated: &Ungated) -> State {
        let (proposal, chosen) = (&submit.proposal, self.settings_of(&submit.proposal));
        let waits = afterwards(submit) == Afterwards::Serves;
        let groups = if waits { &proposal.groups[..] } else { &[] };
        let fit =
            chosen.resolve().and_then(|it| chosen.refuse_unfit(&it.policy, &Capabilities::default(), groups));
        if let Err(error) = fit {
            return self.finish(Err(error));
        }
        if !ungated.is_expected {
            self.warn(format!(
                "{}, so it is submitted as it is: {}",
                ungated.refusal,
                unprotected(ungated.afterwards)
            ));
        }
        proposal.warnings.iter().for_each(|warning| self.warn(warning));
        if !waits {
            return self.submit_ungated(submit);
        }
        self.call(Call::Prove { queries: proposal.queries.clone(), writes: false });
        State::Ungated
    }

    pub(super) fn ungated_replied(&mut self, reply: Reply) -> State {
        let submit = self.submission();
        match reply {
            Reply::Proved(Ok(())) => return self.submit_ungated(&submit),
            Reply::Proved(Err(error)) => return self.finish(Err(error)),
            Reply::Submitted(Err(error)) if error.kind == ErrorKind::Usage => return self.finish(Err(error)),
            // If it is an error, only the reply may have been lost.
            Reply::Submitted(result) => {
                self.submit_error = result.err();
                let identify = self.submit_error.is_some().then_some(submit.proposal.version);
                self.call(Call::Look { identify, awaits_rollout: false });
            }
            Reply::Looked(target) => return self.submitted_ungated(&submit, target),
            _ => {}
        }
        State::Ungated
    }

    fn submit_ungated(&mut self, submit: &Submit) -> State {
        let current = self
            .target
            .current()
            .filter(|current| Some(&current.content) == submit.proposal.same_as.as_ref());
        let runs_again = submit.redeploy && kind_of(submit) == Afterwards::Finishes;
        let unchanged = current.filter(|_| !runs_again).map(|current| current.number);
        match unchanged {
            Some(_) if submit.dry_run => {
                self.finish(Ok(self.dry_run_summary(Outcome::Unchanged, "no change")))
            }
            None if submit.dry_run => self.dry_run("nothing was submitted"),
            Some(version) => {
                let message = format!("no change to {}", self.name.target);
                self.follow_ungated(submit, version, Summary::new(Outcome::Unchanged, message))
            }
            None => {
                self.leave_ungated("it may have been submitted");
                self.call(Call::Submit { temporary: Temporary::default(), follows_delay_step: false });
                State::Ungated
            }
        }
    }

    fn submitted_ungated(&mut self, submit: &Submit, target: Result<Arc<TargetState>>) -> State {
        let (proposal, error) = (&submit.proposal, self.submit_error.take());
        let has_arrived = target.as_ref().is_ok_and(|target| {
            let stored = target.version(proposal.version).and_then(|version| version.fingerprint.as_ref());
            stored.is_some() && stored == proposal.fingerprint.as_ref()
        });
        match (error.filter(|_| !has_arrived), target) {
            (Some(error), _) => self.finish(Err(error)),
            (None, Err(error)) => {
                let message = format!("{} is submitted, and cannot be followed: {error}", self.name.target);
                self.finish(Err(Error { message, kind: ErrorKind::Unavailable, ..error }))
            }
            (None, Ok(target)) => {
                (self.name, self.target) = (target.name.clone(), target);
                let outcome = if submit.detach { Outcome::Detached } else { Outcome::Succeeded };
                let message =
                    format!("submitted {} version {}, without the gate", self.name.target, proposal.version);
                self.follow_ungated(submit, proposal.version, Summary::new(outcome, message))
            }
        }
    }

    /// `said` is how it ends if there is nothing to wait for.
    fn follow_ungated(&mut self, submit: &Submit, version: u64, said: Summary) -> State {
        let afterwards = afterwards(submit);
        if afterwards == Afterwards::Nothing {
            return self.finish(Ok(said));
        }
        self.note(said.message);
        self.leave_ungated("it is submitted, and goes on by itself");
        if afterwards == Afterwards::Finishes {
            return self.await_batch_job(&submit.proposal, version);
        }
        self.request.goal = Goal::Wait { version: Some(version) };
        self.check_wait()
    }

    fn leave_ungated(&mut self, what: &str) {
        let hint = Some("to see how it ends, run the same command again".into());
        self.set_left_behind(LeftBehind { what: what.into(), hint });
    }
}

fn kind_of(submit: &Submit) -> Afterwards {
    submit.proposal.ungated.as_ref().map_or(Afterwards::Nothing, |ungated| ungated.afterwards)
}

/// What this command waits for. `--force` does without the catalog.
fn afterwards(submit: &Submit) -> Afterwards {
    match kind_of(submit) {
        _ if submit.detach => Afterwards::Nothing,
        Afterwards::Serves if submit.force => Afterwards::Nothing,
        kind => kind,
    }
}

fn unprotected(afterwards: Afterwards) -> &'static str {
    match afterwards {
        Afterwards::Serves => {
            "its instances are replaced without a look at the catalog, a failure is not reverted by sluicegate, and \
             --min-available, --before-release, --analysis and --zero-downtime do not apply"
        }
        Afterwards::Finishes => "nothing holds it, and nothing undoes a failure",
        Afterwards::Nothing => "nothing that it starts or stops is held or watched",
    }
}
