use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::{Case, Job, Relay, Request, Running, eventually};

/// Where a command is stopped: at the first request to Nomad that this is true of.
pub enum Trap {
    /// Nomad never gets the request.
    Before(fn(&Request) -> bool),
    /// Nomad carries it out, and the command never learns of that.
    After(fn(&Request) -> bool),
}

impl Case {
    /// Runs the job as far as the trap. From there on Nomad does not answer it, so it gets no further.
    #[track_caller]
    pub fn run_into(&self, trap: Trap, job: &Job, flags: &[&str]) -> Running {
        let (nomad, has_sprung) = (self.lab.nomad.address.clone(), Arc::new(AtomicBool::new(false)));
        let sprung = has_sprung.clone();
        let relay = Relay::start(move |request| {
            match trap {
                _ if sprung.load(SeqCst) => {}
                Trap::Before(is_it) if is_it(request) => {}
                Trap::After(is_it) if is_it(request) => drop(request.forward(&nomad)),
                _ => return request.forward(&nomad),
            }
            sprung.store(true, SeqCst);
            None
        });
        let mut run = self.run(job).args(flags).env("NOMAD_ADDR", &relay.unwrap().address).start();
        eventually("the trap", || has_sprung.load(SeqCst) || !run.is_running());
        assert!(has_sprung.load(SeqCst), "it ended before the trap");
        run
    }
}

pub fn is_submission(request: &Request) -> bool {
    request.method == "PUT" && request.target.split('?').next() == Some("/v1/jobs")
}

pub fn is_hand_back(request: &Request) -> bool {
    is_submission(request) && !request.body_has("manual")
}

pub fn is_approval(request: &Request) -> bool {
    request.body_has("\"HealthyAllocationIDs\"")
}
