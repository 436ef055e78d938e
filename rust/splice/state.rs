//! What the encoder and the decoder both remember, and the edits that move it on.
//!
//! Every rule and number in this file is part of the stored format.

use std::collections::VecDeque;
use std::ops::Range;

use super::Kind;
use super::buffer::Buffer;
use super::wrap::Wrap;

pub const MAX_BASES: usize = 64;
const MAX_BASES_BYTES: usize = 16 << 20;
const SMALL_DELETION: usize = 64;
/// Each hunk applied in place moves part of the base, so more than these are applied to a copy.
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
#[derive(Default, PartialEq)]
pub struct Base {
    pub bytes: Buffer,
    pub marks: Vec<Range<usize>>,
    /// Tells it from the state's other bases, and stays the same while it is edited in place.
    pub lineage: u64,
}

#[derive(Default)]
pub struct State {
    /// Newest first.
    pub bases: VecDeque<Base>,
    pub bases_bytes: usize,
    pub literals: Literals,
    large_deletions: u64,
    lineages: u64,
}

impl State {
    /// Makes the event the newest base. It takes the place of its own base unless it dropped much
    /// of it, so that interleaved messages and kinds of event each keep one.
    ///
    /// Two kinds around one long snapshot drop little of each other, and would trade envelopes for ever.
    /// So any large deletion may keep its base, ever more seldom in case it is only a field that changes.
    pub fn apply(&mut self, edit: &Edit) {
        match edit.base {
            None => {
                let mut made = self.spare();
                made.bytes.reset(edit.text.len());
                made.bytes.extend(&edit.text);
                self.begin(made);
            }
            Some(index) => self.edit_to_front(index, edit),
        }
        let made = &mut self.bases[0];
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
        while self.bases.len() > MAX_BASES || (self.bases.len() > 2 && self.bases_bytes > MAX_BASES_BYTES) {
            self.remove(self.bases.len() - 1);
        }
    }

    fn edit_to_front(&mut self, index: usize, edit: &Edit) {
        let old = &self.bases[index].bytes;
        let deleted: usize = edit.hunks.iter().map(|hunk| hunk.old.len()).sum();
        self.large_deletions += u64::from(deleted > SMALL_DELETION);
        let replaces =
            deleted <= SMALL_DELETION || (deleted <= old.len() / 4 && !self.large_deletions.is_power_of_two());
        if replaces && edit.hunks.len() <= HUNKS_IN_PLACE {
            self.bases_bytes -= old.len();
            (0..index).rev().for_each(|before| self.bases.swap(before, before + 1));
            let bytes = &mut self.bases[0].bytes;
            return edit.hunks.iter().rev().for_each(|hunk| bytes.replace(&hunk.old, &edit.text[hunk.new.clone()]));
        }
        let mut made = Base::default();
        made.bytes.reset(old.len() - deleted + edit.text.len());
        edit.pieces(old).for_each(|piece| made.bytes.extend(piece));
        if replaces {
            self.remove(index);
        }
        self.begin(made);
    }

    fn begin(&mut self, made: Base) {
        self.lineages += 1;
        self.bases.push_front(Base { lineage: self.lineages, ..made });
    }

    fn remove(&mut self, index: usize) -> Base {
        let base = self.bases.remove(index).expect("the index was checked");
        self.bases_bytes -= base.bytes.len();
        base
    }

    /// A base to fill: the one that is about to be dropped, if that is small.
    fn spare(&mut self) -> Base {
        if self.bases.get(MAX_BASES - 1).is_none_or(|oldest| oldest.bytes.capacity() > 4096) {
            return Base::default();
        }
        self.remove(MAX_BASES - 1)
    }
}
