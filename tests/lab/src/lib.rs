//! Throwaway clusters of real Nomad and Consul on loopback, with the means to break them.
//!
//! A cluster is a Consul server and one to three workers, each a Consul agent behind a valve and a Nomad client. They run
//! unprivileged, and a keeper process ends them once the test process is gone. Programs that are not on PATH are installed into
//! `.lab/`: from conda-forge if micromamba, mamba or conda is there, else Nomad and Consul from HashiCorp's releases, which
//! has been tried only against a local server. A test that lacks its program prints `DID NOT RUN`.
//!
//! A Docker Engine and a kubelet need root. `cargo test-nodes` runs their tests through `tests/lab/contain`, in namespaces that
//! have no network. So it first runs each binary's test `the_programs_are_installed` outside, which must install all that the
//! others need. See [`contained`] and [`Node`].
//!
//! | Variable | Effect |
//! |---|---|
//! | `LAB_NOMAD` | Another version of Nomad |
//! | `LAB_PATIENCE` | The seconds for which a test waits, in place of 150 |
//! | `LAB_REQUIRE_ALL` | A test that lacks its program or its namespaces fails |
//! | `SLUICEGATE_UNDER_TEST` | An installed program to test |

mod api;
mod browser;
mod cluster;
mod config;
pub mod contained;
mod image;
pub mod install;
mod jobs;
mod kube;
mod load;
mod node;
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
pub use image::Image;
pub use kube::Kube;
pub use load::{Load, Requests};
pub use node::Node;
pub use prometheus::{Prometheus, Traffic};
pub use proxy::Traefik;
pub use sandbox::Process;
pub use security::Security;
pub use valve::Valve;
pub use vault::Vault;
pub use witness::Witness;
