//! Copies of plain values that share only their immutable leaves.

use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::layout;
use super::objects::{PausedCollector, entries};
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
    let pairs = in_place(values).unwrap_or_default().iter().zip(in_place(spares).unwrap_or_default());
    let is_good: Vec<_> = pairs.map(|(value, spare)| is_unshared_copy(spare, value)).collect();
    for position in (0..values.len().min(spares.len())).filter(|&at| is_good.get(at) != Some(&true)) {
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
    spare.get_type_ptr() == value.get_type_ptr()
        && layout::holders(spare) == 1
        && in_place(spare).zip(in_place(value)).is_some_and(|(ours, theirs)| {
            // The same object is a leaf: no container of `value` is ever handed out.
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(part, other)| part.is(other) || is_unshared_copy(part, other))
        })
}

fn in_place<'a, 'py>(container: &'a Bound<'py, PyAny>) -> Option<&'a [Bound<'py, PyAny>]> {
    layout::entries(container.as_borrowed()).or_else(|| layout::elements(container))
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
    let Some(contents) = entries(value) else { return Ok(value.clone()) };
    let copied = value.cast_exact::<PyDict>()?.copy()?;
    for entry in contents.chunks_exact(2).filter(|entry| is_container(&entry[1])) {
        copied.set_item(&entry[0], copy(&entry[1], depth + 1)?)?;
    }
    Ok(copied.into_any())
}
