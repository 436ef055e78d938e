//! The encoded items of one thread that are in memory.
//!
//! Items travel in *batches*: groups of a first number, a count and that many length-prefixed items.
//! A log record's new items are a batch, and so is a segment.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{LANE_SHIFT, LANES, Lane, Number, OVERGROWN, put_number, read_number};
use crate::error::{Damage, Decoded};
use crate::limits::UNTRUSTED_GROWTH;
use crate::wire::{Reader, put_bytes, put_varint};

/// What the two maps spend on an item.
const SLOT_BYTES: usize = 96;

/// An item's bytes, inside the batch that brought it.
#[derive(Clone)]
pub struct Raw {
    batch: Arc<Vec<u8>>,
    span: Range<usize>,
}

impl std::ops::Deref for Raw {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.batch[self.span.clone()]
    }
}

pub struct Shelf {
    items: FxHashMap<Number, Raw>,
    by_content: FxHashMap<u64, Number>,
    /// Readers never look items up by content, so the first writer does the hashing.
    unhashed: Vec<Number>,
    unsaved: Vec<Number>,
    bytes: usize,
    pub next: [Number; LANES],
    pub granted: Option<u64>,
    /// By this process, which may read back what it wrote.
    added_bytes: u64,
}

impl Default for Shelf {
    fn default() -> Self {
        Shelf {
            items: FxHashMap::default(),
            by_content: FxHashMap::default(),
            unhashed: Vec::new(),
            unsaved: Vec::new(),
            bytes: 0,
            granted: None,
            added_bytes: 0,
            next: Lane::ALL.map(|lane| (lane as u64) << LANE_SHIFT),
        }
    }
}

/// Equal bytes are the same item only in lanes that read them the same way.
fn family(number: Number) -> u64 {
    (number >> LANE_SHIFT).max(Lane::Values as u64)
}

impl Shelf {
    pub fn get(&self, number: Number) -> Option<&Raw> {
        self.items.get(&number)
    }

    pub fn weight(&self) -> usize {
        self.bytes + self.items.len() * SLOT_BYTES
    }

    /// If somebody else wrote the thread: the most that its items may weigh, and that one read of them may take.
    pub fn allowance(&self) -> Option<u64> {
        self.granted.map(|granted| granted.saturating_add(UNTRUSTED_GROWTH * self.added_bytes))
    }

    /// The number of the item with these bytes, which is added to `lane` unless it is here already.
    pub fn add(&mut self, lane: Lane, bytes: &[u8]) -> Number {
        for number in std::mem::take(&mut self.unhashed) {
            if let Some(item) = self.items.get(&number) {
                self.by_content.entry(xxh3_64_with_seed(item, family(number))).or_insert(number);
            }
        }
        let fresh = self.next[lane as usize];
        let known = self.by_content.entry(xxh3_64_with_seed(bytes, family(fresh))).or_insert(fresh);
        if family(*known) == family(fresh) && self.items.get(known).is_some_and(|item| **item == *bytes) {
            return *known;
        }
        *known = fresh;
        self.next[lane as usize] += 1;
        self.unsaved.push(fresh);
        self.added_bytes += bytes.len() as u64;
        self.replace(fresh, bytes);
        fresh
    }

    pub fn replace(&mut self, number: Number, bytes: &[u8]) {
        self.insert(number, Raw { batch: Arc::new(bytes.to_vec()), span: 0..bytes.len() });
    }

    fn insert(&mut self, number: Number, item: Raw) {
        self.bytes += item.len();
        self.bytes -= self.items.insert(number, item).map_or(0, |old| old.len());
    }

    pub fn absorb(&mut self, batch: Vec<u8>) -> Decoded<()> {
        let batch = Arc::new(batch);
        let mut reader = Reader(&batch);
        while !reader.is_empty() {
            let first = read_number(&mut reader)?;
            let count = reader.count()?;
            self.items.reserve(count.min(4096));
            for number in first..first + count as u64 {
                let length = reader.bytes()?.len();
                if length == 0 {
                    return Err(Damage("an item is empty"));
                }
                let end = batch.len() - reader.0.len();
                self.insert(number, Raw { batch: batch.clone(), span: end - length..end });
                self.unhashed.push(number);
                if self.allowance().is_some_and(|allowance| self.weight() as u64 > allowance) {
                    return Err(OVERGROWN);
                }
            }
            let next = &mut self.next[(first >> LANE_SHIFT) as usize];
            *next = (*next).max(first + count as u64);
        }
        Ok(())
    }

    /// A batch of the items added since the last call.
    pub fn take_unsaved(&mut self) -> Vec<u8> {
        let mut numbers = std::mem::take(&mut self.unsaved);
        numbers.retain(|number| self.items.contains_key(number));
        numbers.sort_unstable();
        self.batch(&numbers)
    }

    pub fn present(&self, range: Range<Number>) -> Vec<Number> {
        if range.end.saturating_sub(range.start) <= self.items.len() as u64 {
            return range.filter(|number| self.items.contains_key(number)).collect();
        }
        let mut numbers: Vec<_> = self.items.keys().copied().filter(|number| range.contains(number)).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn size(&self, range: Range<Number>) -> usize {
        self.present(range).iter().map(|number| self.items[number].len()).sum()
    }

    /// The items in `range` as batches of about `most_bytes`, each with the numbers that it spans.
    pub fn segments(&self, range: Range<Number>, most_bytes: usize) -> Vec<(Range<Number>, Vec<u8>)> {
        let numbers = self.present(range);
        let mut segments = Vec::new();
        let (mut start, mut bytes) = (0, 0);
        for (position, number) in numbers.iter().enumerate() {
            bytes += self.items[number].len();
            if bytes >= most_bytes || position + 1 == numbers.len() {
                segments.push((numbers[start]..number + 1, self.batch(&numbers[start..=position])));
                (start, bytes) = (position + 1, 0);
            }
        }
        segments
    }

    fn batch(&self, sorted: &[Number]) -> Vec<u8> {
        let mut out = Vec::new();
        for group in sorted.chunk_by(|before, after| before + 1 == *after) {
            put_number(&mut out, group[0]);
            put_varint(&mut out, group.len() as u64);
            for number in group {
                put_bytes(&mut out, &self.items[number]);
            }
        }
        out
    }

    /// Drops the other items, and returns their numbers.
    pub fn retain(&mut self, keep: impl Fn(Number) -> bool) -> Vec<Number> {
        let dropped: Vec<_> = self.items.extract_if(|&number, _| !keep(number)).collect();
        self.bytes -= dropped.iter().map(|(_, item)| item.len()).sum::<usize>();
        self.by_content.clear();
        self.unhashed = self.items.keys().copied().collect();
        self.unhashed.sort_unstable();
        self.unsaved.retain(|&number| keep(number));
        dropped.into_iter().map(|(number, _)| number).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_bytes_are_one_item_even_after_a_reload() {
        let mut writer = Shelf::default();
        let numbers = [b"a", b"b", b"a"].map(|bytes| writer.add(Lane::Messages, bytes));
        assert_eq!(numbers, [0, 1, 0]);
        let mut reader = Shelf::default();
        reader.absorb(writer.take_unsaved()).unwrap();
        assert_eq!(reader.add(Lane::Values, b"b"), 1);
        assert_eq!(reader.add(Lane::Messages, b"c"), 2);
        assert!(Lane::Chunks.holds(reader.add(Lane::Chunks, b"b")));
    }

    #[test]
    fn segments_skip_dropped_items_and_numbers_are_not_reused() {
        let mut shelf = Shelf::default();
        (0..10u8).for_each(|byte| _ = shelf.add(Lane::Messages, &[byte; 10]));
        shelf.retain(|number| number % 3 != 0);
        let mut reader = Shelf::default();
        for (_, batch) in shelf.segments(0..10, 25) {
            reader.absorb(batch).unwrap();
        }
        assert_eq!(reader.present(0..10), [1, 2, 4, 5, 7, 8]);
        assert_eq!(shelf.add(Lane::Messages, &[9; 10]), 10);
    }
}
