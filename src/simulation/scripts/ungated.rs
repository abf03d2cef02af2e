//! Jobs that have no rollout to hold.

use super::*;

fn ungated(afterwards: Afterwards) -> impl Fn(&mut Submit) {
    move |submit| {
        let refusal = Error::usage("it gets no deployment");
        submit.proposal.ungated = Some(Ungated { refusal, afterwards, is_expected: false });
    }
}

fn with(afterwards: Afterwards, edit: impl FnOnce(&mut Submit)) -> impl FnOnce(&mut Submit) {
    move |submit| {
        ungated(afterwards)(submit);
        edit(submit);
    }
}

/// The model's first allocation stands for a batch job's only one.
fn batch_job() -> Script {
    let mut script = Script::new(Scenario { count: 1, is_native: true, ..job() });
    script.run_with(ungated(Afterwards::Finishes)).until("is running");
    script
}

impl Script {
    fn show(&mut self, edit: fn(&mut Snapshot)) -> &mut Self {
        self.nomad.index += 1;
        self.change(|scenario| scenario.edit_snapshot = edit).tell("the job changes")
    }
}

fn has_finished(snapshot: &mut Snapshot) {
    (snapshot.phase, snapshot.instances[0].verdict) = (Phase::Succeeded, Some(Verdict::Healthy));
}

fn has_no_room(snapshot: &mut Snapshot) {
    (snapshot.instances, snapshot.groups[0].unplaced) = (Vec::new(), Some("memory is exhausted".into()));
}

#[test]
fn nothing_is_submitted_in_a_dry_run_without_the_catalog_or_with_bad_settings() {
    let mut script = Script::new(job());
    script.run_with(with(Afterwards::Serves, |submit| submit.dry_run = true)).settle();
    script.fault(ConsulDown, "prove", 50).run_with(ungated(Afterwards::Serves)).settle();
    script.change(|scenario| scenario.flags = flags(&[("min_healthy_time", "1h")]));
    script.run_with(ungated(Afterwards::Serves)).ends(&[Planned, Unavailable, Invalid]);
}

#[test]
fn a_job_with_nothing_to_wait_for_is_submitted_once_and_only_force_does_without_the_freezes() {
    let mut script = Script::new(Scenario { is_native: true, soak: 60_000, ..job() });
    script.outage(ConsulDown, 60_000).run_with(ungated(Afterwards::Nothing)).settle().wait(60_000);
    script.run_with(ungated(Afterwards::Nothing)).settle();
    script.run_with(with(Afterwards::Nothing, |submit| submit.redeploy = true)).settle();
    script.run_with(with(Afterwards::Nothing, |submit| submit.dry_run = true)).settle();
    script.show(has_finished).people.file = 3;
    script.run_with(with(Afterwards::Finishes, |submit| submit.detach = true)).settle();
    script.people.file = 4;
    script.outage(ConsulDown, 60_000).run_with(with(Afterwards::Serves, |submit| submit.force = true));
    script.ends(&[Unavailable, Succeeded, Unchanged, Unchanged, Detached, Succeeded]);
}

#[test]
fn a_submission_is_recognised_if_only_its_reply_is_lost() {
    let mut script = Script::new(Scenario { is_native: true, ..job() });
    for kind in [LostRequest, LostReply] {
        script.fault(kind, "submit", 0).run_with(ungated(Afterwards::Nothing)).settle();
    }
    script.people.file = 3;
    script.run_with(ungated(Afterwards::Nothing)).until("submit").fault(LostReply, "look", 0).settle();
    script.people.file = 4;
    script.change(|scenario| scenario.refusal = Some(("submit", Error::usage("no quota"))));
    script.run_with(ungated(Afterwards::Nothing)).ends(&[Unavailable, Succeeded, Unavailable, Invalid]);
}

#[test]
fn a_job_with_services_is_waited_for() {
    let mut script = Script::new(Scenario { is_native: true, max_parallel: 2, ..bad_job() });
    script.run_with(ungated(Afterwards::Serves)).settle().mend().run_with(ungated(Afterwards::Serves));
    script.ends(&[Failed, Succeeded]);
}

#[test]
fn a_batch_job_ends_with_its_result_and_runs_again_only_if_that_is_asked_for() {
    let mut script = batch_job();
    script
        .wait(700_000)
        .stop(0)
        .run_with(ungated(Afterwards::Finishes))
        .until("is running")
        .show(has_finished)
        .settle();
    script.change(|scenario| scenario.flags = flags(&[("log_lines", "0")]));
    script
        .run_with(with(Afterwards::Finishes, |submit| submit.redeploy = true))
        .ends(&[Succeeded, Succeeded]);
}

#[test]
fn a_batch_job_has_failed_only_once_no_more_attempts_will_come() {
    let mut script = batch_job();
    script.show(|snapshot| snapshot.instances[0].run = Run::Crashed("exit 1".into())).wait(30_000);
    script.show(|snapshot| {
        (snapshot.phase, snapshot.instances[0].run) = (Phase::Succeeded, Run::Crashed("exit 2".into()))
    });
    script.ends(&[Failed]);
}

#[test]
fn a_batch_job_may_run_in_turns_but_not_wait_for_good() {
    let mut script = batch_job();
    script.show(|snapshot| {
        (snapshot.groups[0].desired, snapshot.groups[0].unplaced) = (2, Some("full".into()))
    });
    script
        .wait(400_000)
        .show(has_no_room)
        .wait(200_000)
        .show(|_| {})
        .wait(1000)
        .show(has_no_room)
        .ends(&[Unplaced]);
}

#[test]
fn a_batch_job_that_ends_without_having_run_is_no_success() {
    batch_job()
        .show(|snapshot| (snapshot.phase, snapshot.instances) = (Phase::Succeeded, Vec::new()))
        .ends(&[Unplaced]);
}

#[test]
fn a_batch_job_that_is_replaced_has_no_result() {
    let mut script = batch_job();
    script.register(3, 1, Form::Manual).settle().show(has_finished).people.file = 4;
    script.run_with(ungated(Afterwards::Finishes)).until("-> submit").wait(15).register(5, 1, Form::Manual);
    script.ends(&[Superseded, Superseded]);
}

#[test]
fn a_batch_job_that_cannot_be_seen_is_given_up_after_the_progress_deadline() {
    batch_job().outage(NomadDown, 500_000).wait(550_000).outage(NomadDown, 700_000).ends(&[Unavailable]);
}

#[test]
fn a_new_version_of_a_batch_job_waits_for_the_one_that_runs() {
    let mut script = batch_job();
    script.stop(0).people.file = 3;
    script.run_with(ungated(Afterwards::Finishes)).until("still runs").wait(60_000);
    assert_eq!(script.nomad.versions.len(), 2);
    script.show(has_finished).ends(&[Succeeded]);
    assert_eq!(script.nomad.versions.len(), 3);
}

#[test]
fn a_second_command_for_a_batch_job_waits_for_the_first_and_repeats_its_result() {
    let mut script = Script::new(Scenario { count: 1, is_native: true, ..job() });
    script.run_with(ungated(Afterwards::Finishes)).run_with(ungated(Afterwards::Finishes));
    script.until("waiting for").wait(5000).show(has_finished).ends(&[Succeeded, Succeeded]);
    assert_eq!((script.nomad.versions.len(), script.consul.history.len()), (2, 1));
}

impl Script {
    /// As Nomad does with a batch job, some hours after its end.
    fn collect(&mut self) -> &mut Self {
        self.world.nomad = Default::default();
        self.change(|scenario| scenario.edit_snapshot = |_| {}).tell("Nomad collects the job")
    }

    fn run_batch_job(&mut self, edit: impl FnOnce(&mut Submit)) -> &mut Self {
        self.run_with(with(Afterwards::Finishes, edit))
    }
}

#[test]
fn a_batch_job_that_is_forgotten_repeats_its_result_from_the_record() {
    let mut script = batch_job();
    script.show(has_finished).settle().collect().run_batch_job(|_| {}).settle();
    script.run_batch_job(|submit| submit.dry_run = true).settle();
    assert!(script.nomad.versions.is_empty());
    script.run_batch_job(|submit| submit.redeploy = true).until("is running");
    script.show(|snapshot| snapshot.phase = Phase::Succeeded).settle().collect().run_batch_job(|_| {});
    script.ends(&[Succeeded, Succeeded, Unchanged, Failed, Failed]);
}

#[test]
fn a_batch_job_whose_end_nobody_saw_is_held_once_it_is_forgotten_but_another_is_not() {
    let mut script = batch_job();
    script.stop(0).collect().run_batch_job(|_| {}).settle();
    assert!(script.nomad.versions.is_empty());
    script.people.file = 3;
    script.run_batch_job(|submit| submit.detach = true).ends(&[Failed, Detached]);
}

#[test]
fn a_batch_job_that_never_arrived_is_not_taken_for_a_forgotten_one() {
    let mut script = Script::new(Scenario { count: 1, is_native: true, is_first_version: true, ..job() });
    script.fault(LostRequest, "submit", 0).run_batch_job(|_| {}).settle();
    script.run_batch_job(|submit| submit.detach = true).ends(&[Unavailable, Detached]);
}
