//! What a command without flags does for clients, and what it says where it can do nothing.

use crate::support::{requests::*, *};

#[test]
fn a_plain_rollout_loses_no_request_and_a_mistyped_check_reaches_one_instance() {
    let Some((case, proxy)) = behind_traefik(OFTEN) else { return };
    let job = |version| case.job(version).count(2).deadline(12).update("AutoRevert", true);
    case.deploy(&job(1));
    let witness = case.witness();
    let requests = during(&case, &proxy, 2, || {
        let ended = case.run(&job(2)).with_defaults().exits(0);
        ended.said("a shutdown delay of 5s (the default)").never_said("extra").never_said("goes down");
        case.run(&job(2).check("Path", "/missing")).with_defaults().exits(1).said("it was reverted");
    });
    println!("two instances, with no flags: {requests}");
    assert!(requests.lost() == 0 && requests.sent > 20, "{requests:?}");
    assert_eq!(witness.fewest(), 1);
    case.assert_is_its_file(&job(2));
}

#[test]
fn a_job_with_a_delay_of_its_own_keeps_that_and_gets_its_new_check_in_batches() {
    let case = Case::shared();
    let job = |path: &str| case.job(1).count(2).group("ShutdownDelay", SECOND).check("Path", path);
    case.deploy(&job("/"));
    let witness = case.witness();
    let ended =
        case.run(&job("/other")).with_defaults().exits(0).said("1s (from the job)").never_said("in place");
    assert_eq!((ended.releases(), witness.fewest()), (vec![1; 4], 1));
    case.assert_is_its_file(&job("/other"));
}

#[test]
fn one_line_names_the_cure_for_a_group_that_goes_down_whole_and_no_surge_for_one_that_keeps_state() {
    let case = Case::shared();
    let warnings = |job: Job| {
        let ended = case.run(&job).with_defaults().args(&["--dry-run"]).exits(0).never_said("shutdown delay");
        let [line] = &Vec::from_iter(ended.stderr.lines().map(String::from))[..] else {
            panic!("{}", ended.stderr)
        };
        assert!(line.contains("down completely"), "{line}");
        ["--zero-downtime", "parallel"].map(|cure| line.contains(cure))
    };
    let job = |version| case.job(version).count(1);
    case.run(&job(1)).with_defaults().exits(0).never_said("warning");
    assert_eq!(warnings(job(2)), [true, false]);
    assert_eq!(warnings(job(1).check("Path", "/other")), [true, false]);
    assert_eq!(warnings(job(2).group("EphemeralDisk/Sticky", true)), [false, false]);
    case.run(&job(2)).args(&["--dry-run"]).exits(0).never_said("warning");
}
