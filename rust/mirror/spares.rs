//! Messages that earlier reads returned. One that nobody holds any more, and that is unchanged, is as
//! good as new; and looking at it costs a fraction of allocating, collecting and freeing another.

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::dialect::Dialect;
use super::identity::is_identical;
use super::tree::Node;

/// About what a message's containers take.
const SPARE_BYTES: usize = 1600;

/// By the serial of the node that each was built from.
#[derive(Default)]
pub struct Spares(FxHashMap<u64, Py<PyAny>>);

impl Spares {
    pub fn weight(&self) -> usize {
        self.0.len() * SPARE_BYTES
    }

    pub fn keep(&mut self, node: &Node, message: &Bound<'_, PyAny>) {
        self.0.insert(node.serial, message.clone().unbind());
    }

    #[inline]
    pub fn reusable<'py>(&self, py: Python<'py>, dialect: &Dialect, node: &Node) -> Option<Bound<'py, PyAny>> {
        let message = self.0.get(&node.serial)?.bind(py);
        is_identical::<true>(dialect, node, std::slice::from_ref(message)).then(|| message.clone())
    }
}
