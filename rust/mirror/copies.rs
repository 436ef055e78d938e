//! Copies of plain values that share only their immutable leaves.

use pyo3::exceptions::PyRecursionError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::objects::{Contents, PausedCollector};
use crate::limits::MAX_DEPTH;

/// `value` with every list and dict in it made anew. The keys of its dicts must be built-in leaves.
#[pyfunction]
pub fn fresh<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let _paused = PausedCollector::new(value.py());
    copy(value, 0)
}

/// The same as `fresh(values)`, but it hands out again those copies in `spares` that nobody else holds
/// any more and that are unchanged, and leaves the others' replacements there.
///
/// Nobody can tell, and a long list then costs one look instead of allocating, collecting and freeing.
#[pyfunction]
pub fn refreshed<'py>(values: &Bound<'py, PyList>, spares: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyList>> {
    let _paused = PausedCollector::new(values.py());
    let pairs = contents(values).into_iter().flatten().zip(contents(spares).into_iter().flatten());
    let stale: Vec<_> =
        pairs.enumerate().filter(|(_, (value, spare))| !is_unshared_copy(spare, value)).map(|(at, _)| at).collect();
    for position in stale {
        spares.set_item(position, copy(&values.get_item(position)?, 1)?)?;
    }
    for position in spares.len()..values.len() {
        spares.append(copy(&values.get_item(position)?, 1)?)?;
    }
    spares.del_slice(values.len(), spares.len())?;
    Ok(spares.get_slice(0, values.len()))
}

/// `spare` must be borrowed from its holder, so that a count of one means that there is no other.
fn is_unshared_copy(spare: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> bool {
    if spare.is(value) {
        return true; // a leaf: no container of `value` is ever handed out
    }
    // SAFETY: `spare` is live.
    if spare.get_type_ptr() != value.get_type_ptr() || unsafe { ffi::Py_REFCNT(spare.as_ptr()) } != 1 {
        return false;
    }
    contents(spare).zip(contents(value)).is_some_and(|(ours, theirs)| {
        ours.len() == theirs.len() && ours.zip(theirs).all(|(part, other)| is_unshared_copy(&part, &other))
    })
}

fn contents<'a, 'py>(container: &'a Bound<'py, PyAny>) -> Option<Contents<'a, 'py>> {
    Contents::of_dict(container).or_else(|| Contents::of_list(container, true))
}

fn is_container(value: &Bound<'_, PyAny>) -> bool {
    value.is_exact_instance_of::<PyDict>() || value.is_exact_instance_of::<PyList>()
}

/// Cloning a dict's table whole and mending it is about twice as fast as inserting key by key.
fn copy<'py>(value: &Bound<'py, PyAny>, depth: u32) -> PyResult<Bound<'py, PyAny>> {
    if depth > 2 * MAX_DEPTH {
        return Err(PyRecursionError::new_err("the value is cyclic or nested too deeply"));
    }
    if let Ok(list) = value.cast_exact::<PyList>() {
        let copied = list.get_slice(0, list.len());
        for (position, element) in list.iter().enumerate().filter(|(_, element)| is_container(element)) {
            copied.set_item(position, copy(&element, depth + 1)?)?;
        }
        return Ok(copied.into_any());
    }
    let Some(mut contents) = Contents::of_dict(value) else { return Ok(value.clone()) };
    let copied = value.cast_exact::<PyDict>()?.copy()?;
    while let (Some(key), Some(part)) = (contents.next(), contents.next()) {
        if is_container(&part) {
            copied.set_item(key, copy(&part, depth + 1)?)?;
        }
    }
    Ok(copied.into_any())
}
