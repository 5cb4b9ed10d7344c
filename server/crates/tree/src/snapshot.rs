//! A whole tree as bytes, in Apache's format: the body of a snapshot file, and of a SNAP packet.
//!
//! The sessions come first, then the table of ACLs, then the nodes with parents before their children, and last the
//! path "/".
//!
//! Zabra must also store the hashes of secret passwords, and the lineage. These *extensions* are written into the table
//! as ACLs that no node carries, which Apache reads and drops.

use foldhash::HashMap;
use zabra_wire::txn::PasswordHash;
use zabra_wire::{AclEntry, DecodeError, Fed, Identity, Perms, Put, Reader, SessionId, Unframed, Zxid};

use crate::node::Node;
use crate::walk::Descendants;
use crate::{Acl, Tree};

const OPEN_ACL_ID: i64 = -1;
const END: &str = "/";
/// Marks an extension whose id is a session's id and hash in hexadecimal. An empty id says only that there have been
/// sessions with secret passwords.
const PASSWORD_SCHEME: &str = "zabra-session";
/// Marks an extension whose id is the start of one epoch, in hexadecimal.
const EPOCH_SCHEME: &str = "zabra-epoch";
const CHUNK: usize = 256 << 10;

/// Encodes a clone of a tree chunk by chunk, while the original goes on changing.
pub struct SnapshotWriter {
    /// Held until the first chunk is made.
    tree: Option<Tree>,
    /// In sorted order. An ACL's id is its index plus one.
    acls: Vec<Acl>,
    /// The walk over the nodes, from the first chunk to the last.
    nodes: Option<Descendants>,
}

impl SnapshotWriter {
    pub fn new(tree: Tree) -> Self {
        Self { tree: Some(tree), acls: Vec::new(), nodes: None }
    }

    /// Appends all that precedes the root's descendants.
    fn put_start(&mut self, tree: &Tree, out: &mut Vec<u8>) {
        out.put(tree.sessions.len() as i32);
        for (session, timeout_ms) in tree.sessions() {
            out.put(session).put(timeout_ms);
        }
        self.acls = tree.acls.iter().cloned().collect();
        let extensions = extensions(tree);
        out.put((self.acls.len() + extensions.len()) as i32);
        for (id, acl) in (1_i64..).zip(&self.acls) {
            out.put(id).put(acl.entries());
        }
        for (id, identity) in (self.acls.len() as i64 + 1..).zip(extensions) {
            out.put(id).put(&[AclEntry { perms: Perms(0), identity }][..]);
        }
        put_node("", &tree.root, &self.acls, out);
        self.nodes = Some(Descendants::of("", &tree.root));
    }
}

fn extensions(tree: &Tree) -> Vec<Identity> {
    let mut extensions = Vec::new();
    for (session, hash) in &tree.password_hashes {
        extensions.push(Identity::new(PASSWORD_SCHEME, hex::encode(Vec::new().put(session).put(hash))));
    }
    if tree.has_had_secret_passwords {
        extensions.push(Identity::new(PASSWORD_SCHEME, ""));
    }
    for start in tree.lineage.starts() {
        extensions.push(Identity::new(EPOCH_SCHEME, hex::encode(Vec::new().put(start))));
    }
    extensions
}

fn put_node(path: &str, node: &Node, acls: &[Acl], out: &mut Vec<u8>) {
    let acl_id = if node.acl == Acl::OPEN {
        OPEN_ACL_ID
    } else {
        acls.binary_search(&node.acl).expect("the table holds every node's ACL") as i64 + 1
    };
    out.put(path).put(node.data()).put(acl_id).put(node.meta);
}

impl Iterator for SnapshotWriter {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        if let Some(tree) = self.tree.take() {
            self.put_start(&tree, &mut out);
        }
        while out.len() < CHUNK {
            let nodes = self.nodes.as_mut()?;
            let Some(node) = nodes.next() else {
                self.nodes = None;
                out.put(END);
                break;
            };
            put_node(nodes.path(), &node, &self.acls, &mut out);
        }
        Some(out)
    }
}

/// Builds a tree from a snapshot as the bytes arrive.
#[derive(Debug)]
pub struct SnapshotReader {
    zxid: Zxid,
    max_length: usize,
    next: Expect,
    sessions: Vec<(SessionId, i32)>,
    acls: HashMap<i64, Acl>,
}

/// The next record. A number counts the records of that kind that remain.
#[derive(Debug)]
enum Expect {
    SessionCount,
    Sessions(i32),
    Acls(i32),
    Root,
    Nodes(Tree),
    /// The snapshot is complete.
    Nothing(Tree),
}

impl SnapshotReader {
    /// No path or data may be longer than `max_length`.
    pub fn new(zxid: Zxid, max_length: usize) -> Self {
        Self { zxid, max_length, next: Expect::SessionCount, sessions: Vec::new(), acls: HashMap::default() }
    }

    /// A reader that has been fed the whole snapshot of `tree`.
    pub fn holding(tree: Tree) -> Self {
        Self { zxid: tree.zxid(), next: Expect::Nothing(tree), ..Self::new(Zxid::ZERO, 0) }
    }

    /// The tree, once the snapshot is complete.
    pub fn tree(&self) -> Option<&Tree> {
        match &self.next {
            Expect::Nothing(tree) => Some(tree),
            _ => None,
        }
    }

    pub fn tree_mut(&mut self) -> Option<&mut Tree> {
        match &mut self.next {
            Expect::Nothing(tree) => Some(tree),
            _ => None,
        }
    }

    /// Reads one record. If the record has not all arrived, the reader's state stays as it was.
    fn step(&mut self, input: &mut Reader<'_>) -> Result<(), DecodeError> {
        self.next = match &mut self.next {
            Expect::SessionCount => Expect::Sessions(input.get()?),
            Expect::Sessions(..=0) => Expect::Acls(input.get()?),
            Expect::Sessions(left) => {
                self.sessions.push((input.get()?, input.get()?));
                Expect::Sessions(*left - 1)
            }
            Expect::Acls(..=0) => Expect::Root,
            Expect::Acls(left) => {
                self.acls.insert(input.get()?, Acl::new(&input.get::<Vec<AclEntry>>()?));
                Expect::Acls(*left - 1)
            }
            Expect::Root => {
                if !input.get::<&str>()?.is_empty() {
                    return Err(DecodeError::Invalid("root"));
                }
                let mut tree = Tree::with_root(read_node("/", input, &self.acls)?, self.zxid);
                tree.sessions.extend(self.sessions.drain(..));
                for entry in self.acls.values().flat_map(Acl::entries) {
                    read_extension(entry, &mut tree)?;
                }
                Expect::Nodes(tree)
            }
            Expect::Nodes(tree) => match input.get()? {
                END => {
                    tree.recount_quotas();
                    Expect::Nothing(tree.clone())
                }
                path => {
                    let node = read_node(path, input, &self.acls)?;
                    tree.insert(path, node).ok_or(DecodeError::Invalid("node without a parent"))?;
                    return Ok(());
                }
            },
            Expect::Nothing(_) => return Ok(()),
        };
        Ok(())
    }
}

fn read_extension(entry: &AclEntry, tree: &mut Tree) -> Result<(), DecodeError> {
    if entry.identity.scheme == PASSWORD_SCHEME {
        tree.has_had_secret_passwords = true;
        let bytes = hex::decode(&*entry.identity.id).map_err(|_| DecodeError::Invalid("password hash"))?;
        let mut input = Reader::new(&bytes);
        if let Ok(session) = input.get::<SessionId>()
            && let Ok(hash) = input.get::<PasswordHash>()
        {
            tree.password_hashes.insert(session, hash);
        }
    } else if entry.identity.scheme == EPOCH_SCHEME {
        let bytes = hex::decode(&*entry.identity.id).map_err(|_| DecodeError::Invalid("lineage"))?;
        tree.lineage.insert(Reader::new(&bytes).get().map_err(|_| DecodeError::Invalid("lineage"))?);
    }
    Ok(())
}

fn read_node(path: &str, input: &mut Reader<'_>, acls: &HashMap<i64, Acl>) -> Result<Node, DecodeError> {
    let data = input.get()?;
    let acl = match input.get()? {
        OPEN_ACL_ID => Acl::OPEN,
        // A fuzzy snapshot can lack an ACL that is newer than its table. An empty ACL keeps everyone out until replay
        // sets the right one.
        id => acls.get(&id).cloned().unwrap_or_else(|| Acl::new(&[])),
    };
    Ok(Node::new(path, data, acl, input.get()?))
}

impl Unframed for SnapshotReader {
    fn feed(&mut self, bytes: &[u8]) -> Result<Fed, DecodeError> {
        let mut input = Reader::with_limit(bytes, self.max_length);
        loop {
            let fed =
                Fed { consumed: bytes.len() - input.rest().len(), complete: matches!(self.next, Expect::Nothing(_)) };
            match self.step(&mut input) {
                Ok(()) if !fed.complete => {}
                Ok(()) | Err(DecodeError::Truncated) => return Ok(fed),
                Err(error) => return Err(error),
            }
        }
    }
}
