//! Prepares and submits a new image or spec for a service, and recognizes one that was submitted before.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    Swarm,
    compare::{essence, is_alike},
    releases::{release_digest, restored},
    saved::Saved,
    service::{HOLD, Spec, content, digest},
    standing::Standing,
};
use crate::{
    input,
    model::{
        Error, GroupForecast, Policy, Proposal, Result, SecondCopy, Settings, Shape, Temporary, ZeroDowntime,
        counted,
    },
    platform::{Submitter, difference::difference, tags},
};

/// What a service is to be updated to.
pub enum Wanted {
    Image(String),
    /// The spec in this file, or on stdin for `-`.
    Spec(PathBuf),
    /// What the docker CLI has made of a compose file.
    Composed(Spec),
    /// The service's current spec, with new tasks.
    Restart,
    /// The template of the release with this digest.
    Earlier(String),
}

/// The `source` that a hold stores for a restart, in place of the digest of an image or a spec.
const RESTART: &str = "restart";

/// An update of a service that is ready to be submitted.
pub struct Prepared {
    swarm: Swarm,
    standing: Standing,
    new: Spec,
    /// Identifies what was asked for. See `Saved::source`.
    source: String,
    /// For a rollback: what it changes, in words.
    difference: String,
    /// Whether tasks have to be replaced.
    replaces: bool,
    /// The service already has the new spec, or is being updated to it.
    is_current: bool,
    /// The update is neither a restart nor a rollback.
    is_new_version: bool,
    second_copy: SecondCopy,
    pub shape: Shape,
    pub zero_downtime: ZeroDowntime,
    /// Write the spec without a hold, so that Swarm carries out the update ungated.
    pub is_forced: bool,
}

impl Swarm {
    /// Works out the service's new spec. `again` replaces the tasks even if nothing has changed.
    pub async fn prepare(&self, name: &str, wanted: &Wanted, again: bool) -> Result<Prepared> {
        let standing = self.standing_of(name).await?;
        let Standing { stored: service, own, hold, .. } = &standing;
        let (mut new, source) = match wanted {
            Wanted::Image(image) => {
                let mut new = own.clone();
                new.0["TaskTemplate"]["ContainerSpec"]["Image"] = json!(image);
                (new, digest(&json!(image)))
            }
            Wanted::Restart => (own.clone(), RESTART.into()),
            Wanted::Earlier(release) => {
                let (mut new, all) = (own.clone(), self.earlier(service, hold.as_ref()).await?);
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
            Wanted::Spec(path) => {
                let new = read(path, own).await?;
                (self.filled_in(new.clone()).await?, digest(&new.0))
            }
            Wanted::Composed(new) => {
                // The CLI copies the service's counter of forced updates, which `essence` leaves out.
                (self.filled_in(new.clone()).await?, digest(&essence(&new.0)))
            }
        };
        new.refuse_unreplicated()?;
        // `docker service inspect` prints defaults that the stored spec lacks, so the new spec is compared with both
        // forms.
        let inspected = self.inspected(service).await?;
        let forms = [&own.0, &inspected.0];
        let is_same = |part: &str| forms.iter().any(|form| is_alike(&new.0[part], &form[part]));
        // Swarm pauses an update of its own that has failed.
        let is_unfinished = standing.is_held() || service.update_status["State"] == "paused";
        let replaces = again || is_unfinished || !is_same("TaskTemplate") || !is_same("EndpointSpec");
        let image = |spec: &Spec| spec.template()["ContainerSpec"]["Image"].clone();
        let is_current = match hold {
            Some(hold) => hold.saved.source == source && image(&new) == image(&standing.service.spec),
            None => forms.iter().any(|form| is_alike(&new.0, form)) && !is_unfinished,
        };
        let difference = match wanted {
            Wanted::Earlier(_) => difference(&essence(own.template()), &essence(new.template())),
            _ => String::new(),
        };
        // Raising `ForceUpdate` tells the new tasks from the old ones for certain, whatever else has changed.
        match replaces {
            true => {
                new.0["TaskTemplate"]["ForceUpdate"] =
                    json!(own.template()["ForceUpdate"].as_u64().unwrap_or(0) + 1)
            }
            false => new.0["TaskTemplate"] = own.template().clone(),
        }
        Ok(Prepared {
            swarm: self.clone(),
            second_copy: self.second_copy(&standing, &new).await?,
            is_new_version: !matches!(wanted, Wanted::Restart | Wanted::Earlier(_)),
            standing,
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

    pub fn image(&self) -> Option<&str> {
        self.new.template()["ContainerSpec"]["Image"].as_str()
    }

    /// Makes the submission use this connection, which may carry a registry login.
    pub fn use_connection(&mut self, swarm: &Swarm) {
        self.swarm = swarm.clone();
    }

    /// Whether the update gets new tasks, which the gate judges.
    pub fn replaces_tasks(&self) -> bool {
        self.replaces
    }

    /// Whether a run would have nothing to do.
    pub fn is_unchanged(&self) -> bool {
        self.is_current && !self.replaces && self.standing.hold.is_none()
    }

    pub fn proposal(&self, policy: &Policy, require_checks: bool) -> Result<Proposal> {
        let (index, services) = (self.standing.number(), self.new.services());
        let awaited = services.iter().filter(|name| !policy.ignored_services.contains(name));
        let stopped = if self.replaces && !self.has_trial() { self.batch_size() } else { 0 };
        // Forcing an update that is held takes the hold off, which is a change.
        let is_unheld = self.is_forced && self.standing.hold.is_some();
        Ok(Proposal {
            name: self.standing.rollout_name(),
            version: index,
            over: index,
            fingerprint: Some(self.source.clone()),
            same_as: (self.is_current && !is_unheld).then(|| content(self.standing.service.spec.template())),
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
        // Even with `start-first`, an old task stops once its replacement runs, whatever the catalog says.
        let is_at_once = self.replaces && self.batch_size() >= self.new.replicas();
        let is_whole = is_at_once && !self.has_trial();
        let needs_own_tasks = self.new.replicas() > 1 || self.new.0["EndpointSpec"]["Ports"][0].is_object();
        let starts_first = self.zero_downtime.surges() || self.starts_first_by_itself();
        let untried = self
            .why_untried()
            .map(|why| format!("the new version is not tried in a service of its own first, because {why}"));
        let warnings = [
            untried.as_deref(),
            (is_at_once && self.has_trial() && needs_own_tasks && !starts_first).then_some(
                "after the trial every task stops at once, and the trial's task serves only clients that use the catalog; pass --zero-downtime",
            ),
            is_whole.then_some(match self.new.replicas() {
                ..=1 => "its only task is replaced at once, before the gate can hold anything",
                _ => "every task is replaced at once, before the gate can hold anything; lower --max-parallel",
            }),
            self.new.services().is_empty().then_some("its label names no service, so a task counts as good once it is running"),
            self.zero_downtime.shutdown_delay.is_some_and(|delay| !delay.is_zero()).then_some("Swarm has no shutdown delay; have the container go on serving for that long after its stop signal, within --stop-grace-period"),
        ];
        Ok(warnings.into_iter().flatten().map(String::from).collect())
    }

    /// Refuses a restart while another update is unfinished, because the restart would continue that update.
    fn refuse_unfinished(&self) -> Option<Error> {
        let Standing { stored, hold, .. } = &self.standing;
        let is_unfinished = match hold {
            Some(_) if !self.standing.is_held() && self.standing.failure().is_some() => false,
            Some(hold) => hold.saved.source != RESTART,
            None => matches!(stored.update_status["State"].as_str(), Some("updating" | "paused")),
        };
        (self.source == RESTART && is_unfinished).then(|| Error::unfinished(&stored.rollout_name()))
    }

    /// Refuses a surge that is only implied if the service writes to a volume, since the new task may start beside the
    /// old one. The service's own `start-first`, or an explicit `--surge`, allows it.
    fn refuse_second_writer(&self) -> Option<Error> {
        let is_implied = self.zero_downtime.is_on()
            && self.zero_downtime.surge.is_none()
            && !self.starts_first_by_itself();
        let volume = self.new.volume()?;
        (is_implied && self.replaces).then(|| {
            Error::usage(format!(
                "service \"{}\" cannot surge: a new task would be a second writer of volume {}",
                self.new.name(),
                json!(volume)
            ))
            .hint("pass --surge=false to stop each batch first; nothing was changed")
        })
    }

    /// What a submission would do, in a sentence. The spec's values are left out, since they can be secrets.
    fn outline(&self) -> String {
        match self.replaces {
            true => format!(
                "{}{} would be replaced, {} at a time{}, each awaited in the catalog as: {}",
                if self.has_trial() {
                    "one task would be tried in a service of its own, and then "
                } else {
                    ""
                },
                counted(self.new.replicas(), "task"),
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

    fn has_trial(&self) -> bool {
        self.could_have_trial() && self.zero_downtime.wants_trial(self.is_new_version, &self.second_copy)
    }

    fn could_have_trial(&self) -> bool {
        self.replaces && !self.is_forced && self.new.replicas() > 0
    }

    /// Why the update gets no trial, if the only obstacle is the harm that a second copy of the service could do.
    fn why_untried(&self) -> Option<String> {
        let would_have = self.zero_downtime.wants_trial(self.is_new_version, &SecondCopy::Harmless);
        match &self.second_copy {
            _ if self.has_trial() || !self.could_have_trial() || !would_have => None,
            SecondCopy::MayFail(why) => Some(format!("{why}; if that does no harm, pass --surge")),
            SecondCopy::SharesState(why) => Some(why.clone()),
            SecondCopy::Harmless => None,
        }
    }

    fn starts_first_by_itself(&self) -> bool {
        self.new.0["UpdateConfig"]["Order"] == "start-first"
    }
}

#[async_trait]
impl Submitter for Prepared {
    async fn submit(&self, _: &Temporary, _: bool) -> Result<bool> {
        // Swarm changes the service's version when it records an update's status, so only a changed spec or hold is a
        // conflict.
        let Self { swarm, standing, new, .. } = self;
        let now = swarm.standing(&standing.stored.id).await?;
        let hold_of = |it: &Standing| it.hold.as_ref().map(|hold| hold.name().to_owned());
        if now.stored.spec != standing.stored.spec || hold_of(&now) != hold_of(standing) {
            return Err(Error::changed_meanwhile(&standing.rollout_name().target));
        }
        // Going back from a trial also replaces no task. It has a hold, though, and so becomes a rollout that is
        // recorded.
        if self.is_forced || !self.replaces && standing.hold.is_none() {
            swarm.write(&now.stored, new).await?;
            swarm.end_trial(&now).await;
            return Ok(false);
        }
        let saved = Saved::new(standing, new, self.source.clone(), self.zero_downtime.surges());
        match self.has_trial() {
            true => swarm.begin_trial(&now, new, saved, self.batch_size()).await?,
            false => swarm.begin_hold(&now, new, &saved, self.batch_size()).await?,
        }
        Ok(true)
    }
}

/// Reads a file that holds a service's spec, or the output of `docker service inspect`.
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
        || !is_object("RollbackConfig")
    {
        return Err(invalid("is not a service's spec with an image".into()));
    }
    if spec["Name"].as_str().is_some_and(|name| name != own.name()) {
        return Err(invalid(format!("is not the spec of \"{}\"", own.name())));
    }
    spec["Name"] = json!(own.name());
    if !spec["Labels"][HOLD].is_null() {
        return Err(invalid(
            "was saved while the service was held, so it has sluicegate's temporary update settings instead of the service's own".into(),
        ));
    }
    Ok(Spec(spec))
}
