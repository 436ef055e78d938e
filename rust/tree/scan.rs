//! From a walk to a listing: reading the files that changed, a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::listing::{Entry, Folder, Kind, Listing, State, child_path};
use super::objects::{self, Object};
use super::parallel;
use super::walk::{Found, Walk};

/// What opening a file costs, as so many bytes read.
const FILE_BYTES: u64 = 4 << 10;
pub const BYTES_PER_THREAD: usize = 256 << 10;

pub struct Scan {
    walk: Walk,
    found: Vec<Found>,
    /// The position of a folder, and of an entry in it.
    unread: VecDeque<(usize, usize)>,
}

impl Scan {
    pub fn new(walk: Walk) -> Self {
        let found = walk.run();
        let mut unread = VecDeque::new();
        for (index, folder) in found.iter().enumerate() {
            if let Found::Changed(_, positions) = folder {
                unread.extend(positions.iter().map(|&position| (index, position)));
            }
        }
        Self { walk, found, unread }
    }

    pub fn is_read(&self) -> bool {
        self.unread.is_empty()
    }

    /// Reads about `bytes` more. Returns the objects of the contents that the earlier listing lacks.
    pub fn read(&mut self, bytes: u64) -> Vec<Object> {
        let (mut batch, mut total) = (Vec::new(), 0);
        while let Some((index, position)) = (total < bytes).then(|| self.unread.pop_front()).flatten() {
            total += FILE_BYTES + self.found[index].folder().entries[position].state.size;
            batch.push((index, position));
        }
        let read = parallel::map(&batch, total as usize / BYTES_PER_THREAD, |&(index, position)| {
            let folder = self.found[index].folder();
            self.read_entry(folder, &folder.entries[position])
        });
        let mut objects = Vec::new();
        for ((index, position), (state, new)) in batch.into_iter().zip(read) {
            if let Found::Changed(folder, _) = &mut self.found[index] {
                let entry = &mut folder.entries[position];
                (entry.state, entry.stamp) = (state, if state.kind.has_content() { entry.stamp } else { 0 });
            }
            objects.extend(new);
        }
        objects
    }

    fn read_entry(&self, folder: &Folder, entry: &Entry) -> (State, Vec<Object>) {
        let root = self.walk.root.as_ref().expect("a missing project has no entries");
        let mut objects = Vec::new();
        match self.walk.disk.read(root, child_path(&folder.path, entry.name.as_bytes()), entry.state.kind) {
            Ok(content) => {
                let hash = objects::split(&content, &mut objects);
                if hash == entry.state.hash {
                    objects.clear();
                }
                (State { hash, size: content.len() as u64, ..entry.state }, objects)
            }
            Err(kind) => (kind.into(), objects),
        }
    }

    /// Once all is read: the listing, and those of its own objects that the earlier one lacks.
    pub fn finish(self) -> (Listing, Vec<Object>) {
        let earlier = self.walk.earlier;
        let (mut listing, mut objects, mut pages) = (Listing::default(), Vec::new(), Vec::new());
        listing.folders.reserve(self.found.len());
        for found in self.found {
            let folder = match found {
                Found::Same(folder) => folder,
                Found::Changed(mut folder, _) => {
                    folder.entries.retain(|entry| entry.state.kind != Kind::Absent);
                    let encoded = folder.encode();
                    folder.pages = encoded.iter().map(|page| page.hash).collect();
                    let mut stored = earlier.folders.get(&folder.path).map_or_else(Vec::new, |old| old.pages.clone());
                    stored.sort_unstable();
                    objects.extend(encoded.into_iter().filter(|page| stored.binary_search(&page.hash).is_err()));
                    Arc::new(folder)
                }
            };
            pages.extend_from_slice(&folder.pages);
            listing.folders.insert(folder.path.clone(), folder);
        }
        let mut branches = Vec::new();
        listing.top = objects::join(pages, &mut branches);
        listing.branches = branches.iter().map(|branch| branch.hash).collect();
        objects.extend(branches.into_iter().filter(|branch| !earlier.branches.contains(&branch.hash)));
        (listing, objects)
    }
}

impl Found {
    fn folder(&self) -> &Folder {
        match self {
            Self::Same(folder) => folder,
            Self::Changed(folder, _) => folder,
        }
    }
}
