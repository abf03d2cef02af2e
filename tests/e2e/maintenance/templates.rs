//! Restarts that templates ask for when a value changes.

use sluicegate_lab::{
    Lab,
    install::{Sources, did_not_run},
    relay::{Relay, Reply},
};

use super::*;
use crate::support::requests::*;

/// It sets the environment, and its script does not exist.
fn marked(text: &str, destination: &str) -> Value {
    json!({
        "EmbeddedTmpl": text, "DestPath": destination, "Envvars": true, "Splay": SECOND, "ChangeMode": "script",
        "Wait": {"Min": SECOND / 5, "Max": SECOND},
        "ChangeScript": {"Command": "/no/such/program", "Args": ["sluicegate-restart"], "Timeout": 5 * SECOND},
    })
}

impl Case {
    /// Two instances, whose template has this text.
    fn reading(&self, text: &str) -> Job {
        self.job(1).count(2).deadline(15).group("Tasks/0/Templates", json!([marked(text, "secrets/env")]))
    }

    /// A template that has the lines of this Nomad Variable.
    fn text_of(&self, name: &str) -> String {
        format!(r#"{{{{ with nomadVar "nomad/jobs/{}" }}}}{{{{ .{name} }}}}{{{{ end }}}}"#, self.name)
    }

    fn store(&self, items: Value) {
        self.lab.nomad.put(&format!("/v1/var/nomad/jobs/{}", self.name), json!({"Items": items})).unwrap();
    }

    /// What each instance that serves runs with.
    fn values(&self) -> Vec<String> {
        let passing = self.lab.catalog.list(&format!("/v1/health/service/{}?passing", self.name)).unwrap();
        let ask = |entry: &Value| {
            let server = sluicegate_lab::Api::new(entry["Service"]["Port"].as_u64()? as u16).ok()?;
            Some(server.get("/").ok()?.as_str()?.trim().replace("version ", ""))
        };
        let mut values = Vec::from_iter(passing.iter().filter_map(ask));
        values.sort();
        values
    }

    fn wanting(&self) -> usize {
        self.status(&[])["restart_wanted"]["instances"].as_array().map_or(0, Vec::len)
    }

    fn has_ended(&self, outcomes: &[&str]) {
        eventually("the restart to end", || self.history("outcome") == outcomes);
    }
}

#[test]
fn a_secret_and_a_variable_are_rotated_with_no_request_lost_and_nomad_alone_loses_some() {
    let sources = Sources::default();
    let Ok(_) = sources.vault().and(sources.traefik()).inspect_err(did_not_run) else { return };
    let case = Case::on(Lab::with_vault().unwrap());
    let (proxy, vault) = (case.lab.start_traefik(OFTEN).unwrap(), case.lab.vault.as_ref().unwrap());
    let text = format!(
        r#"VERSION={{{{ with secret "kv/web" }}}}{{{{ .Data.value }}}}{{{{ end }}}}-{}"#,
        case.text_of("v")
    );
    let job = case.reading(&text).group("Tasks/0/Vault", json!({}));
    let rotate_secret = |value: &str| vault.store("web", value).unwrap();
    let rotate_variable = |value: &str| case.store(json!({"v": value}));
    let (_, _) = (rotate_secret("hush1"), rotate_variable("mum1"));
    let until_all_have = |value: &str, restarts: usize| {
        eventually(value, || case.values() == [value; 2] && case.history("outcome").len() == restarts);
    };

    case.submit(&job.clone().group("Tasks/0/Templates/0/ChangeMode", "restart"));
    case.becomes("successful");
    let secret_alone =
        during(&case, &proxy, 2, || (rotate_secret("hush2"), until_all_have("hush2-mum1", 0)).1);
    let variable_alone =
        during(&case, &proxy, 2, || (rotate_variable("mum2"), until_all_have("hush2-mum2", 0)).1);

    let meta = json!({"sluicegate_zero_downtime": "true", "sluicegate_shutdown_delay": "2s"});
    case.submit(&job.set("Meta", meta));
    case.becomes("successful");
    let supervisor = case.supervise().with_defaults().start();
    let secret = during(&case, &proxy, 2, || (rotate_secret("hush3"), until_all_have("hush3-mum2", 1)).1);
    let variable = during(&case, &proxy, 2, || (rotate_variable("mum3"), until_all_have("hush3-mum3", 2)).1);
    compare("a Vault secret", &secret_alone, &secret);
    compare("a Nomad Variable", &variable_alone, &variable);
    assert_eq!((case.history("outcome"), case.stored_count()), (vec![json!("succeeded"); 2], json!(2)));
    let told = supervisor.printed() + &case.status(&["--history"]).to_string();
    assert!(!told.contains("hush") && !told.contains("mum"), "{told}");
}

#[test]
fn replicas_restart_once_after_a_freeze_keep_a_bad_value_out_and_mend_it_when_it_is_corrected() {
    let case = Case::shared();
    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let mut helper = task("helper", &["idle"]);
    helper["Templates"] = json!([marked(&case.text_of("helper"), "local/env")]);
    let store = |web: &str, helper: &str| case.store(json!({"web": web, "helper": helper}));
    store("VERSION=a", "A=1");
    case.deploy(&case.reading(&case.text_of("web")).group("Tasks/1", helper));
    let mut supervisors = [(); 2].map(|()| case.supervise().args(&["--notify", &webhook.address]).serving());

    case.command("freeze").args(&["--reason", "an incident"]).exits(0);
    store("VERSION=b", "A=1");
    store("VERSION=c", "A=1");
    supervisors[0].says("wants a restart, but it is frozen");
    eventually("both to ask", || case.wanting() == 2);
    case.command("status")
        .exits(0)
        .said("these instances want a restart")
        .said("task \"web\"  since")
        .said("--wanted");
    assert_follows("status", &case.status(&[]));
    let series = format!("restart_wanted_seconds{{target=\"{}\",namespace=\"default\"}}", case.name);
    eventually("the metric", || supervisors[1].metric(&series) > 0.0);
    assert_eq!(case.restarts("web"), [0, 0]);
    case.command("unfreeze").exits(0);
    case.has_ended(&["succeeded"; 2]);
    assert_eq!((case.restarts("web"), case.restarts("helper")), (vec![1, 1], vec![0, 0]));
    assert_eq!((case.values(), case.wanting()), (vec!["c".to_owned(); 2], 0));
    assert_eq!(case.history("started_for")[0], "a template has a new value");
    eventually("the metric to go", || supervisors[1].metric(&series) == 0.0);

    store("VERSION=d\nSTATUS=503", "A=1");
    case.has_ended(&["failed", "succeeded", "succeeded"]);
    supervisors[0].says("the next waits for the value to change");
    case.command("status").exits(0).said("still run the old value").said("the last restart failed");
    assert_eq!((case.values(), case.restarts("web")), (vec!["c".to_owned()], vec![2, 1]));
    let is_told = |body: &[u8]| String::from_utf8_lossy(body).contains("still run the old value");
    eventually("the notification", || webhook.requests().iter().any(|it| is_told(&it.body)));

    let witness = case.witness();
    store("VERSION=e", "A=2");
    case.has_ended(&["succeeded", "failed", "succeeded", "succeeded"]);
    assert_eq!((case.values(), witness.fewest()), (vec!["e".to_owned(); 2], 1));
    assert_eq!((case.restarts("web"), case.restarts("helper")), (vec![3, 2], vec![1, 1]));
}

#[test]
fn a_pipeline_restarts_what_asks_again_after_a_change_midway_and_fails_over_a_value_that_crashes() {
    let case = Case::shared();
    let (restart, store) =
        (|| case.command("restart").args(&["--wanted"]), |web: &str| case.store(json!({"web": web})));
    store("VERSION=a");
    case.deploy(&case.job(1).count(1));
    restart().exits(64).said("no template of").said("sluicegate-restart");
    let delay = json!({"Delay": 3000 * SECOND, "DelayFunction": "constant", "Unlimited": true});
    case.deploy(&case.reading(&case.text_of("web")).group("ReschedulePolicy", delay));
    restart().args(&["--render-wait", "1s"]).exits(0).said("no instance of");

    store("VERSION=b");
    let mut running =
        restart().args(UNTIL_GO).args(&["--render-wait", "2m", "--healthy-deadline", "3m"]).start();
    running.says(IS_HELD);
    store("VERSION=c");
    eventually("both to ask", || case.wanting() == 2);
    case.write("go", "");
    running.exits(0).said("restarted again");
    assert_eq!((case.values(), case.restarts("web")), (vec!["c".to_owned(); 2], vec![2, 1]));

    let patiently = || restart().args(&["--render-wait", "2m"]);
    store("STATUS=none");
    patiently().exits(1).said("still run the old value").said("correct the value");
    assert_eq!(case.values(), ["c"]);
    let witness = case.witness();
    store("VERSION=d");
    patiently().exits(0);
    assert_eq!((case.values(), witness.fewest()), (vec!["d".to_owned(); 2], 1));
}

#[test]
fn a_failure_gives_back_the_extra_instance_unless_nomad_would_stop_a_good_one_for_it() {
    let case = Case::shared();
    case.store(json!({"web": "VERSION=a"}));
    let job = case.reading(&case.text_of("web"));
    case.deploy(&job);
    let witness = case.witness();
    let restart_with = |value: &str| {
        case.store(json!({"web": value}));
        case.command("restart").args(&["--wanted", "--render-wait", "2m"]).args(QUICKLY)
    };
    restart_with("STATUS=503").exits(1).said("still run the old value");
    case.assert_is_its_file(&job);
    restart_with("STATUS=none").exits(1).said("crashed").said("still has 1 extra instance");
    assert_eq!(case.values(), ["a"; 2]);
    restart_with("VERSION=b").exits(0);
    case.assert_is_its_file(&job);
    assert_eq!(witness.fewest(), 2);
    eventually("the extra instance to stop", || case.values() == ["b"; 2]);
}

#[test]
fn a_supervisor_that_starts_later_restarts_a_system_job() {
    let case = Case::shared();
    case.store(json!({"web": "VERSION=a"}));
    let job = case.reading(&case.text_of("web")).set("Type", "system").count(1);
    case.submit(&job);
    eventually("it to serve", || case.values() == ["a"]);
    case.store(json!({"web": "VERSION=b"}));
    eventually("it to ask", || case.wanting() == 1);
    case.supervise().start().says("is restarted");
    assert_eq!(case.values(), ["b"]);
}
