//! What `zabra check` needs: every fault at once and no more, and Apache's Java options.

use super::*;

/// A word without `=` is an option whose value is not known.
fn options(words: &str, are_complete: bool) -> JavaOptions {
    let option = |word: &str| {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value.into())));
        JavaOption { origin: "java.env".into(), name: name.into(), value }
    };
    JavaOptions { options: words.split_whitespace().map(option).collect(), are_complete }
}

#[track_caller]
fn assert_compared(lines: &str, words: &str, refusals: &[&str], warnings: &[&str]) {
    let findings = examine_text(format!("{ENSEMBLE}{lines}"), Some(&options(words, true))).findings;
    assert_found(&findings, Severity::Refusal, refusals);
    assert_found(&findings, Severity::Warning, warnings);
    assert!(!format!("{findings:?}").contains("hunter2"));
}

#[test]
fn every_fault_is_found_in_one_pass() {
    let text = format!("{ENSEMBLE}tickTime=2s\nreconfigEnabled=yes\noraclePath=/a\nzabra.nothing=1");
    let expected = ["tickTime", "reconfigEnabled", "oraclePath", "zabra.nothing"];
    assert_found(&examine_text(text, None).findings, Severity::Refusal, &expected);
}

#[test]
fn what_only_follows_from_a_fault_is_no_finding() {
    let members = "server.1=a:1:2;3\nserver.2=b:1:2;3\n";
    for (text, fault) in [
        ("clientPort=x".into(), "clientPort"),
        ("clientport=1".into(), "clientport is another key"),
        ("clientPort=1\ntickTime=x\nmaxSessionTimeout=1000".into(), "tickTime"),
        ("secureClientPort=x\nssl.keyStore.location=a.pem\nzabra.ssl.privateKey.location=b".into(), "secureClientPort"),
        ("dynamicConfigFile=/no/such".into(), "/no/such"),
        ("server.1=a:1:2;3\nserver.2=b:1;3".into(), "server.2"),
        ("server.1=a:1:2;3\nserver.2=b:1;4\nserver.3=c:1:2;5\nclientPort=4".into(), "server.2"),
        (format!("{members}dataDir=\ndatadir.autocreate=false"), "dataDir: is not set"),
        (format!("{members}dataDir=/no/such\nclientPort=4"), "myid"),
        (format!("{members}sslQuorum=yes\nssl.quorum.keyStore.location=a.pem"), "sslQuorum"),
    ] {
        let findings = examine_text(&text, None).findings;
        assert_found(&findings, Severity::Refusal, &[fault]);
        let others = findings.messages(Severity::Warning).filter(|message| !message.contains("the last counts"));
        assert_eq!(others.collect::<Vec<_>>(), [""; 0], "{text}");
    }
}

#[test]
fn an_option_that_the_file_lacks_gives_the_line_to_add() {
    let words = r"jute.maxbuffer=1 jute.maxbuffer=0x400000 zookeeper.superUser=a\b zookeeper.snapCount=9";
    let lines = ["java.env: -Djute.maxbuffer: Zabra reads no Java options. Add to zoo.cfg: jute.maxbuffer=0x400000"];
    assert_compared("", words, &[lines[0], r"zoo.cfg: superUser=a\\b"], &["zoo.cfg: snapCount=9"]);
    let secret = "zookeeper.DigestAuthenticationProvider.superDigest=super:hunter2";
    assert_compared("", secret, &["superDigest=(the value of -Dzookeeper."], &[]);
}

#[test]
fn an_option_that_changes_nothing_is_no_finding() {
    let unread = "zookeeper.log.dir=/a zookeeper.tickTime=1 zookeeper.jute.maxbuffer=9999 enforceQuota=true";
    assert_compared("", unread, &[], &[]);
    let idle = "zookeeper.preAllocSize=1 zookeeper.admin.enableServer=true zookeeper.skipACL=no jute.maxbuffer=0xfffff";
    assert_compared("", idle, &[], &[]);
    assert_compared("jute.maxbuffer=4194304", "jute.maxbuffer=0x400000", &[], &[]);
}

#[test]
fn a_contradiction_stops_the_swap_if_apache_obeys_the_option() {
    assert_compared("jute.maxbuffer=2048", "jute.maxbuffer=4096", &["Change that line to: jute.maxbuffer=4096"], &[]);
    assert_compared("zookeeper.maxCnxns=1", "zookeeper.maxCnxns=2", &["Change that line to: maxCnxns=2"], &[]);
    assert_compared("maxCnxns=1", "zookeeper.maxCnxns=2", &[], &["which wins, as in Apache"]);
    assert_compared("", "zookeeper.maxCnxns", &[], &["only a shell can tell its value"]);
}

#[test]
fn an_option_is_judged_as_its_line_would_be() {
    assert_compared("", "zookeeper.ssl.authProvider=own", &["-Dzookeeper.ssl.authProvider: Zabra does not"], &[]);
    assert_compared("", "zookeeper.leaderServes=no", &[], &["-Dzookeeper.leaderServes: is ignored"]);
    let stores = "zookeeper.ssl.keyStore.location=a.pem zookeeper.ssl.keyStore.password=hunter2";
    let expected =
        ["Add to zoo.cfg: ssl.keyStore.location=a.pem", "ssl.keyStore.password=(", "ssl.trustStore.location"];
    assert_compared("secureClientPort=2281", stores, &expected, &[]);
}

#[test]
fn a_line_that_apache_has_never_obeyed_is_pointed_out() {
    assert_compared("jute.maxbuffer=4194304", "", &["Servers with different limits are unsafe"], &[]);
    assert_compared("readonlymode.enabled=true", "", &[], &["only the option -Dreadonlymode.enabled"]);
    let text = format!("{ENSEMBLE}jute.maxbuffer=4194304");
    assert_found(&examine_text(&text, Some(&options("", false))).findings, Severity::Warning, &["was not found"]);
    assert_found(&examine_text(&text, None).findings, Severity::Note, &["only the option -Djute.maxbuffer"]);
}
