use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;
use zabra_config::{Config, Findings, Severity};
use zabra_replica::snapshot_of;
use zabra_storage::{Op, OsDirectory, Store};
use zabra_tree::Tree;
use zabra_wire::txn::{Body, Create, Header, Lifetime, Record, Txn};
use zabra_wire::{AclEntry, Epoch, Identity, OpCode, Perms, Put, ServerId, SessionId, Zxid};
use zabra_zab::EnsembleInfo;

use super::{Listing, examine};
use crate::data::Volume;

const THREE: &str = "server.1=127.0.0.1:1:2\nserver.2=127.0.0.1:3:4\nserver.3=127.0.0.1:5:6\n";

/// A data directory, and the store and the tree of a server that runs on it.
struct Scene {
    home: TempDir,
    store: Store<OsDirectory>,
    tree: Tree,
}

fn node(path: &str) -> Create<'_> {
    let acl = vec![AclEntry::OPEN].into();
    Create { path: path.into(), data: None, acl, lifetime: Lifetime::Persistent, parent_cversion: -1 }
}

impl Scene {
    fn empty() -> Self {
        let home = TempDir::new().unwrap();
        let directory = OsDirectory(home.path().join("version-2"));
        fs::write(home.path().join("myid"), "1").unwrap();
        Self { home, store: Store::new(directory.clone(), directory, Some(1)), tree: Tree::default() }
    }

    fn with_a_node() -> Self {
        let mut scene = Self::empty();
        fs::create_dir(scene.path("")).unwrap();
        scene.store.perform(Op::Install(snapshot_of(&scene.tree))).unwrap();
        scene.create(SessionId(1), node("/a"));
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("version-2").join(name)
    }

    fn create(&mut self, session: SessionId, create: Create<'_>) {
        let header = Header { session, cxid: 1, zxid: Zxid(self.tree.zxid().0 + 1), time: 1 };
        let op = if matches!(create.lifetime, Lifetime::Ttl { .. }) { OpCode::CREATE_TTL } else { OpCode::CREATE };
        let txn = Txn { header, op, body: Body::Create(create), digest: None };
        self.tree.apply(&txn, &mut Vec::new(), |_| ());
        self.store.perform(Op::Append(Record::new(header.zxid, Vec::new().put(txn)))).unwrap();
        self.store.flush().unwrap();
    }

    fn config(&self, lines: &str) -> Config {
        let path = self.home.path().join("zoo.cfg");
        fs::write(&path, format!("dataDir={}\nclientPort=2181\n{lines}", self.home.path().display())).unwrap();
        crate::zoo_cfg::load(Some(&path), None).unwrap().config
    }

    /// Asserts that the findings of one severity are these, each given by some of its words.
    #[track_caller]
    fn expect(&self, lines: &str, severity: Severity, expected: &[&str]) {
        let mut findings = Findings::default();
        examine(&self.config(lines), &mut findings);
        let found = Vec::from_iter(findings.messages(severity));
        assert_eq!(found.len(), expected.len(), "{findings:#?}");
        for (message, words) in found.iter().zip(expected) {
            assert!(message.contains(words), "{findings:#?}");
        }
    }
}

#[test]
fn a_sound_directory_gets_one_note_and_is_not_touched() {
    let scene = Scene::with_a_node();
    fs::write(scene.path("zabra.draft"), "").unwrap();
    // The lock of a running server is no obstacle.
    let volume = Volume::reserve(&scene.config("")).unwrap();
    let before = Listing::of(&volume);
    scene.expect("", Severity::Note, &["up to zxid 0x1, with 5 nodes and 0 sessions"]);
    scene.expect("", Severity::Warning, &[]);
    scene.expect("", Severity::Refusal, &[]);
    assert!(Listing::of(&volume) == before);
}

#[test]
fn a_missing_directory_is_not_created_and_would_not_vote() {
    let scene = Scene::empty();
    scene.expect("", Severity::Note, &["holds no data"]);
    scene.expect("", Severity::Warning, &["would serve an empty tree"]);
    scene.expect(THREE, Severity::Warning, &["is empty, so this server would not vote"]);
    scene.expect(THREE, Severity::Refusal, &[]);
    assert!(!scene.path("").exists());
}

#[test]
fn every_misfit_is_reported_at_once() {
    let mut scene = Scene::with_a_node();
    let session = SessionId(1);
    scene.create(session, Create { data: Some(&[0; 5000]), ..node("/large") });
    scene.create(session, Create { lifetime: Lifetime::Ttl { millis: 5 }, ..node("/ttl") });
    scene.create(SessionId(1 << 63 | 5000), Create { lifetime: Lifetime::Ephemeral, ..node("/old-ttl") });
    let entry = |scheme| AclEntry { perms: Perms::ALL, identity: Identity::new(scheme, "a:b") };
    scene.create(session, Create { acl: vec![entry("ldap"), entry("digest"), entry("sasl")].into(), ..node("/acl") });

    let lines = "jute.maxbuffer=2000\nzabra.ensembleId=ours";
    scene.expect(
        lines,
        Severity::Refusal,
        &["another ensemble", "\"/large\"", "\"/ttl\"", "3.5.3, such as \"/old-ttl\""],
    );
    scene.expect(lines, Severity::Warning, &["\"ldap\", and this server has no such", "\"sasl\", and zoo.cfg"]);
    scene.expect("extendedTypesEnabled=true", Severity::Refusal, &["3.5.3"]);
    scene.expect("skipACL=yes", Severity::Warning, &[]);
}

#[test]
fn a_long_transaction_is_refused_although_no_node_is_large() {
    let mut scene = Scene::with_a_node();
    scene.create(SessionId(1), node(&format!("/{}", "a".repeat(5000))));
    scene.expect("jute.maxbuffer=2000", Severity::Refusal, &["more than servers accept"]);
    scene.expect("jute.maxbuffer=3000", Severity::Refusal, &[]);
}

#[test]
fn a_tree_that_is_too_large_for_the_memory_is_refused() {
    let mut scene = Scene::with_a_node();
    for number in 0..5 {
        scene.create(SessionId(1), Create { data: Some(&vec![0; 1_000_000]), ..node(&format!("/{number}")) });
    }
    scene.expect("zabra.memoryLimit=32Mi", Severity::Refusal, &["a server with 32 MiB of memory has room for 4 MiB"]);
    scene.expect("zabra.memoryLimit=48Mi", Severity::Warning, &["would soon be refused"]);
}

#[test]
fn damage_is_a_refusal_alone_and_a_warning_among_peers() {
    let scene = Scene::with_a_node();
    fs::remove_file(scene.path("log.1")).unwrap();
    scene.expect("", Severity::Refusal, &["log.1 is damaged"]);
    scene.expect(THREE, Severity::Refusal, &[]);
    scene.expect(THREE, Severity::Warning, &["would set its files aside"]);
}

#[test]
fn a_myid_that_does_not_fit_the_directory_is_a_warning() {
    let mut scene = Scene::with_a_node();
    let others = "server.2=127.0.0.1:3:4\nserver.3=127.0.0.1:5:6\nversion=1".parse().ok();
    let info = EnsembleInfo::of_new_ensemble(ServerId(2), 0, Epoch(0), others);
    scene.store.perform(Op::EnsembleInfo(Vec::new().put(info).clone())).unwrap();
    let lines = format!("{THREE}reconfigEnabled=true");
    scene.expect(&lines, Severity::Warning, &["written by server 2, and the myid is 1", "does not list the myid 1"]);
}

#[test]
fn each_entry_that_is_no_file_is_named_once() {
    let scene = Scene::with_a_node();
    symlink("/no/such/disk", scene.path("log.2")).unwrap();
    fs::create_dir(scene.path("currentEpoch")).unwrap();
    scene.expect("", Severity::Refusal, &["currentEpoch is a directory", "log.2 is a link to /no/such/disk"]);
}

#[test]
fn a_file_in_place_of_the_directory_is_named_once() {
    let scene = Scene::empty();
    fs::write(scene.home.path().join("version-2"), "").unwrap();
    scene.expect("", Severity::Refusal, &["version-2 is not a directory"]);
}

/// Examines the directory several times, while another thread repeats `change`.
fn expect_no_fault_during(config: &Config, mut change: impl FnMut() + Send) {
    let is_done = AtomicBool::new(false);
    let mut findings = Findings::default();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                change();
            }
        });
        for _ in 0..5 {
            examine(config, &mut findings);
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert!(findings.messages(Severity::Refusal).next().is_none(), "{findings:#?}");
    assert!(findings.messages(Severity::Note).next().is_some(), "{findings:#?}");
}

#[test]
fn a_snapshot_that_is_being_written_is_no_finding_although_no_log_leads_up_to_it() {
    let scene = Scene::with_a_node();
    let path = scene.path("snapshot.500000000");
    fs::write(&path, "").unwrap();
    scene.expect("", Severity::Refusal, &["snapshot.500000000 is damaged"]);
    let file = fs::File::options().append(true).open(path).unwrap();
    expect_no_fault_during(&scene.config(""), || {
        file.set_len(file.metadata().unwrap().len() + 1).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    });
}

#[test]
fn a_server_that_appends_and_purges_meanwhile_causes_no_finding() {
    let mut scene = Scene::with_a_node();
    expect_no_fault_during(&scene.config(""), || {
        for _ in 0..20 {
            scene.create(SessionId(1), node("/a"));
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        scene.store.perform(Op::Roll).unwrap();
        snapshot_of(&scene.tree).write_draft(&OsDirectory(scene.path(""))).unwrap();
        scene.store.perform(Op::Publish(scene.tree.zxid())).unwrap();
    });
}
