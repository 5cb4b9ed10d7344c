//! Finding the Apache server that runs on a zoo.cfg, in `/proc`. On a system without `/proc`, none is found.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The classes that start a server. The next argument is its zoo.cfg.
const MAIN_CLASSES: [&str; 2] =
    ["org.apache.zookeeper.server.quorum.QuorumPeerMain", "org.apache.zookeeper.server.ZooKeeperServerMain"];
/// Java puts the options in these variables before those of its command line, in this order.
const VARIABLES_BEFORE: [&str; 2] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"];
const VARIABLE_AFTER: &str = "_JAVA_OPTIONS";

/// Its options may hold secrets, so it has no `Debug`.
pub struct ApacheProcess {
    pub pid: u32,
    pub user: u32,
    /// All that Java has been given before the main class.
    pub arguments: Vec<String>,
}

impl ApacheProcess {
    pub fn running_on(zoo_cfg: &Path) -> Option<Self> {
        let wanted = identity(zoo_cfg)?;
        let pids = fs::read_dir("/proc").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.into_iter().find_map(|pid| Self::if_running_on(pid, wanted))
    }

    pub fn name(&self) -> String {
        format!("Apache's process {}", self.pid)
    }

    /// A link to the process's working directory, if the caller may see that and is in another.
    pub fn other_directory(&self) -> Option<PathBuf> {
        let link = PathBuf::from(format!("/proc/{}/cwd", self.pid));
        (Some(identity(&link)?) != identity(Path::new("."))).then_some(link)
    }

    fn if_running_on(pid: u32, zoo_cfg: FileIdentity) -> Option<Self> {
        let proc = PathBuf::from(format!("/proc/{pid}"));
        let command = read_strings(&proc.join("cmdline"))?;
        // A wrapper such as `sudo` shows the same arguments, but has another user.
        if !Path::new(command.first()?).ends_with("java") {
            return None;
        }
        let main = command.iter().position(|argument| MAIN_CLASSES.contains(&&**argument))?;
        let path = Path::new(command.get(main + 1)?);
        let its_file = match path.strip_prefix("/") {
            // The process may be in a container. Only its own user may look into its root, though.
            Ok(below_root) if proc.join("root").is_dir() => proc.join("root").join(below_root),
            Ok(_) => path.into(),
            Err(_) => proc.join("cwd").join(path),
        };
        if identity(&its_file)? != zoo_cfg {
            return None;
        }

        let environment = read_strings(&proc.join("environ")).unwrap_or_default();
        let words_of = |variable: &str| {
            let value = environment.iter().find_map(|entry| entry.strip_prefix(variable)?.strip_prefix('='));
            value.map(super::java_options::split_words).unwrap_or_default()
        };
        let mut arguments: Vec<String> = VARIABLES_BEFORE.into_iter().flat_map(words_of).collect();
        arguments.extend_from_slice(command.get(1..main)?);
        arguments.extend(words_of(VARIABLE_AFTER));
        Some(Self { pid, user: proc.metadata().ok()?.uid(), arguments })
    }
}

/// The same for every path of one file.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileIdentity {
    device: u64,
    inode: u64,
}

fn identity(path: &Path) -> Option<FileIdentity> {
    let metadata = path.metadata().ok()?;
    Some(FileIdentity { device: metadata.dev(), inode: metadata.ino() })
}

/// Reads a file of strings that each end in a zero byte.
fn read_strings(path: &Path) -> Option<Vec<String>> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
}
