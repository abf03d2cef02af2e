//! Why an instance is not good and why a group is held, and the sentence for each.

use std::{fmt, time::Duration};

use super::{CheckStatus, InstanceId, clean};

const LONGEST_OUTPUT: usize = 240;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The platform's own words for an instance that is not running.
    NotRunning(String),
    /// The instance cannot be seen. This holds the cause, if it is known.
    Unseen(Option<String>),
    NotRegistered {
        service: String,
    },
    OldForm {
        service: String,
    },
    CheckMissing {
        service: String,
        check: String,
    },
    CheckFailing {
        service: String,
        check: String,
        status: CheckStatus,
        output: String,
    },
    NodeCheckFailing {
        node: String,
        check: String,
        status: CheckStatus,
        output: String,
    },
    ServiceMaintenance {
        service: String,
    },
    NodeMaintenance {
        node: String,
    },
    Flapped {
        check: String,
    },
    Reregistered {
        service: String,
    },
    Restarted(String),
    /// The instance's entry is older than its restart.
    FromBefore {
        service: String,
    },
    /// The instance was restarted, and this check may not have run since.
    NotChecked {
        check: String,
    },
    Rejected,
    Vetoed(String),
    /// The analysis has failed the instance. This holds the whole message.
    Analysis(String),
}

/// What keeps a group from advancing, beyond the state of its own batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The rollout is paused. This holds the cause, if it is known.
    Paused(Option<String>),
    /// The batch is ready, and awaits its hook.
    BeforeRelease {
        batch: Vec<InstanceId>,
        refusal: Option<String>,
    },
    /// The batch is ready, and this gatekeeper lacks the rollout's hook.
    HookMissing,
    /// The batch is ready, and its metrics have not passed.
    Analysis {
        why: String,
        /// The instances whose deadlines run meanwhile.
        late: Vec<InstanceId>,
        /// Prometheus may be at fault, so nothing fails because of this hold.
        is_blind: bool,
    },
    /// An instance approved earlier is not good, or has not been for long enough.
    Earlier(InstanceId),
    /// An instance approved earlier has ended, and nothing has replaced it.
    Vacancy(InstanceId),
    /// The group lacks an instance, so no other is taken down.
    Short,
    MinAvailable {
        floor: usize,
        serving: usize,
    },
    /// An old instance would be gone before the catalog shows its replacement. This holds the whole message.
    SlowRegistrar(String),
    Bake(Duration),
    /// The step asks for a soak of this length.
    StepSoak(Duration),
    /// The step with this number is complete, and waits for a person to promote it.
    StepAwaitsPromotion(usize),
    AwaitingPromotion,
    /// The canaries are approved, and will be promoted without a person.
    PromotionDue,
    /// The canaries are soaking in their promoted form.
    Promoted,
    Unplaced(String),
    /// See `Policy::unfit`.
    Unfit(String),
}

impl Reason {
    /// What a person could look at next.
    pub fn hint(&self, node: &str) -> Option<String> {
        Some(match self {
            Self::NotRegistered { .. } | Self::OldForm { .. } | Self::CheckMissing { .. } => {
                format!(
                    "check that the Consul agent on {node} can reach its servers and may register services"
                )
            }
            Self::FromBefore { .. } => format!(
                "check that the Consul agent on {node} can reach its servers; if it could not during the restart, restart the instance again"
            ),
            Self::CheckFailing { status: CheckStatus::Warning, .. } => {
                "if this check warns on purpose, pass --allow-warning".into()
            }
            Self::CheckFailing { output, .. } if output.is_empty() => format!(
                "a check's output can take minutes to reach the catalog; /v1/agent/checks of the Consul agent on {node} has it now"
            ),
            Self::NodeMaintenance { node } => {
                format!("`consul maint -disable` on {node} ends its maintenance")
            }
            _ => return None,
        })
    }
}

impl Hold {
    /// The hold in one word, for a metric's label. `None` for a wait that the user asked for.
    pub fn word(&self) -> Option<&'static str> {
        Some(match self {
            Self::Paused(_) => "paused",
            Self::BeforeRelease { .. } => "hook",
            Self::Analysis { .. } => "analysis",
            Self::Earlier(_) | Self::Vacancy(_) => "relapse",
            Self::Short | Self::Unplaced(_) => "unplaced",
            Self::MinAvailable { .. } => "min_available",
            Self::AwaitingPromotion | Self::StepAwaitsPromotion(_) => "awaiting_promotion",
            Self::Unfit(_) | Self::HookMissing | Self::SlowRegistrar(_) => "settings",
            Self::Bake(_) | Self::StepSoak(_) | Self::PromotionDue | Self::Promoted => return None,
        })
    }

    /// The command that ends the hold, if it waits for a person.
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Paused(_) => Some("resume"),
            Self::AwaitingPromotion | Self::StepAwaitsPromotion(_) => Some("promote"),
            _ => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotRunning(words) | Self::Restarted(words) | Self::Analysis(words) => f.write_str(words),
            Self::Unseen(Some(cause)) => write!(f, "cannot see: {cause}"),
            Self::Unseen(None) => f.write_str("waiting for a fresh read"),
            Self::NotRegistered { service } => write!(f, "\"{service}\" is not in the catalog"),
            Self::OldForm { service } => {
                write!(f, "\"{service}\" is in the catalog only as it was before this change")
            }
            Self::CheckMissing { service, check } => {
                write!(f, "check \"{check}\" of \"{service}\" is not in the catalog")
            }
            Self::CheckFailing { service, check, status, output } => {
                write!(f, "check \"{check}\" of \"{service}\" is {status}{}", excerpt(output))
            }
            Self::NodeCheckFailing { node, check, status, output } => {
                write!(f, "check \"{check}\" of node {node} is {status}{}", excerpt(output))
            }
            Self::ServiceMaintenance { service } => write!(f, "\"{service}\" is in maintenance"),
            Self::NodeMaintenance { node } => write!(f, "node {node} is in maintenance"),
            Self::Flapped { check } => write!(f, "check \"{check}\" changed between two reads"),
            Self::Reregistered { service } => {
                write!(f, "\"{service}\" was registered anew between two reads")
            }
            Self::FromBefore { service } => {
                write!(f, "the entry of \"{service}\" is from before the restart")
            }
            Self::NotChecked { check } => write!(f, "waiting for check \"{check}\" to run after the restart"),
            Self::Rejected => f.write_str("it was marked unhealthy"),
            Self::Vetoed(why) => write!(f, "the before-release hook failed{}", excerpt(why)),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(None) => f.write_str("the rollout is paused"),
            Self::Paused(Some(cause)) => write!(f, "the rollout is paused: {cause}"),
            Self::BeforeRelease { refusal: None, .. } => f.write_str("waiting for the before-release hook"),
            Self::BeforeRelease { refusal: Some(why), .. } => write!(f, "{}", Reason::Vetoed(why.clone())),
            Self::HookMissing => f.write_str(
                "this rollout has a before-release hook, and its gatekeeper does not; \
                 gate it with --before-release, or with --skip-hook --reason TEXT",
            ),
            Self::Earlier(id) => write!(f, "{id}, approved earlier, must be good for a whole soak again"),
            Self::Vacancy(id) => write!(f, "{id}, approved earlier, has ended and needs a ready replacement"),
            Self::Short => f.write_str("the group lacks an instance, so no other is taken down"),
            Self::MinAvailable { floor, serving } => {
                write!(
                    f,
                    "{serving} serving, and the next batch could leave fewer than {floor} (--min-available)"
                )
            }
            Self::Bake(time) => write!(f, "watching the whole new version for {} (--bake)", span(*time)),
            Self::StepSoak(time) => write!(f, "this step soaks for {} (--steps)", span(*time)),
            Self::StepAwaitsPromotion(number) => write!(f, "step {number} is complete and awaits promotion"),
            Self::AwaitingPromotion => f.write_str("the canaries are approved and await promotion"),
            Self::PromotionDue => f.write_str("the canaries are approved, and their promotion follows"),
            Self::Promoted => f.write_str("the promoted canaries must soak again, as ordinary instances"),
            Self::Unfit(why) | Self::SlowRegistrar(why) | Self::Analysis { why, .. } => f.write_str(why),
            Self::Unplaced(why) => write!(f, "cannot place: {why}"),
        }
    }
}

/// As in "1 task" and "2 tasks".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration as people write it: whole seconds, or tenths below ten seconds.
pub fn span(time: Duration) -> String {
    match (time.as_secs(), time.subsec_millis() / 100) {
        (seconds @ ..10, tenths @ 1..) => format!("{seconds}.{tenths}s"),
        (seconds, _) => humantime::format_duration(Duration::from_secs(seconds)).to_string().replace(' ', ""),
    }
}

fn excerpt(output: &str) -> String {
    let words = clean::excerpt(output, LONGEST_OUTPUT);
    if words.is_empty() { words } else { format!(": {words}") }
}
