//! Finding the `-D` options of an Apache server.
//!
//! A running server's process has exactly the options in force. Without one, the options are taken from where
//! `zkServer.sh` takes them. Its scripts are read as text, and never run.

use std::collections::BTreeMap;
use std::path::Path;

use zabra_config::{Findings, JavaOption, JavaOptions, read_text};

use super::apache_process::ApacheProcess;

/// In the order in which `zkServer.sh` puts them on the command line.
const VARIABLES: [&str; 2] = ["SERVER_JVMFLAGS", "JVMFLAGS"];
/// In the order in which `zkServer.sh` runs them. They lie beside zoo.cfg.
const SCRIPTS: [&str; 2] = ["zookeeper-env.sh", "java.env"];

#[derive(Default)]
pub struct Found {
    pub options: JavaOptions,
    /// The places that have been read.
    pub origins: Vec<String>,
}

/// Whether the words have been through a shell.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Words {
    Final,
    OfScript,
}

/// A shell variable's value, and where it was last assigned.
struct Variable {
    value: String,
    origin: String,
    words: Words,
}

/// `given` are the values of `--java-options`.
pub fn find(zoo_cfg: &Path, apache: Option<&ApacheProcess>, given: &[String], findings: &mut Findings) -> Found {
    let mut found = Found::default();
    if let Some(apache) = apache {
        found.options.are_complete = true;
        found.add(&apache.name(), &apache.arguments, Words::Final, findings);
    } else {
        let mut variables = read_variables(zoo_cfg.parent().unwrap_or(zoo_cfg), findings);
        for variable in VARIABLES.into_iter().filter_map(|name| variables.remove(name)) {
            let words = variable.value.split_whitespace().map(String::from).collect::<Vec<_>>();
            found.add(&variable.origin, &words, variable.words, findings);
        }
    }
    for text in given {
        found.add("--java-options", &split_words(text), Words::Final, findings);
    }
    if found.origins.is_empty() {
        findings.warn(
            "Apache's Java options are unknown, and Zabra needs those that matter in zoo.cfg. Run this check beside \
             the running Apache server, or pass --java-options",
        );
    }
    found
}

/// Splits at blanks that are not in quotes.
pub fn split_words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(String::from).collect())
}

impl Found {
    fn add(&mut self, origin: &str, words: &[String], kind: Words, findings: &mut Findings) {
        if !self.origins.iter().any(|known| known == origin) {
            self.origins.push(origin.into());
        }
        let needs_shell = |text: &str| kind == Words::OfScript && text.contains(['$', '`']);
        for word in words {
            if let Some(option) = word.strip_prefix("-D") {
                let (name, value) = option.split_once('=').unwrap_or((option, ""));
                if name == "com.sun.management.jmxremote.port" {
                    findings.warn(format!("{origin}: -D{name}: Zabra has no JMX. Monitor it by /metrics or mntr"));
                }
                let value = (!needs_shell(value)).then(|| value.to_owned());
                self.options.options.push(JavaOption { origin: origin.into(), name: name.into(), value });
            } else if word.starts_with("-javaagent:") {
                findings.warn(format!("{origin}: -javaagent: Zabra runs no Java, so what the agent does is lost"));
            } else if word.starts_with('@') || (word.starts_with(['$', '`']) && needs_shell(word)) {
                self.options.are_complete = false;
                let cause = "some options come from a file, a variable or a command that is not read here";
                findings.warn(format!("{origin}: {cause}. Pass them with --java-options"));
            }
        }
    }
}

/// The variables as the environment has them, and as the scripts in `directory` would leave them.
fn read_variables(directory: &Path, findings: &mut Findings) -> BTreeMap<String, Variable> {
    let mut variables = BTreeMap::new();
    let directory_text = std::path::absolute(directory.join(".")).unwrap_or_default().display().to_string();
    let from_environment = VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    for (name, value) in from_environment.chain([("ZOOCFGDIR", directory_text.trim_end_matches('/').into())]) {
        variables.insert(name.into(), Variable { value, origin: name.into(), words: Words::Final });
    }
    for path in SCRIPTS.map(|name| directory.join(name)).into_iter().filter(|path| path.exists()) {
        let origin = path.display().to_string();
        match read_text(&path) {
            Ok(script) => {
                if follow_assignments(&script, &origin, &mut variables).is_none() {
                    findings.warn(format!("{origin}: has an open quote. Pass its options with --java-options"));
                }
            }
            Err(cause) => findings.warn(format!("{cause:#}. Pass its options with --java-options")),
        }
    }
    variables
}

/// Applies each `NAME=VALUE` of a script, whatever condition it is under. What is not known stays as `$NAME`.
///
/// Returns `None` if the script cannot be split into words.
fn follow_assignments(script: &str, origin: &str, variables: &mut BTreeMap<String, Variable>) -> Option<()> {
    for word in shlex::split(&script.replace("\r\n", "\n"))? {
        let Some((name, value)) = word.trim_end_matches(';').split_once('=') else { continue };
        let (name, value) = match name.strip_suffix('+') {
            Some(name) => (name, format!("${{{name}}}{value}")),
            None => (name, value.to_owned()),
        };
        let value_of = |name: &str| match variables.get(name) {
            Some(variable) => Some(variable.value.clone()),
            None => VARIABLES.contains(&name).then(String::new),
        };
        let value = shellexpand::env_with_context_no_errors(&value, value_of).into_owned();
        variables.insert(name.into(), Variable { value, origin: origin.into(), words: Words::OfScript });
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_followed_through_its_variables_and_comments() {
        let script = "#!/bin/sh\r\n# Don't use JVMFLAGS=-Dold=1\nTLS='-Da=1'; CLIENT_JVMFLAGS=-Dclient=1\n\
                      export JVMFLAGS=\"$JVMFLAGS ${TLS} \\\n  -Db=${PORT:-2} -Dc=$SECRET\"\nJVMFLAGS+=\" -Dd=4\"\n";
        let mut variables = BTreeMap::new();
        follow_assignments(script, "java.env", &mut variables).unwrap();
        let words: Vec<&str> = variables["JVMFLAGS"].value.split_whitespace().collect();
        assert_eq!(words, ["-Da=1", "-Db=2", "-Dc=$SECRET", "-Dd=4"]);
    }

    #[test]
    fn only_a_script_has_values_that_need_a_shell() {
        let value = |kind| {
            let mut found = Found::default();
            found.add("here", &["-Dpassword=a$b=c".into()], kind, &mut Findings::default());
            found.options.options.remove(0).value
        };
        assert_eq!((value(Words::Final), value(Words::OfScript)), (Some("a$b=c".into()), None));
    }
}
