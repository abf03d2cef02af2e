//! The stack's file, and the one that the manual walks through.

use super::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/stack/shop.toml");

#[test]
fn a_bad_stack_is_refused_by_file_key_and_cause_before_anything_is_submitted() {
    let shop = Shop::new("stop");
    shop.case.write("broken.hcl", "job \"x\" {\n  group {\n}");
    shop.write("refused", shop.web.job(1).set("ID", "refused").set("Priority", 9999));
    shop.write("elsewhere", shop.web.job(1).set("Namespace", "one"));
    for (more, cause) in [
        ("[jobs.x]\nfile = 'web.json'\nafter = ['x']", "stack.toml: jobs.x.after makes a cycle: x after x"),
        ("[jobs.x]\nfile = 'web.json'\nafter = 'db'", "stack.toml: jobs.x.after names \"db\""),
        (
            "[jobs.x]\nfile = 'web.json'\nzero-downtime = true",
            "stack.toml: jobs.x.zero-downtime is not a known key",
        ),
        ("[jobs.x]\nfile = 'web.json'\nbake = 30", "jobs.x.bake should be a duration with its unit"),
        ("[jobs.x]\nafter = ['web']", "stack.toml: jobs.x.file is missing"),
        ("[jobs.x]\nfile = 'gone.hcl'\nafter = ['web']", "stack.toml: jobs.x: ./gone.hcl: cannot read"),
        ("[jobs.x]\nfile = 'broken.hcl'\nafter = ['web']", "stack.toml: jobs.x: ./broken.hcl:"),
        ("[jobs.x]\nfile = 'refused.json'\nafter = ['web']", "stack.toml: jobs.x: Nomad refuses the job"),
        ("[jobs.x]\nfile = 'web.json'", "jobs.x and jobs.web are the same job"),
        ("[jobs.x]\nfile = 'elsewhere.json'\nnamespace = 'two'", "the job's file sets namespace \"one\""),
        ("[jobs.x]\nfile = 'web.json'\nconnection = 'eu'", "jobs.x.connection names \"eu\""),
        ("[connections.eu]\nconsul_token = 'a-secret'", "connections.eu.consul_token is not a known key"),
        ("[jobs.x]\nfile = 'web.json'\nvar.tags = [1.10]", "stack.toml: a number or date on line 14"),
        ("[jobs.web]", "is not TOML"),
    ] {
        shop.case.write("stack.toml", format!("\u{feff}{JOBS}{more}").replace('\n', "\r\n"));
        shop.apply().exits(64).said(cause).never_said("a-secret");
    }
    shop.case.write("stack.toml", JOBS);
    shop.apply().args(&["--only", "wbe"]).exits(64).said("--only names \"wbe\"");
    shop.apply().args(&["--var", "tag=1"]).exits(64).said("no job declares it");
    assert!(!shop.migrate.exists());
}

#[test]
fn the_manuals_stack_follows_its_schema_is_planned_and_is_released() {
    let case = Case::alone();
    let table: toml::Table = std::fs::read_to_string(FIXTURE).unwrap().parse().unwrap();
    assert_follows("stack", &json!(table));
    let apply = || case.sluicegate(&["apply", FIXTURE, "--shutdown-delay", "1s"]);
    let plan = apply().args(&["--dry-run"]).exits(0).said("[api]  shop-api is a new job");
    plan.said("[migrate]  waiting: would be submitted first")
        .said("[web]  waiting: would be submitted after api");
    assert_eq!(case.lab.nomad.list("/v1/jobs").unwrap().len(), 0);
    apply()
        .args(&["--var", "version=7", "--var", "status=200"])
        .exits(0)
        .said("the stack is rolled out: migrate, api, web");
    let api = case.lab.nomad.get("/v1/job/shop-api").unwrap();
    assert_eq!(api["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"], "7");
}

#[test]
fn a_variable_without_quotes_reaches_its_job_as_it_is_written() {
    let case = Case::shared();
    let job = r#"
        variable "version" { type = string }
        variable "count" { type = number }
        job "NAME" {
          meta { version = var.version }
          group "g" {
            count = var.count
            task "t" {
              driver = "raw_exec"
              config { command = "sample-service" }
            }
          }
        }"#;
    case.write("app.hcl", job.replace("NAME", &case.name));
    case.write("stack.toml", "\u{feff}[jobs.app]\r\nfile = 'app.hcl'\r\nvar = { version = 1.10, count = 0 }");
    case.sluicegate(&["apply", "stack.toml"]).exits(0);
    assert_eq!(case.stored()["Meta"]["version"], "1.10");
}
