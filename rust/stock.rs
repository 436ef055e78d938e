//! Decoding a stock saver's rows, each of which repeats nearly all of the one before.
//!
//! MessagePack says where a value ends, so bytes that start with the previous row's value are that value.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyList};

use crate::error::{Damage, Decoded};
use crate::msgpack::step;
use crate::wire::Reader;

/// A smaller array or map is decoded whole, since taking it apart costs more than it could save.
const SPLIT_BYTES: usize = 4096;
const SPLIT_DEPTH: u32 = 8;

/// A value of the previous row. Its parts lie end to end, up to its own end.
struct Part {
    object: Py<PyAny>,
    bytes: usize,
    parts: Vec<Part>,
}

/// Its results share whatever did not change, so they must not be edited.
#[pyclass(module = "threadkeep._core")]
#[derive(Default)]
pub struct RowDecoder {
    previous: Option<(PyBackedBytes, Part)>,
}

#[pymethods]
impl RowDecoder {
    #[new]
    fn new() -> Self {
        RowDecoder::default()
    }

    /// What `unpack(row)` would return, calling it only for the parts that are new in their place.
    fn decode(&mut self, row: PyBackedBytes, unpack: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let (before, part) = self.previous.take().unzip();
        let part = decode(&row, before.as_deref().zip(part), unpack, 0)?;
        if part.bytes != row.len() {
            return Err(Damage("bytes follow the value").into());
        }
        let object = part.object.clone_ref(unpack.py());
        self.previous = Some((row, part));
        Ok(object)
    }
}

/// Decodes the value at the start of `data`.
fn decode(data: &[u8], before: Option<(&[u8], Part)>, unpack: &Bound<'_, PyAny>, depth: u32) -> PyResult<Part> {
    let py = unpack.py();
    let (old, old_parts) = match before {
        Some((old, part)) if data.starts_with(old) => return Ok(part),
        Some((old, part)) => (old, part.parts),
        None => (&[][..], Vec::new()),
    };
    let mut reader = Reader(data);
    let count = step(&mut reader)?;
    let is_map = matches!(data[0], 0x80..=0x8f | 0xde | 0xdf);
    if count == 0 || old.len() < SPLIT_BYTES || depth >= SPLIT_DEPTH || (is_map && has_array_key(&reader, count)?) {
        let bytes = value_length(data)?;
        let object = unpack.call1((PyBytes::new(py, &data[..bytes]),))?.unbind();
        return Ok(Part { object, bytes, parts: Vec::new() });
    }
    let places = places(old.len(), &old_parts);
    let mut earlier = places.into_iter().map(|place| &old[place]).zip(old_parts);
    let mut parts = Vec::new();
    for _ in 0..count {
        let part = decode(reader.0, earlier.next(), unpack, depth + 1)?;
        reader.take(part.bytes)?;
        parts.push(part);
    }
    let object = if is_map {
        let dict = PyDict::new(py);
        parts.chunks_exact(2).try_for_each(|entry| dict.set_item(&entry[0].object, &entry[1].object))?;
        dict.into_any()
    } else {
        PyList::new(py, parts.iter().map(|part| &part.object))?.into_any()
    };
    Ok(Part { object: object.unbind(), bytes: data.len() - reader.0.len(), parts })
}

fn places(end: usize, parts: &[Part]) -> Vec<Range<usize>> {
    let mut start = end - parts.iter().map(|part| part.bytes).sum::<usize>();
    let place = |part: &Part| {
        start += part.bytes;
        start - part.bytes..start
    };
    parts.iter().map(place).collect()
}

/// Such a key is a tuple, which only `unpack` of the whole map makes.
fn has_array_key(entries: &Reader, count: usize) -> Decoded<bool> {
    let mut reader = entries.clone();
    for position in 0..count {
        if position % 2 == 0 && matches!(reader.0.first(), Some(0x90..=0x9f | 0xdc | 0xdd)) {
            return Ok(true);
        }
        reader.take(value_length(reader.0)?)?;
    }
    Ok(false)
}

fn value_length(data: &[u8]) -> Decoded<usize> {
    let (mut reader, mut promised) = (Reader(data), 1_usize);
    while promised > 0 {
        promised = (promised - 1).saturating_add(step(&mut reader)?);
    }
    Ok(data.len() - reader.0.len())
}
