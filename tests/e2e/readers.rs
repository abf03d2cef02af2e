//! No reader of our output, and no client of the API, stops the gate.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, PipeReader, Write},
    os::fd::OwnedFd,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use rustix::{
    fs::{OFlags, fcntl_setfl},
    process::Signal,
};

use crate::support::*;

fn full_pipe() -> (PipeReader, OwnedFd) {
    let (reader, mut writer) = io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer.into())
}

#[test]
fn a_run_gates_and_times_out_while_nobody_reads_and_loses_nothing_for_a_late_reader() {
    let case = Case::shared();
    let (reader, pipe) = full_pipe();
    let mut run = case.run(&case.job(1).count(1)).args(&["--verbose"]).start_on(pipe);
    eventually("the end", || case.stored_key(&case.key("progress"))["outcome"] == "succeeded");
    assert!(io::read_to_string(reader).unwrap().contains("is rolled out"));
    run.exits(0);

    let (_reader, pipe) = full_pipe();
    case.run(&case.job(2).count(1).sick()).args(&["--timeout", "3s"]).start_on(pipe).exits(4);
}

#[test]
fn a_supervisor_gates_and_stops_while_nobody_reads_its_log() {
    let case = Case::shared();
    let (_reader, pipe) = full_pipe();
    let mut supervisor = case.supervise().args(&["--listen", "127.0.0.1:0"]).start_on(pipe);
    case.submit(&case.job(1).count(1).manual());
    case.becomes("successful");
    supervisor.signal(Signal::TERM).exits(0);
}

#[test]
fn a_watch_ends_with_its_reader_and_a_result_that_is_lost_is_a_failure() {
    let case = Case::shared();
    case.run(&case.job(1).count(1).on_node("absent")).args(&["--detach"]).exits(0);
    let (reader, writer) = io::pipe().unwrap();
    let mut watch = case.command("status").args(&["--watch"]).start_on(writer.into());
    BufReader::new(reader).read_line(&mut String::new()).unwrap();
    watch.exits(0);

    let full = || OwnedFd::from(File::create("/dev/full").unwrap());
    case.command("status").start_on(full()).exits(69);
    case.sluicegate(&["completions", "bash"]).start_on(full()).exits(69);
    case.command("pause").start_on(full()).exits(0);
}

#[test]
fn a_file_that_is_a_silent_pipe_does_not_outlast_the_timeout() {
    let case = Case::shared();
    assert!(Command::new("mkfifo").arg(case.path("pipe")).status().unwrap().success());
    for flag in ["--report", "--nomad-token-file", "--var-file"] {
        let file = case.write("job", "job \"x\" {}");
        case.sluicegate(&["run", flag, "pipe", "--timeout", "1s", &file])
            .exits(4)
            .said("nothing was changed");
    }
}

#[test]
fn clients_that_poll_share_their_reads_of_consul() {
    let case = Case::shared();
    let (address, is_slow) =
        (case.lab.catalog.address.clone(), |request: &Request| request.target.contains("/history/?"));
    let (at_once, most) = (std::sync::Arc::new(()), std::sync::Arc::new(std::sync::Mutex::new(0)));
    let counted = most.clone();
    let relay = Relay::start(move |request| {
        let _mark = is_slow(request).then(|| at_once.clone());
        let mut most = counted.lock().unwrap();
        *most = (std::sync::Arc::strong_count(&at_once) - 1).max(*most);
        drop(most);
        request.forward(&address)
    })
    .unwrap();
    let supervisor = case.supervise().env("CONSUL_HTTP_ADDR", &relay.address).serving();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for path in ["/v1/history", "/v1/rollouts/absent"].repeat(10) {
            let (supervisor, is_done) = (&supervisor, &is_done);
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    supervisor.get(path);
                    thread::sleep(std::time::Duration::from_millis(100));
                }
            });
        }
        case.submit(&case.job(1).count(1).manual());
        let has_ended = sluicegate_lab::until("the end", || {
            Ok((case.deployment()["Status"] == "successful").then_some(()))
        });
        is_done.store(true, SeqCst);
        has_ended.unwrap();
    });
    assert!((1..=3).contains(&*most.lock().unwrap()), "{most:?} reads of the history at once");
}
