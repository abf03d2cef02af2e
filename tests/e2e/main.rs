//! The `sluicegate` program against real Nomad and Consul. One binary, so that tests share a cluster.

mod batches;
mod canaries;
mod checks;
mod failures;
mod flags;
mod hooks;
mod job_files;
mod locks;
mod outages;
mod output;
mod overrides;
mod pipelines;
mod policies;
mod records;
mod repeats;
mod reverts;
mod rollouts;
mod secured;
mod services;
mod shapes;
mod status;
mod support;
mod upstream_faults;
mod usage;
