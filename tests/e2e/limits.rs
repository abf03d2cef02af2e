//! Every input has a limit, and what is within it fits in 1 GiB.

use std::process::Command;

use crate::support::*;

fn capped(case: &Case, arguments: &[&str]) -> Sluicegate {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "ulimit -v 1048576 && exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_sluicegate")])
        .args(arguments);
    shell.env_clear().envs(case.lab.variables()).current_dir(case.path(""));
    Sluicegate(shell)
}

fn with_config(case: &Case, value: &str) -> String {
    let job = case.job(1).group("Tasks/0/Config/x", "@@").0.to_string();
    case.write("job", job.replace("\"@@\"", value))
}

#[test]
fn a_job_past_a_limit_is_refused_and_one_just_within_it_is_planned() {
    let case = Case::shared();
    let run = |value: &str| capped(&case, &["run", "--dry-run", &with_config(&case, value)]);
    run(&format!("[{}0]", "{\"a\":0},".repeat(1_900_000))).exits(64).said("more than 50000 blocks");
    run(&format!("[{}0]", "0,".repeat(500_000))).exits(64).said("more than 1000000 words");
    run(&format!("[{}0]", "{\"a\":0},".repeat(49_900))).exits(0);

    let file = case.write("job", format!("job \"a\" {{\n{}}}", "a = \"$BIG\"\n".repeat(10_000)));
    capped(&case, &["run", "--envsubst=BIG", &file])
        .env("BIG", "a".repeat(100_000))
        .exits(64)
        .said("with $BIG filled in");
}

#[test]
fn every_file_that_a_flag_names_has_a_limit() {
    let case = Case::shared();
    let job = case.write("job", "job \"a\" {}");
    let tls = ["status", "--nomad-addr", "https://127.0.0.1:1"];
    let commands = [
        vec!["run", "/dev/zero"],
        vec!["run", &job, "--var-file", "/dev/zero"],
        vec!["supervise", "--config", "/dev/zero"],
        vec!["supervise", "--api-token-file", "/dev/zero"],
        vec!["supervise", "--tls-cert", "/dev/zero", "--tls-key", "/dev/zero"],
        vec!["status", "--consul-token-file", "/dev/zero"],
        [&tls[..], &["--ca-cert", "/dev/zero"]].concat(),
        [&tls[..], &["--client-cert", "/dev/zero", "--client-key", "/dev/zero"]].concat(),
        #[cfg(feature = "kubernetes")]
        vec!["status", "k8s:a/deployment/b", "--kubeconfig", "/dev/zero"],
    ];
    for arguments in commands {
        capped(&case, &arguments).exits(64).said("/dev/zero: the ").said("is larger than");
    }
}
