//! Messages that earlier reads returned. One that nobody holds any more, and that is unchanged, is as
//! good as new; and looking at it costs a fraction of allocating, collecting and freeing another.

use std::slice::Iter;

use pyo3::prelude::*;
use pyo3::types::PySet;
use pyo3::{ffi, intern};
use rustc_hash::FxHashMap;

use super::dialect::Shape;
use super::objects::{Contents, all_message_fields, attribute, model_state};
use super::tree::{Node, Token};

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

    /// A message that is a plain dict has no `shape`.
    pub fn reusable<'py>(&self, py: Python<'py>, node: &Node, shape: Option<&Shape>) -> Option<Bound<'py, PyAny>> {
        let message = self.0.get(&node.serial)?.bind(py);
        let Some(shape) = shape else { return is_unshared(&mut node.tokens.iter(), message).then(|| message.clone()) };
        if !(has_holders(message, 1) && shape.is_class_of(message)) {
            return None;
        }
        // Besides the message, each of these is now held here.
        let [fields, extra, private] = model_state(message)?;
        let field_set = attribute(message, intern!(py, "__pydantic_fields_set__"))?;
        let tokens = &mut node.tokens[1..].iter();
        let is_untouched = [&fields, &extra, &field_set].iter().all(|part| has_holders(part, 2))
            && private.is_none()
            && field_set.is_exact_instance_of::<PySet>()
            && field_set.eq(&shape.field_set).unwrap_or(false)
            && all_message_fields(message, &shape.fields, |field| is_unshared(tokens, &field));
        is_untouched.then(|| message.clone())
    }
}

fn has_holders(object: &Bound<'_, PyAny>, holders: ffi::Py_ssize_t) -> bool {
    // SAFETY: the object is live.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) == holders }
}

/// Whether `live`, borrowed from its holder, is the next value in containers that nothing else holds.
#[inline]
fn is_unshared(tokens: &mut Iter<Token>, live: &Bound<'_, PyAny>) -> bool {
    let (contents, length) = match tokens.next() {
        Some(Token::Leaf(leaf)) => return leaf.object.is(live) && !leaf.is_opaque,
        Some(Token::List(length)) => (Contents::of_list(live, true), *length as usize),
        Some(Token::Dict(length)) => (Contents::of_dict(live), 2 * *length as usize),
        _ => return false,
    };
    has_holders(live, 1)
        && contents.is_some_and(|mut all| all.len() == length && all.all(|part| is_unshared(tokens, &part)))
}
