//! Lists of item numbers, kept as runs of consecutive ones.
//!
//! An ordinary history is one run. A list that edits have cut into many is itself stored as items,
//! cut where its content says, so that changing it in one place writes a few short parts.

use std::ops::Range;

use super::shelf::Shelf;
use super::{Lane, Number, Reading, put_number, read_number};
use crate::error::{Damage, Decoded};
use crate::limits::MAX_LIST_ITEMS;
use crate::wire::{Reader, put_varint};

const INLINE_RUNS: usize = 8;
const MAX_LEVELS: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Run {
    first: Number,
    length: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Runs {
    runs: Vec<Run>,
    length: u64,
}

impl FromIterator<Number> for Runs {
    fn from_iter<I: IntoIterator<Item = Number>>(numbers: I) -> Self {
        let mut runs = Runs::default();
        numbers.into_iter().for_each(|number| runs.push(number));
        runs
    }
}

impl Runs {
    pub fn len(&self) -> usize {
        self.length as usize
    }

    pub fn push(&mut self, number: Number) {
        self.push_run(Run { first: number, length: 1 });
    }

    fn push_run(&mut self, run: Run) {
        self.length += run.length;
        match self.runs.last_mut() {
            Some(last) if last.first + last.length == run.first => last.length += run.length,
            _ => self.runs.push(run),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Number> + '_ {
        self.ranges().flatten()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<Number>> + '_ {
        self.runs.iter().map(|run| run.first..run.first + run.length)
    }

    pub fn slice(&self, start: u64, stop: u64) -> Runs {
        let (mut part, mut position) = (Runs::default(), 0);
        for run in &self.runs {
            let (from, to) = (start.max(position), stop.min(position + run.length));
            if from < to {
                part.push_run(Run { first: run.first + from - position, length: to - from });
            }
            position += run.length;
        }
        part
    }

    pub fn extend(&mut self, other: &Runs) {
        other.runs.iter().for_each(|&run| self.push_run(run));
    }

    pub fn without(&self, other: &Runs) -> Runs {
        let mut unwanted: Vec<_> = other.ranges().collect();
        unwanted.sort_unstable_by_key(|range| range.start);
        unwanted.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        let mut rest = Runs::default();
        let mut keep = |first: Number, end: Number| {
            if first < end {
                rest.push_run(Run { first, length: end - first });
            }
        };
        for Range { mut start, end } in self.ranges() {
            let passed = unwanted.partition_point(|gap| gap.end <= start);
            for gap in unwanted[passed..].iter().take_while(|gap| gap.start < end) {
                keep(start, gap.start);
                start = start.max(gap.end);
            }
            keep(start, end);
        }
        rest
    }

    /// How many numbers at the start of both lists are the same.
    pub fn shared(&self, other: &Runs) -> u64 {
        let mut shared = 0;
        for (ours, theirs) in self.runs.iter().zip(&other.runs) {
            if ours.first == theirs.first {
                shared += ours.length.min(theirs.length);
            }
            if ours != theirs {
                break;
            }
        }
        shared
    }

    pub fn write(&self, shelf: &mut Shelf, out: &mut Vec<u8>) {
        if self.runs.len() <= INLINE_RUNS {
            return put_runs(out, &self.runs);
        }
        let (mut parts, mut start, mut bytes) = (Runs::default(), 0, Vec::new());
        for (position, run) in self.runs.iter().enumerate() {
            let part = &self.runs[start..=position];
            let is_cut = run.first.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61 == 0;
            if (is_cut && part.len() > 1) || part.len() == 4 * INLINE_RUNS || position + 1 == self.runs.len() {
                bytes.clear();
                put_runs(&mut bytes, part);
                parts.push(shelf.add(Lane::Runs, &bytes));
                start = position + 1;
            }
        }
        parts.write(shelf, out);
    }

    pub fn read(reader: &mut Reader, shelf: &Shelf, reading: &mut Reading) -> Decoded<Runs> {
        let mut runs = Runs::default();
        runs.read_level(reader, shelf, reading, 0)?;
        Ok(runs)
    }

    fn read_level(&mut self, reader: &mut Reader, shelf: &Shelf, reading: &mut Reading, level: usize) -> Decoded<()> {
        let count = reader.count()?;
        if level > MAX_LEVELS || (level > 0 && count == 0) {
            return Err(Damage("a list's parts are malformed"));
        }
        for _ in 0..count {
            let run = read_run(reader, MAX_LIST_ITEMS - self.length)?;
            reading.spend(2 * size_of::<Run>() as u64)?;
            if !Lane::Runs.holds(run.first) {
                self.push_run(run);
                continue;
            }
            for number in run.first..run.first + run.length {
                match shelf.get(number) {
                    Some(part) => self.read_level(&mut Reader(part), shelf, reading, level + 1)?,
                    None => reading.lacks(number)?,
                }
            }
        }
        Ok(())
    }
}

fn read_run(reader: &mut Reader, longest: u64) -> Decoded<Run> {
    let run = Run { first: read_number(reader)?, length: reader.varint()? };
    if (1..=longest).contains(&run.length) { Ok(run) } else { Err(Damage("a list is too long")) }
}

/// The runs of a list as they stand in its bytes, without looking into its parts.
pub fn each_run(reader: &mut Reader, named: &mut impl FnMut(Range<Number>)) -> Decoded<()> {
    (0..reader.count()?)
        .try_for_each(|_| read_run(reader, MAX_LIST_ITEMS).map(|run| named(run.first..run.first + run.length)))
}

fn put_runs(out: &mut Vec<u8>, runs: &[Run]) {
    put_varint(out, runs.len() as u64);
    for run in runs {
        put_number(out, run.first);
        put_varint(out, run.length);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn write(numbers: &[Number], shelf: &mut Shelf) -> Vec<u8> {
        let mut out = Vec::new();
        numbers.iter().copied().collect::<Runs>().write(shelf, &mut out);
        out
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_list(ours in prop::collection::vec(0..6u64, 0..400), cut in 0..400usize, extra in 0..6u64) {
            let mut shelf = Shelf::default();
            let bytes = write(&ours, &mut shelf);
            let read = Runs::read(&mut Reader(&bytes), &shelf, &mut Reading::of(&shelf)).unwrap();
            prop_assert_eq!(&read.iter().collect::<Vec<_>>(), &ours);

            let mut theirs = read.slice(0, cut as u64);
            theirs.push(extra);
            let shared = ours.iter().zip(theirs.iter()).take_while(|(a, b)| **a == *b).count();
            prop_assert_eq!(read.shared(&theirs), shared as u64);
            let unwanted = [extra, 2];
            let rest = ours.iter().copied().filter(|number| !unwanted.contains(number));
            prop_assert!(read.without(&Runs::from_iter(unwanted)).iter().eq(rest));
            prop_assert!(read.slice(cut as u64, 400).iter().eq(ours.iter().copied().skip(cut)));
        }
    }

    #[test]
    fn an_edit_to_a_fragmented_list_writes_little() {
        let mut numbers: Vec<Number> = (0..20_000).map(|number| number * 2).collect();
        let mut shelf = Shelf::default();
        write(&numbers, &mut shelf);
        shelf.take_unsaved();
        numbers.insert(7_777, 1);
        let written = write(&numbers, &mut shelf).len() + shelf.take_unsaved().len();
        assert!(written < 500, "{written}");
    }
}
