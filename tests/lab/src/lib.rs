//! Throwaway clusters of real Nomad and Consul on loopback, with the means to break them.
//!
//! A cluster is a Consul server and one to three workers, each a Consul agent behind a valve and a Nomad client. They run
//! unprivileged, and a keeper process ends them once the test process is gone. Programs that are not on PATH are installed into
//! `.lab/`: from conda-forge if micromamba, mamba or conda is there, else Nomad and Consul from HashiCorp's releases, which
//! has been tried only against a local server. A test that lacks its program prints `DID NOT RUN`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `LAB_NOMAD` | Another version of Nomad |
//! | `LAB_PATIENCE` | The seconds for which a test waits, in place of 150 |
//! | `LAB_REQUIRE_ALL` | A test that lacks its program fails |
//! | `SLUICEGATE_UNDER_TEST` | An installed program to test |

mod api;
mod browser;
mod cluster;
mod config;
pub mod contained;
pub mod install;
mod jobs;
mod kube;
mod load;
mod ports;
mod prometheus;
mod proxy;
pub mod relay;
mod sandbox;
mod security;
mod valve;
mod vault;
mod witness;

pub use api::{Api, until};
pub use browser::Browser;
pub use cluster::{Lab, Worker};
pub use kube::Kube;
pub use load::{Load, Requests};
pub use prometheus::{Prometheus, Traffic};
pub use proxy::Traefik;
pub use sandbox::Process;
pub use security::Security;
pub use valve::Valve;
pub use vault::Vault;
pub use witness::Witness;
