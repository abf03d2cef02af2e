//! A supervisor's dry run. It writes nothing, to the platform or to Consul, and only logs.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex, PoisonError},
};

use futures::StreamExt;
use tokio::task::JoinSet;

use crate::{
    engine::{Executor, Gatekeeper},
    lifecycle::{Conduct, Goal},
    model::{Event, Key, Outcome, RolloutName, Selection},
    platform::Platform,
    report::Log,
};

/// Follows each deployment that a supervisor with this selection would adopt.
pub async fn rehearse(
    keeper: Gatekeeper,
    platform: Arc<dyn Platform>,
    selection: Selection,
    log: Log,
) -> Infallible {
    let (mut sights, mut tasks, mut followed) = (platform.watch(), JoinSet::new(), BTreeSet::new());
    let mut trouble = Some(String::new());
    while let Some(sight) = sights.next().await {
        let now = sight.as_ref().err().map(|blind| blind.0.clone());
        match &now {
            _ if now == trouble => {}
            Some(why) => log.warn(format!("cannot see {}: {why}", platform.name())),
            None => log.note(format!("connected to {}", platform.name())),
        }
        trouble = now;
        let Ok(candidates) = sight else { continue };
        let selected = candidates.into_iter().filter(|candidate| selection.has(&candidate.key));
        let active: BTreeSet<(Key, String)> = selected.map(|it| (it.key, it.token)).collect();
        for (key, _) in active.difference(&followed) {
            let conduct = Conduct { adopts_unheld: selection.adopts(key), ..Conduct::SUPERVISOR };
            tasks.spawn(follow(keeper.clone(), platform.clone(), key.clone(), conduct, log.clone()));
        }
        followed = active;
        while tasks.try_join_next().is_some() {}
    }
    pending().await
}

async fn follow(keeper: Gatekeeper, platform: Arc<dyn Platform>, key: Key, conduct: Conduct, log: Log) {
    let journal = Mutex::new(log.journal(RolloutName::of_key(&key)));
    let tell =
        Arc::new(move |event: Event| journal.lock().unwrap_or_else(PoisonError::into_inner).event(event));
    let keeper = Gatekeeper { events: tell.clone(), ..keeper };
    let run =
        async { Executor::new(keeper, platform.locate(&key).await?).run(Goal::Rehearse, conduct).await };
    match run.await {
        Ok(summary) if summary.outcome == Outcome::Unchanged => {}
        Ok(summary) => tell(Event::Note(summary.message)),
        Err(error) => {
            tell(Event::Warning(format!("dry run: this deployment is not followed: {}", error.with_hint())))
        }
    }
}
