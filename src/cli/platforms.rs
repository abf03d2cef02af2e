//! `--platform`, for the commands that look at whole clusters.

use std::{collections::BTreeSet, sync::Arc};

use clap::{Args, ValueEnum};

use super::context::Context;
use crate::{error::Result, platform::Platform};

#[derive(Args)]
pub struct PlatformFlags {
    /// The orchestrator; can be repeated
    #[arg(long, env = "SLUICEGATE_PLATFORM", value_enum, value_delimiter = ',', default_value = "nomad")]
    pub platform: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Name {
    Nomad,
}

impl PlatformFlags {
    pub async fn open(&self, context: &Context) -> Result<Vec<Arc<dyn Platform>>> {
        let mut platforms: Vec<Arc<dyn Platform>> = Vec::new();
        for name in self.platform.iter().collect::<BTreeSet<&Name>>() {
            platforms.push(match name {
                Name::Nomad => Arc::new(context.nomad.clone()),
            });
        }
        Ok(platforms)
    }
}
