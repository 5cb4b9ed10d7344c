//! Real files, harmed in the ways that crashes and disks harm them. The simulator covers crashes at every step.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use tempfile::TempDir;
use zabra_storage::{
    Directory, Epochs, Error, LogReader, Op, OsDirectory, Recovered, Replay, SetAsideReason, Snapshot, Store, Volume,
};
use zabra_wire::txn::{Header, Record};
use zabra_wire::{DecodeError, Epoch, Fed, Put, SessionId, Unframed, Zxid};

/// Stands in for the reader of a tree, and remembers its snapshot's zxid. The tree is any eight bytes.
#[derive(Debug)]
struct FakeTree(Zxid);

impl Unframed for FakeTree {
    fn feed(&mut self, bytes: &[u8]) -> Result<Fed, DecodeError> {
        Ok(Fed { consumed: if bytes.len() >= 8 { 8 } else { 0 }, complete: bytes.len() >= 8 })
    }
}

fn snapshot(zxid: u64) -> Snapshot {
    Snapshot {
        zxid: Zxid(zxid),
        digest: 0,
        length: 0,
        tree_chunks: Box::new([zxid.to_be_bytes().to_vec()].into_iter()),
    }
}

/// The lengths of a log's header, and of each record that [`Disk::append`] writes.
const LOG_HEADER: usize = 16;
const RECORD: usize = 41;

/// A temporary data directory, and the store of the server that runs on it.
struct Disk {
    temp: TempDir,
    store: Store<OsDirectory>,
}

fn store_in(temp: &TempDir, retain: Option<usize>) -> Store<OsDirectory> {
    let directory = OsDirectory(temp.path().into());
    Store::new(directory.clone(), directory, retain)
}

impl Disk {
    /// A snapshot of the empty tree, and one log with the zxids from 1 to `through`.
    fn with_log(through: u64) -> Self {
        let temp = TempDir::new().unwrap();
        let mut disk = Self { store: store_in(&temp, Some(2)), temp };
        disk.perform(Op::Install(snapshot(0)));
        disk.append(1..=through);
        disk
    }

    fn perform(&mut self, op: Op) {
        self.store.perform(op).unwrap();
    }

    /// Appends and flushes.
    fn append(&mut self, zxids: impl IntoIterator<Item = u64>) {
        for zxid in zxids.into_iter().map(Zxid) {
            let header = Header { session: SessionId(1), cxid: 1, zxid, time: 1 };
            self.perform(Op::Append(Record { zxid, bytes: Vec::new().put(header).clone().into() }));
        }
        self.store.flush().unwrap();
    }

    fn take_snapshot(&mut self, zxid: u64) {
        self.perform(Op::Roll);
        snapshot(zxid).write_draft(&OsDirectory(self.temp.path().into())).unwrap();
        self.perform(Op::Publish(Zxid(zxid)));
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(name);
        edit(&mut bytes);
        self.write(name, bytes);
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.temp.path().join(name)).unwrap();
    }

    /// Recovers with a store of its own, as a server would after a kill.
    fn recover(&self) -> Result<Recovered<FakeTree>, Error> {
        store_in(&self.temp, None).recover(FakeTree)
    }

    fn restart(&mut self) {
        self.store = store_in(&self.temp, Some(2));
        self.store.recover(FakeTree).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.temp.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.temp.path().join(name), bytes).unwrap();
    }

    /// The accepted epoch, the current epoch, and whether they are confirmed.
    fn epochs(&self) -> (u32, u32, bool) {
        let Epochs { accepted, current, are_confirmed } = self.recover().unwrap().epochs;
        (accepted.0, current.0, are_confirmed)
    }

    /// The zxid of the snapshot that recovery loads, and the zxids that follow that snapshot.
    fn history(&self) -> (u64, Vec<u64>) {
        let history = self.recover().unwrap().history.unwrap();
        (history.reader.0.0, history.log.iter().map(|record| record.zxid.0).collect())
    }

    /// Asserts that recovery finds damage, and returns the file and the offset that it names.
    #[track_caller]
    fn expect_damage(&self) -> (String, usize) {
        match self.recover() {
            Err(Error::Damaged { path, offset, .. }) => {
                (path.file_name().unwrap().to_str().unwrap().into(), offset as usize)
            }
            other => panic!("expected damage, got {other:?}"),
        }
    }

    fn files(&self, prefix: &str) -> Vec<String> {
        let names =
            fs::read_dir(self.temp.path()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }
}

#[test]
fn a_torn_tail_is_cut() {
    let disk = Disk::with_log(3);
    let end = LOG_HEADER + 3 * RECORD;
    disk.edit("log.1", |bytes| bytes.copy_within(LOG_HEADER..LOG_HEADER + 20, end));
    assert_eq!(disk.history(), (0, vec![1, 2, 3]));
    disk.edit("log.1", |bytes| assert_eq!(bytes.len(), end));
}

#[test]
fn any_flipped_bit_in_a_synced_record_is_damage_and_not_the_end() {
    let disk = Disk::with_log(3);
    let last = LOG_HEADER + 2 * RECORD;
    for offset in last..last + RECORD {
        disk.edit("log.1", |bytes| bytes[offset] ^= 4);
        assert_eq!(disk.expect_damage(), ("log.1".into(), last));
        disk.edit("log.1", |bytes| bytes[offset] ^= 4);
    }
    disk.edit("log.1", |bytes| bytes[last..].fill(0));
    assert_eq!(disk.expect_damage(), ("log.1".into(), last));
}

#[test]
fn in_apaches_log_a_bad_checksum_is_damage_and_a_partial_record_the_end() {
    let disk = Disk::with_log(3);
    disk.remove("zabra.synced.1");
    disk.edit("log.1", |bytes| bytes[LOG_HEADER + 2 * RECORD + 20] ^= 1);
    assert_eq!(disk.expect_damage().0, "log.1");
    disk.edit("log.1", |bytes| bytes.truncate(LOG_HEADER + 3 * RECORD - 1));
    assert_eq!(disk.history(), (0, vec![1, 2]));
}

#[test]
fn in_apaches_log_a_bad_length_is_damage_if_records_follow() {
    let disk = Disk::with_log(3);
    disk.remove("zabra.synced.1");
    disk.edit("log.1", |bytes| bytes[LOG_HEADER + RECORD + 9] ^= 1);
    assert_eq!(disk.expect_damage(), ("log.1".into(), LOG_HEADER + RECORD));
}

#[test]
fn a_missing_log_or_snapshot_is_damage() {
    let mut disk = Disk::with_log(2);
    disk.perform(Op::Roll);
    disk.append(3..=4);
    disk.remove("log.1");
    assert_eq!(disk.expect_damage(), ("log.3".into(), LOG_HEADER));
    disk.remove("snapshot.0");
    assert_eq!(disk.expect_damage(), ("log.3".into(), 0));
}

#[test]
fn an_earlier_snapshot_stands_in_only_if_the_log_reaches_the_damaged_one() {
    let mut disk = Disk::with_log(3);
    disk.take_snapshot(3);
    disk.edit("snapshot.3", |bytes| bytes[17] ^= 1);
    assert_eq!(disk.history(), (0, vec![1, 2, 3]));
    disk.remove("log.1");
    assert_eq!(disk.expect_damage().0, "snapshot.3");
}

#[test]
fn truncation_reaches_across_files() {
    let mut disk = Disk::with_log(3);
    disk.perform(Op::Roll);
    disk.append(4..=5);
    disk.perform(Op::Truncate(Zxid(2)));
    disk.append([1 << 32 | 1]);
    assert_eq!(disk.history(), (0, vec![1, 2, 1 << 32 | 1]));
    assert_eq!(disk.epochs(), (1, 1, false));
}

#[test]
fn purging_keeps_every_log_that_a_kept_snapshot_needs() {
    let mut disk = Disk::with_log(2);
    disk.take_snapshot(2);
    disk.append(3..=5);
    disk.take_snapshot(4);
    disk.append(6..=7);
    disk.take_snapshot(7);
    assert_eq!(disk.files("snapshot."), ["snapshot.4", "snapshot.7"]);
    assert_eq!(disk.files("log."), ["log.3", "log.6"]);
    disk.remove("snapshot.7");
    assert_eq!(disk.history(), (4, vec![5, 6, 7]));
}

#[test]
fn an_installed_snapshot_replaces_even_a_later_history() {
    let mut disk = Disk::with_log(9);
    disk.take_snapshot(8);
    disk.perform(Op::Install(snapshot(5)));
    assert_eq!(disk.history(), (5, vec![]));
}

#[test]
fn damaged_files_are_kept_and_the_server_is_marked_as_recovering() {
    let mut disk = Disk::with_log(3);
    disk.perform(Op::AcceptedEpoch(Epoch(7)));
    disk.perform(Op::SetAside(SetAsideReason::Damaged));
    let recovered = disk.recover().unwrap();
    assert!(recovered.recovering && recovered.history.is_none());
    assert_eq!(recovered.epochs.accepted, Epoch(7));
    assert_eq!(disk.files("damaged."), ["damaged.log.1", "damaged.snapshot.0"]);

    disk.perform(Op::Install(snapshot(5)));
    disk.perform(Op::SetAside(SetAsideReason::Damaged));
    assert_eq!(disk.files("damaged."), ["damaged.2.snapshot.5", "damaged.log.1", "damaged.snapshot.0"]);
}

#[test]
fn a_gzipped_snapshot_is_read() {
    let mut disk = Disk::with_log(3);
    disk.take_snapshot(2);
    disk.edit("snapshot.2", |bytes| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(bytes).unwrap();
        *bytes = gzip.finish().unwrap();
    });
    fs::rename(disk.temp.path().join("snapshot.2"), disk.temp.path().join("snapshot.2.gz")).unwrap();
    assert_eq!(disk.history(), (2, vec![3]));
}

#[test]
fn an_earlier_snapshot_does_not_stand_in_for_one_that_no_log_leads_up_to() {
    let mut disk = Disk::with_log(3);
    disk.store = store_in(&disk.temp, None);
    disk.perform(Op::Install(snapshot(2 << 32)));
    disk.append([(2 << 32) + 1]);
    disk.edit("snapshot.200000000", |bytes| bytes.truncate(20));
    assert_eq!(disk.expect_damage().0, "snapshot.200000000");
}

/// Adding this to a zxid moves the zxid to the next epoch.
const EPOCH: u64 = 1 << 32;

/// Three logs of two records, each in an epoch of its own, so that the zxids show no gap when one is missing.
fn three_logs() -> Disk {
    let mut disk = Disk::with_log(2);
    for epoch in [EPOCH, 2 * EPOCH] {
        disk.perform(Op::Roll);
        disk.append([epoch + 1, epoch + 2]);
    }
    disk
}

#[test]
fn the_loss_of_any_log_is_damage_with_or_without_its_side_file() {
    for number in ["1", "100000001", "200000001"] {
        let disk = three_logs();
        disk.remove(&format!("log.{number}"));
        disk.expect_damage();
        disk.remove(&format!("zabra.synced.{number}"));
        disk.expect_damage();
    }
}

#[test]
fn any_log_that_is_cut_between_two_records_is_damage() {
    for name in ["log.1", "log.100000001", "log.200000001"] {
        let disk = three_logs();
        disk.edit(name, |bytes| bytes.truncate(LOG_HEADER + RECORD));
        assert_eq!(disk.expect_damage(), (name.into(), LOG_HEADER + RECORD));
    }
}

#[test]
fn a_log_put_back_from_before_a_truncation_is_damage() {
    let mut disk = Disk::with_log(3);
    let before = disk.read("log.1");
    disk.perform(Op::Truncate(Zxid(2)));
    disk.write("log.1", before);
    assert_eq!(disk.expect_damage().0, "log.1");
}

#[test]
fn a_lost_snapshot_that_no_log_covers_is_damage() {
    let mut disk = Disk::with_log(3);
    let first = disk.read("snapshot.0");
    disk.perform(Op::Install(snapshot(9)));
    disk.remove("snapshot.9");
    disk.write("snapshot.0", first);
    disk.expect_damage();
}

#[test]
fn apache_may_cut_and_remove_our_logs() {
    let mut disk = three_logs();
    disk.perform(Op::Committed(Zxid(EPOCH + 1)));
    disk.append([]);
    let mut apaches = Disk::with_log(0);
    apaches.append([3 * EPOCH + 1]);
    disk.remove("log.200000001");
    disk.edit("log.100000001", |bytes| bytes.truncate(LOG_HEADER + RECORD));
    disk.write("log.300000001", apaches.read("log.300000001"));
    for _ in 0..2 {
        assert_eq!(disk.history(), (0, vec![1, 2, EPOCH + 1, 3 * EPOCH + 1]));
    }
}

#[test]
fn a_commit_is_remembered_without_a_later_write() {
    let mut disk = Disk::with_log(3);
    disk.perform(Op::Committed(Zxid(2)));
    disk.append([]);
    assert_eq!(disk.recover().unwrap().committed, Zxid(2));
    disk.restart();
    disk.perform(Op::Committed(Zxid(3)));
    assert_eq!(disk.recover().unwrap().committed, Zxid(3));
}

#[test]
fn an_epoch_file_that_is_behind_is_mended_and_one_that_is_ahead_is_unconfirmed() {
    let in_epoch_five = || {
        let mut disk = Disk::with_log(1);
        disk.perform(Op::AcceptedEpoch(Epoch(5)));
        disk.perform(Op::CurrentEpoch(Epoch(5)));
        disk
    };
    for name in ["acceptedEpoch", "currentEpoch"] {
        let disk = in_epoch_five();
        for harm in ["4", "", "u"] {
            disk.write(name, harm);
            assert_eq!((disk.epochs(), disk.read(name)), ((5, 5, true), b"5".into()));
        }
        disk.remove(name);
        assert_eq!(disk.epochs(), (5, 5, true));
        disk.write(name, "7");
        assert!(matches!(disk.epochs(), (7, _, false)));
    }
    let disk = in_epoch_five();
    disk.edit("zabra.ledger", |bytes| bytes[7] ^= 2);
    assert_eq!(disk.epochs(), (5, 5, false));
}

#[test]
fn a_recovering_server_stays_so_when_one_of_its_two_marks_is_lost() {
    for name in ["zabra.recovering", "zabra.ledger"] {
        let mut disk = Disk::with_log(1);
        disk.perform(Op::Recovering(true));
        disk.remove(name);
        assert!(disk.recover().unwrap().recovering, "{name}");
    }
}

#[test]
fn a_replaced_history_is_set_aside() {
    let mut disk = Disk::with_log(3);
    disk.perform(Op::Replace(snapshot(EPOCH + 1)));
    assert_eq!(disk.history(), (EPOCH + 1, vec![]));
    assert_eq!(disk.files("replaced."), ["replaced.log.1", "replaced.snapshot.0"]);
}

#[test]
fn a_directory_that_is_put_back_from_a_copy_says_so_until_it_is_accepted() {
    let mut disk = Disk::with_log(1);
    assert!(!disk.recover().unwrap().is_copy);
    let older: Vec<_> = disk.files("").into_iter().map(|name| (disk.read(&name), name)).collect();
    // A file's time of creation moves only with the kernel's tick, and the next ledger must get a later time.
    std::thread::sleep(std::time::Duration::from_millis(20));
    disk.perform(Op::AcceptedEpoch(Epoch(1)));
    disk.append(2..=3);
    for (bytes, name) in &older {
        disk.write(name, bytes);
    }
    disk.restart();
    disk.perform(Op::AcceptedEpoch(Epoch(2)));
    assert!(disk.recover().unwrap().is_copy);
    disk.perform(Op::AcceptCopy);
    assert!(!disk.recover().unwrap().is_copy);
}

/// Reads back up to `through` in short excerpts. Returns the zxid before the first record, and the records' zxids.
fn read_back(disk: &Disk, after: u64, through: u64) -> Option<(u64, Vec<u64>)> {
    let mut reader = LogReader::new(OsDirectory(disk.temp.path().into()));
    let mut read = |after| reader.read(Zxid(after), Zxid(through), 50).unwrap();
    let first = read(after)?;
    let mut zxids = Vec::from_iter(first.records.iter().map(|record| record.zxid.0));
    while let Some(&last) = zxids.last().filter(|last| **last < through) {
        zxids.extend(read(last)?.records.iter().map(|record| record.zxid.0));
    }
    Some((first.after.0, zxids))
}

#[test]
fn the_log_is_read_back_across_files_and_epochs() {
    let mut disk = Disk::with_log(5);
    disk.perform(Op::Roll);
    disk.append([6, EPOCH + 1, EPOCH + 2, EPOCH + 3]);
    assert_eq!(read_back(&disk, 2, EPOCH + 2), Some((2, vec![3, 4, 5, 6, EPOCH + 1, EPOCH + 2])));
    assert_eq!(read_back(&disk, 5, 6), Some((5, vec![6])));
    // The learner has logged 7 to 9, which were never committed.
    assert_eq!(read_back(&disk, 9, EPOCH + 1), Some((6, vec![EPOCH + 1])));
    disk.remove("log.1");
    assert_eq!(read_back(&disk, 2, 6), None);
}

#[test]
fn logs_that_do_not_lead_up_to_an_installed_snapshot_are_not_read_back() {
    const SNAPSHOT: u64 = (1 << 32) + 7;
    let mut disk = Disk::with_log(5);
    disk.store = store_in(&disk.temp, None);
    disk.store.recover(FakeTree).unwrap();
    disk.perform(Op::Install(snapshot(SNAPSHOT)));
    assert!(disk.temp.path().join("log.1").exists());
    assert_eq!(read_back(&disk, 2, SNAPSHOT), None);
    disk.append([SNAPSHOT + 1]);
    assert_eq!(read_back(&disk, 2, SNAPSHOT + 1), None);
    assert_eq!(read_back(&disk, SNAPSHOT, SNAPSHOT + 1), Some((SNAPSHOT, vec![SNAPSHOT + 1])));
}

#[test]
fn a_log_of_apaches_is_not_read_back() {
    let mut disk = Disk::with_log(5);
    disk.remove("zabra.synced.1");
    disk.restart();
    disk.append([6]);
    assert_eq!(read_back(&disk, 2, 6), None);
    assert_eq!(read_back(&disk, 5, 6), Some((5, vec![6])));
}

#[test]
fn logs_that_another_server_needs_outlast_their_snapshots() {
    let mut disk = Disk::with_log(2);
    disk.perform(Op::KeepLogsAfter(Some(Zxid(1))));
    for zxid in 2..6 {
        disk.take_snapshot(zxid);
        disk.append([zxid + 1]);
    }
    assert_eq!(read_back(&disk, 1, 6), Some((1, vec![2, 3, 4, 5, 6])));
    disk.perform(Op::KeepLogsAfter(None));
    disk.take_snapshot(6);
    assert_eq!(read_back(&disk, 1, 6), None);
}

/// A snapshot of the empty tree and a log, with none of Zabra's own files.
fn apaches(through: u64) -> Disk {
    let disk = Disk::with_log(through);
    for name in disk.files("zabra.") {
        disk.remove(&name);
    }
    disk
}

#[test]
fn a_stray_file_is_refused_only_if_apache_would_take_history_from_it() {
    for name in ["log.4.bak", "log.04", "snapshot.2.old"] {
        let disk = apaches(3);
        disk.write(name, "");
        assert!(matches!(disk.recover(), Err(Error::Unusable { path, .. }) if path.ends_with(name)), "{name}");
    }
    let disk = apaches(3);
    for name in ["log.1.bak", "log.0.gz", "log.", "log.txt", "snapshot.0.old", "snapshot.zz", "lost+found"] {
        disk.write(name, "");
    }
    assert_eq!(disk.history(), (0, vec![1, 2, 3]));
}

#[test]
fn apaches_snapshot_at_minus_one_is_not_the_newest() {
    let disk = apaches(2);
    disk.write("snapshot.ffffffffffffffff", Vec::from_iter(snapshot(u64::MAX).into_chunks().flatten()));
    assert_eq!(disk.history(), (0, vec![1, 2]));
}

#[test]
fn a_log_that_has_the_name_of_a_later_one_is_damage() {
    let disk = apaches(2);
    disk.write("log.3", disk.read("log.1"));
    disk.remove("log.1");
    assert_eq!(disk.expect_damage(), ("log.3".into(), LOG_HEADER));
}

#[test]
fn an_epoch_file_is_read_as_apache_reads_it_and_must_leave_an_epoch_for_a_leader() {
    for text in ["7", "7\n", "+007\r\n", "7\nedited by hand"] {
        let disk = apaches(1);
        disk.write("acceptedEpoch", text);
        assert_eq!(disk.epochs().0, 7, "{text:?}");
    }
    for text in ["", "0x7", "-1", "2147483647", "4294967295", "99999999999999999999"] {
        let disk = apaches(1);
        disk.write("acceptedEpoch", text);
        let log = disk.read("log.1");
        assert_eq!(disk.expect_damage().0, "acceptedEpoch", "{text:?}");
        assert!(disk.read("log.1") == log && disk.files("zabra.").is_empty(), "{text:?} has changed files");
    }
}

/// A directory whose log reads as `earlier` from its start, and as it is now from any other offset.
struct AppendedTo {
    now: OsDirectory,
    earlier: Vec<u8>,
}

impl Directory for AppendedTo {
    type File = fs::File;

    fn open_at(&self, name: &str, offset: u64) -> io::Result<impl Read> {
        let is_first_read = name == "log.1" && offset == 0;
        let mut file =
            io::Cursor::new(if is_first_read { self.earlier.clone() } else { fs::read(self.path_of(name))? });
        file.set_position(offset);
        Ok(file)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.now.list()
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.now.path_of(name)
    }

    fn identity_of(&self, name: &str) -> io::Result<u64> {
        self.now.identity_of(name)
    }

    fn bytes_taken_by(&self, name: &str) -> io::Result<u64> {
        self.now.bytes_taken_by(name)
    }

    fn volume(&self) -> io::Result<Volume> {
        self.now.volume()
    }

    fn create(&self, _: &str) -> io::Result<fs::File> {
        unreachable!("reading changes nothing")
    }

    fn reopen(&self, _: &str) -> io::Result<fs::File> {
        unreachable!("reading changes nothing")
    }

    fn truncate(&self, _: &str, _: u64) -> io::Result<()> {
        unreachable!("reading changes nothing")
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        unreachable!("reading changes nothing")
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        unreachable!("reading changes nothing")
    }

    fn sync(&self) -> io::Result<()> {
        unreachable!("reading changes nothing")
    }
}

#[test]
fn records_that_apache_appends_while_its_log_is_read_are_no_damage() {
    let disk = apaches(4);
    let mut earlier = disk.read("log.1");
    earlier[LOG_HEADER + 2 * RECORD + 5..].fill(0);
    let directory = || AppendedTo { now: OsDirectory(disk.temp.path().into()), earlier: earlier.clone() };
    let replay = Replay { held_bytes: usize::MAX, check: |_, _| Ok(()), apply: |_, _| (), empty_tree_before: |_| None };
    let (recovered, _repairs) = Store::new(directory(), directory(), None).read(FakeTree, &replay).unwrap();
    assert_eq!(recovered.history.unwrap().log.len(), 2);
}

#[test]
fn half_of_a_history_that_was_being_set_aside_is_not_read() {
    let mut disk = Disk::with_log(3);
    // This makes the removal of the side files fail, before any file is renamed.
    fs::create_dir(disk.temp.path().join("zabra.synced.x")).unwrap();
    disk.store.perform(Op::SetAside(SetAsideReason::Damaged)).unwrap_err();
    fs::remove_dir(disk.temp.path().join("zabra.synced.x")).unwrap();
    assert_eq!(disk.files("snapshot."), ["snapshot.0"]);
    assert!(disk.recover().unwrap().history.is_none());
    assert_eq!(disk.files("damaged."), ["damaged.log.1", "damaged.snapshot.0"]);
}
