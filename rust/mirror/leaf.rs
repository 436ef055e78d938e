//! The immutable Python objects at the ends of a tree.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyString};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::Damage;
use crate::items::format::Atom;

const OBJECT_BYTES: usize = 48;
/// How much of each end of a long string goes into its digest.
const SAMPLE_BYTES: usize = 240;

/// A value as a serializer wrote it. A message also has the key of its id, and its kind.
#[pyclass(frozen, module = "threadkeep._core")]
pub struct Opaque {
    #[pyo3(get)]
    tag: String,
    #[pyo3(get)]
    data: Py<PyBytes>,
    #[pyo3(get)]
    pub key: i64,
    #[pyo3(get)]
    pub kind: u8,
}

#[pymethods]
impl Opaque {
    #[new]
    #[pyo3(signature = (tag, data, key = 0, kind = 0))]
    fn new(tag: String, data: Py<PyBytes>, key: i64, kind: u8) -> Self {
        Opaque { tag, data, key, kind }
    }
}

pub struct Leaf {
    pub object: Py<PyAny>,
    pub digest: u32,
    /// Its size in `SIZE_UNIT`s, rounded down, and kept short so that a token is two words long.
    size: u16,
    pub is_opaque: bool,
}

const SIZE_UNIT: usize = 16;

impl Leaf {
    /// `None` unless the object is of an exact built-in type and has an encoding, or is `Opaque`.
    pub fn of(object: &Bound<'_, PyAny>) -> Option<Leaf> {
        atom(object).map(|atom| Leaf::holding(object.clone().unbind(), &atom, fingerprint(&atom)))
    }

    #[inline(always)]
    pub fn holding(object: Py<PyAny>, atom: &Atom, (digest, bytes): (u32, usize)) -> Leaf {
        let size = u16::try_from(bytes / SIZE_UNIT).unwrap_or(u16::MAX);
        Leaf { object, digest, size, is_opaque: matches!(atom, Atom::Opaque { .. }) }
    }

    /// Whether a dict with this key reads back with the same one.
    pub fn is_key(object: &Bound<'_, PyAny>) -> bool {
        object.is_exact_instance_of::<PyString>() || atom(object).is_some()
    }

    pub fn is_opaque_message(&self, py: Python<'_>) -> bool {
        self.is_opaque && matches!(self.atom(py), Atom::Opaque { kind: 1.., .. })
    }

    pub fn atom<'a>(&'a self, py: Python<'a>) -> Atom<'a> {
        atom(self.object.bind(py)).expect("a leaf cannot change")
    }

    /// About how many bytes it encodes to.
    #[inline]
    pub fn size(&self) -> usize {
        if self.size == u16::MAX { self.large_size() } else { usize::from(self.size) * SIZE_UNIT + SIZE_UNIT / 2 }
    }

    #[cold]
    fn large_size(&self) -> usize {
        Python::attach(|py| fingerprint(&self.atom(py)).1)
    }

    pub fn weight(&self) -> usize {
        OBJECT_BYTES + self.size()
    }

    /// Whether `other` would be stored the same. `==` will not do: `1 == 1.0 == True`, and `0.0 == -0.0`.
    #[inline(always)]
    pub fn is(&self, other: &Bound<'_, PyAny>) -> bool {
        self.object.is(other) || self.has_content_of(other)
    }

    #[cold]
    fn has_content_of(&self, other: &Bound<'_, PyAny>) -> bool {
        let ours = self.object.bind(other.py());
        if ours.get_type_ptr() != other.get_type_ptr() {
            return false;
        }
        if ours.is_exact_instance_of::<PyString>() {
            return ours.eq(other).unwrap_or(false);
        }
        match (atom(ours), atom(other)) {
            (Some(Atom::Float(ours)), Some(Atom::Float(theirs))) => ours.to_bits() == theirs.to_bits(),
            (ours, theirs) => ours == theirs,
        }
    }
}

fn atom<'a>(object: &'a Bound<'_, PyAny>) -> Option<Atom<'a>> {
    if let Ok(text) = object.cast_exact::<PyString>() {
        text.to_str().ok().map(|text| Atom::Text(Cow::Borrowed(text.as_bytes())))
    } else if object.is_none() {
        Some(Atom::None)
    } else if let Ok(flag) = object.cast_exact::<PyBool>() {
        Some(Atom::Bool(flag.is_true()))
    } else if object.is_exact_instance_of::<PyInt>() {
        object.extract().ok().map(Atom::Int)
    } else if let Ok(number) = object.cast_exact::<PyFloat>() {
        Some(Atom::Float(number.value()))
    } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
        Some(Atom::Bytes(Cow::Borrowed(bytes.as_bytes())))
    } else {
        let Opaque { tag, data, key, kind } = object.cast_exact::<Opaque>().ok()?.get();
        Some(Atom::Opaque { tag: tag.as_bytes(), key: *key, kind: *kind, data: data.as_bytes(object.py()).into() })
    }
}

/// The Python object for an atom that is a leaf.
#[inline(always)]
pub fn object<'py>(py: Python<'py>, atom: &Atom) -> PyResult<Bound<'py, PyAny>> {
    const NOT_TEXT: Damage = Damage("a string is not UTF-8");
    Ok(match atom {
        Atom::Bool(flag) => PyBool::new(py, *flag).to_owned().into_any(),
        Atom::Int(number) => PyInt::new(py, *number).into_any(),
        Atom::Float(number) => PyFloat::new(py, *number).into_any(),
        Atom::Text(text) => PyString::from_bytes(py, text).map_err(|_| NOT_TEXT)?.into_any(),
        Atom::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
        Atom::Opaque { tag, key, kind, data } => {
            let tag = str::from_utf8(tag).map_err(|_| NOT_TEXT)?.to_owned();
            Bound::new(py, Opaque::new(tag, PyBytes::new(py, data).unbind(), *key, *kind))?.into_any()
        }
        _ => py.None().into_bound(py),
    })
}

/// A leaf's digest and its size in bytes.
#[inline(always)]
pub fn fingerprint(atom: &Atom) -> (u32, usize) {
    let of_number = |bits: u64| (xxh3_64_with_seed(&bits.to_le_bytes(), 0) as u32, 0);
    match atom {
        Atom::Text(bytes) | Atom::Bytes(bytes) | Atom::Opaque { data: bytes, .. } => {
            let (start, rest) = bytes.split_at(bytes.len().min(SAMPLE_BYTES));
            let mut digest = xxh3_64_with_seed(start, 0);
            if !rest.is_empty() {
                digest ^= xxh3_64_with_seed(&rest[rest.len().saturating_sub(SAMPLE_BYTES)..], 0)
                    .wrapping_add(rest.len() as u64);
            }
            (digest as u32, bytes.len())
        }
        Atom::Int(number) => of_number(*number as u64),
        Atom::Float(number) => of_number(number.to_bits()),
        Atom::Bool(flag) => (1 + u32::from(*flag), 0),
        _ => (0, 0),
    }
}
