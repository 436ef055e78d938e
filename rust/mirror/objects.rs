//! Looking inside Python objects without running any of their code.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{ffi, intern};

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
/// They are borrowed, so no Python code may run until the last has been used or made owned.
pub struct Contents<'a, 'py> {
    container: &'a Bound<'py, PyAny>,
    get: Option<unsafe extern "C" fn(*mut ffi::PyObject, ffi::Py_ssize_t) -> *mut ffi::PyObject>,
    position: ffi::Py_ssize_t,
    left: usize,
    value: *mut ffi::PyObject,
}

impl<'a, 'py> Contents<'a, 'py> {
    #[inline]
    pub fn of_list(container: &'a Bound<'py, PyAny>, keeps_tuples: bool) -> Option<Self> {
        if let Ok(list) = container.cast_exact::<PyList>() {
            return Some(Self::new(container, Some(ffi::PyList_GetItem), list.len()));
        }
        let tuple = container.cast_exact::<PyTuple>().ok().filter(|_| !keeps_tuples)?;
        Some(Self::new(container, Some(ffi::PyTuple_GetItem), tuple.len()))
    }

    #[inline]
    pub fn of_dict(container: &'a Bound<'py, PyAny>) -> Option<Self> {
        container.cast_exact::<PyDict>().ok().map(|dict| Self::new(container, None, 2 * dict.len()))
    }

    fn new(
        container: &'a Bound<'py, PyAny>,
        get: Option<unsafe extern "C" fn(*mut ffi::PyObject, ffi::Py_ssize_t) -> *mut ffi::PyObject>,
        left: usize,
    ) -> Self {
        Contents { container, get, position: 0, left, value: std::ptr::null_mut() }
    }
}

impl<'a, 'py> Iterator for Contents<'a, 'py> {
    type Item = Borrowed<'a, 'py, PyAny>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let (container, mut next) = (self.container.as_ptr(), std::ptr::null_mut());
        // SAFETY: the container has the type that `get` is for, and is unchanged since it was measured.
        unsafe {
            if let Some(get) = self.get {
                next = get(container, self.position);
                self.position += 1;
            } else if self.left % 2 == 1 {
                ffi::PyDict_Next(container, &mut self.position, &mut next, &mut self.value);
            } else {
                next = self.value;
            }
            Borrowed::from_ptr_or_opt(self.container.py(), next)
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Contents<'_, '_> {}

/// A slot or field, past any `__getattr__` of the class.
#[inline]
pub fn attribute<'py>(object: &Bound<'py, PyAny>, name: &Bound<'py, PyString>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: both are live, and the call returns a new reference or sets an error.
    unsafe { Bound::from_owned_ptr_or_err(object.py(), ffi::PyObject_GenericGetAttr(object.as_ptr(), name.as_ptr())) }
        .ok()
}

#[inline]
fn fields<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: the object is live, and the call returns a new reference or sets an error.
    unsafe {
        Bound::from_owned_ptr_or_err(object.py(), ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut()))
    }
    .ok()
}

/// All that a pydantic model holds: its fields, extras and private attributes.
pub fn model_state<'py>(model: &Bound<'py, PyAny>) -> Option<[Bound<'py, PyAny>; 3]> {
    let py = model.py();
    let extra = attribute(model, intern!(py, "__pydantic_extra__"))?;
    Some([fields(model)?, extra, attribute(model, intern!(py, "__pydantic_private__"))?])
}

/// Whether `test` holds for each field of a message that has exactly these fields, in this order.
#[inline]
pub fn all_message_fields<'py>(
    message: &Bound<'py, PyAny>,
    names: &[Py<PyString>],
    mut test: impl FnMut(Borrowed<'_, 'py, PyAny>) -> bool,
) -> bool {
    let py = message.py();
    let has_no_extras = attribute(message, intern!(py, "__pydantic_extra__"))
        .is_some_and(|extra| extra.cast_exact::<PyDict>().is_ok_and(|extra| extra.is_empty()));
    let Some(fields) = fields(message).filter(|_| has_no_extras) else { return false };
    let Some(mut contents) = Contents::of_dict(&fields).filter(|contents| contents.len() == 2 * names.len()) else {
        return false;
    };
    names.iter().all(|name| {
        let is_name = |key: Borrowed<'_, 'py, PyAny>| {
            key.as_ptr() == name.as_ptr() || (key.is_exact_instance_of::<PyString>() && key.eq(name).unwrap_or(false))
        };
        contents.next().is_some_and(is_name) && contents.next().is_some_and(&mut test)
    })
}
