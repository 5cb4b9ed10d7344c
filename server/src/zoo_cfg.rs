//! Loading zoo.cfg on this machine: `zabra-config` parses the file. This module tells that crate about the machine,
//! and opens the key stores that the file names.

use std::path::Path;

use anyhow::Result;
use zabra_config::{Config, Findings, Host};
use zabra_replica::Entropy;

use crate::net::Transports;
use crate::process::memory;

/// A configuration whose key stores have been opened.
pub struct Loaded {
    pub config: Config,
    pub transports: Transports,
}

/// Fails on anything in zoo.cfg that would keep a server from starting, including a key store that cannot be used.
/// Logs the other findings.
pub fn load(path: Option<&Path>, ordinal: Option<u32>) -> Result<Loaded> {
    let (loaded, findings) = examine(path, ordinal)?;
    findings.log_or_fail()?;
    Ok(loaded)
}

/// Like [`load`], but logs nothing. It is for the commands that only want to find their server.
pub fn load_quietly(path: Option<&Path>, ordinal: Option<u32>) -> Result<Loaded> {
    let (loaded, findings) = examine(path, ordinal)?;
    findings.first_refusal()?;
    Ok(loaded)
}

fn examine(path: Option<&Path>, ordinal: Option<u32>) -> Result<(Loaded, Findings)> {
    let (config, mut findings) = zabra_config::examine(path, this_host(ordinal))?;
    let transports = Transports::load(&config, &mut findings);
    Ok((Loaded { config, transports }, findings))
}

pub fn this_host(ordinal: Option<u32>) -> Host {
    Host {
        ordinal,
        memory: memory::SystemLimit::find().current(),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        entropy: Entropy(rand::random()),
    }
}
