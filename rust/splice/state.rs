//! What the encoder and the decoder both remember, and the edits that move it on.
//!
//! Every rule and number in this file is part of the stored format.

use std::collections::VecDeque;
use std::ops::Range;

use super::Kind;
use super::wrap::Wrap;

pub const MAX_BASES: usize = 64;
const MAX_BASES_BYTES: usize = 16 << 20;
/// Each hunk applied in place moves the rest of the base, so more than these are applied to a copy.
const HUNKS_IN_PLACE: usize = 8;

/// Replaces `old`, a range of the base, with `new`, a range of the edit's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// An event, as changes to a base or, without one, whole in `text`.
#[derive(Default)]
pub struct Edit {
    pub kind: Kind,
    pub wrap: Option<Wrap>,
    pub base: Option<usize>,
    pub hunks: Vec<Hunk>,
    pub text: Vec<u8>,
    /// The state's `literals` once this edit is applied.
    pub literals: Literals,
}

impl Edit {
    /// The slices that make up the event, in order.
    pub fn pieces<'a>(&'a self, base: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut kept_from = 0;
        let changed = self.hunks.iter().flat_map(move |hunk| {
            let kept = &base[kept_from..hunk.old.start];
            kept_from = hunk.old.end;
            [kept, &self.text[hunk.new.clone()]]
        });
        changed.chain([&base[self.hunks.last().map_or(0, |hunk| hunk.old.end)..]])
    }
}

/// The last two short insertions, since an event often holds its delta twice.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub struct Literals([(u8, [u8; 31]); 2]);

impl Literals {
    pub const COUNT: usize = 2;

    pub fn get(&self, index: usize) -> &[u8] {
        let (length, bytes) = &self.0[index];
        &bytes[..usize::from(*length)]
    }

    pub fn remember(&mut self, literal: &[u8]) {
        if (1..=self.0[0].1.len()).contains(&literal.len()) {
            self.0[1] = self.0[0];
            self.0[0].0 = literal.len() as u8;
            self.0[0].1[..literal.len()].copy_from_slice(literal);
        }
    }
}

/// A recent event. Its marks are the spans that were inserted to make it, where the next change is likely.
#[derive(Default, PartialEq, Eq)]
pub struct Base {
    pub bytes: Vec<u8>,
    pub marks: Vec<Range<usize>>,
}

#[derive(Default, PartialEq, Eq)]
pub struct State {
    /// Newest first.
    pub bases: VecDeque<Base>,
    pub bases_bytes: usize,
    pub literals: Literals,
}

impl State {
    /// Makes the event the newest base. It takes the place of its own base unless it dropped much
    /// of it, so that interleaved messages and kinds of event each keep one.
    pub fn apply(&mut self, edit: &Edit) {
        let mut made = match edit.base {
            None => {
                let mut made = self.spare();
                made.bytes.extend_from_slice(&edit.text);
                made
            }
            Some(index) => self.edited(index, edit),
        };
        made.marks.clear();
        let (mut inserted, mut deleted) = (0, 0);
        for hunk in &edit.hunks {
            let start = hunk.old.start + inserted - deleted;
            made.marks.push(start..start + hunk.new.len());
            inserted += hunk.new.len();
            deleted += hunk.old.len();
        }
        self.literals = edit.literals;
        self.bases_bytes += made.bytes.len();
        self.bases.push_front(made);
        while self.bases.len() > MAX_BASES || (self.bases.len() > 2 && self.bases_bytes > MAX_BASES_BYTES) {
            self.remove(self.bases.len() - 1);
        }
    }

    fn edited(&mut self, index: usize, edit: &Edit) -> Base {
        let old = &self.bases[index].bytes;
        let deleted: usize = edit.hunks.iter().map(|hunk| hunk.old.len()).sum();
        let replaces = deleted <= (old.len() / 4).max(64);
        if replaces && edit.hunks.len() <= HUNKS_IN_PLACE {
            let mut made = self.remove(index);
            for hunk in edit.hunks.iter().rev() {
                replace(&mut made.bytes, &hunk.old, &edit.text[hunk.new.clone()]);
            }
            return made;
        }
        let mut made = Base::default();
        made.bytes.reserve(old.len() - deleted + edit.text.len());
        edit.pieces(old).for_each(|piece| made.bytes.extend_from_slice(piece));
        if replaces {
            self.remove(index);
        }
        made
    }

    fn remove(&mut self, index: usize) -> Base {
        let base = if index == 0 { self.bases.pop_front() } else { self.bases.remove(index) };
        let base = base.expect("the index was checked");
        self.bases_bytes -= base.bytes.len();
        base
    }

    /// An empty base, in the memory of the one that is about to be dropped if that is small.
    fn spare(&mut self) -> Base {
        if self.bases.get(MAX_BASES - 1).is_none_or(|oldest| oldest.bytes.capacity() > 4096) {
            return Base::default();
        }
        let mut base = self.remove(MAX_BASES - 1);
        base.bytes.clear();
        base
    }
}

fn replace(bytes: &mut Vec<u8>, old: &Range<usize>, new: &[u8]) {
    if new.len() != old.len() {
        let (before, after) = (bytes.len(), bytes.len() + new.len() - old.len());
        bytes.resize(before.max(after), 0);
        bytes.copy_within(old.end..before, old.start + new.len());
        bytes.truncate(after);
    }
    bytes[old.start..old.start + new.len()].copy_from_slice(new);
}
