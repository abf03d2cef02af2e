//! What a dry run tells a merge request, and a check for drift.

use crate::support::*;

#[test]
fn its_outcome_and_exit_code_tell_a_change_from_none() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1);
    let stack = |version| {
        case.write("job.json", job(version).0.to_string());
        case.sluicegate(&["apply", &case.write("stack.toml", "[jobs.web]\nfile = \"job.json\"\n")])
    };
    case.deploy(&job(1));
    for (version, flag, code, outcome) in [
        (1, "--detailed-exitcode", 0, "unchanged"),
        (2, "--no-color", 0, "planned"),
        (2, "--detailed-exitcode", 6, "drifted"),
    ] {
        for command in [case.run(&job(version)), stack(version)] {
            let ended = command.args(&["--dry-run", "--output=json", flag]).exits(code).never_said("error:");
            let finished = ended.events("finished").remove(0);
            assert_follows("events", &finished);
            assert_eq!((&finished["outcome"], &finished["exit_code"]), (&json!(outcome), &json!(code)));
        }
    }
    assert_eq!(case.version(), 1);
}

#[test]
fn its_report_has_the_plan_as_text_and_no_value_of_a_variable() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(1));
    let new = case.job(2).count(1).env("NOTE", "a | <b>`c`").env("KEY", "$TOKEN");
    let flags = ["--dry-run", "--envsubst=TOKEN", "--report", "plan.md"];
    case.run(&new).with_defaults().args(&flags).env("TOKEN", "hunter2-hunter2").exits(0);
    let report = std::fs::read_to_string(case.path("plan.md")).unwrap();
    for part in [
        "## sluicegate: planned",
        "| `g.web.Env[VERSION]` | `1` | `2` |",
        "| `g.web.Env[NOTE]` |  | `` a ¦ <b>`c` `` |",
        "`g.web.Env[KEY]`",
        "- `group g: batches of 1; soak 1s`",
        "goes down completely",
    ] {
        assert!(report.contains(part), "{part} in\n{report}");
    }
    assert!(!report.contains("hunter2"), "{report}");
}
