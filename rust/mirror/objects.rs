//! Looking inside Python objects without running any of their code.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{ffi, intern};

use super::layout;

/// Holds off the garbage collector: its finalizers could change what is being walked, and its
/// passes make building many containers several times slower.
pub struct PausedCollector {
    was_enabled: bool,
}

impl PausedCollector {
    pub fn new(_attached: Python<'_>) -> Self {
        // SAFETY: the thread holds the GIL.
        PausedCollector { was_enabled: unsafe { ffi::PyGC_Disable() } != 0 }
    }

    /// Runs Python code with the collector as its user left it.
    pub fn resumed<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.resume();
        let result = work();
        // SAFETY: `work` returns with the GIL held.
        self.was_enabled = unsafe { ffi::PyGC_Disable() } != 0;
        result
    }

    fn resume(&mut self) {
        if std::mem::take(&mut self.was_enabled) {
            // SAFETY: a pause begins and ends inside one call from Python.
            unsafe { ffi::PyGC_Enable() };
        }
    }
}

impl Drop for PausedCollector {
    fn drop(&mut self) {
        self.resume();
    }
}

/// A list's or tuple's elements, or a dict's keys and values in turn.
///
/// They may be borrowed, so no Python code may run until the last has been used or made owned.
pub type Contents<'a, 'py> = Cow<'a, [Bound<'py, PyAny>]>;

pub fn elements<'a, 'py>(container: &'a Bound<'py, PyAny>, keeps_tuples: bool) -> Option<Contents<'a, 'py>> {
    if let Ok(list) = container.cast_exact::<PyList>() {
        return Some(layout::elements(container).map_or_else(|| list.iter().collect(), Cow::Borrowed));
    }
    container.cast_exact::<PyTuple>().ok().filter(|_| !keeps_tuples).map(|tuple| tuple.iter().collect())
}

pub fn entries<'a, 'py>(container: impl Into<Borrowed<'a, 'py, PyAny>>) -> Option<Contents<'a, 'py>> {
    let container = container.into();
    let dict = container.cast_exact::<PyDict>().ok()?;
    Some(layout::entries(container).map_or_else(|| dict.iter().flat_map(<[_; 2]>::from).collect(), Cow::Borrowed))
}

/// A slot or field, past any `__getattr__` of the class.
#[inline]
pub fn attribute<'py>(object: &Bound<'py, PyAny>, name: &Bound<'py, PyString>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: both are live, and the call returns a new reference or sets an error.
    unsafe { Bound::from_owned_ptr_or_err(object.py(), ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr())) }
        .ok()
}

/// Its `__dict__`, borrowed as `Contents` are.
#[inline(always)]
pub fn fields<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<Borrowed<'a, 'py, PyAny>> {
    let py = object.py();
    // SAFETY: the call returns a new reference or sets an error, and the object keeps one of its own.
    unsafe {
        let dict = ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(py, dict).ok().map(|_| Borrowed::from_ptr(py, dict))
    }
}

/// All that a pydantic model holds: its fields, extras and private attributes.
pub fn model_state<'py>(model: &Bound<'py, PyAny>) -> Option<[Bound<'py, PyAny>; 3]> {
    let py = model.py();
    let extra = attribute(model, intern!(py, "__pydantic_extra__"))?;
    Some([fields(model)?.to_owned(), extra, attribute(model, intern!(py, "__pydantic_private__"))?])
}
