//! An audit event as text: Apache's `key=value` fields, with a tab between them.
//!
//! Clients choose their paths and their user names, and a refused request may hold any character at all. So every
//! value is escaped, and no value can end its field or its line.

use zabra_tree::auth::{DIGEST, IP, SASL, X509};
use zabra_wire::{AclEntry, Identity, Perms};

use super::{AuditEvent, AuditResult};
use crate::auth::user_name;

impl AuditEvent {
    /// `server_user` is named for what the server does of its own accord. The text has no line end.
    pub fn to_line(&self, server_user: &str) -> String {
        let identities = self.client.as_deref().unwrap_or_default();
        let address = identities.iter().find(|identity| identity.scheme == IP);
        let user = if self.client.is_some() { users(identities) } else { Some(escape(server_user)) };
        let result = match self.result {
            AuditResult::Success => "success",
            AuditResult::Failure => "failure",
            AuditResult::Invoked => "invoked",
        };
        let fields = [
            ("session", self.session.map(|session| session.to_string())),
            ("user", user),
            ("ip", address.map(|address| escape(&address.id))),
            ("operation", Some(self.operation.into())),
            ("znode", self.znode.as_deref().map(escape)),
            ("znode_type", self.znode_type.map(String::from)),
            ("acl", self.acl.as_deref().map(escape)),
            ("result", Some(result.into())),
        ];
        let present = fields.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
        present.collect::<Vec<_>>().join("\t")
    }
}

/// The client's names, with a comma between them. `None` if it has none.
fn users(identities: &[Identity]) -> Option<String> {
    let mut names = Vec::new();
    for identity in identities {
        let name = escape(user_name(identity));
        if name.trim().is_empty() {
            continue;
        }
        // The commas of a certificate's subject are its issuer's. Any other comma could pass one name off as two.
        names.push(if identity.scheme == X509 { name } else { name.replace(',', "\\,") });
    }
    (!names.is_empty()).then(|| names.join(","))
}

fn escape(text: &str) -> String {
    // Some readers of logs also end a line at Unicode's separators of lines and of paragraphs.
    const SEPARATORS: [char; 2] = ['\u{2028}', '\u{2029}'];
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character == '\\' || character.is_control() || SEPARATORS.contains(&character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Each entry is `scheme:id:rights`. As in Apache, nothing stands between the entries.
pub(super) fn describe_acl(acl: &[AclEntry]) -> String {
    const RIGHTS: [(char, Perms); 5] =
        [('c', Perms::CREATE), ('d', Perms::DELETE), ('r', Perms::READ), ('w', Perms::WRITE), ('a', Perms::ADMIN)];
    let mut text = String::new();
    for AclEntry { perms, identity } in acl {
        text += &format!("{}:{}:", identity.scheme, without_secret(identity));
        text.extend(RIGHTS.iter().filter(|(_, right)| perms.intersects(*right)).map(|(letter, _)| letter));
    }
    text
}

/// An `x` takes the place of a hash, as in the reply to a getACL without the right to administer.
///
/// People also write `auth:user:password`, and misspell `digest`. So what follows a colon is shown only in the schemes
/// that are known to hold no secret.
fn without_secret(identity: &Identity) -> String {
    match identity.id.split_once(':') {
        Some((user, _)) if ![IP, SASL, X509].contains(&&*identity.scheme) => format!("{user}:x"),
        None if identity.scheme == DIGEST => "x".into(),
        _ => identity.id.to_string(),
    }
}
