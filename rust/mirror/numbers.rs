//! Runs of item numbers, as a Python value.

use pyo3::prelude::*;

use crate::items::Number;
use crate::items::runs::Runs;

/// An immutable list of item numbers whose operations cost its runs, not its length.
#[pyclass(frozen, eq, module = "threadkeep._core")]
#[derive(PartialEq)]
pub struct Numbers(pub Runs);

#[pymethods]
impl Numbers {
    #[new]
    fn new(numbers: Vec<Number>) -> Self {
        Numbers(numbers.into_iter().collect())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __add__(&self, other: &Numbers) -> Numbers {
        let mut joined = self.0.clone();
        joined.extend(&other.0);
        Numbers(joined)
    }

    fn __sub__(&self, other: &Numbers) -> Numbers {
        Numbers(self.0.without(&other.0))
    }

    #[pyo3(signature = (start, stop = None))]
    fn part(&self, start: u64, stop: Option<u64>) -> Numbers {
        Numbers(self.0.slice(start, stop.unwrap_or(u64::MAX)))
    }

    /// How many numbers at the start of both are the same.
    fn shared(&self, other: &Numbers) -> u64 {
        self.0.shared(&other.0)
    }

    /// Where a number first stands, if it is here.
    fn position(&self, number: Number) -> Option<u64> {
        let mut passed = 0;
        self.0.ranges().find_map(|run| {
            passed += run.end - run.start;
            run.contains(&number).then(|| passed - (run.end - number))
        })
    }

    /// The `(first, end)` of each run.
    fn runs(&self) -> Vec<(Number, Number)> {
        self.0.ranges().map(|range| (range.start, range.end)).collect()
    }

    fn tolist(&self) -> Vec<Number> {
        self.0.iter().collect()
    }
}
