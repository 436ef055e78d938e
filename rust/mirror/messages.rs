//! Taking a stock message apart, and making one, without going through pydantic.

use std::ptr;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFrozenSet, PySet, PyString, PyType};

use super::layout::{self, basic_size, holders};
use super::objects::{Contents, entries, fields};
use super::trail::Trail;

/// Where the instances of a class keep one of its `__slots__`.
#[derive(Clone, Copy)]
struct Slot(usize);

impl Slot {
    /// Sets it on a blank instance, and looks for where the value went.
    fn find(class: &Bound<'_, PyType>, name: &str) -> Option<Slot> {
        let (instance, name) = (allocate(class).ok()?, PyString::new(class.py(), name));
        // SAFETY: all three are live. This is `object.__setattr__`.
        if unsafe { ffi::PyObject_GenericSetAttr(instance.as_ptr(), name.as_ptr(), name.as_ptr()) } != 0 {
            PyErr::take(class.py());
        }
        let mut slots = (0..basic_size(class).ok()? / size_of::<usize>()).map(Slot);
        // SAFETY: each word lies within the instance.
        slots.find(|slot| unsafe { *slot.within(&instance) } == name.as_ptr())
    }

    #[inline(always)]
    fn within(self, instance: &Bound<'_, PyAny>) -> *mut *mut ffi::PyObject {
        instance.as_ptr().cast::<*mut ffi::PyObject>().wrapping_add(self.0)
    }
}

fn allocate<'py>(class: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the class is live, and the call returns a new reference or sets an error.
    unsafe { Bound::from_owned_ptr_or_err(class.py(), ffi::PyType_GenericAlloc(class.as_type_ptr(), 0)) }
}

pub struct MessageClass {
    class: Py<PyType>,
    names: Vec<Py<PyString>>,
    all_set: Py<PyFrozenSet>,
    field_set: Slot,
    extra: Slot,
    private: Slot,
}

impl MessageClass {
    /// `None` unless it is laid out as pydantic's models are.
    pub fn new(class: &Bound<'_, PyType>, names: &[Py<PyString>]) -> Option<Self> {
        Some(MessageClass {
            field_set: Slot::find(class, "__pydantic_fields_set__")?,
            extra: Slot::find(class, "__pydantic_extra__")?,
            private: Slot::find(class, "__pydantic_private__")?,
            all_set: PyFrozenSet::new(class.py(), names).ok()?.unbind(),
            names: names.iter().map(|name| name.clone_ref(class.py())).collect(),
            class: class.clone().unbind(),
        })
    }

    /// `None` if the object is of another class.
    #[inline(always)]
    fn get<'a, 'py>(&self, object: &'a Bound<'py, PyAny>, slot: Slot) -> Option<Borrowed<'a, 'py, PyAny>> {
        if self.class.as_ptr() != object.get_type_ptr().cast() {
            return None;
        }
        // SAFETY: the slot is this class's, and holds null or a live object.
        unsafe { Borrowed::from_ptr_or_opt(object.py(), *slot.within(object)) }
    }

    /// The names and values of a message of this class that has exactly its fields, in order.
    pub fn fields<'a, 'py>(&self, message: &'a Bound<'py, PyAny>) -> Option<Contents<'a, 'py>> {
        entries(self.get(message, self.extra)?).filter(|extras| extras.is_empty())?;
        let is_name = |key: &Bound<PyAny>, name: &Py<PyString>| {
            key.is(name) || (key.is_exact_instance_of::<PyString>() && key.eq(name).unwrap_or(false))
        };
        entries(fields(message)?).filter(|fields| self.names_all(fields, is_name))
    }

    /// The same, if that can be told from pointers alone.
    #[inline(always)]
    pub fn fields_in_place<'a, 'py>(
        &self,
        trail: &mut Trail,
        message: &'a Bound<'py, PyAny>,
    ) -> Option<&'a [Bound<'py, PyAny>]> {
        let (extras, dict) = (self.get(message, self.extra)?, fields(message)?);
        let fields = layout::entries(dict)?;
        trail.pass_object(&extras);
        trail.pass_object(&dict);
        trail.pass::<3, _>(fields);
        (layout::entries(extras)?.is_empty() && self.names_all(fields, |key, name| key.is(name))).then_some(fields)
    }

    #[inline(always)]
    fn names_all(&self, fields: &[Bound<'_, PyAny>], is_name: impl Fn(&Bound<PyAny>, &Py<PyString>) -> bool) -> bool {
        fields.len() == 2 * self.names.len()
            && fields.as_chunks().0.iter().zip(&self.names).all(|([key, _], name)| is_name(key, name))
    }

    /// Whether all but its fields is as `make` left it, and neither it nor its parts have a second holder.
    pub fn is_pristine(&self, message: &Bound<'_, PyAny>) -> bool {
        let is_own = |part: &Borrowed<PyAny>| holders(part) == 1;
        holders(message) == 1
            && self.get(message, self.private).is_some_and(|private| private.is_none())
            && self.get(message, self.extra).as_ref().is_some_and(is_own)
            && fields(message).as_ref().is_some_and(is_own)
            && self.get(message, self.field_set).filter(is_own).is_some_and(|field_set| {
                field_set.is_exact_instance_of::<PySet>() && field_set.eq(&self.all_set).unwrap_or(false)
            })
    }

    /// The message that pydantic would make of these fields, which are known to pass its validators unchanged.
    pub fn make<'py>(&self, fields: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        let py = fields.py();
        let message = allocate(self.class.bind(py))?;
        // SAFETY: the message is new, so its slots are empty, and each takes over a reference.
        unsafe {
            if ffi::PyObject_GenericSetDict(message.as_ptr(), fields.as_ptr(), ptr::null_mut()) != 0 {
                return Err(PyErr::fetch(py));
            }
            let field_set = Bound::from_owned_ptr_or_err(py, ffi::PySet_New(self.all_set.as_ptr()))?;
            // It only ever holds names, so the collector need not visit it.
            ffi::PyObject_GC_UnTrack(field_set.as_ptr().cast());
            *self.field_set.within(&message) = field_set.into_ptr();
            *self.extra.within(&message) = PyDict::new(py).into_ptr();
            *self.private.within(&message) = py.None().into_ptr();
        }
        Ok(message)
    }
}
