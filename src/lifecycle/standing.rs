//! What a dry run tells a stack of one job.

use super::{
    context::Context,
    rerun::{Rerun, rerun},
};
use crate::model::{Afterwards, Before, EarlierRun, Standing};

impl Context {
    pub(super) fn standing(&self) -> Option<Standing> {
        let (submit, target) = (self.request.submit()?, &self.target);
        let (proposal, ungated) = (&submit.proposal, submit.proposal.ungated.as_ref());
        let is_current =
            target.current().is_some_and(|current| Some(&current.content) == proposal.same_as.as_ref());
        let earlier_run = match (ungated, rerun(submit, target, &self.records.record)) {
            (Some(_), _) if is_current => EarlierRun::Submitted,
            (Some(_), _) | (_, Rerun::Submit) => EarlierRun::None,
            (_, Rerun::Resume) => EarlierRun::UnderWay,
            (_, Rerun::Succeeded) => EarlierRun::Submitted,
            (_, Rerun::Failed { .. }) => EarlierRun::Failed,
        };
        let release = target.versions.iter().find(|version| target.has_succeeded(version, &[]));
        let is_batch = ungated.is_some_and(|ungated| ungated.afterwards == Afterwards::Finishes);
        let digest = target.current().map(|current| &current.content.digest);
        let copies = target.versions.iter().take_while(|version| Some(&version.content.digest) == digest);
        Some(Standing {
            last_change: copies.last().map_or(0, |first| first.number),
            earlier_run,
            release: release
                .filter(|_| ungated.is_none() && target.not_running.is_none())
                .map(|it| Before { content: it.content.clone(), version: target.name.version }),
            exists: !target.versions.is_empty(),
            fingerprint: proposal.fingerprint.clone(),
            is_batch,
            frozen: self.frozen_summary("nothing was submitted").filter(|_| self.ignored_freeze.is_none()),
        })
    }
}
