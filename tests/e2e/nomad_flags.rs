//! The job that Nomad gets is the one that `nomad job run` would give it.

use std::{fs, path::Path, process::Command};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

fn nomad(case: &Case) -> Command {
    let mut nomad = Command::new(case.lab.programs().join("nomad"));
    nomad.args(["job", "run"]).env_clear().envs(case.lab.variables()).current_dir(case.path(""));
    nomad
}

/// Nomad reads a field that is absent as it reads one that is null, empty or zero.
fn without_blanks(value: Value) -> Value {
    let is_blank = |value: &Value| {
        [json!(null), json!(""), json!({}), json!([]), json!(0), json!(false)].contains(value)
    };
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, without_blanks(value)))
            .filter(|(_, v)| !is_blank(v))
            .collect(),
        other => other,
    }
}

/// With `--force`, the job that is planned is the one that would be submitted.
#[track_caller]
fn assert_same_job(case: &Case, arguments: &[&str], environment: &[(&str, &str)]) {
    let address = case.lab.nomad.address.clone();
    let relay = Relay::start(move |request| request.forward(&address)).unwrap();
    let mut ours = case.sluicegate(&["run", "--dry-run", "--force", "--allow-ungated"]).args(arguments);
    ours.0.envs(environment.iter().copied());
    ours.env("NOMAD_ADDR", &relay.address).env("PATH", case.lab.programs()).exits(0);
    let is_plan =
        |request: &Request| request.target.contains("/plan") && !request.target.contains("fingerprint");
    let ours = relay.requests().into_iter().find(is_plan).unwrap().body;
    let theirs =
        nomad(case).arg("-output").args(arguments).envs(environment.iter().copied()).output().unwrap();
    assert!(theirs.status.success(), "{}", String::from_utf8_lossy(&theirs.stderr));
    let job = |json: &[u8]| without_blanks(serde_json::from_slice::<Value>(json).unwrap()["Job"].take());
    assert_eq!(job(&ours), job(&theirs.stdout), "{arguments:?}");
}

#[test]
fn every_fixture_gives_the_job_that_nomad_job_run_does() {
    let case = Case::shared();
    let folders =
        [FIXTURES.into(), format!("{FIXTURES}/forms")].map(|folder: String| fs::read_dir(folder).unwrap());
    let files: Vec<_> = folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    files.iter().for_each(|path| drop(case.write(&name(path), fs::read(path).unwrap())));
    let jobs: Vec<String> =
        files.iter().map(|path| name(path)).filter(|name| name.contains(".nomad")).collect();
    assert!(jobs.len() >= 7);
    for job in &jobs {
        let flags: &[&str] = match job.as_str() {
            "unwrapped.nomad" => &["-json"],
            "values.nomad.hcl" => {
                &["-var-file", "values.vars", "-var-file=values.json", "-var", "listed=[1, \"a\"]"]
            }
            _ => &[],
        };
        // Nomad has no placeholders, so the one that is not in a string is filled in for both.
        case.write(job, fs::read_to_string(case.path(job)).unwrap().replace("$REPLICAS", "1"));
        assert_same_job(
            &case,
            &[flags, &[job]].concat(),
            &[("NOMAD_VAR_switch", "false"), ("NOMAD_VAR_whole", "7")],
        );
    }
    // The same values again, by way of a local `nomad`.
    let local = fs::read_to_string(case.path("values.nomad.hcl"))
        .unwrap()
        .replace("\"none\"", "try(file(\"motd.txt\"), \"none\")");
    let flags =
        ["-var-file=values.vars", "-var-file=values.json", "-var", "listed=[]", &case.write("local", local)];
    assert_same_job(&case, &flags, &[]);
}

#[test]
fn the_flags_that_change_the_job_change_it_as_they_do_for_nomad() {
    let case = Case::shared();
    let file = case.write("job", fs::read(format!("{FIXTURES}/forms/bare-task.nomad")).unwrap());
    let shared = case.write("shared.vars", "for_another_job = 1\n");
    let flags =
        ["-hcl2-strict=false", "-var-file", &shared, "-consul-namespace=a", "-vault-namespace", "b", &file];
    assert_same_job(&case, &flags, &[]);
    assert_same_job(&case, &[&file], &[("CONSUL_NAMESPACE", "a")]);
    case.sluicegate(&["run", "-hcl2-strict", "-var-file", &shared, &file])
        .exits(64)
        .said("--hcl2-strict=false");
}

#[test]
fn every_flag_of_nomad_job_run_is_ours_too_or_is_refused_by_name() {
    let case = Case::shared();
    let help = nomad(&case).arg("-h").output().unwrap();
    let help = String::from_utf8([help.stdout, help.stderr].concat()).unwrap();
    let listed = help.lines().filter_map(|line| line.strip_prefix("  -")?.split(['=', ' ']).next());
    let flags: Vec<&str> = listed.chain(["hcl1", "consul-token", "vault-token"]).collect();
    assert!(flags.len() > 25, "{help}");
    for flag in flags {
        let with = |text: String| case.sluicegate(&["run", &text, "absent"]).exits(64).printed();
        let (bare, valued) = (with(format!("-{flag}")), with(format!("-{flag}=1")));
        let is_taken = [&bare, &valued]
            .iter()
            .any(|said| said.contains("absent: cannot read") || said.contains("both or neither"));
        let is_named =
            bare.contains(&format!("has no -{flag};")) || flag == "output" && bare.contains("--output");
        assert!(is_taken != is_named, "-{flag}: {bare}{valued}");
    }
    case.sluicegate(&["run", "-hcl3", "absent"]).exits(64).said("'--hcl3'");
    case.sluicegate(&["run", "-hcl1=false", "--detach=0", "-redeploy=T", "absent"])
        .exits(64)
        .said("cannot read");
}

#[test]
fn resources_can_be_preserved_and_the_evaluation_given_a_priority() {
    let case = Case::shared();
    let job = |version, memory: u32| case.job(version).count(1).group("Tasks/0/Resources/MemoryMB", memory);
    case.deploy(&job(1, 48));
    let run = || case.run(&job(2, 32)).args(&["-preserve-resources", "-eval-priority=77"]).exits(0);
    run();
    assert_eq!(case.stored()["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"], 48);
    let evaluations = case.lab.nomad.get(&format!("/v1/job/{}/evaluations", case.name)).unwrap();
    assert!(each(&evaluations, "Priority").contains(&json!(77)));
    run().said("no change");
}

#[test]
fn a_job_is_refused_at_once_whatever_words_are_in_nomads_complaint() {
    let case = Case::shared();
    let address = case.lab.nomad.address.clone();
    let relay = Relay::start(move |request| request.forward(&address)).unwrap();
    let names =
        ["No cluster leader", "Permission denied", "Enforcing job modify index", "No path to region", "EOF"];
    for name in names {
        let job = case.job(1).group("Name", name).check("Timeout", 1000);
        case.run(&job).env("NOMAD_ADDR", &relay.address).exits(64).said("Nomad refuses the job").said(name);
    }
    let plans = relay.requests().iter().filter(|request| request.target.contains("/plan")).count();
    assert_eq!(plans, 3 * names.len(), "none is tried again");
    let file = case.write("job", "job \"x\" {\n type = parseint(\"filesystem function disabled\", 10)\n}");
    case.sluicegate(&["run", &file]).exits(64).said("base 10").never_said("PATH");
}

/// A relay stands in for the old release, whose number is all that matters here.
#[test]
fn consul_and_vault_tokens_go_with_a_job_only_up_to_nomad_1_9() {
    let case = Case::shared();
    for (version, release, is_sent) in [(1, "1.9.7", true), (2, "1.10.0", false)] {
        let address = case.lab.nomad.address.clone();
        let relay = Relay::start(move |request| {
            let reply = request.forward(&address)?;
            let is_list = request.target.contains("agent/members");
            Some(if is_list {
                reply.edit_json(|all| all["Members"][0]["Tags"]["build"] = json!(release))
            } else {
                reply
            })
        })
        .unwrap();
        let run = |job: &Job| {
            case.run(job)
                .env("NOMAD_ADDR", &relay.address)
                .env("CONSUL_HTTP_TOKEN", "c-token")
                .env("VAULT_TOKEN", "v-token")
        };
        run(&case.job(version).count(1)).exits(0);
        let sent = |token: &str| {
            Vec::from_iter(relay.requests().into_iter().filter(|request| request.body_has(token)))
        };
        assert_eq!((sent("c-token").len(), sent("v-token").len()), (2 * usize::from(is_sent), 0));
        assert!(sent("c-token").iter().all(is_submission));
        run(&case.job(3).group("Tasks/0/Vault", json!({"Role": "web"})))
            .args(&["--dry-run"])
            .start()
            .ends()
            .never_said("v-token");
        assert_eq!(!sent("v-token").is_empty(), is_sent);
    }
}
