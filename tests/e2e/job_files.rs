//! Job files as people keep them, and the values that they take from outside.

use std::{fs, process::Command};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// The fixture's text, with this case's name for its job.
fn fixture(case: &Case, path: &str, job: &str) -> String {
    let text = fs::read_to_string(format!("{FIXTURES}/{path}")).unwrap();
    text.replacen(&format!("\"{job}\""), &format!("\"{}\"", case.name), 1)
}

fn task_env(case: &Case) -> Value {
    case.stored()["TaskGroups"][0]["Tasks"][0]["Env"].clone()
}

fn with_variables(case: &Case) -> String {
    let job = r#"
        variable "a" { default = "default" }
        variable "b" { default = "default" }
        variable "c" { type = string }
        variable "d" { type = string }
        variable "list" { type = list(string) }
        variable "replicas" { type = number }
        job "NAME" {
          datacenters = ["dc1"]
          group "g" {
            count = var.replicas
            task "t" {
              driver = "raw_exec"
              config { command = "true" }
              env {
                ALL     = join(" ", [var.a, var.b, var.c, var.d], var.list)
                ENCODED = base64encode(var.d)
                PLAIN   = "one"
              }
            }
          }
        }"#;
    case.write("job.hcl", job.replace("NAME", &case.name))
}

#[test]
fn a_task_directly_under_the_job_rolls_out_from_stdin() {
    let case = Case::shared();
    let file = case.write("bare", fixture(&case, "forms/bare-task.nomad", "bare"));
    case.sluicegate(&["run", "-"])
        .stdin(file)
        .exits(0)
        .said(&format!("service \"{}-idle-idle\" has no check", case.name));
}

#[test]
fn file_works_through_a_nomad_on_path_and_says_what_to_do_without_one() {
    let case = Case::shared();
    case.write("my job.hcl", fixture(&case, "forms/dynamic.nomad.hcl", "dynamic"));
    let run = || {
        case.sluicegate(&[
            "run",
            "--var",
            "greeting=hi \"you\"",
            "--var",
            "groups=[\"x\", \"y\"]",
            "my job.hcl",
        ])
    };
    run().exits(64).said("nomad job run -output 'my job.hcl' | sluicegate run -");
    run().env("PATH", case.lab.programs()).exits(64).said("my job.hcl:").said("motd.txt");

    case.write("motd.txt", fs::read(format!("{FIXTURES}/forms/motd.txt")).unwrap());
    run().env("PATH", case.lab.programs()).exits(0).said("/y  version 0");
    let templates = case.stored()["TaskGroups"][0]["Tasks"][0]["Templates"].clone();
    assert_eq!(templates[0]["EmbeddedTmpl"], "hi \"you\" from {{ env \"NOMAD_GROUP_NAME\" }}\n");
    assert_eq!(templates[1]["EmbeddedTmpl"], "Read with file().\n");

    let mut nomad = Command::new(case.lab.programs().join("nomad"));
    let piped =
        nomad.args(["job", "run", "-output", "my job.hcl"]).current_dir(case.path("")).output().unwrap();
    case.sluicegate(&["run", "--dry-run", "-"])
        .stdin(case.write("piped", piped.stdout))
        .exits(0)
        .said("group blue");
}

#[test]
fn json_is_told_by_content_wrapped_unwrapped_or_dumped_by_inspect() {
    let case = Case::shared();
    let text = fixture(&case, "forms/unwrapped.nomad", "unwrapped");
    case.sluicegate(&["run", "-json", &case.write("job.nomad", &text)]).exits(0).said("is rolled out");
    case.sluicegate(&["run", &case.write("wrapped", format!("{{\"Job\": {text}}}"))])
        .exits(0)
        .said("no change");

    let mut nomad = Command::new(case.lab.programs().join("nomad"));
    let dump = nomad
        .args(["job", "inspect", &case.name])
        .env_clear()
        .envs(case.lab.variables())
        .output()
        .unwrap()
        .stdout;
    let dump = String::from_utf8(dump).unwrap();
    case.sluicegate(&["run", &case.write("dump", &dump)]).exits(0).said("no change");
    case.sluicegate(&["run", &case.write("dump", dump.replace("\"Count\": 1", "\"Count\": 2"))])
        .exits(0)
        .said("serving 2 of 2");
}

#[test]
fn an_update_block_spelled_in_lower_case_is_still_borrowed() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().update("HealthCheck", "task_states").0.to_string();
    let file = case
        .write("job", job.replace("\"Update\"", "\"update\"").replace("\"HealthCheck\"", "\"healthcheck\""));
    case.stays_held(case.sluicegate(&["run", &file]).start().says("failing"), 0, 1);
}

#[test]
fn fixtures_mean_the_same_with_a_bom_crlf_utf16_or_an_odd_path() {
    let case = Case::shared();
    for (path, job) in
        [("web.nomad.hcl", "web"), ("forms/bare-task.nomad", "bare"), ("forms/unwrapped.nomad", "unwrapped")]
    {
        let text = fixture(&case, path, job);
        let plan = |name: &str, bytes: &[u8]| {
            case.write(name, bytes);
            case.sluicegate(&["run", "--dry-run", "--", name]).exits(0).said("batches of").stdout
        };
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = plan("job", text.as_bytes());
        assert_eq!(plan("Jöb (copy).TXT", windows.as_bytes()), expected);
        assert_eq!(plan("-var", &utf16), expected);
    }
}

#[test]
fn variables_follow_nomads_precedence() {
    let case = Case::shared();
    let job = with_variables(&case);
    let first =
        case.write("first.hcl", "\u{feff}c = \"first-file\"\r\nd = \"first-file\"\r\nreplicas = 0\r\n");
    let second = case.write("second.json", r#"{"c": "second-file", "list": ["x", "y"]}"#);
    let run = case.sluicegate(&[
        "run",
        "-var",
        "d=fl\"ag ${x}=",
        "-var-file",
        &first,
        &format!("-var-file={second}"),
        &job,
    ]);
    let run = ["a_typo", "b", "c", "d"]
        .iter()
        .fold(run, |run, name| run.env(&format!("NOMAD_VAR_{name}"), "ambient"));
    run.exits(0);
    assert_eq!(task_env(&case)["ALL"], "default ambient second-file fl\"ag ${x}= x y");
}

#[test]
fn bad_variables_are_refused_without_showing_their_values() {
    let case = Case::shared();
    let job = with_variables(&case);
    let refused =
        |flags: &[&str]| case.sluicegate(&["run", &job]).args(flags).exits(64).never_said("hunter2");
    refused(&[]).said("Unset variable").said("--var");
    refused(&["--var", "hunter2"]).said("NAME=VALUE");
    refused(&["--var", "e=hunter2"]).said("\"e\" is given a value, but the job does not declare it");
    refused(&["--var-file", &case.write("vars", "c = \"x\"\nd = \"hunter2")])
        .said("vars:2: the variable file is not valid");
    refused(&["--var-file", "absent"]).said("absent: cannot read the variable file");
    refused(&["-var", "c=", "-var", "d=", "-var", "list=[]", "-var", "replicas=hunter2"]).said("number");
    refused(&["-var", "c=", "-var", "d=", "-var", "list=[hunter2", "-var", "replicas=1"]).said("\"list\"");
    case.run(&case.job(1)).args(&["--var", "a=1"]).exits(64).said("a JSON job has no variables");
}

#[test]
fn envsubst_fills_placeholders_and_leaves_nomads_and_the_shells_alone() {
    let case = Case::shared();
    case.write("job", fixture(&case, "forms/placeholders.nomad", "placeholders"));
    let run = |flag: &str| {
        let environment =
            [("REPLICAS", "1"), ("CI_TAG", "v1.2.3"), ("DB_PASSWORD", "p\"a$$\\word"), ("HOME", "/ci")];
        environment
            .iter()
            .fold(case.sluicegate(&["run", flag, "job"]), |run, (name, value)| run.env(name, value))
    };
    run("--no-color").exits(64).said("job:6,").said("--envsubst");
    run("--envsubst=REPLICAS,MISSING").exits(64).said("MISSING, which is not set");
    run("--envsubst").exits(0).said("filled in CI_TAG, DB_PASSWORD, REPLICAS");
    let expected = json!({"RELEASE": "v1.2.3", "PASSWORD": "p\"a$$\\word", "RACK": "${meta.rack}", "INDEX": "${NOMAD_ALLOC_INDEX}"});
    assert_eq!(task_env(&case), expected);
    assert!(case.stored().to_string().contains("cd $HOME; for part in a b; do echo $part"));
    run("--envsubst=REPLICAS,CI_TAG,DB_PASSWORD").exits(0).said("no change");
}

#[test]
fn an_unrendered_template_is_named_as_the_cause() {
    let case = Case::shared();
    for (text, brackets) in [
        ("job \"x\" {\n  group \"g\" {\n    count = [[ .count ]]\n  }\n}\n", "[[ ]]"),
        ("job \"x\" {\n  {{ if .prod }}\n  priority = 90\n  {{ end }}\n}\n", "{{ }}"),
        ("{{ template \"job\" . }}\n", "{{ }}"),
        ("{\"ID\": \"x\",\n \"Priority\": {{ priority }}}", "{{ }}"),
    ] {
        case.sluicegate(&["run", &case.write("job", text)])
            .exits(64)
            .said(&format!("unrendered {brackets} template"));
    }
}

#[test]
fn a_huge_deep_or_binary_file_is_refused_before_any_server_is_asked() {
    let folder = tempfile::tempdir().unwrap();
    let refused = |bytes: &[u8]| {
        let path = folder.path().join("job");
        fs::write(&path, bytes).unwrap();
        Sluicegate::new(&["run", "--nomad-addr", "127.0.0.1:1", "-"]).stdin(path).exits(64)
    };
    refused(&vec![b' '; (16 << 20) + 1]).said("<stdin>: the job file is larger than 16 MiB");
    refused(format!("job \"x\" {{\n a = {}", "[".repeat(100_000)).as_bytes())
        .said("<stdin>:2: brackets are nested");
    refused(b"job \"x\" {\n\xff\xfe").said("<stdin>:2: the job file is not UTF-8");
}

#[test]
fn a_dry_run_shows_the_plan_without_values_and_changes_nothing() {
    let case = Case::shared();
    let job = with_variables(&case);
    let run = |password: &str| {
        case.sluicegate(&[
            "run",
            "-var",
            "c=c",
            "-var",
            "list=[]",
            "-var",
            "replicas=0",
            "-var",
            &format!("d={password}"),
            &job,
        ])
    };
    run("old-password").exits(0);
    let version = case.version();
    fs::write(&job, fs::read_to_string(&job).unwrap().replace("\"one\"", "\"two\"")).unwrap();
    for output in ["text", "json"] {
        let plan = run("new-password").args(&["--dry-run", "--output", output]).exits(0);
        // The last is "password" as base64encode leaves it.
        plan.said("g.t.Env[ALL]")
            .said("g.t.Env[ENCODED]")
            .said("two")
            .said("[hidden]")
            .never_said("password")
            .never_said("LXBhc3N3b3Jk");
    }
    assert_eq!(case.version(), version);
}

#[test]
fn a_dry_run_lists_the_batches_and_what_would_be_awaited() {
    let case = Case::shared();
    case.deploy(&case.job(1));
    let name = &case.name;
    let plan = |job: Job| case.run(&job).args(&["--dry-run"]).exits(0);
    let awaited = format!("  awaits service \"{name}\" in consul\n    and its check \"alive\"\n");
    plan(case.job(2).update("MaxParallel", 2))
        .said("Env[VERSION]: 1 => 2")
        .said(&format!("batches of 2, 1; soak 1s\n{awaited}"));
    plan(case.job(2).update("Canary", 1)).said("batches of 1 (canaries), 1, 1;");
    plan(case.job(2).service("Name", "a-${node.datacenter}")).said("service \"a-*\"");
    plan(case.job(1)).said("dry run: no change");
}

#[test]
fn awkward_values_reach_nomad_as_they_are() {
    let case = Case::shared();
    let value = "{a $${b} %{c} \u{8}\u{c}\nEND\n$";
    let job = format!(
        "variable \"v\" {{}}\njob \"{}\" {{\n meta {{\n a = \"%$X{{\"\n b = <<END\n$X{{\nEND\n c = var.v\n }}\n \
         group \"g\" {{\n count = 0\n task \"t\" {{\n driver = \"raw_exec\"\n config {{ command = \"x\" }}\n }}\n }}\n}}\n",
        case.name
    );
    case.sluicegate(&["run", "--envsubst=X", "--var", &format!("v={value}"), &case.write("job", job)])
        .env("X", value)
        .exits(0);
    assert_eq!(
        case.stored()["Meta"],
        json!({"a": format!("%{value}{{"), "b": format!("{value}{{\n"), "c": value})
    );
}

#[test]
fn a_list_in_place_of_an_object_is_refused() {
    let case = Case::shared();
    case.run(&case.job(1).group("Update", json!([]))).exits(64).said("Update should be an object");
    case.run(&case.job(1).set("TaskGroups/1", json!([]))).exits(64).said("should be an object");
}

#[test]
fn a_plan_in_json_hides_values_too() {
    let case = Case::shared();
    let run = case.run(&case.job(1).check("Name", "uses-$WORD")).args(&["--dry-run", "--envsubst=WORD"]);
    run.args(&["--output=json"])
        .env("WORD", "hunter2000")
        .exits(0)
        .said("uses-[hidden]")
        .never_said("hunter2000");
}
