//! Clusters with ACLs and mutual TLS, and other ways to connect.

use std::{
    fs, io,
    net::TcpStream,
    os::unix::net::UnixListener,
    sync::{Arc, LazyLock},
    thread,
};

use crate::support::*;

static SECURED: LazyLock<Arc<Lab>> = LazyLock::new(|| Arc::new(Lab::start_secured().unwrap()));

const KEYS: &str = "key_prefix \"sluicegate/\" { policy = \"write\" }";
const SESSIONS: &str = "session_prefix \"\" { policy = \"write\" }";

/// The policies that the manual tells people to use.
fn documented(heading: &str) -> String {
    let section = include_str!("../../docs/security.md").split_once(heading).unwrap().1;
    section.split_once("```hcl\n").unwrap().1.split_once("```").unwrap().0.into()
}

struct Secured {
    case: Case,
    nomad: String,
    consul: String,
}

impl Secured {
    fn new() -> Self {
        Self::on(Case::on(SECURED.clone()))
    }

    fn on(case: Case) -> Self {
        let mut secured = Self { case, nomad: String::new(), consul: String::new() };
        secured.nomad = secured.nomad_token(&documented("### Nomad policy"));
        secured.consul = secured.consul_token(&documented("### Consul policy"));
        secured
    }

    fn policy_name(&self, rules: &str) -> String {
        format!("{}-{}", self.case.name, rules.len())
    }

    fn nomad_token(&self, rules: &str) -> String {
        let (nomad, name) = (&self.case.lab.nomad, self.policy_name(rules));
        nomad.put(&format!("/v1/acl/policy/{name}"), json!({"Name": name, "Rules": rules})).unwrap();
        nomad.put("/v1/acl/token", json!({"Type": "client", "Policies": [name]})).unwrap()["SecretID"]
            .as_str()
            .unwrap()
            .into()
    }

    fn consul_token(&self, rules: &str) -> String {
        let (consul, name) = (&self.case.lab.catalog, self.policy_name(rules));
        consul.put("/v1/acl/policy", json!({"Name": name, "Rules": rules})).unwrap();
        consul.put("/v1/acl/token", json!({"Policies": [{"Name": name}]})).unwrap()["SecretID"]
            .as_str()
            .unwrap()
            .into()
    }

    fn signed(&self, command: Sluicegate) -> Sluicegate {
        command.env("NOMAD_TOKEN", &self.nomad).env("CONSUL_HTTP_TOKEN", &self.consul)
    }

    fn doctor(&self) -> Sluicegate {
        self.signed(self.case.sluicegate(&["doctor"]))
    }
}

#[test]
#[ignore = "needs Consul 1.8 or later on PATH"]
fn services_with_workload_identities_are_gated_and_one_that_may_not_log_in_goes_no_further() {
    let secured = Secured::on(Case::on(Lab::with_workload_identities().unwrap()));
    let (case, consul) = (&secured.case, &secured.case.lab.catalog);
    let run = |version| secured.signed(case.run(&case.job(version).count(2)).with_defaults());
    run(1).exits(0);
    assert_eq!(run(2).exits(0).releases(), [1, 1]);
    assert!(!consul.list("/v1/acl/tokens?authmethod=nomad-workloads").unwrap().is_empty());

    let rule = consul.list("/v1/acl/binding-rules").unwrap().remove(0);
    consul.delete(&format!("/v1/acl/binding-rule/{}", rule["ID"].as_str().unwrap())).unwrap();
    assert!(run(3).args(&["--healthy-deadline", "15s"]).exits(1).releases().is_empty());
    assert_eq!(case.entries().len(), 1);
}

#[test]
fn the_documented_policies_are_enough_and_no_secret_is_shown_or_stored() {
    let secured = Secured::new();
    let case = &secured.case;
    secured.doctor().exits(0).never_said("warn").said("ready to gate");
    let job = |version| case.job(version).count(1).update("AutoRevert", true);
    let first = secured.signed(case.run(&job(1))).exits(0);
    assert_eq!(first.stderr, "");

    let leaky = job(2).arguments(&["exit", "1", "cannot log in with $PASSWORD"]);
    let flags = ["--envsubst", "--verbose", "--report", "report.md"];
    let second = secured.signed(case.run(&leaky)).env("PASSWORD", "correct horse").args(&flags).exits(1);
    let second = second.said("cannot log in with [hidden]").said("it was reverted").said("GET /v1/");
    secured.signed(case.command("wait")).exits(1).said("was reverted");

    let keys = case.lab.catalog.list("/v1/kv/sluicegate/?keys").unwrap();
    let keys: Vec<&str> =
        keys.iter().filter_map(Value::as_str).filter(|key| key.contains(&case.name)).collect();
    assert!(!keys.is_empty());
    let records: String = keys
        .iter()
        .map(|key| case.lab.catalog.get(&format!("/v1/kv/{key}?raw")).unwrap().to_string())
        .collect();
    let help = secured.signed(case.sluicegate(&["run", "--help"])).exits(0);
    let everything = [
        first.printed(),
        second.printed(),
        help.printed(),
        records,
        fs::read_to_string(case.path("report.md")).unwrap(),
    ];
    for secret in [&secured.nomad, &secured.consul, "correct horse"] {
        assert!(!everything.concat().contains(secret), "{secret} in {everything:?}");
    }
}

#[test]
fn a_consul_token_that_would_see_an_empty_catalog_is_caught_before_submitting() {
    let secured = Secured::new();
    let (case, name) = (&secured.case, &secured.case.name);
    let (nodes, service) =
        ("node_prefix \"\" { policy = \"read\" }", format!("service \"{name}\" {{ policy = \"read\" }}"));
    let with = |command, token: &str| secured.signed(command).env("CONSUL_HTTP_TOKEN", token);
    let (no_nodes, no_service) = (secured.consul_token(&service), secured.consul_token(nodes));
    with(case.run(&case.job(1)), &no_nodes).exits(69).said(nodes).never_said(&service);
    with(case.run(&case.job(1)), &no_service).exits(69).said(&service).never_said(nodes);
    with(case.run(&case.job(1)), "").exits(69).said(nodes);
    with(case.run(&case.job(1)), "00000000-1111-0000-0000-000000000000")
        .exits(69)
        .said("ACL not found")
        .said("CONSUL_HTTP_TOKEN");
    assert!(!case.exists());
    with(secured.doctor(), &no_nodes)
        .exits(69)
        .said(nodes)
        .said("service_prefix \"\"")
        .said("key_prefix \"sluicegate/\"");

    let narrow = secured.consul_token(&format!("{nodes}\n{service}\n{KEYS}\n{SESSIONS}"));
    let job = case.job(1).count(1);
    with(secured.doctor(), &narrow).args(&[&case.write("job", job.0.to_string())]).exits(0);
    with(case.run(&job), &narrow).exits(0);
}

#[test]
fn a_consul_token_that_cannot_read_freezes_or_take_the_lock_changes_nothing_without_force() {
    let secured = Secured::new();
    let (case, policy) = (&secured.case, documented("### Consul policy"));
    let job = |version| case.job(version).count(1);
    (1..=2).for_each(|version| drop(secured.signed(case.run(&job(version))).exits(0)));
    case.write("web.json", job(3).0.to_string());
    case.write("stack.toml", "[jobs.web]\nfile = 'web.json'");
    let no_keys = secured.consul_token(&policy.replace(KEYS, ""));
    let no_freezes =
        secured.consul_token(&format!("{policy}key_prefix \"sluicegate/freeze/\" {{ policy = \"deny\" }}"));
    let only_reads = secured.consul_token(&policy.replace(KEYS, &KEYS.replace("write", "read")));
    let no_sessions = secured.consul_token(&policy.replace(SESSIONS, ""));
    let with = |command, token: &str| secured.signed(command).env("CONSUL_HTTP_TOKEN", token);

    let version = case.version();
    for (token, rule) in
        [(&no_keys, KEYS), (&no_freezes, KEYS), (&only_reads, KEYS), (&no_sessions, SESSIONS)]
    {
        with(case.run(&job(3)), token).exits(69).said(rule).said("--force");
        let apply = case.sluicegate(&["apply", "stack.toml"]);
        for command in [case.command("rollback"), case.command("restart"), apply, secured.doctor()] {
            with(command, token).exits(69).said(rule);
        }
    }
    let batch = job(3).set("ID", "never").set("Type", "batch").group("Update", Value::Null);
    with(case.run(&batch), &no_keys).args(&["--allow-ungated"]).exits(69).said(KEYS);
    // An odd name's keys are read in another way.
    with(case.sluicegate(&["status", "a+b", "--history"]), &no_keys).exits(69).said(KEYS);
    with(case.run(&job(3)), &no_keys).args(&["--dry-run"]).exits(0).said("would be refused").said(KEYS);
    with(case.command("wait"), &no_keys).exits(0);
    assert_eq!(
        (case.version(), case.nth(1).stub["TaskStates"]["web"]["Restarts"].clone()),
        (version, json!(0))
    );

    secured.signed(case.run(&job(3))).args(&["--detach"]).exits(0);
    for token in [&no_keys, &no_sessions] {
        with(case.command("gate"), token).exits(69).said(SESSIONS);
    }
    with(case.run(&job(4)), &no_keys)
        .args(&["--force", "--detach"])
        .exits(0)
        .said("cannot tell whether a freeze applies");
    assert_eq!(case.running_version(), "4");
}

#[test]
fn a_workload_identity_that_cannot_plan_is_named_and_the_job_is_not_blamed() {
    let secured = Secured::new();
    let (case, name) = (&secured.case, &secured.case.name);
    let policy = json!({
        "Name": name, "Rules": documented("### Nomad policy"), "JobACL": {"Namespace": "default", "JobID": name},
    });
    case.lab.nomad.put(&format!("/v1/acl/policy/{name}"), policy).unwrap();
    case.submit(&case.job(1).count(1).group("Tasks/0/Identity", json!({"File": true})));
    let identity =
        case.lab.folder().join(format!("nomad-node-a/alloc/{}/web/secrets/nomad_token", case.nth(1).id));
    let run = secured.signed(case.run(&case.job(2).count(1))).env("NOMAD_TOKEN_FILE", identity);
    run.exits(69).said("is a workload identity").said("NOMAD_TOKEN").never_said("correct the job");
}

#[test]
fn a_malformed_token_is_named_even_where_nomad_has_no_acls() {
    let case = Case::shared();
    case.run(&case.job(1))
        .env("NOMAD_TOKEN", "unused")
        .exits(69)
        .said("look like a secret ID")
        .said("unset it");
}

#[test]
fn a_weaker_token_neither_gates_beside_a_holder_nor_gates_what_it_cannot_see() {
    let secured = Secured::new();
    let (case, policy) = (&secured.case, documented("### Consul policy"));
    let with = |verb, rules: &str| {
        secured.signed(case.command(verb)).env("CONSUL_HTTP_TOKEN", secured.consul_token(rules))
    };
    let mut run = secured.signed(case.run(&case.job(1).count(1).sick())).by("ana").start();
    run.says("failing");
    with("gate", &policy.replace("write", "read")).exits(3).said("is being gated by ana");

    run.signal(rustix::process::Signal::INT).exits(130);
    with("resume", &policy.replace(SESSIONS, "")).exits(69).said("cannot gate it").said(SESSIONS);
    let blind: Vec<&str> = policy.lines().filter(|rule| !rule.starts_with("service")).collect();
    with("resume", &blind.join("\n")).exits(69).said("nobody gates it").said("may not read");
}

#[test]
fn a_nomad_token_that_lacks_a_right_is_told_which() {
    let secured = Secured::new();
    let case = &secured.case;
    let namespace = |capabilities| format!("namespace \"default\" {{ capabilities = [{capabilities}] }}\n");
    let node = "node { policy = \"read\" }";
    for (rules, missing) in [
        (namespace("\"read-job\"") + node, "[\"submit-job\"]"),
        (namespace("\"submit-job\"") + node, "[\"read-job\"]"),
        (namespace("\"read-job\", \"submit-job\""), node),
    ] {
        let token = secured.nomad_token(&rules);
        secured.signed(case.run(&case.job(1))).env("NOMAD_TOKEN", &token).exits(69).said(missing);
        secured.doctor().env("NOMAD_TOKEN", &token).exits(69).said(missing);
    }
    assert!(!case.exists());
}

#[test]
fn a_token_for_the_files_own_namespace_can_parse_it() {
    let secured = Secured::new();
    let (case, name) = (&secured.case, &secured.case.name);
    case.lab.nomad.put("/v1/namespace", json!({"Name": name})).unwrap();
    let token =
        secured.nomad_token(&documented("### Nomad policy").replace("\"default\"", &format!("\"{name}\"")));
    let text = include_str!("../../fixtures/web.nomad.hcl")
        .replace("job \"web\" {", &format!("job \"web\" {{\n  namespace = \"{name}\""));
    let run = case.sluicegate(&["run", "--dry-run", &case.write("job", text)]);
    secured.signed(run).env("NOMAD_TOKEN", token).exits(0).said("web is a new job");
}

#[test]
fn tls_is_verified_and_every_way_to_set_it_up_works() {
    let secured = Secured::new();
    let (case, security) = (&secured.case, secured.case.lab.security.as_ref().unwrap());
    let address = |index: usize| case.lab.variables()[index].1.replace("localhost", "127.0.0.1");
    let by_ip = || secured.doctor().env("NOMAD_ADDR", address(0)).env("CONSUL_HTTP_ADDR", address(1));
    let both_fail = |command: Sluicegate, cause: &str| {
        let ended = command.exits(69);
        assert_eq!(
            ended.stdout.lines().filter(|line| line.starts_with("FAIL") && line.contains(cause)).count(),
            2,
            "{}",
            ended.stdout
        );
    };
    both_fail(by_ip(), "not valid for name");
    by_ip()
        .env("NOMAD_TLS_SERVER_NAME", "server.global.nomad")
        .args(&["--consul-tls-server-name", "localhost"])
        .exits(0);
    by_ip().args(&["-tls-skip-verify"]).env("CONSUL_HTTP_SSL_VERIFY", "false").exits(0);

    let without_ca = || secured.doctor().env("NOMAD_CACERT", "").env("CONSUL_CACERT", "");
    without_ca().exits(69).said("certificate");
    fs::create_dir(case.path("cas")).unwrap();
    case.write("cas/lab.pem", fs::read(&security.ca).unwrap());
    let schemeless = case.lab.variables()[1].1.replace("https://", "");
    let by_folder = without_ca().env("NOMAD_CAPATH", "cas").env("CONSUL_CAPATH", "cas");
    by_folder.env("CONSUL_HTTP_ADDR", schemeless).env("CONSUL_HTTP_SSL", "true").exits(0);

    let names = ["NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY", "CONSUL_CLIENT_CERT", "CONSUL_CLIENT_KEY"];
    both_fail(names.iter().fold(secured.doctor(), |doctor, name| doctor.env(name, "")), "https://localhost");
    secured
        .doctor()
        .env("NOMAD_CLIENT_KEY", "")
        .exits(64)
        .said("only one of a client certificate and its key");
    secured.doctor().env("CONSUL_CACERT", &security.key).exits(64).said("contains no certificate");
    secured.doctor().env("NOMAD_ADDR", address(0).replace("https", "http")).exits(69).said("https://");
}

#[test]
fn token_files_beat_tokens() {
    let secured = Secured::new();
    let file = |name, token| secured.case.write(name, format!("{token}\r\n"));
    let wrong = || secured.doctor().env("NOMAD_TOKEN", "wrong").env("CONSUL_HTTP_TOKEN", "wrong");
    wrong().exits(69);
    wrong()
        .args(&["--nomad-token-file", &file("n", &secured.nomad)])
        .env("CONSUL_HTTP_TOKEN_FILE", file("c", &secured.consul))
        .exits(0);
    wrong().env("CONSUL_HTTP_TOKEN_FILE", "absent").exits(64).said("absent: cannot read the token file");
}

#[test]
fn unix_sockets_work() {
    let case = Case::shared();
    // Consul listens on one itself. Nomad offers one only inside a task, so a pipe leads to its port.
    let (listener, nomad) =
        (UnixListener::bind(case.path("nomad.sock")).unwrap(), case.lab.nomad.address.replace("http://", ""));
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(&nomad).unwrap();
            let (mut from_near, mut to_far) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from_near, &mut to_far));
            thread::spawn(move || io::copy(&mut far, &mut near));
        }
    });
    let run =
        case.run(&case.job(1).count(1)).env("NOMAD_ADDR", format!("unix://{}", case.path("nomad.sock")));
    run.env("CONSUL_HTTP_ADDR", format!("unix://{}/consul.sock", case.lab.folder().display())).exits(0);
}

#[test]
fn basic_auth_reaches_a_proxy_and_is_never_shown() {
    let case = Case::shared();
    let proxy = |address: String| {
        // "ci:open sesame"
        let script = move |request: &Request| match request.header("authorization") {
            Some("Basic Y2k6b3BlbiBzZXNhbWU=") => request.forward(&address),
            _ => Some(Reply::new(401, "who are you?")),
        };
        Relay::start(script).unwrap().address
    };
    let (nomad, consul) = (proxy(case.lab.nomad.address.clone()), proxy(case.lab.catalog.address.clone()));
    let doctor = || case.sluicegate(&["doctor", "-address", &nomad, "--consul-addr", &consul]);
    doctor().exits(69).said("401");
    doctor()
        .env("NOMAD_HTTP_AUTH", "ci:open sesame")
        .env("CONSUL_HTTP_AUTH", "ci:open sesame")
        .exits(0)
        .never_said("sesame");
    case.sluicegate(&["doctor"])
        .env("NOMAD_ADDR", nomad.replace("//", "//ci:open%20sesame@"))
        .exits(0)
        .never_said("sesame");
}

#[test]
fn doctor_names_swapped_addresses_and_a_missing_namespace() {
    let case = Case::shared();
    let (nomad, consul) = (&case.lab.nomad.address, &case.lab.catalog.address);
    case.sluicegate(&["doctor", "--nomad-addr", consul, "--consul-addr", nomad])
        .exits(69)
        .said("2 of 2 checks failed");
    case.sluicegate(&["doctor", "--namespace", "nope"]).exits(69).said("has no namespace \"nope\"");
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Relay::start(|_| Some(Reply::new(200, "\"\""))).unwrap();
    let location = elsewhere.address.clone();
    let moved = Relay::start(move |_| Some(Reply::new(307, "").with_header("location", &location))).unwrap();
    let doctor =
        Sluicegate::new(&["doctor", "--nomad-addr", &moved.address, "--consul-addr", &moved.address]);
    doctor
        .env("NOMAD_TOKEN", "n-secret")
        .env("CONSUL_HTTP_TOKEN", "c-secret")
        .exits(69)
        .said("redirects are not followed");
    assert!(moved.requests().iter().any(|request| request.header("x-nomad-token") == Some("n-secret")));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_supervisor_needs_only_the_documented_policies_and_picks_up_rotated_token_files() {
    let secured = Secured::new();
    let case = &secured.case;
    let files = [
        "--nomad-token-file",
        &case.write("n", "00000000-1111-0000-0000-000000000000"),
        "--consul-token-file",
        &case.write("c", ""),
    ];
    let mut supervisor = case.supervise().args(&files).serving();
    case.submit(&case.job(1).count(1).manual());
    supervisor.says("every rollout that needs nomad is held");
    case.write("n", &secured.nomad);
    case.stays_held(supervisor.says("check CONSUL_HTTP_TOKEN"), 0, 1);
    case.write("c", &secured.consul);
    let printed = supervisor.says("is rolled out").printed();
    assert!(!printed.contains(&secured.nomad) && !printed.contains(&secured.consul));
}

#[test]
fn an_unknown_instance_is_an_orphan_only_to_a_token_that_reads_every_namespace() {
    let secured = Secured::on(Case::on(Lab::start_secured().unwrap()));
    let case = &secured.case;
    let id = case.plant("00000000-0000-4000-8000-000000000001", &case.name);
    let (wide, fixing) = (
        documented("### Nomad policy for audits"),
        secured.consul_token(&documented("### Consul policy for audits")),
    );
    let class = |rules: &str| {
        let audit =
            case.audit(&["--strangers", "--output", "json"]).env("NOMAD_TOKEN", secured.nomad_token(rules));
        let report = audit.env("CONSUL_HTTP_TOKEN", &secured.consul).start().ends().document();
        let items =
            ["findings", "strangers"].into_iter().flat_map(|list| report[list].as_array().unwrap().clone());
        items.into_iter().find(|item| item["id"] == id).unwrap()["class"].clone()
    };
    assert_eq!(class(&(documented("### Nomad policy") + " ")), "stranger");
    assert_eq!(class(&format!("{wide}namespace \"secret\" {{ policy = \"deny\" }}")), "stranger");
    assert_eq!(class(&wide), "orphan");

    let no_services = secured.consul_token("node_prefix \"\" { policy = \"read\" }");
    secured.signed(case.audit(&[])).env("CONSUL_HTTP_TOKEN", no_services).exits(69).said("service_prefix");
    let reads_all = secured.nomad_token(&(wide + " "));
    let fix = case.audit(&["--fix", "--remove-last"]).env("NOMAD_TOKEN", &reads_all);
    fix.env("CONSUL_HTTP_TOKEN", &fixing).start().ends().said("through its agent");
    assert!(!case.has_entry(&case.name, &id));

    case.plant("00000000-0000-4000-8000-000000000002", &case.name);
    let flags =
        ["audit", "--fix", "--dry-run", "--remove-last", "--orphan-after", "0s", "--interval", "100ms"];
    let unaddressed =
        case.sluicegate(&flags).env("NOMAD_TOKEN", reads_all).env("CONSUL_HTTP_TOKEN", fixing).start().ends();
    unaddressed.said("only to an agent whose address you have given").said("--agent-addr node-a=");
}

#[test]
fn doctor_and_run_name_the_rights_that_a_jobs_volumes_take() {
    let mut secured = Secured::new();
    let volumes = json!({
        "data": {"Name": "data", "Type": "host", "Source": "certs", "ReadOnly": true},
        "disk": {"Name": "disk", "Type": "csi", "Source": "d", "AccessMode": "multi-node-multi-writer", "AttachmentMode": "file-system"},
    });
    let job = secured.case.job(1).group("Volumes", volumes);
    let file = secured.case.write("job", job.0.to_string());
    let rules = secured
        .doctor()
        .args(&[&file])
        .exits(69)
        .said("host_volume \"certs\" { policy = \"read\" }")
        .printed();
    secured.signed(secured.case.run(&job)).exits(69).said("csi-mount-volume");

    let rules = rules.lines().find_map(|line| line.split_once("submit-job and: ")).unwrap().1;
    secured.nomad = secured.nomad_token(&format!("{}\n{rules}", documented("### Nomad policy")));
    secured.doctor().args(&[&file]).exits(0).said("may use the job's volumes");
    assert!(!secured.case.exists());
}

#[test]
fn a_certificate_from_a_flag_joins_its_key_from_the_config_file() {
    let secured = Secured::new();
    let (case, security) = (&secured.case, secured.case.lab.security.as_ref().unwrap());
    let config = case.write("tls.toml", format!("tls_key = '{}'", security.key));
    let supervisor =
        secured.signed(case.supervise()).args(&["--config", &config, "--tls-cert", &security.cert]).serving();
    assert!(supervisor.url.starts_with("https://"));
    case.supervise().args(&["--config", &config]).exits(64).said("--tls-cert");
}

/// Only a Nomad up to 1.9 checks that, so `.ci/run` has this among the tests for the oldest one.
#[test]
fn the_submitters_consul_token_goes_with_a_hand_back_and_a_revert() {
    let mut secured = Secured::on(Case::on(Lab::start_checking_submitters().unwrap()));
    let registers = format!("service \"{}\" {{ policy = \"write\" }}", secured.case.name);
    secured.consul = secured.consul_token(&(documented("### Consul policy") + &registers));
    let job = |version| secured.case.job(version).count(1).update("AutoRevert", true);
    secured.signed(secured.case.run(&job(1))).exits(0).said("handed back as");
    secured.signed(secured.case.run(&job(1))).exits(0).said("no change");
    secured.signed(secured.case.run(&job(2).crashing())).exits(1).said("it was reverted");
}

#[test]
fn with_acls_too_the_same_file_is_no_change_or_stays_failed() {
    let secured = Secured::new();
    let (case, run) = (&secured.case, |job: &Job| secured.signed(secured.case.run(job)));
    let job = |version| case.job(version).count(1).group("Tasks/1", task("other", &["idle"]));
    run(&job(1)).exits(0);
    run(&job(1)).exits(0).said("no change");
    let unlisted = [
        job(1).group("Tasks/1/Lifecycle", json!({"Hook": "prestart", "Sidecar": true})),
        job(1).group("Spreads", json!([{"Attribute": "${node.datacenter}"}])),
        job(1).update("Stagger", 7 * SECOND),
    ];
    unlisted.iter().for_each(|job| drop(run(job).args(&["--dry-run"]).exits(0).never_said("no change")));

    let bad = job(2).sick().deadline(3);
    run(&bad).exits(1);
    let failed = case.version();
    run(&bad).exits(1).said("already rolled out");
    assert_eq!(case.version(), failed);
    case.nth(1).answer(200);
    run(&bad).args(&["--redeploy", "--healthy-deadline", "1m"]).exits(0);
}

#[test]
fn a_drain_needs_the_documented_policy_and_refuses_a_token_that_sees_less() {
    let mut lab = Lab::start_secured().unwrap();
    lab.add_worker().unwrap();
    let secured = Secured::on(Case::on(lab));
    let case = &secured.case;
    secured.signed(case.run(&case.job(1).count(1))).exits(0);
    secured.signed(case.command("restart")).exits(0);
    let node = case.nth(1).stub["NodeID"].as_str().unwrap().to_owned();
    let drain = |rules: &str| {
        secured.signed(case.sluicegate(&["drain", &node])).env("NOMAD_TOKEN", secured.nomad_token(rules))
    };
    let rules = documented("### Nomad policy for drains");
    drain(&rules.replace('*', "default")).exits(69).said("a drain could miss a job");
    drain(&rules.replace("write", "read")).exits(69).said("may not drain nodes").never_said("ineligible");
    let lockless = secured.consul_token(&documented("### Consul policy").replace(SESSIONS, ""));
    drain(&format!("{rules}\n\n"))
        .env("CONSUL_HTTP_TOKEN", lockless)
        .exits(69)
        .said(SESSIONS)
        .said("nothing was changed");
    assert_eq!(case.lab.nomad.get(&format!("/v1/node/{node}")).unwrap()["SchedulingEligibility"], "eligible");
    drain(&rules).exits(0).said("has left");
}

#[test]
fn a_token_that_cannot_stop_allocations_never_pauses_a_deployment() {
    let secured = Secured::new();
    let case = &secured.case;
    let weak = secured.nomad_token(&documented("### Nomad policy").replace(", \"alloc-lifecycle\"", ""));
    case.submit(&case.job(1).count(2).set("Meta/sluicegate_supervise", "true"));
    case.becomes("successful");
    secured.doctor().env("NOMAD_TOKEN", &weak).exits(0).said("alloc-lifecycle");
    let stepped = secured.signed(case.run(&case.job(2).count(2))).args(&["--steps", "1"]);
    stepped.env("NOMAD_TOKEN", &weak).exits(69).said("alloc-lifecycle");
    assert_eq!(case.version(), 0);
    let supervise = || secured.signed(case.supervise()).env("NOMAD_TOKEN", &weak);
    supervise().args(&["--adopt", &case.name]).exits(69).said("alloc-lifecycle");

    let mut supervisor = supervise().serving();
    case.submit(&case.job(2).count(2).set("Meta/sluicegate_supervise", "true"));
    supervisor.says("alloc-lifecycle");
    case.becomes("successful");
}
