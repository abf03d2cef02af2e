//! The `sluicegate` program against real Nomad and Consul. One binary, so that tests share a cluster.

mod batches;
mod canaries;
mod checks;
mod failures;
mod job_files;
mod outages;
mod output;
mod pipelines;
mod repeats;
mod reverts;
mod rollouts;
mod secured;
mod services;
mod shapes;
mod support;
mod upstream_faults;
mod usage;
