//! How a workload's own settings lose requests in a rollout.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::Value;

use super::{kind::Kind, pod::Pod, workload::Workload};
use crate::{
    model::{Disruption, Error, Handover, Result},
    platform::tags::{SYNC_INTERVAL, is_for_traefik},
};

const TAGS: &str = "consul.hashicorp.com/service-tags";
const USUAL_GRACE: u64 = 30;
/// The default of consul-k8s for `syncCatalog.consulWriteInterval`.
const USUAL_SYNC_INTERVAL: Duration = Duration::from_secs(30);

impl Workload {
    pub fn disruption(&self, kind: Kind) -> Disruption {
        Disruption {
            stops_first: self.stops_first(kind),
            shutdown_delay: shutdown_delay(&self.template()["spec"]),
            to_delay: "give each container a preStop hook that sleeps as long, and the pod a longer \
                       terminationGracePeriodSeconds"
                .into(),
            has_traefik_tags: self
                .pod_annotations()
                .get(TAGS)
                .is_some_and(|tags| tags.split(',').any(is_for_traefik)),
        }
    }

    pub fn sync_interval(&self) -> Result<Duration> {
        let own = self.0.annotations().get(SYNC_INTERVAL).cloned();
        let Some(text) = own.or_else(|| self.pod_annotations().remove(SYNC_INTERVAL)) else {
            return Ok(USUAL_SYNC_INTERVAL);
        };
        humantime::parse_duration(text.trim()).map_err(|_| {
            Error::usage(format!("the annotation {SYNC_INTERVAL} is \"{text}\", which is not a duration"))
                .hint("write one such as 30s")
        })
    }

    /// The timing by which traffic passes from old pods to new ones. `old` are the pods that are yet to be replaced.
    pub fn handover<'a>(&self, old: impl Iterator<Item = &'a Pod>) -> Handover {
        let sync_interval = self.sync_interval().unwrap_or(USUAL_SYNC_INTERVAL);
        let seconds = Handover::time_needed(sync_interval).as_secs_f64().ceil();
        Handover {
            sync_interval,
            stop_after: Duration::from_secs(self.spec()["minReadySeconds"].as_u64().unwrap_or(0)),
            old_lingers: old.map(|pod| pod.shutdown_delay).min().unwrap_or(Duration::MAX),
            new_lingers: shutdown_delay(&self.template()["spec"]).unwrap_or_default(),
            cure: format!(
                "add `minReadySeconds: {seconds}` under spec, `terminationGracePeriodSeconds: {}` under spec.template.spec, and \
                 `lifecycle: {{preStop: {{sleep: {{seconds: {seconds}}}}}}}` to each container; if catalog sync writes more often, \
                 say so in the annotation {SYNC_INTERVAL}",
                seconds + USUAL_GRACE as f64
            ),
        }
    }

    fn stops_first(&self, kind: Kind) -> Option<String> {
        let why = match (self.unheld_strategy(), self.all() - self.least_ready(kind)) {
            (Some(strategy), _) => format!("the {strategy} strategy stops a pod before its replacement starts; use RollingUpdate"),
            (None, 0) => return None,
            _ if kind == Kind::StatefulSet => {
                "a StatefulSet stops a pod before its replacement starts; run one replica more than the load needs".into()
            }
            (None, down) => {
                format!("{down} of its pods may stop before a new one is ready; set maxUnavailable to 0, and maxSurge to 1 or more")
            }
        };
        Some(why)
    }
}

/// For how long a pod with this spec goes on once it is told to stop, if that is known.
pub fn shutdown_delay(pod: &Value) -> Option<Duration> {
    let grace = Duration::from_secs(pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(USUAL_GRACE));
    let delays = pod["containers"].as_array().into_iter().flatten().filter_map(pre_stop_delay);
    delays.min().map(|delay| delay.min(grace))
}

/// How long the container's preStop hook sleeps. `None` for a hook that does not begin with a sleep, and may take any
/// time.
fn pre_stop_delay(container: &Value) -> Option<Duration> {
    let hook = &container["lifecycle"]["preStop"];
    if hook.is_null() {
        return Some(Duration::ZERO);
    }
    let command = hook["exec"]["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<&str> = command.flat_map(str::split_whitespace).collect();
    let slept = match words[..] {
        [_, "-c", sleep, time, ..] | [sleep, time] if sleep.ends_with("sleep") => {
            time.trim_end_matches([';', 's']).parse().ok()
        }
        _ => None,
    };
    hook["sleep"]["seconds"].as_u64().or(slept).map(Duration::from_secs)
}
