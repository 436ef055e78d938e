//! The mirror: one thread's items in memory, as bytes and as trees around the leaves last seen.
//!
//! A write is `capture` at the call, then `encode` in the queue. A read is `decode`, then `rebuild`.
//! The `Snapshot` between the two is immutable and knows no numbers, so it outlives a conflict.

mod capture;
mod coding;
mod compare;
mod copies;
mod dialect;
mod identity;
pub mod layout;
mod leaf;
mod messages;
mod numbers;
mod objects;
mod outlines;
mod rebuild;
mod spares;
mod trail;
mod tree;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use self::capture::Capture;
pub use self::capture::Each;
use self::coding::{Decoder, State};
pub use self::copies::{fresh, refreshed};
pub use self::dialect::Dialect;
pub use self::leaf::Opaque;
pub use self::numbers::Numbers;
use self::objects::PausedCollector;
use self::rebuild::Rebuild;
use self::spares::Spares;
use self::trail::Trail;
use self::tree::{Node, Token};
use crate::block;
use crate::error::Damage;
use crate::items::cards::{self, Card};
use crate::items::format::{self, Atom};
use crate::items::runs::Runs;
use crate::items::{LANES, Lane, Number, Reading, Unread, reach};

pyo3::create_exception!(
    threadkeep._core,
    Missing,
    PyException,
    "Its argument lists items to fetch before trying again."
);

impl From<Unread> for PyErr {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Missing(numbers) => Missing::new_err((numbers,)),
            Unread::Damaged(damage) => damage.into(),
        }
    }
}

/// No Python code runs while one of these locks is held, so they never wait.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the value out meanwhile, for work that runs Python code. Another user finds it empty.
fn borrowing<T: Default, R>(kept: &Mutex<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let mut value = std::mem::take(&mut *lock(kept));
    let result = work(&mut value);
    std::mem::swap(&mut *lock(kept), &mut value);
    result
}

/// Some values, as they were at one moment.
#[pyclass(frozen, module = "threadkeep._core")]
pub struct Snapshot {
    mirror: Py<Mirror>,
    roots: Vec<Arc<Node>>,
}

#[pymethods]
impl Snapshot {
    pub fn rebuild<'py>(&self, py: Python<'py>, dialect: &Dialect) -> PyResult<Vec<Bound<'py, PyAny>>> {
        borrowing(&self.mirror.get().spares, |spares| {
            let mut rebuild = Rebuild::new(py, dialect, spares);
            self.roots.iter().map(|root| rebuild.node(root)).collect()
        })
    }

    /// The values as bytes. Items that are new get their numbers now.
    #[pyo3(signature = (*, in_subgraph = false))]
    fn encode(&self, py: Python<'_>, in_subgraph: bool) -> Vec<Vec<u8>> {
        let lane = if in_subgraph { Lane::SubgraphMessages } else { Lane::Messages };
        let mut state = self.mirror.get().state();
        self.roots.iter().map(|root| state.encode(py, root.stored(), lane)).collect()
    }

    /// For a snapshot of one `Each`: a number per element, which only an equal value ever gets again.
    /// Empty if an element is cyclic or nested too deeply.
    fn serials(&self) -> Vec<u64> {
        match self.roots.first().map(|root| &*root.tokens) {
            Some([Token::Sequence(sequence)]) => sequence.pieces.iter().map(|piece| piece.serial).collect(),
            _ => Vec::new(),
        }
    }
}

#[pyclass(frozen, module = "threadkeep._core")]
#[derive(Default)]
pub struct Mirror {
    state: Mutex<State>,
    spares: Mutex<Spares>,
    trail: Mutex<Trail>,
}

impl Mirror {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn snapshot_of(this: &Bound<'_, Self>, numbers: &Runs) -> PyResult<Snapshot> {
        Self::decoding(this, |decoder| Ok(decoder.sequence(false, numbers, 0)?.pieces))
    }

    /// The items that are here, from `first` to the end of its lane.
    pub fn since(&self, lane: Lane, first: Number) -> Vec<Number> {
        let shelf = &self.state().shelf;
        shelf.present(first..shelf.next[lane as usize])
    }

    pub fn encode_list(&self, numbers: &Runs) -> Vec<u8> {
        let mut out = Vec::new();
        Atom::Sequence { is_dict: false, items: numbers.clone() }.write(&mut self.state().shelf, &mut out);
        out
    }

    pub fn add_card(&self, card: Card) -> Number {
        cards::add(&mut self.state().shelf, card)
    }

    pub fn cards(&self, numbers: &Runs) -> PyResult<Vec<Card>> {
        let state = self.state();
        let mut reading = Reading::of(&state.shelf);
        let read = numbers.iter().filter_map(|number| cards::read(&state.shelf, number, &mut reading).transpose());
        let cards = read.collect::<Result<_, _>>()?;
        Ok(reading.finish(cards)?)
    }

    fn decoding(
        this: &Bound<'_, Self>,
        decode: impl FnOnce(&mut Decoder) -> PyResult<Vec<Arc<Node>>>,
    ) -> PyResult<Snapshot> {
        let _paused = PausedCollector::new(this.py());
        let mut state = this.get().state();
        let mut decoder = Decoder::new(this.py(), &mut state);
        let roots = decode(&mut decoder)?;
        let roots = decoder.reading.finish(roots)?;
        if roots.iter().any(|root| root.values != 1) {
            return Err(Damage("an item is not one value").into());
        }
        let mut rebuilding = Reading::of(&state.shelf);
        roots.iter().try_for_each(|root| rebuilding.spend(root.unfolded))?;
        Ok(Snapshot { mirror: this.clone().unbind(), roots })
    }
}

#[pymethods]
impl Mirror {
    #[new]
    fn new() -> Self {
        Mirror::default()
    }

    /// About how many bytes of memory it holds.
    #[getter]
    fn weight(&self) -> usize {
        let state = self.state();
        state.shelf.weight() + state.index.weight + lock(&self.spares).weight() + lock(&self.trail).weight()
    }

    /// The number that each lane's next item will get.
    #[getter]
    fn next_numbers(&self) -> [Number; LANES] {
        self.state().shelf.next
    }

    /// Holds its weight, and each read, to this many bytes from now on.
    fn allow(&self, bytes: Option<u64>) {
        self.state().shelf.granted = bytes;
    }

    fn capture<'py>(this: &Bound<'py, Self>, dialect: &Dialect, values: Vec<Bound<'py, PyAny>>) -> PyResult<Snapshot> {
        let roots = borrowing(&this.get().trail, |trail| {
            let mut capture = Capture::new(this.py(), dialect, this.get(), trail);
            values.iter().map(|value| capture.root(value).map(Arc::new)).collect::<PyResult<_>>()
        })?;
        Ok(Snapshot { mirror: this.clone().unbind(), roots })
    }

    fn decode(this: &Bound<'_, Self>, values: Vec<PyBackedBytes>) -> PyResult<Snapshot> {
        Self::decoding(this, |decoder| {
            values
                .iter()
                .filter_map(|value| decoder.decode(value, false, 0).transpose())
                .map(|root| root.map(Arc::new))
                .collect()
        })
    }

    fn decode_items(this: &Bound<'_, Self>, numbers: &Numbers) -> PyResult<Snapshot> {
        Self::snapshot_of(this, &numbers.0)
    }

    /// The items of an encoded `Each`, looking inside a wrapper; `None` for any other value.
    fn read_numbers(&self, value: &[u8]) -> PyResult<Option<Numbers>> {
        Ok(format::listed_items(&self.state().shelf, value)?.map(Numbers))
    }

    /// The encoded list of these items.
    fn write_numbers(&self, numbers: &Numbers) -> Vec<u8> {
        self.encode_list(&numbers.0)
    }

    /// The item that is this string, among the values.
    fn add_text(&self, text: &str) -> Number {
        let (mut state, mut bytes) = (self.state(), Vec::new());
        Atom::Text(text.as_bytes().into()).write(&mut state.shelf, &mut bytes);
        state.shelf.add(Lane::Values, &bytes)
    }

    #[pyo3(name = "add_card")]
    fn add_card_of(&self, fields: cards::Fields) -> Number {
        self.add_card(fields.into())
    }

    fn read_cards(&self, numbers: &Numbers) -> PyResult<Vec<cards::Fields>> {
        Ok(self.cards(&numbers.0)?.into_iter().map(Into::into).collect())
    }

    /// Takes in a batch of items.
    fn absorb(&self, batch: &[u8]) -> PyResult<()> {
        Ok(self.state().shelf.absorb(batch.to_vec())?)
    }

    /// Takes in segments, each a block that holds a batch.
    fn absorb_blocks(&self, py: Python<'_>, blocks: Vec<PyBackedBytes>) -> PyResult<()> {
        let bytes = blocks.iter().map(|block| block.len()).sum();
        let batches = block::detach_if_large(py, bytes, || block::unpack_all(&blocks))?;
        let mut state = self.state();
        Ok(batches.into_iter().try_for_each(|batch| state.shelf.absorb(batch))?)
    }

    /// A batch of the items that were numbered since the last call.
    fn take_unsaved(&self) -> Vec<u8> {
        self.state().shelf.take_unsaved()
    }

    fn present(&self, first: Number, end: Number) -> Numbers {
        Numbers(self.state().shelf.present(first..end).into_iter().collect())
    }

    fn size(&self, first: Number, end: Number) -> usize {
        self.state().shelf.size(first..end)
    }

    /// `(first, end, batch)` for each of the segments that these items fill.
    fn segments<'py>(
        &self,
        py: Python<'py>,
        first: Number,
        end: Number,
        most_bytes: usize,
    ) -> Vec<(Number, Number, Bound<'py, PyBytes>)> {
        let segments = self.state().shelf.segments(first..end, most_bytes);
        segments.into_iter().map(|(span, batch)| (span.start, span.end, PyBytes::new(py, &batch))).collect()
    }

    /// Raises `Missing` unless all that these values need is here.
    fn require(&self, values: Vec<PyBackedBytes>) -> PyResult<()> {
        reach::reachable(&self.state().shelf, &values)?;
        Ok(())
    }

    /// Drops the items that these values do not need, and returns their numbers.
    fn sweep(&self, values: Vec<PyBackedBytes>) -> PyResult<Vec<Number>> {
        let mut state = self.state();
        let needed = reach::reachable(&state.shelf, &values)?;
        let dropped = state.shelf.retain(|number| needed.contains(number));
        state.unbind(|shelf, number| shelf.get(number).is_none());
        state.index.drop_unnumbered();
        Ok(dropped)
    }

    /// Gives an item other content, and so every value that holds it.
    fn replace(&self, number: Number, value: &[u8]) {
        let mut state = self.state();
        state.shelf.replace(number, value);
        state.unbind(|shelf, other| other == number || !reach::stands_alone(shelf, other));
        state.index.drop_unnumbered();
    }

    /// Keeps only the items in these sorted `(first, end)` spans, and numbers on from `next_numbers`.
    fn reset(&self, spans: Vec<(Number, Number)>, next_numbers: [Number; LANES]) {
        let is_kept =
            |number| spans[..spans.partition_point(|span| span.0 <= number)].last().is_some_and(|span| number < span.1);
        let mut state = self.state();
        state.shelf.retain(is_kept);
        state.shelf.next = next_numbers;
        // An item that names others may now mean something else, though its own bytes are the same.
        state.unbind(|shelf, number| !reach::stands_alone(shelf, number));
    }
}
