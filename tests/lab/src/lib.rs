//! Throwaway clusters of real Nomad and Consul on loopback, with the means to break them.

mod api;
mod browser;
mod cluster;
mod config;
pub mod install;
mod kube;
mod load;
mod ports;
mod prometheus;
mod proxy;
pub mod relay;
mod sandbox;
mod security;
mod valve;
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
pub use witness::Witness;
