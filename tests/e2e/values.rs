//! The values that a job file takes from outside: how they arrive, and where they are shown.

use std::fs;

use crate::support::*;

/// A job that places nothing, with this in its meta as `x`.
fn idle(case: &Case, top: &str, value: &str) -> String {
    let group =
        "group \"g\" {\ncount = 0\ntask \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\n}\n}";
    case.write("job", format!("{top}\njob \"{}\" {{\nmeta {{\nx = {value}\n}}\n{group}\n}}\n", case.name))
}

fn source(case: &Case) -> Option<Value> {
    case.lab
        .nomad
        .get(&format!("/v1/job/{}/submission?version={}", case.name, case.version()))
        .ok()
        .filter(|stored| stored["Source"] != "")
}

#[test]
fn a_file_that_try_would_do_without_is_still_read() {
    let case = Case::shared();
    let run = || case.sluicegate(&["run", &idle(&case, "", "try(file(\"site.conf\"), \"defaults\")")]);
    case.write("site.conf", "the real settings");
    run().exits(64).said("the job calls file()");
    run().env("PATH", case.lab.programs()).exits(0);
    assert_eq!((&case.stored()["Meta"]["x"], source(&case)), (&json!("the real settings"), None));
}

/// A relay stands in for a Nomad that fails to say whether a version has a source.
#[test]
fn a_version_without_a_source_never_gets_that_of_the_first() {
    let case = Case::shared();
    case.sluicegate(&["run", &idle(&case, "", "\"first\"")]).exits(0);
    assert!(source(&case).is_some());
    let address = case.lab.nomad.address.clone();
    let failing = Relay::start(move |request| match request.target.contains("/submission") {
        true => Some(Reply::new(500, "no leader")),
        false => request.forward(&address),
    })
    .unwrap();
    case.write("site.conf", "second");
    let run = case.sluicegate(&["run", &idle(&case, "", "file(\"site.conf\")")]);
    run.env("PATH", case.lab.programs()).env("NOMAD_ADDR", &failing.address).exits(0);
    assert_eq!((&case.stored()["Meta"]["x"], source(&case)), (&json!("second"), None));
}

#[test]
fn brackets_and_quotes_in_text_are_text() {
    let case = Case::shared();
    let script = "printf '\\033[1mbold\\033[0m' \"\n".repeat(60);
    let file = idle(&case, "# ((( \" $X", &format!("<<EOF\n{script}${{lower(\"$X\")}}\nEOF"));
    case.sluicegate(&["run", "--envsubst=X", &file]).env("X", "Say\n\"Hi\"").exits(0);
    assert_eq!(case.stored()["Meta"]["x"], format!("{script}say\n\"hi\"\n"));
}

/// A relay stands in for a Nomad before 1.6, which drops the variables without a word.
#[test]
fn variables_that_the_agent_would_ignore_are_applied_locally_or_refused() {
    let case = Case::shared();
    let address = case.lab.nomad.address.clone();
    let old = Relay::start(move |request| {
        let body =
            String::from_utf8_lossy(&request.body).replace("\"Variables\":", "\"Unknown\":").into_bytes();
        Request { body, ..request.clone() }.forward(&address)
    })
    .unwrap();
    let file = idle(&case, "variable \"tag\" { default = \"default\" }", "var.tag");
    let run = || case.sluicegate(&["run", "--var", "tag=given", &file]).env("NOMAD_ADDR", &old.address);
    run().exits(64).said("would ignore the variables");
    assert!(!case.exists());
    run().env("PATH", case.lab.programs()).exits(0);
    assert_eq!(case.stored()["Meta"]["x"], "given");
}

#[test]
fn a_bad_value_is_named_by_its_variable_whoever_parses() {
    let case = Case::shared();
    let vars = case.write("vars", "a = <<E\none\nE\nb = upper(\"x\")\n");
    for value in ["var.b", "basename(var.b)"] {
        let file = idle(&case, "variable \"a\" {}\nvariable \"b\" {}", value);
        let run = case.sluicegate(&["run", "--var-file", &vars, &file]).env("PATH", case.lab.programs());
        run.exits(64).said("error: the value of variable \"b\": Function calls not allowed");
    }
}

#[test]
fn the_source_is_stored_whole_or_not_at_all() {
    let case = Case::shared();
    let file = idle(&case, "variable \"tag\" { default = \"none\" }", "\"${var.tag} $SITE\"");
    let run = |flags: &[&str]| case.sluicegate(&["run", &file]).args(flags).env("SITE", "north").exits(0);
    run(&[]);
    assert_eq!(source(&case).unwrap()["Source"], fs::read_to_string(&file).unwrap());
    run(&["--var", "tag=v1.0"]);
    assert_eq!(source(&case), None);
    run(&["--var", "tag=v2.0", "--envsubst=SITE", "--show-var", "tag"]);
    assert_eq!(source(&case), None);

    run(&["--var", "tag=v3.0", "--envsubst=SITE", "--show-var", "tag,SITE,typo"])
        .said("no variable \"typo\" to show");
    let stored = source(&case).unwrap();
    let again = case
        .lab
        .nomad
        .put("/v1/jobs/parse", json!({"JobHCL": stored["Source"], "Variables": stored["Variables"]}));
    assert_eq!(again.unwrap()["Meta"]["x"], "v3.0 north");
}

#[test]
fn a_plan_shows_the_values_that_are_said_to_be_no_secret() {
    let case = Case::shared();
    let top = "variable \"tag\" {}\nvariable \"key\" {}";
    let file = idle(&case, top, "\"app:${var.tag}\"\ny = \"${var.tag} ${var.key}\"\nz = upper(var.key)");
    let run = |tag: &str, key: &str| case.sluicegate(&["run", "--var", tag, "--var", key, &file]);
    run("tag=v1.0", "key=first-key").exits(0);
    let plan = |flags: &[&str]| {
        run("tag=v2.0", "key=second-key").args(&["--dry-run"]).args(flags).exits(0).never_said("-key")
    };
    plan(&[]).never_said("v2.0");
    plan(&["--show-var=tag"])
        .said("Meta[x]: app:v1.0 => app:v2.0")
        .said("Meta[y]: [hidden]")
        .said("Meta[z]: [hidden]");
}

#[test]
fn a_value_is_hidden_in_a_tasks_words_and_never_in_ours() {
    let case = Case::shared();
    let job = case.job(1).count(1).arguments(&["exit", "1", "$A $B $C $D failsafe"]);
    let run = case.run(&job).args(&["--envsubst=A,B,C,D", "--show-var=D"]);
    let run = run.env("A", "fail").env("B", "failed").env("C", "version").env("D", "v1.2.3");
    run.exits(1)
        .said("| [hidden] [hidden] [hidden] v1.2.3 failsafe")
        .said(&format!("error: {} version 0 failed: ", case.name));
}

#[test]
fn a_plain_word_is_hidden_in_whatever_a_server_a_check_or_a_hook_quotes() {
    let case = Case::shared();
    let hides = |run: Sluicegate, code: i32, said: &str| {
        let run = run.args(&["--envsubst=WORD", "--redeploy"]).env("WORD", "swordfish");
        run.exits(code).said(said).never_said("swordfish");
    };
    let job = case.job(1).count(1).deadline(5).env("WORD", "$WORD");
    let hcl = case.write("job.hcl", "job \"j\" {\n type = $WORD(1)\n}\n");
    hides(case.sluicegate(&["run", &hcl]), 64, "[hidden]");
    hides(case.run(&job.clone().group("RestartPolicy/Mode", "$WORD")), 64, "[hidden]");
    hides(case.run(&job.clone().group("Tasks/0/Config/command", "/no/$WORD")), 1, "/no/[hidden]");
    hides(case.run(&job.clone().sick().check("Path", "/$WORD")), 1, "/[hidden]");
    hides(case.run(&job).args(&["--before-release", "printf 'no %s%s' sword fish; false"]), 1, "no [hidden]");
}
