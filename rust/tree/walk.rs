//! Walking a project: one `stat` for each name, and a listing only of the folders whose names changed.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{Dir, FileType, OFlags, fstat};
use rustix::io::Errno;

use super::disk::{self, Disk};
use super::listing::{Entry, Folder, Kind, Listing, State, child_path, is_git};
use super::parallel;
use super::rules::{IGNORE_FILES, Rules, fingerprint};

const FOLDERS_PER_THREAD: usize = 12;

/// What to leave out below a named folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Omit {
    Everything,
    Ignored,
    /// The same, but names that the earlier listing has are judged as they were then. Otherwise an edit
    /// to an ignore file would look like the making or deleting of all that it concerns.
    IgnoredEarlier,
    Nothing,
}

pub struct Walk {
    /// `None` if the project's folder does not exist.
    pub root: Option<OwnedFd>,
    pub disk: Disk,
    pub earlier: Arc<Listing>,
    omit: Omit,
    named: HashSet<Vec<u8>>,
    /// By folder, the names that lead to the named paths.
    leading: HashMap<Vec<u8>, BTreeSet<CString>>,
}

pub enum Found {
    Same(Arc<Folder>),
    /// With the positions of the entries whose content must be read.
    Changed(Folder, Vec<usize>),
}

struct Visit {
    path: Vec<u8>,
    stamp: u64,
    outer_rules: Option<Arc<Rules>>,
    /// False if it is only on the way to a named path.
    is_whole: bool,
}

impl Walk {
    pub fn new(root: Option<OwnedFd>, named: Vec<CString>, omit: Omit, disk: Disk, earlier: Arc<Listing>) -> Self {
        let mut leading = HashMap::<_, BTreeSet<_>>::new();
        for path in &named {
            let mut folder = Vec::new();
            for name in path.as_bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
                leading
                    .entry(folder.clone())
                    .or_default()
                    .insert(CString::new(name).expect("it is part of a C string"));
                folder = child_path(&folder, name);
            }
        }
        Self { root, disk, earlier, omit, named: named.into_iter().map(CString::into_bytes).collect(), leading }
    }

    /// Every folder, level by level and in order of name.
    pub fn run(&self) -> Vec<Found> {
        let Some(root) = &self.root else { return vec![Found::Changed(Folder::default(), Vec::new())] };
        let stamp = fstat(root).map_or(0, |stat| self.disk.stamp(&stat));
        let mut level = vec![Visit { path: Vec::new(), stamp, outer_rules: None, is_whole: self.opens(b"") }];
        let mut folders = Vec::new();
        while !level.is_empty() {
            let visited = parallel::map(&level, level.len() / FOLDERS_PER_THREAD, |visit| {
                self.visit(root, visit).unwrap_or_else(|_| {
                    let folder = Folder { path: visit.path.clone(), is_unreadable: true, ..Folder::default() };
                    (Found::Changed(folder, Vec::new()), Vec::new())
                })
            });
            level.clear();
            for (folder, inner) in visited {
                folders.push(folder);
                level.extend(inner);
            }
        }
        folders
    }

    fn opens(&self, path: &[u8]) -> bool {
        self.omit != Omit::Everything && self.named.contains(path)
    }

    fn visit(&self, root: &OwnedFd, visit: &Visit) -> Result<(Found, Vec<Visit>), Errno> {
        let path = &visit.path;
        let handle = disk::open(root, if path.is_empty() { b"." } else { &path[..] }, OFlags::DIRECTORY)?;
        let earlier = self.earlier.folders.get(path);
        let has_all_names = visit.is_whole && !self.leading.contains_key(path);
        let stamp = if has_all_names { visit.stamp } else { 0 };
        let same_names = earlier.filter(|earlier| stamp != 0 && earlier.stamp == stamp);
        let own_rules = self.rules(&handle, visit, same_names.map(Arc::as_ref));
        let rules = own_rules.clone().or_else(|| visit.outer_rules.clone());
        let ruled_by = fingerprint(rules.as_deref());
        let same_verdicts = same_names.filter(|earlier| earlier.ruled_by == ruled_by);
        let (mut entries, follows_rules) = match same_verdicts {
            Some(earlier) => (Cow::Borrowed(&earlier.entries[..]), true),
            None => self.list(&handle, visit, rules.as_deref()).map(|(entries, follows)| (entries.into(), follows))?,
        };
        let (mut unread, mut inner) = (Vec::new(), Vec::new());
        for position in 0..entries.len() {
            let entry = &entries[position];
            if entry.state.kind == Kind::Ignored {
                continue;
            }
            let (mut state, mut stamp) = self.disk.look(&handle, &entry.name);
            if state.kind == Kind::Folder {
                let path = child_path(path, entry.name.as_bytes());
                let is_whole = visit.is_whole || self.opens(&path);
                if is_whole || self.leading.contains_key(&path) {
                    inner.push(Visit { path, stamp, outer_rules: rules.clone(), is_whole });
                }
            }
            if state.kind.has_content() {
                state.hash = entry.state.hash;
                if stamp == 0 || stamp != entry.stamp {
                    unread.push(position);
                }
            } else {
                stamp = 0;
            }
            if (state, stamp) != (entry.state, entry.stamp) {
                let entry = &mut entries.to_mut()[position];
                (entry.state, entry.stamp) = (state, stamp);
            }
        }
        if let (Some(earlier), Cow::Borrowed(_), []) = (same_verdicts, &entries, &unread[..])
            && earlier.rules.is_some() == own_rules.is_some()
        {
            return Ok((Found::Same(earlier.clone()), inner));
        }
        let entries = entries.into_owned();
        let (stamp, ruled_by) = if stamp != 0 && follows_rules { (stamp, ruled_by) } else { (0, 0) };
        let folder = Folder { path: path.clone(), entries, stamp, ruled_by, rules: own_rules, ..Folder::default() };
        Ok((Found::Changed(folder, unread), inner))
    }

    /// `None` if the folder adds nothing to the outer ones.
    fn rules(&self, handle: &OwnedFd, visit: &Visit, same_names: Option<&Folder>) -> Option<Arc<Rules>> {
        if matches!(self.omit, Omit::Everything | Omit::Nothing) {
            return None;
        }
        let may_exist = |name: &&CStr| same_names.is_none_or(|folder| folder.find(name.to_bytes()).is_some());
        let files: Vec<_> = (IGNORE_FILES.into_iter().filter(may_exist))
            .filter(|name| self.disk.look(handle, name).0.kind == Kind::File)
            .filter_map(|name| self.disk.read(handle, name, Kind::File).ok())
            .collect();
        if files.is_empty() {
            return None;
        }
        let rules = Rules::new(visit.outer_rules.clone(), &visit.path, &files);
        let compiled = self.earlier.folders.get(&visit.path).and_then(|folder| folder.rules.clone());
        compiled.filter(|old| fingerprint(Some(old)) == fingerprint(Some(&rules))).or_else(|| Some(Arc::new(rules)))
    }

    /// The folder's entries as they last were, and whether the rules alone said which are ignored.
    fn list(&self, handle: &OwnedFd, visit: &Visit, rules: Option<&Rules>) -> Result<(Vec<Entry>, bool), Errno> {
        let (earlier, leading) = (self.earlier.folders.get(&visit.path), self.leading.get(&visit.path));
        let mut names = Vec::new();
        if visit.is_whole {
            for found in Dir::read_from(handle)? {
                let found = found?;
                if !matches!(found.file_name().to_bytes(), b"." | b"..") {
                    names.push((found.file_name().to_owned(), found.file_type()));
                }
            }
            names.sort_unstable_by(|one, other| one.0.cmp(&other.0));
            names.dedup_by(|one, other| one.0 == other.0); // a name that is renamed meanwhile can come twice
        } else {
            names.extend(leading.into_iter().flatten().map(|name| (name.clone(), FileType::Unknown)));
        }
        let mut follows_rules = true;
        let entries = names.into_iter().map(|(name, file_type)| {
            let old = earlier.and_then(|folder| folder.find(name.as_bytes()));
            let is_folder = || match file_type {
                FileType::Unknown => self.disk.look(handle, &name).0.kind == Kind::Folder,
                known => known == FileType::Directory,
            };
            let is_git = is_git(&name);
            let ruled_out = is_git
                || (!leading.is_some_and(|names| names.contains(&name))
                    && rules.is_some_and(|rules| rules.ignore(&child_path(&visit.path, name.as_bytes()), is_folder())));
            let is_ignored = match old {
                Some(old) if self.omit == Omit::IgnoredEarlier && !is_git => old.state.kind == Kind::Ignored,
                _ => ruled_out,
            };
            follows_rules &= is_ignored == ruled_out;
            match old {
                _ if is_ignored => Entry { name, state: Kind::Ignored.into(), stamp: 0 },
                Some(old) if old.state.kind != Kind::Ignored => Entry { name, ..*old },
                _ => Entry { name, state: State::default(), stamp: 0 },
            }
        });
        Ok((entries.collect(), follows_rules))
    }
}
