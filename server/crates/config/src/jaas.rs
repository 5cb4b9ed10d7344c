//! Reads the users and passwords for DIGEST-MD5 from a JAAS file. The file holds passwords, so no error quotes it.
//!
//! A file is a list of sections, and a section is a list of login modules with their options:
//!
//! ```text
//! Server {
//!     org.apache.zookeeper.server.auth.DigestLoginModule required
//!     user_app="password";
//! };
//! ```

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};
use zabra_replica::SaslUsers;

use self::Token::{Mark, Text};

#[derive(PartialEq)]
enum Token {
    /// A bare word, or a quoted value without its quotes.
    Text(String),
    /// One of `{`, `}`, `;` and `=`.
    Mark(char),
}

/// The options of all the modules in one section, by name.
pub(crate) type Options = BTreeMap<String, String>;

/// Returns the users of the named section. `None` if the file has no such section, which leaves SASL off.
pub fn users(text: &str, section: &str) -> Result<Option<SaslUsers>> {
    Ok(options(text, section)?.as_ref().map(users_among))
}

pub(crate) fn users_among(options: &Options) -> SaslUsers {
    let users =
        options.iter().filter_map(|(name, password)| Some((name.strip_prefix("user_")?.into(), password.clone())));
    SaslUsers(users.collect())
}

/// Returns `None` if the file has no such section.
pub(crate) fn options(text: &str, section: &str) -> Result<Option<Options>> {
    let tokens = tokenize(text)?;
    let mut options = None;
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let [Text(name), Mark('{'), body @ ..] = rest else { bail!("a section must begin with its name and {{") };
        let end = body.windows(2).position(|pair| pair == [Mark('}'), Mark(';')]);
        let end = end.context("a section must end with };")?;
        if name == section {
            for module in body[..end].split(|token| *token == Mark(';')).filter(|module| !module.is_empty()) {
                add_options_of_module(module, options.get_or_insert_default())?;
            }
        }
        rest = &body[end + 2..];
    }
    Ok(options)
}

fn add_options_of_module(module: &[Token], all: &mut Options) -> Result<()> {
    let [Text(class), Text(_flag), options @ ..] = module else {
        bail!("a module must begin with its class and a flag")
    };
    ensure!(!class.contains("Krb5"), "Zabra does not support Kerberos");
    for option in options.chunks(3) {
        let [Text(key), Mark('='), Text(value)] = option else { bail!("an option must have the form name=\"value\"") };
        ensure!(!value.contains("${"), "a value refers to a Java property with ${{");
        all.insert(key.clone(), value.clone());
    }
    Ok(())
}

fn tokenize(text: &str) -> Result<Vec<Token>> {
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = chars.next() {
        match first {
            '/' => skip_comment(&mut chars)?,
            '"' | '\'' => {
                let value = read_quoted(&mut chars, first).context("a quoted value has no end on its line")?;
                tokens.push(Text(value));
            }
            '{' | '}' | ';' | '=' => tokens.push(Mark(first)),
            _ if first.is_whitespace() => {}
            _ => tokens.push(Text(read_word(&mut chars, first))),
        }
    }
    Ok(tokens)
}

/// Skips what follows a slash: up to `*/` if a star comes next, and otherwise the rest of the line.
fn skip_comment(chars: &mut Peekable<Chars<'_>>) -> Result<()> {
    if chars.next_if_eq(&'*').is_none() {
        while chars.next_if(|next| *next != '\n').is_some() {}
        return Ok(());
    }
    while let Some(next) = chars.next() {
        if next == '*' && chars.next_if_eq(&'/').is_some() {
            return Ok(());
        }
    }
    bail!("a comment has no end")
}

fn read_word(chars: &mut Peekable<Chars<'_>>, first: char) -> String {
    let mut word = String::from(first);
    while let Some(next) = chars.next_if(|next| !next.is_whitespace() && !"{};=\"/".contains(*next)) {
        word.push(next);
    }
    word
}

/// Reads up to the closing `quote`. Returns `None` if the line ends first.
fn read_quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        match chars.next()? {
            '\n' => return None,
            next if next == quote => return Some(text),
            '\\' => match chars.next()? {
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                other => text.push(other),
            },
            next => text.push(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_section_names_users() {
        let text = "// note\r\nClient { A required user_x=\"no\"; };\r\nServer {\r\n \
                    a.DigestLoginModule required /* ; **/\r\n user_app = \"p\\\"; //w\"\r\n \
                    user_b=word debug=true;\r\n};";
        let found = users(text, "Server").unwrap().unwrap().0;
        assert_eq!(found, [("app".into(), "p\"; //w".into()), ("b".into(), "word".into())].into());
        assert!(users(text, "Other").unwrap().is_none() && users("", "Server").unwrap().is_none());
    }

    #[test]
    fn an_error_names_the_cause_and_no_password() {
        for (text, cause) in [
            ("Server { com.sun.security.auth.module.Krb5LoginModule required; };", "Kerberos"),
            ("Server { A required user_a=\"hunter2; };", "no end"),
            ("Server { A required user_a \"hunter2\"; };", "name=\"value\""),
            ("Server { A required user_a=\"hunter2\"; }", "must end with };"),
        ] {
            let message = users(text, "Server").unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
