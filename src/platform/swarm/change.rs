//! A new image or spec for a service, and what became of the same one before.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    Swarm,
    hold::{Hold, Saved},
    releases::{release_digest, restored},
    service::{HOLD, Service, Spec, content, digest},
};
use crate::{
    input,
    model::{Error, GroupForecast, Policy, Proposal, Result, Settings, Shape, Temporary, ZeroDowntime},
    platform::mounts::is_stateless,
    platform::{Submitter, difference::difference, tags},
};

pub enum Wanted {
    Image(String),
    /// A file, or `-` for stdin.
    Spec(PathBuf),
    /// The spec that it has.
    Restart,
    /// The template of the release with this digest.
    Earlier(String),
}

/// What a hold keeps in place of the digest of an image or a spec.
const RESTART: &str = "restart";

pub struct Prepared {
    swarm: Swarm,
    service: Service,
    hold: Option<Hold>,
    new: Spec,
    source: String,
    /// For a rollback: what it changes, in words.
    difference: String,
    /// Whether tasks have to be replaced.
    replaces: bool,
    /// It is what the service has, or is being updated to.
    is_current: bool,
    pub shape: Shape,
    pub zero_downtime: ZeroDowntime,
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
            Wanted::Restart => (own.clone(), RESTART.into()),
            Wanted::Earlier(release) => {
                let (mut new, all) = (own.clone(), self.earlier(&service, hold.as_ref()).await?);
                match all.iter().find(|(version, _)| version.release_digest() == release) {
                    _ if release_digest(own.template()) == *release => {}
                    Some((_, template)) => new.0["TaskTemplate"] = restored(template, own.template()),
                    None => {
                        return Err(Error::conflict("the service has changed meanwhile")
                            .hint("run the command again"));
                    }
                }
                (new, release.clone())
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
        let is_current = match &hold {
            Some(hold) => {
                hold.saved.source == source
                    && new.template()["ContainerSpec"]["Image"] == own.template()["ContainerSpec"]["Image"]
            }
            None => forms.iter().any(|form| essence(&new.0) == essence(form)) && !is_unfinished,
        };
        let difference = match wanted {
            Wanted::Earlier(_) => difference(&essence(own.template()), &essence(new.template())),
            _ => String::new(),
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
            difference,
            replaces,
            is_current,
            shape: Shape::default(),
            zero_downtime: ZeroDowntime::default(),
            is_forced: false,
        })
    }
}

impl Prepared {
    pub fn settings(&self) -> Settings {
        self.new.settings()
    }

    pub fn proposal(&self, policy: &Policy, require_checks: bool) -> Result<Proposal> {
        let (index, services) = (self.service.version.index, self.new.services());
        let awaited = services.iter().filter(|name| !policy.ignored_services.contains(name));
        let stopped = if self.replaces { self.batch_size() } else { 0 };
        // Forcing an update that is held takes the hold off, which is a change.
        let is_unheld = self.is_forced && self.hold.is_some();
        Ok(Proposal {
            name: self.service.rollout_name(),
            version: index,
            over: index,
            fingerprint: Some(self.source.clone()),
            same_as: (self.is_current && !is_unheld).then(|| content(self.service.spec.template())),
            settings: self.settings(),
            groups: self.new.needs(),
            queries: awaited.map(|name| tags::query(name)).collect(),
            first_batches: vec![GroupForecast {
                group: self.new.name().into(),
                wanted: self.new.replicas(),
                stopped,
                ..GroupForecast::default()
            }],
            refusal: self.refuse_unfinished().or_else(|| self.refuse_second_writer()),
            warnings: self.review(require_checks)?,
            outline: Some(self.outline() + &self.difference),
            ..Proposal::default()
        })
    }

    /// Refuses what Swarm cannot do, and returns warnings about what the gate cannot protect.
    fn review(&self, require_checks: bool) -> Result<Vec<String>> {
        if self.shape.canary.is_some_and(|count| count > 0) || self.shape.keep_gate || require_checks {
            return Err(Error::usage("--canary, --keep-gate and --require-checks do not apply to Swarm")
                .hint("leave them out; nothing was changed"));
        }
        let is_whole = self.replaces && self.batch_size() >= self.new.replicas() && self.stops_first();
        let warnings = [
            is_whole.then_some(match self.new.replicas() {
                ..=1 => "its only task is replaced at once, before the gate can hold anything",
                _ => "every task is replaced at once, before the gate can hold anything; lower --max-parallel",
            }),
            self.new.services().is_empty().then_some("its label names no service, so a task counts as good once it is running"),
            self.zero_downtime.shutdown_delay.is_some_and(|delay| !delay.is_zero()).then_some("Swarm has no shutdown delay; have the container go on serving for that long after its stop signal, within --stop-grace-period"),
        ];
        Ok(warnings.into_iter().flatten().map(String::from).collect())
    }

    /// A restart would go on with that update.
    fn refuse_unfinished(&self) -> Option<Error> {
        let is_unfinished = match &self.hold {
            Some(hold) => hold.saved.source != RESTART,
            None => matches!(self.service.update_status["State"].as_str(), Some("updating" | "paused")),
        };
        (self.source == RESTART && is_unfinished).then(|| Error::unfinished(&self.service.rollout_name()))
    }

    /// Swarm may start the new task beside the old one. The service's own `start-first`, or a plain `--surge`, allows that.
    fn refuse_second_writer(&self) -> Option<Error> {
        let is_implied = self.zero_downtime.is_on()
            && self.zero_downtime.surge.is_none()
            && !self.starts_first_by_itself();
        let mut mounts = self.new.template()["ContainerSpec"]["Mounts"].as_array()?.iter();
        let volume = mounts.find(|it| {
            let keeps_data = it["Source"].as_str().is_some_and(|source| !is_stateless(source));
            keeps_data && it["Type"] != "tmpfs" && it["ReadOnly"] != true
        })?;
        (is_implied && self.replaces).then(|| {
            Error::usage(format!(
                "service \"{}\" cannot surge: a new task would be a second writer of volume {}",
                self.new.name(),
                volume["Source"]
            ))
            .hint("pass --surge=false to stop each batch first; nothing was changed")
        })
    }

    /// What a submission would do, in a sentence. The spec's values are left out, since they can be secrets.
    fn outline(&self) -> String {
        match self.replaces {
            true => format!(
                "{} tasks would be replaced, {} at a time{}, each awaited in the catalog as: {}",
                self.new.replicas(),
                self.batch_size(),
                if self.zero_downtime.surges() { " and the new ones first" } else { "" },
                self.new.services().join(", ")
            ),
            false => "no task would be replaced".into(),
        }
    }

    fn batch_size(&self) -> usize {
        self.shape.max_parallel.map_or(self.new.batch_size(), |size| size.at_most(self.new.replicas()).max(1))
    }

    fn stops_first(&self) -> bool {
        !self.zero_downtime.surges() && !self.starts_first_by_itself()
    }

    fn starts_first_by_itself(&self) -> bool {
        self.new.0["UpdateConfig"]["Order"] == "start-first"
    }
}

#[async_trait]
impl Submitter for Prepared {
    async fn submit(&self, _: &Temporary, _: bool) -> Result<bool> {
        // Swarm's own notes on an update move the version too. Only a change to the spec is a conflict.
        let now = self.swarm.named(&self.service.id).await?;
        let over = if now.spec == self.service.spec { &now } else { &self.service };
        if self.is_forced || !self.replaces {
            self.swarm.write(over, &self.new).await?;
            self.swarm.discard(self.service.spec.label(HOLD)).await;
            return Ok(false);
        }
        let saved = Saved::new(&self.service, self.hold.as_ref(), &self.new, self.source.clone());
        let saved = Saved { surges: self.zero_downtime.surges(), ..saved };
        self.swarm.begin_hold(over, &self.new, &saved, self.batch_size()).await.map(|()| true)
    }
}

/// A service's spec, or what `docker service inspect` prints.
async fn read(path: &Path, own: &Spec) -> Result<Spec> {
    let path = path.to_owned();
    let (name, text) = input::off_thread(move || input::read_or_stdin(&path, "spec", input::SMALL)).await?;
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
pub fn essence(value: &Value) -> Value {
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
