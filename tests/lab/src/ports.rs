//! Blocks of free loopback ports that labs in other processes will not take.

use std::{net::TcpListener, ops::Range};

use anyhow::{Context, Result};

use crate::config::ADVERTISED;

/// Below the kernel's ephemeral range, so no outgoing connection takes a port before its server does.
const RANGE: Range<u16> = 10_000..20_000;
const BLOCK: u16 = 200;
const FOR_AGENTS: u16 = 10;
const WIDE_RANGE: Range<u16> = 20_000..32_000;
const WIDE_BLOCK: u16 = 4000;

/// A block of ports. Listening on its first port is what claims it.
pub(crate) struct Ports {
    _claim: TcpListener,
    first: u16,
    size: u16,
}

impl Ports {
    pub fn claim() -> Result<Self> {
        Self::claim_within(RANGE, BLOCK)
    }

    /// Claims a wide block, or one of the usual size if other labs have taken all the wide ones.
    pub fn claim_wide() -> Result<Self> {
        Self::claim_within(WIDE_RANGE, WIDE_BLOCK).or_else(|_| Self::claim())
    }

    fn claim_within(range: Range<u16>, size: u16) -> Result<Self> {
        let bind = |port: u16| TcpListener::bind(("127.0.0.1", port)).ok();
        let claim = |first: u16| {
            let claim = bind(first)?;
            // A lab's valve frees its port on the other address a moment after the lab has gone.
            let is_free = (first + 1..first + size)
                .all(|port| bind(port).is_some() && TcpListener::bind((ADVERTISED, port)).is_ok());
            is_free.then_some(Self { _claim: claim, first, size })
        };
        range.step_by(size.into()).find_map(claim).context("no block of loopback ports is free")
    }

    pub fn consul_http(&self) -> u16 {
        self.first + 1
    }

    pub fn consul_rpc(&self) -> u16 {
        self.first + 2
    }

    pub fn consul_gossip(&self) -> u16 {
        self.first + 3
    }

    pub fn nomad_http(&self) -> u16 {
        self.first + 4
    }

    pub fn nomad_rpc(&self) -> u16 {
        self.first + 5
    }

    pub fn nomad_gossip(&self) -> u16 {
        self.first + 6
    }

    pub fn consul_https(&self) -> u16 {
        self.first + 7
    }

    pub fn consul_wan(&self) -> u16 {
        self.first + 8
    }

    /// Two ports for etcd and one for the API server. The block must be one that no Nomad or Consul uses.
    pub fn kubernetes(&self) -> [u16; 3] {
        [self.first + 1, self.first + 2, self.first + 3]
    }

    /// The port of a proxy, which must have a block of its own.
    pub fn proxy(&self) -> u16 {
        self.first + 1
    }

    pub fn for_tasks(&self) -> Range<u16> {
        self.first + FOR_AGENTS..self.first + self.size
    }
}
