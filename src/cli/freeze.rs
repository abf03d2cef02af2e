//! `sluicegate freeze` and `unfreeze`.

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    context::{Context, Execute},
    flags::{Common, not_blank},
};
use crate::model::{self, Error, ErrorKind, FreezeScope, Result, Summary};

/// How long `freeze` waits for the platform to say whether the target exists. The answer only leads to a warning about
/// a mistyped name, so the wait is short.
const LOOKUP: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Freeze {
    /// A Nomad job's ID, k8s:NAMESPACE/KIND/NAME or swarm:SERVICE; * and ? stand for any text and any character
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    target: Option<String>,
    /// Every target, on every platform
    #[arg(long)]
    all: bool,
    /// The reason, which is shown to whoever the freeze stops
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: String,
    /// When the freeze ends by itself: a duration such as 2h, or a time such as 2027-01-04T09:00:00+01:00
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Unfreeze {
    /// The target or glob as it was frozen
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    target: Option<String>,
    /// Lift every freeze
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    common: Common,
}

fn scope(target: Option<&String>, common: &Common, Context { nomad, .. }: &Context) -> Result<FreezeScope> {
    if target.is_none() && common.connections.names_a_place() {
        return Err(Error::usage("--all covers every namespace and region")
            .hint("to cover only one, give the target '*' in place of --all"));
    }
    let of = |target: &String| FreezeScope::of(target, Some(nomad.namespace()), nomad.region());
    target.map_or_else(|| Ok(FreezeScope::all()), of)
}

impl Execute for Freeze {
    fn common(&self) -> &Common {
        &self.common
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        let (scope, keeper) = (scope(self.target.as_ref(), &self.common, context)?, &context.gatekeeper);
        let is_glob = scope.pattern[2..].iter().any(|part| part.contains(['*', '?']));
        let freeze = model::Freeze::new(
            scope,
            &self.common.actor(),
            &self.reason,
            self.until.as_deref(),
            Timestamp::now(),
        )?;
        let summary = keeper.freeze(freeze).await?;
        if let Some(target) = self.target.as_ref().filter(|target| !is_glob && !target.contains('*'))
            && let Ok(Err(error)) =
                timeout(LOOKUP, async { context.locate(target).await?.look(None, false).await }).await
            && error.kind == ErrorKind::Usage
        {
            keeper.warn(format!("check the name: {error}"));
        }
        Ok(summary)
    }
}

impl Execute for Unfreeze {
    fn common(&self) -> &Common {
        &self.common
    }

    async fn execute(&self, context: &Context) -> Result<Summary> {
        context.gatekeeper.unfreeze(&scope(self.target.as_ref(), &self.common, context)?).await
    }
}
