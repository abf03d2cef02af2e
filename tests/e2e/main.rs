//! The `sluicegate` program against real Nomad and Consul. One binary, so that tests share a cluster.

mod api;
mod audit;
mod audit_nodes;
mod batches;
mod canaries;
mod checks;
mod failures;
mod flags;
mod hooks;
mod job_files;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod locks;
mod notifications;
mod outages;
mod output;
mod overrides;
mod page;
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
mod supervisor;
mod support;
mod system_jobs;
mod takeover;
mod upstream_faults;
mod usage;
