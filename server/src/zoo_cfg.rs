//! Loading zoo.cfg on this machine: `zabra-config` parses the file. This module tells that crate about the machine,
//! and opens the key stores that the file names.

use std::path::Path;

use anyhow::Result;
use zabra_config::{Config, Host};
use zabra_replica::Entropy;

use crate::net::Transports;
use crate::process::memory;

/// A configuration whose key stores have been opened.
pub struct Loaded {
    pub config: Config,
    pub transports: Transports,
}

/// Fails on anything in zoo.cfg that would keep a server from starting, including a key store that cannot be used.
pub fn load(path: Option<&Path>, ordinal: Option<u32>) -> Result<Loaded> {
    let host = Host {
        ordinal,
        memory: memory::SystemLimit::find().current(),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        entropy: Entropy(rand::random()),
    };
    let (config, mut findings) = zabra_config::examine(path, host)?;
    let transports = Transports::load(&config, &mut findings);
    findings.log_or_fail()?;
    Ok(Loaded { config, transports })
}
