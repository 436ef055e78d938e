//! Finds the hunks that turn a base into an event, in one forward pass that gives up at a cost.

use std::ops::Range;

use memchr::memmem;

use super::state::{Base, Hunk};

const HUNK_COST: usize = 3;
/// So many equal bytes end a hunk, if they lie within `NEAR` bytes of where it began in the base.
const ANCHOR: usize = 12;
const NEAR: usize = 76;
/// After so many bytes without an anchor, the rest of the base is searched for a longer one.
pub const PATIENCE: usize = 64;
const FAR_ANCHOR: usize = 32;
const FAR_STRIDE: usize = 16;
/// A mark is only followed for a change this short; a longer one may hide bytes that did not change.
const MARK_REACH: usize = 32;

/// Fills `hunks`, whose `new` ranges lie in `event`, and returns their cost if it is below `limit`.
pub fn diff(base: &Base, event: &[u8], limit: usize, hunks: &mut Vec<Hunk>) -> Option<usize> {
    hunks.clear();
    if event.len() >= base.bytes.len() + limit {
        return None;
    }
    let mut search = Search { old: &base.bytes, new: event, marks: &base.marks, far: None };
    let (mut old, mut new, mut cost) = (0, 0, 0);
    loop {
        let same = common_prefix(&base.bytes[old..], &event[new..]);
        (old, new) = (old + same, new + same);
        if old == base.bytes.len() && new == event.len() {
            return Some(cost);
        }
        let hunk = search.at_mark(old, new, same).or_else(|| search.by_anchor(old, new, limit - cost))?;
        cost += hunk.new.len() + HUNK_COST;
        if cost >= limit {
            return None;
        }
        (old, new) = (hunk.old.end, hunk.new.end);
        hunks.push(hunk);
    }
}

/// Whether samples of `event` occur in `base`: a quick test before a long search.
pub fn resembles(base: &[u8], event: &[u8]) -> bool {
    const SAMPLES: usize = 6;
    let sample = |number| event.get(event.len() * number / (SAMPLES + 1)..)?.get(..ANCHOR);
    (1..=SAMPLES).filter_map(sample).any(|sample| memmem::find(base, sample).is_some())
}

struct Search<'a> {
    old: &'a [u8],
    new: &'a [u8],
    marks: &'a [Range<usize>],
    far: Option<FarIndex>,
}

impl Search<'_> {
    /// The hunk for a mismatch that follows `same` equal bytes, if it is in or beside a mark.
    ///
    /// Taking the mark's own edges keeps a chance match from splitting a delta.
    fn at_mark(&mut self, old: usize, new: usize, same: usize) -> Option<Hunk> {
        while self.marks.get(1).is_some_and(|next| next.start <= old) || self.marks.first()?.end + ANCHOR <= old {
            self.marks = &self.marks[1..];
        }
        let (mark, rest) = self.marks.split_first()?;
        if mark.start > old + ANCHOR || mark.end > old + MARK_REACH {
            return None;
        }
        let back = if old >= mark.end { old - mark.end } else { old.saturating_sub(mark.start) };
        if back > same.min(MARK_REACH) {
            return None;
        }
        let start = new - back;
        let reach = start..(start + MARK_REACH).min(self.new.len());
        let end = match self.old[mark.end..].first_chunk::<ANCHOR>() {
            Some(anchor) => reach.into_iter().find(|&at| self.new[at..].first_chunk() == Some(anchor))?,
            None => self.new.strip_suffix(&self.old[mark.end..]).map(<[u8]>::len).filter(|end| reach.contains(end))?,
        };
        let mut hunk = Hunk { old: old - back..mark.end, new: start..end };
        if hunk.old.len() == hunk.new.len() {
            // A field of fixed width, such as a clock, whose leading bytes really are unchanged.
            if old >= mark.end {
                return None;
            }
            (hunk.old.start, hunk.new.start) = (old, new);
        }
        self.marks = rest;
        Some(hunk)
    }

    /// The hunk that ends where the two agree again, unless that takes more than `budget` new bytes.
    fn by_anchor(&mut self, old: usize, new: usize, budget: usize) -> Option<Hunk> {
        let near = &self.old[old..self.old.len().min(old + NEAR + ANCHOR)];
        let mut seen = [0u64; 16];
        for bit in near.windows(ANCHOR).map(|anchor| hash(anchor) >> 54) {
            seen[bit as usize / 64] |= 1 << (bit % 64);
        }
        let mut ends = (self.old.len(), self.new.len());
        let anchors = if near.len() < ANCHOR { &[] } else { &self.new[new..] };
        for (skipped, anchor) in anchors.windows(ANCHOR).enumerate() {
            if skipped > budget {
                return None;
            }
            let bit = hash(anchor) >> 54;
            let is_likely = seen[bit as usize / 64] >> (bit % 64) & 1 == 1;
            let mut found =
                is_likely.then(|| near.windows(ANCHOR).position(|it| it == anchor)).flatten().map(|at| old + at);
            if found.is_none() && skipped >= PATIENCE && self.old.len() - old >= FAR_ANCHOR {
                let far = self.far.get_or_insert_with(|| FarIndex::new(self.old, old));
                found = far.find(self.old, old, &self.new[new + skipped..]);
            }
            if let Some(at) = found {
                ends = (at, new + skipped);
                break;
            }
        }
        let (deleted, inserted) = (&self.old[old..ends.0], &self.new[new..ends.1]);
        let same = deleted.iter().rev().zip(inserted.iter().rev()).take_while(|(a, b)| a == b).count();
        Some(Hunk { old: old..ends.0 - same, new: new..ends.1 - same })
    }
}

/// Hash chains, in ascending order, over every `FAR_STRIDE`th position of what is left of a base.
struct FarIndex {
    start: usize,
    heads: Vec<u32>,
    next: Vec<u32>,
}

impl FarIndex {
    const END: u32 = u32::MAX;
    const TRIES: usize = 8;

    fn new(base: &[u8], from: usize) -> Self {
        let start = from - from % FAR_STRIDE;
        let base = &base[start..];
        let entries = (base.len() + FAR_STRIDE).saturating_sub(FAR_ANCHOR) / FAR_STRIDE;
        let mut index =
            Self { start, heads: vec![Self::END; (2 * entries).next_power_of_two()], next: vec![0; entries] };
        for entry in (0..entries).rev() {
            let slot = index.slot(&base[entry * FAR_STRIDE..]);
            index.next[entry] = std::mem::replace(&mut index.heads[slot], entry as u32);
        }
        index
    }

    fn slot(&self, anchor: &[u8]) -> usize {
        ((hash(anchor) ^ hash(&anchor[FAR_ANCHOR - 8..]).rotate_left(7)) >> 32) as usize & (self.heads.len() - 1)
    }

    /// Where `text` starts in `base`, at or after `from`, which never moves back between calls.
    fn find(&mut self, base: &[u8], from: usize, text: &[u8]) -> Option<usize> {
        let anchor = text.get(..FAR_ANCHOR)?;
        let (base, from, slot) = (&base[self.start..], from - self.start, self.slot(anchor));
        while self.heads[slot] != Self::END && self.heads[slot] as usize * FAR_STRIDE < from {
            self.heads[slot] = self.next[self.heads[slot] as usize];
        }
        let known = |entry: u32| (entry != Self::END).then_some(entry as usize);
        std::iter::successors(known(self.heads[slot]), |&entry| known(self.next[entry]))
            .take(Self::TRIES)
            .map(|entry| entry * FAR_STRIDE)
            .find(|&at| &base[at..at + FAR_ANCHOR] == anchor)
            .map(|at| self.start + at)
    }
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("there are eight bytes"))
}

fn hash(bytes: &[u8]) -> u64 {
    word(bytes).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 512; // long enough for the C library's vector comparison to pay
    let length = a.len().min(b.len());
    let mut same = 0;
    while same + BLOCK <= length && a[same..same + BLOCK] == b[same..same + BLOCK] {
        same += BLOCK;
    }
    for (x, y) in a[same..length].as_chunks::<32>().0.iter().zip(b[same..length].as_chunks().0) {
        if x != y as &[u8; 32] {
            break;
        }
        same += 32;
    }
    for (x, y) in a[same..length].as_chunks::<8>().0.iter().zip(b[same..length].as_chunks::<8>().0) {
        let different = word(x) ^ word(y);
        if different != 0 {
            return same + different.trailing_zeros() as usize / 8;
        }
        same += 8;
    }
    same + a[same..].iter().zip(&b[same..]).take_while(|(x, y)| x == y).count()
}
