//! What `status` makes of one look and the records.

use jiff::Timestamp;

use super::*;
use crate::lifecycle::{StatusSources, shown_instances};

impl Script {
    fn status(&mut self) -> &mut Self {
        let target = self.adapter().target(None).unwrap();
        let watched = (target.name.version as usize, shown_instances(&target));
        let seen = self.observe(watched, !self.has(NomadDown), target.queries.clone(), true);
        let now = Timestamp::from_millisecond(self.now as i64).unwrap();
        let status =
            StatusSources::new(&target, self.consul.stored()).compose(&seen, now, &Secrets::default());
        let Progress { version, outcome, reason, gatekeeper, groups, instances, overrides, .. } =
            &status.progress;
        let mut parts = vec![format!("status of version {version}")];
        parts.extend(status.undone.clone());
        parts.extend(
            [(status.is_idle, "idle"), (status.is_held, "held"), (gatekeeper.is_some(), "gated")]
                .iter()
                .filter(|(is, _)| *is)
                .map(|(_, word)| word.to_string()),
        );
        parts.extend(
            [
                outcome.map(|outcome| outcome.to_string()),
                reason.clone(),
                status.blind.clone(),
                status.unread.as_ref().map(StoreError::to_string),
            ]
            .into_iter()
            .flatten(),
        );
        parts.extend(overrides.iter().map(Override::to_string));
        for group in groups {
            parts.push(format!("batch {} of {}, {} serving", group.batch, group.batches, group.serving));
            parts.extend(group.held.clone());
        }
        for InstanceProgress { id, state, by_hand, good_since, soak_seconds, timeline, .. } in instances {
            let since = good_since.map(|since| format!(" since {} s", since.as_second())).unwrap_or_default();
            let by_hand = if *by_hand { " by hand" } else { "" };
            parts.push(format!(
                "{id} {state}{by_hand}{since} (soak {soak_seconds} s, {} periods)",
                timeline.len()
            ));
        }
        self.tell(parts.join(" | "))
    }
}

#[test]
fn it_follows_a_rollout_from_before_its_start_until_after_its_end() {
    let mut script = Script::new(Scenario {
        flags: flags(&[("min_healthy_time", "3000ms")]),
        hook: Hook::FailsAtFirst,
        ..job()
    });
    script.status().run().until("gating").wait(2000).status().until("exit status").wait(500).status();
    script.until("released").wait(2000).status().stop(0).status().run().settle().status();
    script.register(4, 2, Form::Own).status().wait(30_000).status().ends(&[Succeeded]);
}

#[test]
fn it_shows_what_people_did() {
    let mut script = Script::running(Scenario { count: 3, slot: 0, ..bad_job() }, "gating");
    script.wait(1000).order(Verb::Approve).wait(1000).order(Verb::Pause).wait(1000).status().stop(0).status();
    script.order(Verb::Abort).settle().status().ends(&[Succeeded; 3]);
}

#[test]
fn it_shows_failures_and_waivers_as_the_gatekeeper_saw_them() {
    let waives = flags(&[("on_failure", "continue"), ("max_failures", "1")]);
    let mut script =
        Script::running(Scenario { slot: 0, count: 3, flags: waives, ..bad_job() }, "released a3");
    script
        .wait(1000)
        .status()
        .until("released a4")
        .set_check(4, Check::Critical)
        .settle()
        .status()
        .ends(&[Failed]);
}

#[test]
fn it_goes_by_the_platform_where_there_is_no_record() {
    let mut script = Script::new(job());
    script.register(2, 2, Form::Manual).wait(1000).status();
    for status in [Status::Failed, Status::Cancelled] {
        script.nomad.versions[1].status = status;
        script.status();
    }
    script.ends(&[]);
}

#[test]
fn it_says_what_it_cannot_see() {
    let mut script = Script::running(job(), "released");
    script.outage(NomadDown, 2000).wait(1000).status().wait(1500).stop(0);
    script.consul.has_later_overrides = true;
    script.status().consul.has_later_record = true;
    script.status().ends(&[]);
}

#[test]
fn it_tells_of_the_failure_that_a_revert_undoes_until_another_job_is_submitted() {
    let scenario = Scenario { flags: flags(&[("on_failure", "revert")]), ..bad_job() };
    let mut script = Script::running(scenario, "reverting to");
    script.wait(500).status().settle().status().scale(3).wait(30_000).status();
    script.register(4, 3, Form::Own).wait(30_000).status().ends(&[Reverted]);
}
