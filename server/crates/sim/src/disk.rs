//! A directory that keeps only what it must: in a power cut, unsynced writes are lost, kept or torn, each by
//! itself, and unsynced changes to the directory are lost from some point on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::rc::Rc;

use rand::RngExt;
use rand::seq::IteratorRandom;
use zabra_storage::{Directory, File};

use crate::Rng;

#[derive(Default)]
struct Inode {
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

fn overwrite(content: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    content.resize(content.len().max(offset), 0);
    let (over, beyond) = bytes.split_at(bytes.len().min(content.len() - offset));
    content[offset..offset + over.len()].copy_from_slice(over);
    content.extend_from_slice(beyond);
}

impl Inode {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|(offset, bytes)| overwrite(&mut self.durable, offset, &bytes));
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        for (offset, bytes) in self.unsynced.drain(..) {
            // Padding makes most of a write zeros, so aim at the start.
            let cut = rng.random_range(0..=bytes.len().min(600));
            let kept = [0..0, 0..bytes.len(), 0..cut, cut..bytes.len()][rng.random_range(0..4)].clone();
            if !kept.is_empty() {
                overwrite(&mut self.durable, offset + kept.start, &bytes[kept]);
            }
        }
    }
}

type Names = BTreeMap<String, Rc<RefCell<Inode>>>;

#[derive(Default)]
struct State {
    names: Names,
    /// What the directory was before each change since its last sync.
    earlier: Vec<Names>,
    /// One call fails once this many more have been made. Later ones work, so that they hide no swallowed error.
    calls_left: Option<u32>,
    has_failed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Disk(Rc<RefCell<State>>);

impl Disk {
    pub fn fail_after(&self, calls: Option<u32>) {
        let state = &mut *self.0.borrow_mut();
        (state.calls_left, state.has_failed) = (calls, false);
    }

    pub fn has_failed(&self) -> bool {
        let state = self.0.borrow();
        state.has_failed || state.calls_left == Some(0)
    }

    pub fn lose_power(&self, rng: &mut Rng) {
        let state = &mut *self.0.borrow_mut();
        if let Some(names) = state.earlier.get(rng.random_range(0..=state.earlier.len())) {
            state.names = names.clone();
        }
        state.earlier.clear();
        state.names.values().for_each(|inode| inode.borrow_mut().lose_power(rng));
    }

    /// Flips a bit in a log or a snapshot.
    pub fn rot(&self, rng: &mut Rng) {
        let state = self.0.borrow();
        let files = state.names.iter().filter(|(name, _)| name.starts_with("log.") || name.starts_with("snapshot."));
        let Some((_, inode)) = files.choose(rng) else { return };
        let content = &mut inode.borrow_mut().durable;
        if let Some(used) = content.iter().rposition(|byte| *byte != 0) {
            content[rng.random_range(0..=used)] ^= 1 << rng.random_range(0..8);
        }
    }

    fn call(&self) -> io::Result<()> {
        let state = &mut *self.0.borrow_mut();
        if state.calls_left.take_if(|left| *left == 0).is_some() {
            state.has_failed = true;
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.calls_left = state.calls_left.map(|left| left - 1);
        Ok(())
    }

    fn inode(&self, name: &str) -> io::Result<Rc<RefCell<Inode>>> {
        self.0.borrow().names.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change(&self, change: impl FnOnce(&mut Names)) -> io::Result<()> {
        self.call()?;
        let state = &mut *self.0.borrow_mut();
        state.earlier.push(state.names.clone());
        change(&mut state.names);
        Ok(())
    }
}

pub(crate) struct Handle(Disk, Rc<RefCell<Inode>>);

impl File for Handle {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.call().map(|()| self.1.borrow_mut().unsynced.push((offset as usize, bytes.to_vec())))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.call().map(|()| self.1.borrow_mut().sync())
    }
}

impl Directory for Disk {
    type File = Handle;

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<impl Read> {
        let inode = self.inode(name)?;
        let mut content = inode.borrow().durable.clone();
        inode.borrow().unsynced.iter().for_each(|(offset, bytes)| overwrite(&mut content, *offset, bytes));
        Ok(Cursor::new(content))
    }

    fn create(&self, name: &str) -> io::Result<Handle> {
        let inode = Rc::<RefCell<Inode>>::default();
        self.change(|names| drop(names.insert(name.into(), inode.clone())))?;
        Ok(Handle(self.clone(), inode))
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        let inode = self.call().and_then(|()| self.inode(name))?;
        inode.borrow_mut().sync();
        inode.borrow_mut().durable.truncate(length as usize);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let inode = self.inode(from)?;
        self.change(|names| {
            names.remove(from);
            names.insert(to.into(), inode);
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.inode(name)?;
        self.change(|names| drop(names.remove(name)))
    }

    fn sync(&self) -> io::Result<()> {
        self.call().map(|()| self.0.borrow_mut().earlier.clear())
    }

    fn path_of(&self, name: &str) -> PathBuf {
        name.into()
    }
}
