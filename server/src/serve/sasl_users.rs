//! Keeping the SASL users in step with the JAAS file.

use anyhow::{Result, bail};
use tracing::info;
use zabra_config::JaasFile;
use zabra_replica::SharedSaslUsers;

use crate::process::reload;

/// Watches the file for as long as the server runs. A file that cannot be used changes nothing.
pub async fn reload_on_change(file: JaasFile, in_force: SharedSaslUsers) {
    reload::periodically("SASL users", move || reload(&file, &in_force)).await;
}

fn reload(file: &JaasFile, in_force: &SharedSaslUsers) -> Result<()> {
    let current = in_force.current();
    match file.read_users()? {
        Some(users) if current.as_deref() != Some(&users) => {
            let count = users.0.len();
            in_force.replace(users);
            info!(file = %file.path.display(), users = count, "new logins use the changed SASL users");
        }
        // A file that is being rewritten is empty for a moment, and that must not turn SASL off.
        None if current.is_some() => bail!("{} has no section {}", file.path.display(), file.section),
        Some(_) | None => {}
    }
    Ok(())
}
