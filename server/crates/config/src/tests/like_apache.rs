//! Files on which Apache starts mean the same here, or are refused as unsafe or ambiguous.
//!
//! The expected values are those of Apache's parser, which `e2e/servers/test_zoo_cfg.py` runs.

use zabra_replica::SnapshotPolicy;

use super::*;

/// The configuration of a member with these further lines, which must be accepted with exactly these warnings.
#[track_caller]
fn accepted(lines: &str, warnings: &[&str]) -> Config {
    accepted_file(format!("{ENSEMBLE}{lines}"), warnings)
}

#[track_caller]
fn accepted_file(text: impl AsRef<[u8]>, warnings: &[&str]) -> Config {
    let Examined { config, findings, .. } = examine_text(text, None);
    assert_found(&findings, Severity::Refusal, &[]);
    assert_found(&findings, Severity::Warning, warnings);
    config
}

#[track_caller]
fn assert_refused(text: &str, refusals: &[&str]) {
    assert_found(&examine_text(text, None).findings, Severity::Refusal, refusals);
}

#[test]
fn a_system_property_is_hexadecimal_or_octal_and_a_key_of_the_file_is_decimal() {
    let limits = |lines, warnings| {
        let ConnectionLimits { per_address, total } = accepted(lines, warnings).connection_limits;
        [per_address, total].map(|limit| limit.map_or(0, usize::from))
    };
    assert_eq!(limits("maxClientCnxns=010\nmaxCnxns=010", &["maxCnxns: \"010\" is 8"]), [10, 8]);
    assert_eq!(limits("maxClientCnxns=+7\nmaxCnxns=#1f", &[]), [7, 31]);
    assert_eq!(limits("maxClientCnxns=-1\nmaxCnxns=-1", &[]), [0, 0]);
    assert_eq!(accepted("admin.serverPort=0X1F91", &[]).admin.address.unwrap().port, 8081);
    assert_refused("clientPort=1\nmaxClientCnxns=0x10", &["maxClientCnxns"]);
}

#[test]
fn a_bad_number_in_a_system_property_gives_the_default() {
    for value in ["4M", "4294967296", "0", "-1", "09999999", "4194304 # 4 MiB"] {
        let config = accepted(&format!("jute.maxbuffer={value}"), &["so the default applies"]);
        assert_eq!(config.replica.max_request, 0xf_ffff, "{value}");
    }
    let config = accepted("admin.serverPort=09090\nznode.container.checkIntervalMs=0", &["octal", "checkIntervalMs"]);
    assert_eq!((config.admin.address.unwrap().port, config.replica.features.reap_interval.as_secs()), (8080, 60));
}

#[test]
fn low_counts_are_raised() {
    let config = accepted("snapCount=-5\nautopurge.snapRetainCount=-1\njute.maxbuffer.extrasize=-1", &[]);
    assert!(matches!(config.replica.snapshots, SnapshotPolicy::Count(2)));
    assert_eq!((config.retained_snapshots, config.replica.txn_extra), (3, Some(1024)));
}

#[test]
fn any_request_limit_is_taken_and_a_transaction_still_fits_its_length_field() {
    let limits = |value: i32| {
        let settings = accepted(&format!("jute.maxbuffer={value}"), &["unsafe with 1024 MiB of memory"]).replica;
        (settings.max_request, settings.max_request + settings.txn_extra.unwrap())
    };
    assert_eq!(limits(1 << 29), (1 << 29, 1 << 30));
    assert_eq!(limits(1 << 30), (1 << 30, 2047 << 20));
    assert_eq!(limits(i32::MAX), ((2047 << 20) - 1024, 2047 << 20));
}

#[test]
fn a_switch_in_a_system_property_is_off_unless_it_is_true() {
    let rules = accepted("extendedTypesEnabled=yes\nenforceQuota=TRUE", &["counts as false"]).replica.features.rules;
    assert_eq!((rules.ttl, rules.enforce_quota), (false, true));
    assert!(
        accepted("sessionRequireClientSASLAuth=no\nquorum.auth.enableSasl=no", &[])
            .replica
            .access
            .required_schemes
            .is_empty()
    );
    assert_eq!(accepted("db.autocreate=", &["counts as false"]).replica.zab.bootstrap, Bootstrap::OnCall);
}

#[test]
fn any_form_of_false_turns_the_http_port_off() {
    for value in ["False", "no"] {
        assert!(accepted(&format!("admin.enableServer={value}"), &["counts as false"]).admin.address.is_none());
    }
    assert!(accepted("admin.enableServer=", &["counts as true"]).admin.address.is_some());
    assert!(accepted("admin.enableServer=false", &[]).admin.address.is_none());
}

#[test]
fn what_is_unsafe_or_ambiguous_is_refused_as_such() {
    for (line, expected) in [
        ("enforce.auth.enabled=yes", "ambiguous"),
        ("sessionRequireClientSASLAuth=true # on", "ambiguous"),
        ("syncLimit=-1", "unsafe"),
        ("minSessionTimeout=-5\nmaxSessionTimeout=0", "unsafe"),
        ("oraclePath=/oracle", "unsafe"),
    ] {
        assert_refused(&format!("{ENSEMBLE}{line}"), &[expected]);
    }
    assert_refused("", &["ambiguous: a standalone server would serve nobody"]);
}

#[test]
fn times_have_apaches_range() {
    let bounds = |lines, warnings| accepted(lines, warnings).replica.session_bounds;
    assert_eq!(bounds("tickTime=1", &["very short"]), SessionBounds { min_ms: 2, max_ms: 20 });
    assert_eq!(bounds("tickTime=86400000", &[]), SessionBounds { min_ms: 172_800_000, max_ms: 1_728_000_000 });
    assert_eq!(bounds("tickTime=2147483647\ninitLimit=2147483647", &[]).max_ms, i32::MAX);
    assert_eq!(bounds("minSessionTimeout=0", &[]), SessionBounds { min_ms: 1, max_ms: 60000 });
    assert_eq!(accepted_file("clientPort=1\ninitLimit=0\nsyncLimit=-1", &[]).replica.zab.sync_limit.as_secs(), 15);
}

#[test]
fn the_client_port_is_where_apache_opens_it() {
    let plain = |text: &str, warnings| accepted_file(text, warnings).client_ports.plain.map(|port| port.to_string());
    assert_eq!(plain("clientPort=0", &["any free port"]).unwrap(), "0.0.0.0:0");
    assert_eq!(plain("clientPort=1\nsecureClientPort=0", &["leaves the port closed"]).unwrap(), "0.0.0.0:1");
    assert_eq!(plain("clientPort=1\nclientPortAddress=", &["loopback"]).unwrap(), "127.0.0.1:1");
    let members = "server.1=a:1:2\nserver.2=b:1:2";
    assert_eq!(plain(members, &["serves no clients"]), None);
    assert_eq!(plain(&format!("{members};b:3\nclientPort=3\nclientPortAddress=0.0.0.0"), &[]).unwrap(), "b:3");
    assert_eq!(plain(&format!("{members};b:3\nclientPort=0"), &[]).unwrap(), "b:3");
}

#[test]
fn tls_that_apache_never_starts_needs_no_stores() {
    assert!(accepted_file("clientPort=1\nsslQuorum=true", &[]).peer_tls.is_none());
    assert!(accepted("client.portUnification=true", &["offers no TLS"]).client_ports.tls.is_none());
}

#[test]
fn a_prefixed_key_is_obeyed_with_a_warning_unless_apache_obeys_another_or_it_is_risky() {
    let total = |lines, warnings| accepted(lines, warnings).connection_limits.total.map_or(0, usize::from);
    assert_eq!(total("zookeeper.maxCnxns=5", &["zookeeper.maxCnxns: Zabra obeys it and Apache does not"]), 5);
    assert_eq!(total("maxCnxns=7\nzookeeper.maxCnxns=5", &["is ignored, as in Apache"]), 7);
    accepted("zookeeper.skipACL=yes", &["zookeeper.skipACL: is ignored, as in Apache"]);
    accepted("zookeeper.tickTime=2s", &["Apache does not", "the default applies"]);
    accepted("zookeeper.server.principal=zookeeper/a", &[]);
}

#[test]
fn the_last_of_two_lines_counts() {
    assert_eq!(accepted("tickTime=100\ntickTime=200", &["the last counts"]).replica.zab.tick.as_millis(), 200);
    accepted("tickTime=100\ntickTime=100", &[]);
}

#[test]
fn latin_1_is_read_as_by_apache_and_what_apache_would_garble_is_pointed_out() {
    let latin1 = accepted_file(b"# caf\xe9 C:\\users\nclientPort=1\ndataLogDir=/caf\xe9/\\\xe9", &[]);
    assert_eq!(latin1.log_dir, Path::new("/caf\u{e9}/\u{e9}"));
    let utf8 = accepted_file("clientPort=1\ndataLogDir=/caf\u{e9}", &["Apache as Latin-1"]);
    assert_eq!(utf8.log_dir, Path::new("/caf\u{e9}"));
    accepted("\u{a0}tickTime=100", &["tickTime: Zabra obeys it and Apache does not"]);
}

#[test]
fn a_directory_that_apache_has_made_under_a_garbled_name_is_ambiguous() {
    let temp = TempDir::new().unwrap();
    fs::create_dir(temp.path().join("caf\u{c3}\u{a9}")).unwrap();
    let text = format!("clientPort=1\ndataLogDir={}/caf\u{e9}", temp.path().display());
    assert_refused(&text, &[r"/caf\u00c3\u00a9"]);
}

#[test]
fn an_ignored_key_that_someone_would_miss_gets_a_warning() {
    for (line, expected) in [
        ("leaderServes=no", "the leader serves clients too"),
        ("observerMasterPort=2191", "only the leader feeds observers"),
        ("maxclientcnxns=0", "Is it a slip for maxClientCnxns?"),
        ("Server.4=d:1:2", "Is it a slip for server.4?"),
        ("extendedTypeEnabled=true", "Is it a slip for extendedTypesEnabled?"),
        ("ssl.keystore.location=/a.jks", "Is it a slip for ssl.keyStore.location?"),
        ("ssl.keyStore.location=/a.jks\nssl.keyStore.password=a", "no TLS without secureClientPort"),
        ("ssl.quorum.keyStore.location=/a.jks", "without sslQuorum=true"),
    ] {
        accepted(line, &[expected]);
    }
    accepted("leaderServes=yes\nobserverMasterPort=0\npreAllocSize=1\nmyOwnKey=1", &[]);
}

#[test]
fn lines_that_are_still_to_be_applied_get_no_default_for_a_bad_value() {
    for line in ["snapCount=many", "enforceQuota=yes"] {
        assert!(rehearse("config", line).is_err(), "{line}");
    }
}
