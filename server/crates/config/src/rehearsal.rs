//! Judges some lines of a zoo.cfg away from the server that is to read them, as the operator does before a restart.

use std::path::Path;

use anyhow::Result;
use zabra_replica::Entropy;

use crate::properties::Properties;
use crate::{Host, unread_keys};

/// Completes the lines to the zoo.cfg of a member of an ensemble, and names no file that would have to be read.
const SURROUNDINGS: &str = "dataDir=data\nclientPort=2181\nzabra.firstId=1\nserver.1=localhost:2888:3888\n";

/// Fails if a server would refuse the lines, and otherwise returns the keys that it would ignore.
///
/// The lines must name no file. `name` is what errors call them.
pub fn rehearse(name: &str, lines: &str) -> Result<Vec<String>> {
    let text = format!("{SURROUNDINGS}{lines}");
    let mut properties = Properties::parse(Path::new(name), &text)?;
    // Nothing depends yet on lines that are still to be applied, so a mistake in them is best mended now.
    properties.refuses_every_bad_value = true;
    // Only the server's own machine can tell whether its directories exist.
    properties.flag("datadir.autocreate");
    let host = Host { ordinal: Some(0), memory: 1 << 30, cores: 1, entropy: Entropy([0; 32]) };
    crate::read(&mut properties, None, text, host);
    let ignored = unread_keys::refuse_or_ignore(&mut properties);
    properties.findings.refuse_blockers();
    properties.findings.first_refusal()?;
    Ok(ignored)
}
