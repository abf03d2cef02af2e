//! What a terminal and a CI log show.

use std::{
    fs::File,
    io::Read,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    thread,
};

use rustix::{
    pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{Winsize, tcsetwinsize},
};

use crate::support::*;

const COLUMNS: u16 = 70;

/// Runs the command on a narrow terminal until it shows `held`, lifts the hold, and returns the screen
/// as it was then, the screen at the end, and every byte.
fn on_a_terminal(case: &Case, command: Sluicegate, held: &str) -> (String, String, String) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags).unwrap();
    grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
    tcsetwinsize(&ours, Winsize { ws_row: 40, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let theirs: OwnedFd = ioctl_tiocgptpeer(&ours, flags).unwrap();
    let mut child = command.env("TERM", "xterm").start_on(theirs);

    let bytes = Arc::new(Mutex::new(Vec::new()));
    let (mut terminal, sink) = (File::from(ours), bytes.clone());
    let reader = thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = terminal.read(&mut buffer) {
            sink.lock().unwrap().extend(&buffer[..length]);
        }
    });
    let screen = || {
        let mut emulator = vt100::Parser::new(40, COLUMNS, 0);
        emulator.process(&bytes.lock().unwrap());
        emulator.screen().contents()
    };
    let mut during = String::new();
    eventually("the hold", || {
        during = screen();
        during.contains(held)
    });
    case.nth(1).answer(200);
    child.exits(0);
    reader.join().unwrap();
    let all = String::from_utf8(bytes.lock().unwrap().clone()).unwrap();
    (during, screen(), all)
}

#[test]
fn a_terminal_shows_one_line_for_each_allocation_redrawn_in_place() {
    let case = Case::shared();
    let job = case.job(1).count(1).sick().update("MinHealthyTime", 3 * SECOND);
    let (during, after, bytes) = on_a_terminal(&case, case.run(&job), "503");
    let id = case.nth(1).short().to_owned();
    assert!(during.contains(&format!("… 0  {id}  node-a  failing       check \"alive\"")), "{during}");
    assert!(bytes.contains("passing for 1s of 3s") && bytes.contains("\x1b[32m"), "{bytes}");
    assert!(
        after.contains(&format!("batch 1 of 1  serving 1 of 1\n  ✓ 0  {id}  node-a  approved")),
        "{after}"
    );
    assert_eq!((after.matches(&id).count(), after.matches("batch").count()), (1, 1), "{after}");
}

#[test]
fn no_color_is_honoured_on_a_terminal() {
    let case = Case::shared();
    let command = case.run(&case.job(1).count(1).sick()).env("NO_COLOR", "1");
    let (_, _, bytes) = on_a_terminal(&case, command, "503");
    assert!(bytes.contains("\x1b[J"), "it is still redrawn");
    let sets_colour =
        |sequence: &str| sequence.trim_start_matches(|c: char| !c.is_alphabetic()).starts_with('m');
    assert!(!bytes.split("\x1b[").skip(1).any(sets_colour), "{bytes:?}");
}

#[test]
fn a_log_has_one_plain_line_for_each_change() {
    let case = Case::shared();
    let log =
        case.deploy(&case.job(1).count(1).update("MinHealthyTime", 3 * SECOND)).never_said("\x1b").stdout;
    assert_eq!(["soaking", "ready", "approved"].map(|state| log.matches(state).count()), [1, 1, 1], "{log}");
}
