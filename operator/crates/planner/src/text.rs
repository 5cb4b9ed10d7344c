//! Lists and quotations in messages.

use std::fmt::Display;

/// Keeps a message readable in a cluster with 154 observers.
const MAX_LISTED: usize = 5;

/// The most that a condition quotes of a message from Kubernetes or from a server.
const MAX_QUOTE_CHARS: usize = 300;

/// Joins the first few items, and counts the rest.
pub fn listed(items: &[impl Display], separator: &str) -> String {
    let mut parts: Vec<_> = items.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    if items.len() > MAX_LISTED {
        parts.push(format!("and {} more", items.len() - MAX_LISTED));
    }
    parts.join(separator)
}

/// The last line of a message, to follow a clause.
pub fn quote(message: Option<&str>) -> String {
    let line = message.and_then(|message| message.trim_end().lines().last());
    line.map(|line| format!(": {:.MAX_QUOTE_CHARS$}", line.trim_end_matches('.'))).unwrap_or_default()
}
