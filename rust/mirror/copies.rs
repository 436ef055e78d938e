//! Copies of plain values that share only their immutable leaves.

use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::objects::{Contents, PausedCollector};
use super::tree::MAX_DEPTH;

/// `value` with every list and dict in it made anew. The keys of its dicts must be built-in leaves.
#[pyfunction]
pub fn fresh<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let _paused = PausedCollector::new(value.py());
    copy(value, 0)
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
