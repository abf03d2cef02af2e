//! The pages on beginning and on deploying.

use super::*;

#[test]
fn readme() {
    let mut page = Page::open("README.md", Case::alone());
    page.job_file("web", &[]);
    page.run("sluicegate run web", 0).said("web version 0 is rolled out");
    // As in the demo, Nomad alone makes a version in between.
    page.job_file("web", &[("max_parallel     = 1", "max_parallel = 3")]);
    page.shell("nomad job run -var version=2 web.nomad.hcl").exits(0);
    page.job_file("web", &[]);
    eventually("the catalog", || Witness::reachable(&page.lab.catalog, "web") == 3);
    page.lab.valve.cut();
    page.run_while("sluicegate run --zero-downtime", 0, |page, run| {
        page.heal(run.says("extra instance: \"web\" is not in the catalog"), "released");
    });
}

#[test]
fn tutorial() {
    let mut page = Page::open("docs/tutorial.md", Case::alone());
    let _supervisor = page.shell("sluicegate supervise").serving();
    page.shell("sluicegate run fixtures/web.nomad.hcl").exits(0);
    (0..3).for_each(|_| drop(page.run("sluicegate run fixtures/tutorial", 0)));
    page.look("sluicegate status", 0);
    page.run("sluicegate rollback", 0);
    page.run("nomad job run", 0);
    page.look("sluicegate status", 0);
    page.run("consul kv put", 0);
    page.run("sluicegate restart", 0);
    page.lab.valve.cut();
    page.run_while("sluicegate run fixtures/web", 0, |page, run| {
        page.heal(run.says("unregistered"), "released")
    });
}

#[test]
fn deploy_and_other_pages_with_dry_runs() {
    let mut page = Page::open("docs/deploy.md", Case::alone());
    page.running("web", &[]);
    let web = page.named("web");
    page.varies(r"modify index \d+");
    page.run("sluicegate doctor", 0);
    page.run("sluicegate run web.nomad.hcl --var", 0);

    let mut other = Page::open("docs/zero-downtime.md", page.named("reader"));
    other.job_file("web", &[]);
    other.run("sluicegate run", 0);

    let mut other = Page::open("docs/pipelines.md", page.named("reader"));
    other.job_file("web", &[(COUNT, "count = 4")]);
    other.run("sluicegate run --dry-run --report", 0);
    assert!(other.read("plan.md").contains("Count"));
    other.run("sluicegate run --dry-run --detailed-exitcode", 6);

    let mut other = Page::open("docs/platforms.md", page.named("reader"));
    other.run("sluicegate status web", 0).said("web version 0 is rolled out");

    let mut other = Page::open("docs/comparison.md", page.named("reader"));
    let update = other.take("update {").text;
    other.job_file("web", &[(DELAY, &update)]);
    other.shell("sluicegate run web.nomad.hcl --dry-run").exits(0).said("AutoRevert");
    assert_eq!(web.version(), 1);

    page.job_file("web", &[("max_parallel     = 1", "max_parallel = 2\ncanary = 1"), ("var.version", "2")]);
    page.run("sluicegate run --promote manual", 0);
    assert_eq!(web.deployment()["TaskGroups"]["web"]["Promoted"], false);
    page.run("sluicegate promote", 0).said("web version 2 is rolled out");
}

#[test]
fn lint() {
    let mut page = Page::open("docs/lint.md", Case::alone());
    page.job_file("web", &[(COUNT, "count = 1")]);
    page.run("sluicegate lint web", 1);
    page.running("web", &[(COUNT, "count = 1"), (DELAY, "")]);
    page.running("api", &[(COUNT, "count = 2"), (DELAY, "")]);
    page.run("sluicegate lint --all", 1);
    let meta = page.take("meta {").text + GROUP;
    page.job_file("web", &[(COUNT, "count = 1"), (DELAY, "shutdown_delay = \"5s\""), (GROUP, &meta)]);
    page.shell("sluicegate lint web.nomad.hcl").exits(0);
}

#[test]
fn hooks() {
    let Some(()) = installed("curl").and(installed("jq")) else { return };
    let mut page = Page::open("docs/hooks.md", Case::alone());
    page.running("web", &[("var.version", "0")]);
    let web = page.named("web");
    page.stand_in("/usr/local/bin/smoke-test", "./smoke");
    let (script, config) = (page.take("#!/bin/sh").text, page.take("[hook]").text);
    page.write_program("smoke", &script);
    page.write("supervisor.toml", config);
    page.write_program("bin/curl", "#!/bin/sh\nexec /usr/bin/curl \"$@\" >>answers");
    page.job_file("web", &[]);
    page.run("sluicegate run --config", 0);
    assert!(page.read("answers").matches("version 1").count() >= 3);

    page.varies(r"serving \d");
    page.run_while("sluicegate run web", 1, |_, run| {
        run.says("held: the before-release hook failed");
        // The healthy deadline is minutes away.
        web.command("abort").exits(0);
    });
}

#[test]
fn steps() {
    let mut page = Page::open("docs/steps.md", Case::alone());
    page.running("web", &[(COUNT, "count = 8")]);
    page.run("sluicegate run web.nomad.hcl --var", 0);
    page.shell("nomad node meta apply zone=a").exits(0);
    let node = format!("/v1/node/{}", page.lab.workers[0].node_id);
    eventually("the zone", || page.lab.nomad.get(&node).unwrap()["Meta"]["zone"] == "a");
    page.job_file("web", &[(COUNT, "count = 8"), ("var.version", "2"), BRIEFLY]);
    assert_eq!(page.run("sluicegate run web.nomad.hcl --steps", 0).releases().iter().sum::<usize>(), 8);

    // Of three instances, the second has the tag. Only a task's own service can read it from a template.
    let role = r#"template {
        data = "ROLE={{ if eq (env \"NOMAD_ALLOC_INDEX\") \"1\" }}leader{{ else }}replica{{ end }}"
        destination = "local/role"
        env = true
    }
    service {
        name = "db-role"
        tags = ["${ROLE}"]
    }
    constraint {
        attribute = "${attr.consul.version}"
        operator = "semver"
        value = ">= 1.7.0"
    }
    resources {"#;
    page.running("db", &[("resources {", role), BRIEFLY]);
    let db = page.named("db");
    page.job_file("db", &[("resources {", role), ("var.version", "2"), BRIEFLY]);
    page.write_program("step-down", "#!/bin/sh\ncat >>told");
    page.run("sluicegate run db", 0);
    assert_eq!(db.nth(3).stub["Name"], "db.db[1]");
    assert!(page.read("told").contains("\"next\""));
}

#[test]
fn analysis() {
    let web = Case::alone().named("web");
    let Some(prometheus) = web.prometheus() else { return };
    let mut page = Page::open("docs/analysis.md", web);
    page.lab.serve_metrics("web-metrics", || "queue_depth 1\n".into()).unwrap();
    let job = |version, every| page.job(version).failing_every(every).group("ShutdownDelay", SECOND);
    page.deploy(&job(1, 100));
    let _traffic = page.lab.send_traffic("web").unwrap();
    prometheus.has_seen(3).unwrap();
    prometheus.has_series("queue_depth").unwrap();
    page.write("web.json", json!({"Job": job(2, 4).0}).to_string());
    for file in ["web.toml", "queue.toml"] {
        let analysis = page.take("[[metric]]").text;
        page.write(file, analysis);
    }
    page.shell("sluicegate run web.json --analysis queue.toml --dry-run")
        .asking(&prometheus)
        .exits(0)
        .said("queue");

    page.stand_in("http://127.0.0.1:29090", &prometheus.api.address);
    // The traffic decides the figures, and which reasons for a hold there is time to show.
    page.varies(r"today's.*today|.*held: metric.*|\d+ of \d+( requests)? \([^)]*\)");
    page.run("sluicegate run web.json", 1);
}

#[test]
fn stacks() {
    let mut page = Page::open("docs/stacks.md", Case::alone());
    let stack = page.take("on_failure").text;
    assert!(page.read("fixtures/stack/shop.toml").ends_with(&stack));
    page.run("sluicegate apply", 0);
    // It takes over a minute, so each half gets the lab's whole patience.
    page.run_while("sluicegate apply", 1, |_, apply| _ = apply.says("[web]  reverting"));
    page.run("sluicegate apply", 0);

    let eu = page.lab.start_region("eu").unwrap();
    page.stand_in("https://consul.eu.example.com:8501", &eu.catalog.address);
    page.export("EU_CONSUL_TOKEN", "a-token");
    let waves = page.take("on_failure").text;
    page.write("waves.toml", waves);
    page.job_file("api", &[]);
    // A real run would bake for ten minutes.
    page.shell("sluicegate apply waves.toml --dry-run")
        .exits(0)
        .said("[api-eu]  waiting: would be submitted after api");
}
