//! Messages that earlier reads returned. One that nobody holds any more, and that is unchanged, is as
//! good as new; and looking at it costs a fraction of allocating, collecting and freeing another.

use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::dialect::Dialect;
use super::identity::is_identical;
use super::trail::Trail;
use super::tree::Node;

/// About what a message's containers take.
const SPARE_BYTES: usize = 1600;

/// By the serial of the node that each was built from.
#[derive(Default)]
pub struct Spares {
    messages: FxHashMap<u64, Py<PyAny>>,
    trail: Trail,
}

impl Spares {
    pub fn weight(&self) -> usize {
        self.messages.len() * SPARE_BYTES + self.trail.weight()
    }

    pub fn begin_read(&mut self) {
        self.trail.restart();
        self.trail.reserve(self.messages.len());
    }

    pub fn keep(&mut self, node: &Node, message: &Bound<'_, PyAny>) {
        self.messages.insert(node.serial, message.clone().unbind());
    }

    #[inline]
    pub fn reusable<'py>(&mut self, py: Python<'py>, dialect: &Dialect, node: &Node) -> Option<Bound<'py, PyAny>> {
        let message = self.messages.get(&node.serial)?.bind(py);
        is_identical::<true>(dialect, &mut self.trail, node, std::slice::from_ref(message)).then(|| message.clone())
    }
}
