//! Kubernetes: a pod with our readiness gate is not ready until we say so, and its controller waits for that.

mod change;
mod client;
mod disruption;
mod fleet;
mod inventory;
mod kind;
mod mirror;
mod observer;
mod ownership;
mod pod;
mod revert;
mod state;
mod stored;
mod target;
mod verdict;
mod workload;

pub use client::Kubernetes;

const GATE: &str = "sluicegate/in-catalog";
const PLATFORM: &str = "k8s";
