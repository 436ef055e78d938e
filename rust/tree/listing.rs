//! What a scan found: each folder's entries, how they are stored, and how two scans differ.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::objects::{self, Hash, Object};
use super::rules::Rules;
use crate::error::{Damage, Decoded};
use crate::wire::{Reader, put_bytes, put_varint};

/// The numbers are part of the format, and `files/states.py` has them too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Absent,
    File,
    Link,
    Folder,
    Ignored,
    TooLarge,
    Unreadable,
    Special,
    Database,
}

impl Kind {
    fn from_byte(byte: u8) -> Decoded<Self> {
        use Kind::*;
        let kinds = [Absent, File, Link, Folder, Ignored, TooLarge, Unreadable, Special, Database];
        kinds.get(usize::from(byte)).copied().ok_or(Damage("a listing has an unknown kind of entry"))
    }

    pub fn has_content(self) -> bool {
        matches!(self, Self::File | Self::Link)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub hash: Hash,
}

impl From<Kind> for State {
    fn from(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: CString,
    pub state: State,
    /// While a file's stamp stays the same, so does its content. 0 promises nothing.
    pub stamp: u64,
}

#[derive(Default)]
pub struct Folder {
    pub path: Vec<u8>,
    /// In order of name.
    pub entries: Vec<Entry>,
    pub is_unreadable: bool,
    /// The objects that hold the entries.
    pub pages: Vec<Hash>,
    /// While the folder's own stamp stays the same, so do its names. 0 promises nothing.
    pub stamp: u64,
    /// If it has a stamp, the fingerprint of the rules that decided which names are ignored.
    pub ruled_by: u64,
    /// Those that it has files of its own for. They are not stored.
    pub rules: Option<Arc<Rules>>,
}

impl Folder {
    pub fn find(&self, name: &[u8]) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.name.as_bytes().cmp(name)).ok().map(|index| &self.entries[index])
    }

    /// A long listing takes several pages, so that one changed entry does not store it all again.
    pub fn encode(&self) -> Vec<Object> {
        let groups = objects::groups(&self.entries, |entry| xxh3_64(entry.name.as_bytes()) as u8);
        if self.entries.is_empty() { vec![self.page(&[])] } else { groups.map(|group| self.page(group)).collect() }
    }

    fn page(&self, entries: &[Entry]) -> Object {
        let (mut links, mut body) = (Vec::new(), vec![u8::from(self.is_unreadable)]);
        put_bytes(&mut body, &self.path);
        let is_first = entries.first() == self.entries.first();
        for number in if is_first { [self.stamp, self.ruled_by] } else { [0, 0] } {
            put_varint(&mut body, number);
        }
        for Entry { name, state, stamp } in entries {
            put_bytes(&mut body, name.as_bytes());
            body.push(state.kind as u8);
            put_varint(&mut body, state.mode.into());
            if state.kind.has_content() {
                put_varint(&mut body, state.size);
                put_varint(&mut body, *stamp);
                links.push(state.hash);
            }
        }
        Object::new(&links, &body)
    }
}

#[derive(Default)]
pub struct Listing {
    /// By path. The project's own is empty.
    pub folders: HashMap<Vec<u8>, Arc<Folder>>,
    pub top: Hash,
    /// Those above the pages, which are stored already.
    pub branches: HashSet<Hash>,
}

pub type Change = (Vec<u8>, State, State);

impl Listing {
    /// From the payloads of its pages, in order.
    pub fn decode(top: Hash, pages: &[impl AsRef<[u8]>]) -> Decoded<Self> {
        let (mut folders, mut hashes, mut branches) = (HashMap::new(), Vec::new(), Vec::new());
        for page in pages {
            let (links, body) = objects::parse(page.as_ref())?;
            let (mut links, mut reader) = (links.iter(), Reader(body));
            let (is_unreadable, path) = (reader.byte()? != 0, reader.bytes()?);
            let (stamp, ruled_by, hash) = (reader.varint()?, reader.varint()?, objects::hash(page.as_ref()));
            let begun = || Folder { path: path.to_vec(), is_unreadable, stamp, ruled_by, ..Folder::default() };
            let folder = folders.entry(path.to_vec()).or_insert_with(begun);
            folder.pages.push(hash);
            hashes.push(hash);
            while !reader.is_empty() {
                let entry = decode_entry(&mut reader, &mut links)?;
                if folder.entries.last().is_some_and(|last| last.name >= entry.name) {
                    return Err(Damage("a listing is out of order"));
                }
                folder.entries.push(entry);
            }
        }
        let folders = folders.into_iter().map(|(path, folder)| (path, Arc::new(folder))).collect();
        if objects::join(hashes, &mut branches) != top {
            branches.clear();
        }
        Ok(Self { folders, top, branches: branches.iter().map(|branch| branch.hash).collect() })
    }

    /// What is at `path`, if the scan covered it. Nothing is known below what was ignored or unreadable.
    pub fn state(&self, path: &[u8]) -> State {
        let (mut state, mut walked) = (self.opened(Kind::Folder.into(), b""), Vec::new());
        for name in path.split(|&byte| byte == b'/') {
            if matches!(state.kind, Kind::Ignored | Kind::Unreadable) {
                break;
            }
            let entry = self.folders.get(&walked).and_then(|folder| folder.find(name));
            walked = child_path(&walked, name);
            state = entry.map_or_else(State::default, |entry| self.opened(entry.state, &walked));
        }
        state
    }

    /// A folder turns out to be unreadable only after its parent has listed it.
    fn opened(&self, state: State, path: &[u8]) -> State {
        let failed = state.kind == Kind::Folder && self.folders.get(path).is_some_and(|folder| folder.is_unreadable);
        if failed { Kind::Unreadable.into() } else { state }
    }

    /// The paths that differ in `later`, and those that may: the unreadable and the too large.
    pub fn changes(&self, later: &Listing) -> Vec<Change> {
        let (mut changes, mut waiting) = (Vec::new(), vec![Vec::new()]);
        while let Some(folder) = waiting.pop() {
            for (name, before, after) in paired(self.entries(&folder), later.entries(&folder)) {
                if before == after && !matches!(before.kind, Kind::Folder | Kind::TooLarge | Kind::Unreadable) {
                    continue;
                }
                let path = child_path(&folder, name);
                let (before, after) = (self.opened(before, &path), later.opened(after, &path));
                let either = |kind| before.kind == kind || after.kind == kind;
                if either(Kind::Folder) && !either(Kind::Unreadable) && !either(Kind::Ignored) {
                    waiting.push(path.clone());
                }
                let is_noise = matches!(
                    (before.kind, after.kind),
                    (Kind::Absent, Kind::Ignored | Kind::Database) | (Kind::Database, Kind::Absent)
                );
                if !is_noise && (before != after || before.kind != Kind::Folder) {
                    changes.push((path, before, after));
                }
            }
        }
        changes.sort_by(|one, other| one.0.cmp(&other.0));
        changes
    }

    fn entries(&self, folder: &[u8]) -> &[Entry] {
        self.folders.get(folder).map_or(&[], |folder| &folder.entries)
    }
}

fn decode_entry<'a>(reader: &mut Reader, links: &mut impl Iterator<Item = &'a Hash>) -> Decoded<Entry> {
    let name = Some(reader.bytes()?).filter(|name| !matches!(*name, b"" | b"." | b"..") && !name.contains(&b'/'));
    let name = name.and_then(|name| CString::new(name).ok()).ok_or(Damage("a listing has an impossible name"))?;
    let mut entry = Entry { name, state: Kind::from_byte(reader.byte()?)?.into(), stamp: 0 };
    if is_git(&entry.name) && entry.state.kind != Kind::Ignored {
        return Err(Damage("a listing leads into .git"));
    }
    entry.state.mode = reader.varint()? as u32;
    if entry.state.kind.has_content() {
        (entry.state.size, entry.stamp) = (reader.varint()?, reader.varint()?);
        entry.state.hash = *links.next().ok_or(Damage("a listing lacks a link"))?;
    }
    Ok(entry)
}

/// Each name in either list, with its state in both.
fn paired<'a>(mut left: &'a [Entry], mut right: &'a [Entry]) -> impl Iterator<Item = (&'a [u8], State, State)> {
    std::iter::from_fn(move || {
        let order = match (left.first(), right.first()) {
            (Some(one), Some(other)) if std::ptr::eq(one, other) => Ordering::Equal,
            (Some(one), Some(other)) => one.name.cmp(&other.name),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        let before = if order.is_le() { left.split_off_first() } else { None };
        let after = if order.is_ge() { right.split_off_first() } else { None };
        let state = |entry: Option<&Entry>| entry.map_or_else(State::default, |entry| entry.state);
        Some((before.or(after)?.name.as_bytes(), state(before), state(after)))
    })
}

pub fn is_git(name: &CStr) -> bool {
    name.to_bytes().eq_ignore_ascii_case(b".git")
}

pub fn child_path(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_folder_reads_back_from_its_pages() {
        let entry = |number: u64| Entry {
            name: CString::new(format!("{number:04}")).unwrap(),
            state: State { kind: Kind::File, mode: 0o644, size: number, hash: objects::hash(&number.to_le_bytes()) },
            stamp: number << 40,
        };
        let folder = Folder { entries: (0..1000).map(entry).collect(), stamp: 7, ruled_by: 9, ..Folder::default() };
        let pages: Vec<_> = folder.encode().into_iter().map(|page| page.payload).collect();
        assert!(pages.len() > 10);
        let read = &Listing::decode(Hash::default(), &pages).unwrap().folders[&b""[..]];
        assert_eq!((&read.entries, read.stamp, read.ruled_by), (&folder.entries, 7, 9));
    }

    proptest! {
        #[test]
        fn any_bytes_are_a_listing_or_damage(page in prop::collection::vec(0u8..6, 0..40)) {
            if let Ok(listing) = Listing::decode(Hash::default(), &[&page]) {
                prop_assert!(Listing::default().changes(&listing).len() < page.len());
            }
        }
    }
}
