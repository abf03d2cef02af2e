//! A new image or spec for a service, and what became of the same one before.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    Swarm,
    hold::{FAILED, Hold, Saved},
    service::{HOLD, Service, Spec, digest},
    update::{Update, refuse_unfit},
};
use crate::{
    model::{Error, Policy, Query, Result, RolloutName, Shape},
    platform::{Change, Rollout, input, tags},
};

pub enum Wanted {
    Image(String),
    /// A file, or `-` for stdin.
    Spec(PathBuf),
}

/// How the update to this same spec went, if it is the latest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Previous {
    None,
    Succeeded,
    Held,
    Failed(String),
}

pub struct Prepared {
    swarm: Swarm,
    service: Service,
    hold: Option<Hold>,
    new: Spec,
    source: String,
    /// Whether tasks have to be replaced.
    replaces: bool,
    pub previous: Previous,
    pub shape: Shape,
    /// Leave the update to Swarm.
    pub is_forced: bool,
}

impl Swarm {
    /// `again` replaces the tasks even if nothing has changed.
    pub async fn prepare(&self, name: &str, wanted: &Wanted, again: bool) -> Result<Prepared> {
        let service = self.named(name).await?;
        let hold = self.hold_of(&service).await?;
        let own = hold
            .as_ref()
            .map_or_else(|| service.spec.clone(), |hold| service.spec.released(&hold.saved.update));
        let (mut new, source) = match wanted {
            Wanted::Image(image) => {
                let mut new = own.clone();
                new.0["TaskTemplate"]["ContainerSpec"]["Image"] = json!(image);
                (new, digest(&json!(image)))
            }
            Wanted::Spec(path) => read(path, &own).await.map(|new| (new.clone(), digest(&new.0)))?,
        };
        new.refuse_unreplicated()?;
        // `docker service inspect` prints defaults that the stored spec lacks.
        let inspected = self.inspected(&service).await?;
        let forms = [&own.0, &inspected.0];
        let is_same = |part: &str| forms.iter().any(|form| essence(&new.0[part]) == essence(&form[part]));
        // Swarm pauses an update of its own that has failed.
        let is_unfinished = hold.is_some() || service.update_status["State"] == "paused";
        let replaces = again || is_unfinished || !is_same("TaskTemplate") || !is_same("EndpointSpec");
        let previous = match &hold {
            Some(hold)
                if hold.saved.source == source
                    && new.template()["ContainerSpec"]["Image"]
                        == own.template()["ContainerSpec"]["Image"] =>
            {
                hold.note(FAILED, &hold.rollout(&service.spec))
                    .map_or(Previous::Held, |cause| Previous::Failed(cause.into()))
            }
            None if forms.iter().any(|form| essence(&new.0) == essence(form)) && !is_unfinished => {
                Previous::Succeeded
            }
            _ => Previous::None,
        };
        // The counter tells the new tasks from the old ones for certain, whatever else has changed.
        match replaces {
            true => {
                new.0["TaskTemplate"]["ForceUpdate"] =
                    json!(own.template()["ForceUpdate"].as_u64().unwrap_or(0) + 1)
            }
            false => new.0["TaskTemplate"] = own.template().clone(),
        }
        Ok(Prepared {
            swarm: self.clone(),
            service,
            hold,
            new,
            source,
            replaces,
            previous,
            shape: Shape::default(),
            is_forced: false,
        })
    }
}

impl Prepared {
    pub fn settings(&self) -> BTreeMap<String, String> {
        self.new.settings()
    }

    pub fn queries(&self, policy: &Policy) -> Vec<Query> {
        self.new
            .services()
            .iter()
            .filter(|name| !policy.ignored_services.contains(name))
            .map(|name| tags::query(name))
            .collect()
    }

    /// Refuses what Swarm cannot do, and returns warnings about what the gate cannot protect.
    pub fn review(&self, policy: &Policy, require_checks: bool) -> Result<Vec<String>> {
        refuse_unfit(self.new.name(), policy)?;
        if self.shape.canary.is_some_and(|count| count > 0) || self.shape.keep_gate || require_checks {
            return Err(Error::usage("--canary, --keep-gate and --require-checks do not apply to Swarm")
                .hint("leave them out; nothing was changed"));
        }
        let is_whole = self.replaces && self.batch_size() >= self.new.replicas() && self.stops_first();
        let warnings = [
            is_whole.then_some("every task is replaced at once, before the gate can hold anything; lower --max-parallel, or use start-first"),
            self.new.services().is_empty().then_some("its label names no service, so a task counts as good once it is running"),
        ];
        Ok(warnings.into_iter().flatten().map(String::from).collect())
    }

    /// What a submission would do, in a sentence. The spec's values are left out, since they can be secrets.
    pub fn outline(&self) -> String {
        match self.replaces {
            true => format!(
                "{} tasks would be replaced, {} at a time, each awaited in the catalog as: {}",
                self.new.replicas(),
                self.batch_size(),
                self.new.services().join(", ")
            ),
            false => "no task would be replaced".into(),
        }
    }

    /// How many tasks the submission itself stops, and how many the service wants.
    pub fn first_stops(&self) -> BTreeMap<String, (usize, usize)> {
        let stopped = if self.replaces { self.batch_size() } else { 0 };
        BTreeMap::from([(self.new.name().into(), (stopped, self.new.replicas()))])
    }

    pub fn standing(&self) -> Box<dyn Rollout> {
        Update::boxed(&self.swarm, self.service.clone(), None)
    }

    fn batch_size(&self) -> usize {
        self.shape.max_parallel.map_or(self.new.batch_size(), |size| size.at_most(self.new.replicas()).max(1))
    }

    fn stops_first(&self) -> bool {
        self.new.0["UpdateConfig"]["Order"] != "start-first"
    }
}

#[async_trait]
impl Change for Prepared {
    fn title(&self) -> RolloutName {
        self.service.title()
    }

    fn modify_index(&self) -> u64 {
        self.service.version.index
    }

    fn next_version(&self) -> (u64, Option<Value>) {
        (self.service.version.index, None)
    }

    async fn submit(&self) -> Result<Option<Box<dyn Rollout>>> {
        // Swarm's own notes on an update move the version too. Only a change to the spec is a conflict.
        let now = self.swarm.named(&self.service.id).await?;
        let over = if now.spec == self.service.spec { &now } else { &self.service };
        if self.is_forced || !self.replaces {
            self.swarm.write(over, &self.new).await?;
            self.swarm.discard(self.service.spec.label(HOLD)).await;
            return Ok(None);
        }
        let saved = Saved::new(&self.service, self.hold.as_ref(), &self.new, self.source.clone());
        self.swarm.begin_hold(over, &self.new, &saved, self.batch_size()).await?;
        self.resume().await
    }

    async fn resume(&self) -> Result<Option<Box<dyn Rollout>>> {
        self.swarm.held_update(&self.service.id).await
    }
}

/// A service's spec, or what `docker service inspect` prints.
async fn read(path: &Path, own: &Spec) -> Result<Spec> {
    // On a thread of its own, so that Ctrl-C and --timeout work while stdin is silent.
    let path = path.to_owned();
    let read = tokio::task::spawn_blocking(move || input::read(&path, "spec")).await;
    let (name, text) = read.map_err(|_| Error::usage("the spec could not be read"))??;
    let invalid = |why: String| {
        Error::usage(format!("{name} {why}"))
            .hint("give a service's spec in JSON, as `docker service inspect` prints it; nothing was changed")
    };
    let whole: Value = serde_json::from_str(&text)
        .map_err(|error| invalid(format!("is not JSON at line {}", error.line())))?;
    let mut spec =
        ["/0/Spec", "/Spec"].iter().find_map(|pointer| whole.pointer(pointer)).unwrap_or(&whole).clone();
    let is_object = |part: &str| spec[part].is_null() || spec[part].is_object();
    if !spec["TaskTemplate"]["ContainerSpec"]["Image"].is_string()
        || !is_object("Labels")
        || !is_object("UpdateConfig")
    {
        return Err(invalid("is not a service's spec with an image".into()));
    }
    if spec["Name"].as_str().is_some_and(|name| name != own.name()) {
        return Err(invalid(format!("is not the spec of \"{}\"", own.name())));
    }
    spec["Name"] = json!(own.name());
    if !spec["Labels"][HOLD].is_null() {
        return Err(invalid(
            "was taken while the service was held, so it has our update settings in place of its own".into(),
        ));
    }
    Ok(Spec(spec))
}

/// Without what the engine fills in or leaves out by itself. A difference that remains only costs an update.
fn essence(value: &Value) -> Value {
    let is_filled_in = |key: &str, value: &Value| {
        matches!(
            (key, value.as_str()),
            ("ForceUpdate", _) | ("Runtime", Some("container")) | ("Isolation", Some("default"))
        )
    };
    match value {
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(key, value)| !is_filled_in(key, value))
                .map(|(key, value)| (key.clone(), essence(value)));
            Some(kept.filter(|(_, value)| !value.is_null()).collect::<Value>())
                .filter(|object| *object != json!({}))
                .unwrap_or_default()
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        other => other.clone(),
    }
}
