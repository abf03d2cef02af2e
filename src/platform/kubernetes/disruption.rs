//! How a workload's own settings lose requests in a rollout.

use std::time::Duration;

use serde_json::Value;

use super::{kind::Kind, workload::Workload};
use crate::{model::Disruption, platform::tags::is_for_traefik};

const TAGS: &str = "consul.hashicorp.com/service-tags";
const USUAL_GRACE: u64 = 30;

impl Workload {
    pub fn disruption(&self, kind: Kind) -> Disruption {
        let pod = &self.template()["spec"];
        let grace = Duration::from_secs(pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(USUAL_GRACE));
        let delays = pod["containers"].as_array().into_iter().flatten().map(pre_stop_delay);
        Disruption {
            stops_first: self.stops_first(kind),
            shutdown_delay: delays.flatten().min().map(|delay| delay.min(grace)),
            to_delay: "give each container a preStop hook that sleeps as long, and the pod a longer \
                       terminationGracePeriodSeconds"
                .into(),
            has_traefik_tags: self
                .pod_annotations()
                .get(TAGS)
                .is_some_and(|tags| tags.split(',').any(is_for_traefik)),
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

/// `None` for a hook that does more than sleep, and may take any time.
fn pre_stop_delay(container: &Value) -> Option<Duration> {
    let hook = &container["lifecycle"]["preStop"];
    if hook.is_null() {
        return Some(Duration::ZERO);
    }
    let command = hook["exec"]["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<&str> = command.flat_map(str::split_whitespace).collect();
    let slept = match words[..] {
        [sleep, time] | [_, "-c", sleep, time] if sleep.ends_with("sleep") => {
            time.trim_end_matches('s').parse().ok()
        }
        _ => None,
    };
    hook["sleep"]["seconds"].as_u64().or(slept).map(Duration::from_secs)
}
