//! What the mirror is told about a framework: which classes it may take apart, and whom to ask about the rest.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyType};
use pyo3::{PyTraverseError, PyVisit, ffi};

use super::messages::MessageClass;
use super::objects::attribute;
use super::outlines::Outlines;
use crate::error::Damage;

pub struct Shape {
    /// `None` if the class is not installed, or no longer has these fields.
    pub class: Option<Py<PyType>>,
    pub fields: Vec<Py<PyString>>,
    /// The same class, if it is a message's.
    message: Option<MessageClass>,
    /// Every field, set to `None`.
    pub blank: Py<PyDict>,
}

type Described = Vec<(Option<Py<PyType>>, Vec<Py<PyString>>)>;

#[pyclass(frozen, module = "threadkeep._core")]
pub struct Dialect {
    pub messages: Vec<Shape>,
    pub wrappers: Vec<Shape>,
    /// The base of the classes whose instances are nothing but their fields.
    model: Option<Py<PyType>>,
    /// Whether a tuple must be told from a list.
    pub keeps_tuples: bool,
    /// Any other object to an `Opaque`, or to the built-in leaf that it reads back as.
    pub dump: Py<PyAny>,
    /// An `Opaque` to its object; without it, reads return the `Opaque`.
    pub load: Option<Py<PyAny>>,
    /// A message to what the serializer would read back; without it, messages are taken as they are.
    pub reload: Option<Py<PyAny>>,
    pub unchanged: Outlines,
    /// A shape and a dict of fields to a message that has no class here; without it, reads return the dict.
    pub make_message: Option<Py<PyAny>>,
    /// The same for every wrapper.
    pub make_wrapper: Option<Py<PyAny>>,
}

#[pymethods]
impl Dialect {
    #[new]
    #[pyo3(signature = (
        messages, wrappers, dump, *,
        model = None, keeps_tuples = false, load = None, reload = None, make_message = None, make_wrapper = None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        messages: Described,
        wrappers: Described,
        dump: Py<PyAny>,
        model: Option<Py<PyType>>,
        keeps_tuples: bool,
        load: Option<Py<PyAny>>,
        reload: Option<Py<PyAny>>,
        make_message: Option<Py<PyAny>>,
        make_wrapper: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let shapes = |described: Described| -> PyResult<Vec<Shape>> {
            described.into_iter().map(|(class, fields)| Shape::new(py, class, fields)).collect()
        };
        let (mut messages, wrappers) = (shapes(messages)?, shapes(wrappers)?);
        for shape in &mut messages {
            shape.message = shape.class.as_ref().and_then(|class| MessageClass::new(class.bind(py), &shape.fields));
        }
        let unchanged = Outlines::default();
        Ok(Dialect {
            messages,
            wrappers,
            model,
            keeps_tuples,
            dump,
            load,
            reload,
            unchanged,
            make_message,
            make_wrapper,
        })
    }

    /// Its functions are its owner's methods, so only the garbage collector can free the two.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.dump)?;
        [&self.load, &self.reload, &self.make_message, &self.make_wrapper].into_iter().try_for_each(|f| visit.call(f))
    }
}

impl Dialect {
    #[inline(always)]
    pub fn message_class(&self, shape: u8) -> Option<&MessageClass> {
        self.messages.get(usize::from(shape))?.message.as_ref()
    }

    pub fn is_model(&self, object: &Bound<'_, PyAny>) -> bool {
        // SAFETY: both are live types. Unlike `isinstance`, this runs no metaclass's code.
        self.model
            .as_ref()
            .is_some_and(|model| unsafe { ffi::PyType_IsSubtype(object.get_type_ptr(), model.as_ptr().cast()) != 0 })
    }
}

impl Shape {
    fn new(py: Python<'_>, class: Option<Py<PyType>>, fields: Vec<Py<PyString>>) -> PyResult<Shape> {
        let blank = fields.iter().map(|name| (name, py.None())).into_py_dict(py)?.unbind();
        Ok(Shape { class, message: None, blank, fields })
    }

    pub fn is_class_of(&self, object: &Bound<'_, PyAny>) -> bool {
        self.class.as_ref().is_some_and(|class| class.as_ptr() == object.get_type_ptr().cast())
    }

    pub fn attributes<'py>(&self, object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
        self.fields.iter().map(|name| attribute(object, name.bind(object.py()))).collect()
    }

    pub fn of<'a>(shapes: &'a [Shape], object: &Bound<'_, PyAny>) -> Option<(u8, &'a Shape)> {
        (0..).zip(shapes).find(|(_, shape)| shape.is_class_of(object))
    }

    pub fn stored(shapes: &[Shape], shape: u8, fields: u8) -> Result<&Shape, Damage> {
        let known = shapes.get(usize::from(shape)).filter(|shape| shape.fields.len() == usize::from(fields));
        known.ok_or(Damage("an object has an unknown shape"))
    }
}
