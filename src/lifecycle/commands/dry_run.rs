//! How a dry run ends, and what it tells a stack of one job.

use crate::{
    lifecycle::{
        case::Case,
        freeze,
        request::Submit,
        rerun::{Rerun, rerun},
    },
    model::{Afterwards, Before, EarlierRun, Outcome, Standing, Summary},
};

pub fn summary(outcome: Outcome, words: &str) -> Summary {
    Summary::new(outcome, format!("dry run: {words}"))
}

pub fn of_job(case: &Case, submit: &Submit, outcome: Outcome, words: &str) -> Summary {
    Summary { standing: Some(standing(case, submit).into()), ..summary(outcome, words) }
}

pub fn of_ungated(case: &Case, submit: &Submit, is_unchanged: bool) -> Summary {
    match is_unchanged {
        true => of_job(case, submit, Outcome::Unchanged, "no change"),
        false => of_job(case, submit, Outcome::Planned, "nothing was submitted"),
    }
}

fn standing(case: &Case, submit: &Submit) -> Standing {
    let target = &case.target;
    let (proposal, ungated) = (&submit.proposal, submit.proposal.ungated.as_ref());
    let is_current =
        target.current().is_some_and(|current| Some(&current.content) == proposal.same_as.as_ref());
    let earlier_run = match (ungated, rerun(submit, target, &case.records.record, &case.records.progress)) {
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
    Standing {
        last_change: copies.last().map_or(0, |first| first.number),
        earlier_run,
        release: release
            .filter(|_| ungated.is_none() && target.not_running.is_none())
            .map(|it| Before { content: it.content.clone(), version: target.name.version }),
        exists: !target.versions.is_empty(),
        fingerprint: proposal.fingerprint.clone(),
        is_batch,
        frozen: freeze::refusal(case, "nothing was submitted").filter(|_| !freeze::is_ignored(case)),
    }
}
