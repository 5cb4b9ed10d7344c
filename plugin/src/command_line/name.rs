//! The cluster's name as a command's first operand.
//!
//! clap cannot have an optional operand before a required one, as in `get [NAME] PATH`. But a name cannot be taken for
//! a node's path, which starts with a slash. So a first operand that looks like a name becomes `--name` before parsing.

use std::ffi::OsString;

use clap::{Arg, Command};

pub fn parse(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if text.starts_with(|c: char| c.is_ascii_lowercase()) && text.chars().all(is_allowed) {
        Ok(text.into())
    } else {
        Err("a cluster's name has only lower-case letters, digits and hyphens, and starts with a letter")
    }
}

/// `root` must have been built, so that each of its commands knows the global flags.
pub fn operand_to_flag(root: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut command = root;
    let mut index = 1;
    let mut first_operand = None;
    while let Some(argument) = arguments.get(index).map(|argument| argument.to_string_lossy()) {
        if argument == "--" {
            break;
        } else if argument == "--name" || argument.starts_with("--name=") {
            return arguments;
        } else if argument.starts_with('-') && argument != "-" {
            index += usize::from(is_followed_by_value(command, &argument));
        } else if command.has_subcommands() {
            match command.find_subcommand(&*argument) {
                Some(below) if argument != "help" => command = below,
                _ => break,
            }
        } else {
            first_operand = first_operand.or(Some(index));
        }
        index += 1;
    }
    if let Some(index) = first_operand
        && let Ok(name) = parse(&arguments[index].to_string_lossy())
    {
        arguments[index] = format!("--name={name}").into();
    }
    arguments
}

fn is_followed_by_value(command: &Command, flag: &str) -> bool {
    let with_values: Vec<&Arg> = command.get_arguments().filter(|flag| flag.get_action().takes_values()).collect();
    if let Some(long) = flag.strip_prefix("--") {
        return with_values.iter().any(|flag| flag.get_long() == Some(long));
    }
    // In a run of letters such as -pfdata, the first that takes a value takes the rest of the run, if there is any.
    let first = flag.find(|letter| with_values.iter().any(|flag| flag.get_short() == Some(letter)));
    first == Some(flag.len() - 1)
}
