//! The codec as Python sees it. An event goes in as bytes, as a string, or as JSON text in a tuple of one.

use std::borrow::Cow;

use pyo3::exceptions::PyUnicodeDecodeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PyString, PyTuple};

use super::{Kind, decoder, encoder};
use crate::block::detach_if_large;
use crate::error::{Damage, InvalidInput, Unserializable};
use crate::limits::{MAX_DEPTH, MAX_EVENT_BYTES};

const EVENT_OVERHEAD_BYTES: usize = 64;

/// One event of a stream: its id, and its data as it was appended.
#[pyclass(frozen, get_all, module = "threadkeep")]
pub struct Event {
    id: u64,
    data: Py<PyAny>,
}

#[pymethods]
impl Event {
    #[new]
    fn new(id: u64, data: Py<PyAny>) -> Self {
        Self { id, data }
    }

    fn __getnewargs__(&self) -> (u64, &Py<PyAny>) {
        (self.id, &self.data)
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        Ok(self.id == other.id && self.data.bind(py).eq(&other.data)?)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Event(id={}, data={})", self.id, self.data.bind(py).repr()?))
    }
}

#[pyclass(module = "threadkeep._core")]
pub struct EventEncoder(encoder::Encoder);

#[pymethods]
impl EventEncoder {
    #[new]
    fn new(py: Python<'_>, base: u64, last: u64, chunks: Vec<PyBackedBytes>) -> PyResult<Self> {
        let bytes = chunks.iter().map(|chunk| chunk.len()).sum();
        Ok(Self(detach_if_large(py, bytes, || encoder::Encoder::resume(base + 1..last + 1, chunks))?))
    }

    /// Takes events from index `start` until they end or a pack is full.
    /// Returns how many it took, their bytes, and whether it is time to pack and restart.
    fn push(&mut self, events: &Bound<'_, PyList>, start: usize) -> PyResult<(usize, usize, bool)> {
        let (mut count, mut raw_bytes) = (0, 0);
        for event in events.iter().skip(start) {
            let (kind, event) = unbox(event)?;
            let bytes = content(&event)?;
            detach_if_large(events.py(), bytes.len(), || self.0.push(kind, &bytes));
            (count, raw_bytes) = (count + 1, raw_bytes + bytes.len());
            if self.0.is_full() {
                break;
            }
        }
        Ok((count, raw_bytes, self.0.is_ripe()))
    }

    fn newest(&self) -> Vec<u8> {
        self.0.newest()
    }

    fn end_chunk(&mut self) {
        self.0.end_chunk();
    }

    fn pack(&mut self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(detach_if_large(py, self.0.memory_bytes(), || self.0.pack())?)
    }

    fn restart(&mut self) {
        self.0.restart();
    }

    fn memory_bytes(&self) -> usize {
        self.0.memory_bytes()
    }
}

/// Iterates over the events after `position` that it has been fed, and goes on when it is fed more.
#[pyclass(module = "threadkeep._core")]
pub struct EventDecoder {
    decoder: decoder::Decoder<PyBackedBytes>,
    #[pyo3(get)]
    position: u64,
    read_json: Py<PyAny>,
}

#[pymethods]
impl EventDecoder {
    #[new]
    fn new(position: u64, read_json: Py<PyAny>) -> Self {
        Self { decoder: decoder::Decoder::new(), position, read_json }
    }

    fn feed(&mut self, chunks: Vec<PyBackedBytes>) {
        chunks.into_iter().for_each(|chunk| self.decoder.feed(chunk));
    }

    /// Up to `limit` events, stopping once they pass `max_bytes`, and how many of those bytes are left.
    fn take(&mut self, py: Python<'_>, limit: usize, max_bytes: usize) -> PyResult<(Vec<Event>, usize)> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < limit && bytes < max_bytes {
            let Some((event, size)) = self.advance(py)? else { break };
            events.push(event);
            bytes += size + EVENT_OVERHEAD_BYTES;
        }
        Ok((events, max_bytes.saturating_sub(bytes)))
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Event>> {
        Ok(self.advance(py)?.map(|(event, _)| event))
    }
}

impl EventDecoder {
    fn advance(&mut self, py: Python<'_>) -> PyResult<Option<(Event, usize)>> {
        let Some((kind, bytes)) = self.decoder.next_after(self.position)? else { return Ok(None) };
        let data = match kind {
            Kind::Bytes => PyBytes::new(py, bytes).into_any(),
            Kind::Text => text(py, bytes)?.into_any(),
            Kind::Json => self.read_json.bind(py).call1((text(py, bytes)?,))?,
        };
        self.position += 1;
        Ok(Some((Event::new(self.position, data.unbind()), bytes.len())))
    }
}

fn unbox(event: Bound<'_, PyAny>) -> PyResult<(Kind, Bound<'_, PyAny>)> {
    Ok(match event.cast_exact::<PyBytes>() {
        Ok(_) => (Kind::Bytes, event),
        Err(_) if event.is_instance_of::<PyString>() => (Kind::Text, event),
        Err(_) => (Kind::Json, event.cast::<PyTuple>()?.get_item(0)?),
    })
}

/// A model may split a surrogate pair between two deltas, so lone halves are kept.
fn content<'a>(event: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(bytes) = event.cast_exact::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    match event.cast::<PyString>()?.to_str() {
        Ok(text) => Ok(text.as_bytes().into()),
        Err(_) => Ok(event.call_method1("encode", ("utf-8", "surrogatepass"))?.extract::<Vec<u8>>()?.into()),
    }
}

fn text<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyString>> {
    PyString::from_bytes(py, bytes)
        .or_else(|_| PyString::from_encoded_object(&PyBytes::new(py, bytes), Some(c"utf-8"), Some(c"surrogatepass")))
        .map_err(|error| match error.is_instance_of::<PyUnicodeDecodeError>(py) {
            true => Damage("a text event is not UTF-8").into(),
            false => error,
        })
}

/// `events` in the form that the encoder takes, safe from later changes, and their size in bytes.
/// One that cannot be stored exactly is refused here, before any is written.
#[pyfunction]
pub fn freeze_events<'py>(
    events: &Bound<'py, PyAny>,
    write_json: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyList>, usize)> {
    let (py, mut total) = (events.py(), 0);
    let frozen = PyList::empty(py);
    for event in events.try_iter()? {
        let mut event = event?;
        let mut is_json = false;
        if !event.is_exact_instance_of::<PyBytes>() && !event.is_instance_of::<PyString>() {
            if event.is_instance_of::<PyBytes>() || is_buffer(&event) {
                event = py.get_type::<PyBytes>().call1((event,))?;
            } else {
                check_json(&event, 0)?;
                (event, is_json) = (write_json.call1((event,))?, true);
            }
        }
        let size = content(&event)?.len();
        if size > MAX_EVENT_BYTES {
            let limit = MAX_EVENT_BYTES >> 20;
            return Err(InvalidInput::new_err(format!("an event of {size} bytes is past the limit of {limit} MiB")));
        }
        total += size;
        frozen.append(if is_json { PyTuple::new(py, [event])?.into_any() } else { event })?;
    }
    Ok((frozen, total))
}

fn is_buffer(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PyMemoryView>()
}

/// Refuses what JSON would hand back changed, or not at all.
fn check_json(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
    let refuse = |what: String| Err(Unserializable::new_err(format!("an event cannot hold {what}")));
    if value.is_instance_of::<PyString>() || value.is_none() || value.is_instance_of::<PyInt>() {
        Ok(())
    } else if depth == MAX_DEPTH as usize {
        refuse(format!("itself, or more than {MAX_DEPTH} levels"))
    } else if let Ok(dict) = value.cast::<PyDict>() {
        dict.iter().try_for_each(|(key, item)| match key.is_instance_of::<PyString>() {
            true => check_json(&item, depth + 1),
            false => refuse(format!("the key {}: JSON's keys are strings", key.repr()?)),
        })
    } else if let Ok(list) = value.cast::<PyList>() {
        list.iter().try_for_each(|item| check_json(&item, depth + 1))
    } else if let Ok(float) = value.cast::<PyFloat>() {
        if float.value().is_finite() { Ok(()) } else { refuse(format!("{float}: JSON has no such number")) }
    } else {
        refuse(format!("a value of type {}: give bytes, a string or a JSON value", value.get_type().name()?))
    }
}
