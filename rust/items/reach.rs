//! Which items a value needs, found without putting its lists and strings together.

use std::collections::BTreeMap;
use std::ops::Range;

use super::format::skip_atom;
use super::runs::each_run;
use super::shelf::Shelf;
use super::{Lane, Number, Reading, Unread};
use crate::wire::Reader;

/// A set of numbers, as disjoint spans. Checkpoints repeat each other's runs, so going by number would be quadratic.
#[derive(Default)]
pub struct Reached(BTreeMap<Number, Number>);

impl Reached {
    pub fn contains(&self, number: Number) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, &end)| number < end)
    }

    /// Adds a run, and to `fresh` the parts of it that were not here.
    fn add(&mut self, run: Range<Number>, fresh: &mut Vec<Range<Number>>) {
        let (mut joined, mut unseen_end) = (run.clone(), run.end);
        while let Some((&start, &end)) = self.0.range(..=run.end).next_back().filter(|(_, end)| **end >= run.start) {
            if start <= run.start && run.end <= end {
                return;
            }
            fresh.extend((end < unseen_end).then_some(end..unseen_end));
            (joined, unseen_end) = (joined.start.min(start)..joined.end.max(end), start);
            self.0.remove(&start);
        }
        fresh.extend((run.start < unseen_end).then_some(run.start..unseen_end));
        self.0.insert(joined.start, joined.end);
    }
}

/// Whether the item is here and names no other.
pub fn stands_alone(shelf: &Shelf, number: Number) -> bool {
    let Some(item) = shelf.get(number) else { return false };
    let (mut reader, mut has_parts) = (Reader(item), false);
    while !reader.is_empty() && !has_parts {
        let skipped = skip_atom(&mut reader, &mut |_| has_parts = true);
        has_parts |= skipped.is_err();
    }
    !has_parts
}

/// Every item that these encoded values need.
pub fn reachable(shelf: &Shelf, values: &[impl AsRef<[u8]>]) -> Result<Reached, Unread> {
    let (mut reached, mut reading, mut unvisited) = (Reached::default(), Reading::of(shelf), Vec::new());
    let mut follow = |bytes: &[u8], is_list_part: bool, unvisited: &mut Vec<_>| {
        let (mut reader, mut named) = (Reader(bytes), |run| reached.add(run, unvisited));
        if is_list_part {
            return each_run(&mut reader, &mut named);
        }
        while !reader.is_empty() {
            skip_atom(&mut reader, &mut named)?;
        }
        Ok(())
    };
    values.iter().try_for_each(|value| follow(value.as_ref(), false, &mut unvisited))?;
    while let Some(run) = unvisited.pop() {
        for number in run {
            match shelf.get(number) {
                None => reading.lacks(number)?,
                Some(_) if Lane::Chunks.holds(number) => {}
                Some(item) => follow(item, Lane::Runs.holds(number), &mut unvisited)?,
            }
        }
    }
    reading.finish(reached)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::items::format::Atom;
    use crate::items::runs::Runs;

    #[test]
    fn only_what_a_value_names_is_reachable() {
        let mut shelf = Shelf::default();
        let [leaf, unused] = [[0], [1]].map(|bytes| shelf.add(Lane::Values, &bytes));
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        Atom::Item(leaf).write(&mut shelf, &mut inner);
        let middle = shelf.add(Lane::Values, &inner);
        Atom::Sequence { is_dict: false, items: Runs::from_iter([middle; 100]) }.write(&mut shelf, &mut outer);
        let reached = reachable(&shelf, &[&outer]).unwrap();
        assert_eq!([leaf, middle, unused].map(|number| reached.contains(number)), [true, true, false]);
        shelf.retain(|number| number != leaf);
        assert_eq!(reachable(&shelf, &[&outer]).err(), Some(Unread::Missing(vec![leaf])));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_number_is_fresh_once(runs in prop::collection::vec((0..60u64, 1..12u64), 0..20)) {
            let (mut reached, mut fresh) = (Reached::default(), Vec::new());
            runs.iter().for_each(|&(first, length)| reached.add(first..first + length, &mut fresh));
            let all: BTreeSet<_> = runs.iter().flat_map(|&(first, length)| first..first + length).collect();
            let mut found: Vec<_> = fresh.into_iter().flatten().collect();
            found.sort_unstable();
            prop_assert!(found.iter().eq(&all));
            prop_assert!((0..80).all(|number| reached.contains(number) == all.contains(&number)));
        }
    }
}
