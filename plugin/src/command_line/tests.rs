use std::path::PathBuf;

use super::*;

fn parse(line: &str) -> Result<Invocation, String> {
    let arguments = ["kubectl-zabra"].into_iter().chain(line.split(' ')).map(Into::into);
    Invocation::parse(arguments.collect()).map_err(|error| error.to_string())
}

fn name_and_rest(line: &str) -> (Option<String>, String) {
    let invocation = parse(line).unwrap();
    (invocation.cluster_name().map(Into::into), invocation.arguments_for_pod().unwrap().join(" "))
}

#[test]
fn the_definition_is_consistent() {
    definition::build().debug_assert();
}

#[test]
fn the_name_is_found_wherever_the_flags_stand() {
    for (line, rest) in [
        ("get demo /a", "get -- /a"),
        ("-n apps get demo /a", "get -- /a"),
        ("get -n apps demo /a --raw", "get --raw -- /a"),
        ("get -napps --context lab demo --pod demo-1 /a", "get -- /a"),
        ("--kubeconfig config acl -n get get demo /a", "acl get -- /a"),
        ("get /a --name demo", "get -- /a"),
        ("create -pf data demo /a", "create --file=data --parents -- /a"),
        ("set demo /a other", "set -- /a other"),
        ("set demo /a -5", "set -- /a -5"),
        ("set demo /a -- --name", "set -- /a --name"),
        ("create demo /a --acl ip:1.2.3.4:r --acl auth::a", "create --acl=ip:1.2.3.4:r --acl=auth::a -- /a"),
        ("watch demo -n apps /a --count 2", "watch --count=2 -- /a"),
        ("backup today --name=demo", "backup -- today"),
        ("rebuild demo --timeout 1m --json --after-zxid 0x5", "rebuild --after-zxid=0x5"),
    ] {
        assert_eq!(name_and_rest(line), (Some("demo".into()), rest.into()), "{line}");
    }
}

#[test]
fn only_a_harmless_command_may_leave_the_name_out() {
    for line in ["status", "ls", "get /demo", "quota list", "backup demo.snapshot", "backup ./demo", "backup -"] {
        assert_eq!(name_and_rest(line).0, None, "{line}");
    }
    for line in ["restart", "restore demo.snapshot", "rebuild", "delete /a", "set /a demo", "quota delete /a"] {
        assert!(parse(line).err().unwrap().contains("needs the cluster's NAME"), "{line}");
    }
}

#[test]
fn flags_that_would_reach_another_server_are_refused() {
    for line in ["ls --server a:1", "top --admin a:1", "backup --token-file t", "rebuild demo --offline"] {
        assert!(parse(line).err().unwrap().contains("does not apply"), "{line}");
    }
}

#[test]
fn every_command_of_the_server_is_offered_and_can_be_run_here() {
    let plugin = definition::build();
    for command in definition::of_the_server(&[]).get_subcommands() {
        assert!(plugin.find_subcommand(command.get_name()).is_some(), "{}", command.get_name());
    }
    let tool = parse("set demo /a --file data -n apps").unwrap().tool(&[("server", "127.0.0.1:1".into())]);
    assert!(matches!(tool, Ok(Tool::Set(_))));
}

/// clap checks an id and its type only when the value is read, so a field that the server renames must fail here.
#[test]
fn the_servers_flags_have_the_ids_and_types_that_the_commands_read() {
    let restore = parse("restore demo a.snapshot --accept-data-loss --after-zxid 7").unwrap();
    assert_eq!(restore.value("file"), Some(&PathBuf::from("a.snapshot")));
    assert_eq!(restore.value("after_zxid"), Some(&zabra_wire::Zxid(7)));
    assert!(restore.is_set("accept_data_loss"));
    assert!(parse("backup --offline").unwrap().is_set("offline"));
    assert!(parse("inspect ./a").unwrap().value::<PathBuf>("path").is_some());
    assert_eq!(parse("handover --to demo-1").unwrap().text("to"), Some("demo-1"));
    assert_eq!(parse("ls --sasl app").unwrap().text("sasl"), Some("app"));
    assert!(parse("ls").unwrap().opens_session() && !parse("top").unwrap().opens_session());
}
