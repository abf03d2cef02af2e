//! Starts a cluster's processes and outlives its owner just long enough to remove them.
//!
//! Usage: `keeper FOLDER`. Each line of stdin is a log file and a command, separated by tabs, and is
//! answered with the process ID. When stdin closes, however the owner ended, every descendant is killed
//! and the folder is removed.

use std::{
    env,
    ffi::{c_int, c_ulong},
    fs::{self, File},
    io::{self, Write},
    process::{self, Command, Stdio},
    ptr,
};

const PR_SET_CHILD_SUBREAPER: c_int = 36;
const SIGKILL: c_int = 9;

// Declared here because this program is compiled without dependencies.
unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
}

fn main() -> io::Result<()> {
    let folder = env::args().nth(1).ok_or_else(|| io::Error::other("usage: keeper FOLDER"))?;
    // Nomad detaches its tasks. As a subreaper we inherit them when it dies.
    // SAFETY: this option takes one integer and touches no memory.
    if unsafe { prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong) } != 0 {
        return Err(io::Error::last_os_error());
    }
    for line in io::stdin().lines().map_while(Result::ok) {
        let answer = start(&line).map_or_else(|error| error.to_string(), |pid| pid.to_string());
        // An owner that is gone cannot read the answer, and closes stdin next.
        let _ = writeln!(io::stdout(), "{answer}");
    }
    end_descendants()?;
    fs::remove_dir_all(folder)
}

fn start(line: &str) -> io::Result<u32> {
    let [log, program, arguments @ ..] = &line.split('\t').collect::<Vec<&str>>()[..] else {
        return Err(io::Error::other("expected a log file and a command"));
    };
    let log = File::options().create(true).append(true).open(log)?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    Ok(command.spawn()?.id())
}

/// Kills one generation at a time: the children of each become ours. Only we can reap our children,
/// so none of these IDs can have passed to another process.
fn end_descendants() -> io::Result<()> {
    loop {
        let children = children()?;
        if children.is_empty() {
            return Ok(());
        }
        for child in children {
            kill(child, SIGKILL);
            // SAFETY: a null status pointer is allowed.
            unsafe { waitpid(child, ptr::null_mut(), 0) };
        }
    }
}

fn children() -> io::Result<Vec<c_int>> {
    let own = process::id().to_string();
    let child = |entry: fs::DirEntry| -> Option<c_int> {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        entry.file_name().to_str()?.parse().ok().filter(|_| parent == own)
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(child).collect())
}
