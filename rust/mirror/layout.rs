//! Reading a list's or a dict's contents where CPython keeps them, which is several times faster than
//! asking for each. The stable ABI hides the layouts, so they are used only on the releases whose
//! headers they were checked against: `cpython/listobject.h`, `cpython/dictobject.h`, `internal/pycore_dict.h`.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use pyo3::{PyTypeInfo, ffi};

const CHECKED_RELEASES: Range<(u8, u8)> = (3, 11)..(3, 16);
/// `DICT_KEYS_UNICODE`: each entry is a key and a value, and nothing else.
const TEXT_KEYS: u8 = 1;

static IS_KNOWN: AtomicBool = AtomicBool::new(false);

#[repr(C)]
struct List {
    header: [usize; 2],
    length: usize,
    elements: *const *mut ffi::PyObject,
    allocated: usize,
}

#[repr(C)]
struct Dict {
    header: [usize; 2],
    length: usize,
    tag: u64,
    table: *const Table,
    split_values: usize,
}

/// Followed by its index, and then by its entries in order of insertion.
#[repr(C)]
struct Table {
    holders: usize,
    log2_size: u8,
    log2_index_bytes: u8,
    kind: u8,
    version: u32,
    usable: usize,
    /// Deleted ones included.
    entries: usize,
}

/// Free-threaded and tracing builds have longer headers, which shows in the sizes.
pub fn recognise(py: Python<'_>) -> PyResult<()> {
    let release = py.version_info();
    let is_known = CHECKED_RELEASES.contains(&(release.major, release.minor))
        && basic_size(&PyList::type_object(py))? == size_of::<List>()
        && basic_size(&PyDict::type_object(py))? == size_of::<Dict>();
    IS_KNOWN.store(is_known, Relaxed);
    Ok(())
}

pub fn basic_size(class: &Bound<'_, PyAny>) -> PyResult<usize> {
    class.getattr("__basicsize__")?.extract()
}

#[inline(always)]
pub fn holders(object: &Bound<'_, PyAny>) -> ffi::Py_ssize_t {
    // SAFETY: the object is live.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// An exact list's elements. Like `entries`, they are valid only until Python code runs.
#[inline(always)]
pub fn elements<'a, 'py>(list: &'a Bound<'py, PyAny>) -> Option<&'a [Bound<'py, PyAny>]> {
    // SAFETY: the layout is known, and a `Bound` is a pointer to a live object.
    (list.is_exact_instance_of::<PyList>() && IS_KNOWN.load(Relaxed)).then(|| unsafe {
        match *list.as_ptr().cast::<List>() {
            List { length: 0, .. } => &[],
            List { length, elements, .. } => slice::from_raw_parts(elements.cast(), length),
        }
    })
}

/// An exact dict's keys and values in turn, if they lie that way: every key is a string, and none was deleted.
#[inline(always)]
pub fn entries<'a, 'py>(dict: Borrowed<'a, 'py, PyAny>) -> Option<&'a [Bound<'py, PyAny>]> {
    if !(dict.is_exact_instance_of::<PyDict>() && IS_KNOWN.load(Relaxed)) {
        return None;
    }
    // SAFETY: the layout is known, and a table without gaps holds only pointers to live objects.
    unsafe {
        let Dict { length, table, .. } = *dict.as_ptr().cast::<Dict>();
        if length == 0 {
            return Some(&[]);
        }
        let Table { kind, entries, log2_index_bytes, .. } = *table;
        (kind == TEXT_KEYS && entries == length)
            .then(|| slice::from_raw_parts(table.add(1).byte_add(1 << log2_index_bytes).cast(), 2 * length))
    }
}
