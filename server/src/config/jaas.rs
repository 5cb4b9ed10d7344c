//! A JAAS file, as far as it lists users for DIGEST-MD5. No error quotes it, since it holds passwords.

use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};
use zabra_replica::SaslUsers;

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

/// `None` if the file has no such section, which leaves SASL off.
pub fn users(text: &str, section: &str) -> Result<Option<SaslUsers>> {
    use Token::{Mark, Text};
    let (tokens, mut found) = (tokens(text)?, None);
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let [Text(name), Mark('{'), after @ ..] = rest else { bail!("a section must begin with its name and {{") };
        let end =
            after.windows(2).position(|pair| pair == [Mark('}'), Mark(';')]).context("a section must end with };")?;
        rest = &after[end + 2..];
        let modules = after[..end].split(|token| *token == Mark(';')).filter(|module| !module.is_empty());
        for module in modules.filter(|_| name == section) {
            let [Text(class), Text(_flag), options @ ..] = module else {
                bail!("a module must begin with its class and a flag")
            };
            ensure!(!class.contains("Krb5"), "Zabra does not support Kerberos");
            let users: &mut SaslUsers = found.get_or_insert_default();
            for option in options.chunks(3) {
                let [Text(key), Mark('='), Text(value)] = option else {
                    bail!("an option must have the form name=\"value\"")
                };
                ensure!(!value.contains("${"), "a value refers to a Java property with ${{");
                users.0.extend(key.strip_prefix("user_").map(|user| (user.into(), value.clone())));
            }
        }
    }
    Ok(found)
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    let is_in_word = |next: &char| !next.is_whitespace() && !"{};=\"/".contains(*next);
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        match first {
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().context("a comment has no end")? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            '/' => while chars.next().is_some_and(|next| next != '\n') {},
            '"' | '\'' => {
                tokens.push(Token::Text(quoted(&mut chars, first).context("a quoted value has no end on its line")?))
            }
            '{' | '}' | ';' | '=' => tokens.push(Token::Mark(first)),
            _ if first.is_whitespace() => {}
            _ => tokens.push(Token::Text(
                [first].into_iter().chain(std::iter::from_fn(|| chars.next_if(is_in_word))).collect(),
            )),
        }
    }
    Ok(tokens)
}

fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next().filter(|next| *next != '\n')? {
            next if next == quote => return Some(text),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            next => next,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_section_names_users() {
        let text = "// note\r\nClient { A required user_x=\"no\"; };\r\nServer {\r\n a.DigestLoginModule required /* ; **/\r\n user_app = \"p\\\"; //w\"\r\n user_b=word debug=true;\r\n};";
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
