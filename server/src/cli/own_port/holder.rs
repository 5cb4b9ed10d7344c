//! Asking Linux's `/proc` who holds a port.

use std::fs::{self, Metadata};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{FDTarget, Process};
use zabra_admin::Status;

use super::{OwnPort, Secrecy};
use crate::cli::exit::Exit;
use crate::data::{HISTORY_DIRECTORY, Label};

const ADVICE: &str = "Start the server, give it a free admin.serverPort, or name its port with --admin";

impl OwnPort {
    /// Fails unless a call would now reach the server. `fetch_status` asks whatever holds the port, without the token.
    pub fn check(&self, secrecy: Secrecy, fetch_status: impl Fn() -> Result<Status>) -> Result<()> {
        let listeners = listeners_for(self.socket)?;
        if listeners.is_empty() {
            return Err(Exit::Unavailable.because(format!("nothing on this machine listens on {}", self.socket)));
        }
        // If the data directory cannot be found from here, then its owner is unknown. That must not stop a call that
        // carries no secret.
        let any_user_will_do = secrecy == Secrecy::WithoutToken && !self.can_find_data_directory();
        for listener in listeners {
            if !any_user_will_do && !self.is_trusted(listener.uid) {
                return Err(self.held_by(&format!("a program of user {}", listener.uid)));
            }
            match holder_of(&listener) {
                Some(process) if self.is_the_server(&process) => {}
                Some(process) => return Err(self.held_by(&format!("process {}", process.pid))),
                // The process belongs to another user, or runs in another container. That user has the server's files
                // anyway, so only a mistake is left to rule out, and for that the listener's own report is enough.
                None if self.is_described_by(&fetch_status()?) => {}
                None => return Err(self.held_by("another Zabra server")),
            }
        }
        Ok(())
    }

    fn held_by(&self, holder: &str) -> anyhow::Error {
        let socket = self.socket;
        let data = self.config.data_dir.display();
        Exit::Unavailable.because(format!("{socket} is held by {holder}, not by the server of {data}. {ADVICE}"))
    }

    /// Whether `user` is the caller, or owns any of the server's files.
    fn is_trusted(&self, user: u32) -> bool {
        let mut paths = vec![self.config.data_dir.clone()];
        paths.extend(self.config.admin.token_file.clone());
        paths.extend(entries(&self.history()));
        let is_owned = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.uid() == user);
        user == rustix::process::geteuid().as_raw() || paths.iter().any(is_owned)
    }

    /// A server keeps its history directory open in order to lock it, and is recognised by that.
    fn is_the_server(&self, process: &Process) -> bool {
        let root = PathBuf::from(format!("/proc/{}", process.pid));
        let has_open = |directory: &Path| entries(&root.join("fd")).any(|open| is_same_file(&open, directory));
        if self.can_find_data_directory() {
            return has_open(&self.history());
        }
        // `dataDir` is relative to the process's working directory. Another server could have the same relative path,
        // so the process must also have been started with this zoo.cfg.
        let working_directory = root.join("cwd");
        let was_started_with = |zoo_cfg: &Path| {
            let arguments = process.cmdline().unwrap_or_default();
            arguments.iter().any(|argument| is_same_file(&working_directory.join(argument), zoo_cfg))
        };
        has_open(&working_directory.join(self.history())) && self.config.path.as_deref().is_none_or(was_started_with)
    }

    /// Compares the volume's id or, if the label cannot be read, the myid and the ensemble's id.
    fn is_described_by(&self, status: &Status) -> bool {
        if let Ok(Some(label)) = Label::read(&self.history()) {
            return status.volume_id == label.volume_id;
        }
        let ensemble_id = &self.config.ensemble_id;
        status.id == self.config.replica.zab.id.0 && (ensemble_id.is_none() || status.ensemble_id == *ensemble_id)
    }

    /// A relative `dataDir` leads nowhere unless the command runs where the server was started.
    fn can_find_data_directory(&self) -> bool {
        self.config.data_dir.is_absolute() || self.history().exists()
    }

    fn history(&self) -> PathBuf {
        self.config.data_dir.join(HISTORY_DIRECTORY)
    }
}

/// Returns the sockets that could get a call to `target`. The kernel prefers an exact address to a wildcard, and so
/// does this function. With `SO_REUSEPORT`, several sockets may share the best match.
fn listeners_for(target: SocketAddr) -> Result<Vec<TcpNetEntry>> {
    let mut sockets = procfs::net::tcp().context("cannot tell who holds the HTTP port: name it with --admin")?;
    // This table is missing where IPv6 is turned off.
    sockets.extend(procfs::net::tcp6().unwrap_or_default());
    sockets.retain(|socket| socket.state == TcpState::Listen && socket.local_address.port() == target.port());
    let best_first: &[IpAddr] = match target.ip().to_canonical() {
        exact @ IpAddr::V4(_) => &[exact, Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()],
        exact @ IpAddr::V6(_) => &[exact, Ipv6Addr::UNSPECIFIED.into()],
    };
    let bound_to = |socket: &TcpNetEntry| socket.local_address.ip().to_canonical();
    let closest = best_first.iter().find(|ip| sockets.iter().any(|socket| bound_to(socket) == **ip));
    sockets.retain(|socket| Some(&bound_to(socket)) == closest);
    Ok(sockets)
}

/// Returns the process that has the socket open, if the caller is allowed to look into that process.
fn holder_of(listener: &TcpNetEntry) -> Option<Process> {
    procfs::process::all_processes().ok()?.flatten().find(|process| {
        let mut open = process.fd().into_iter().flatten().flatten();
        open.any(|file| matches!(file.target, FDTarget::Socket(inode) if inode == listener.inode))
    })
}

/// Lists a directory. A directory that cannot be read has no entries.
fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |file: Metadata| (file.dev(), file.ino());
    match (fs::metadata(one), fs::metadata(other)) {
        (Ok(one), Ok(other)) => identity(one) == identity(other),
        _ => false,
    }
}
