//! The length of `json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)`, without writing it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::chars::{count_escapes, float_length};
use crate::error::InvalidInput;
use crate::limits::MAX_MEASURED_DEPTH;

pub fn deeper(depth: usize) -> PyResult<usize> {
    if depth == MAX_MEASURED_DEPTH {
        return Err(InvalidInput::new_err(format!(
            "the value is cyclic, or nested more than {MAX_MEASURED_DEPTH} deep"
        )));
    }
    Ok(depth + 1)
}

/// Calls `read` with a string's UTF-8 and its length in characters.
#[inline]
pub fn with_utf8<T>(text: &Bound<'_, PyString>, read: impl FnOnce(&[u8], usize) -> T) -> PyResult<T> {
    let length = text.code_point_len()?;
    if let Ok(valid) = text.to_str() {
        return Ok(read(valid.as_bytes(), length));
    }
    let encoded = text.py().get_type::<PyString>().call_method1("encode", (text, "utf-8", "surrogatepass"))?;
    Ok(read(encoded.cast::<PyBytes>()?.as_bytes(), length))
}

/// A running length. `see` is shown each string that is not ASCII.
pub struct Ruler<F> {
    pub length: usize,
    /// Measuring may stop once the length is past this.
    pub limit: usize,
    pub see: F,
}

impl<F: FnMut(&[u8])> Ruler<F> {
    pub fn add(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            self.add_string(text)
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.add_dict(dict, deeper(depth)?)
        } else if let Some(length) = scalar_length(value)? {
            self.length += length;
            Ok(())
        } else if let Ok(list) = value.cast::<PyList>() {
            self.add_array(list.iter(), deeper(depth)?)
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            self.add_array(tuple.iter(), deeper(depth)?)
        } else if let Ok(dict) = value.cast::<PyDict>() {
            self.add_dict(dict, deeper(depth)?)
        } else {
            self.add_as_string(value)
        }
    }

    #[inline]
    fn add_string(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        with_utf8(text, |bytes, length| {
            self.length += length + 2;
            if self.length <= self.limit {
                self.length += count_escapes(bytes);
                if bytes.len() != length {
                    (self.see)(bytes);
                }
            }
        })
    }

    fn add_as_string(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        match value.cast::<PyString>() {
            Ok(text) => self.add_string(text),
            Err(_) => self.add_string(&value.str()?),
        }
    }

    fn add_array<'py>(
        &mut self,
        values: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> PyResult<()> {
        self.length += 1 + values.len().max(1);
        for value in values {
            if self.length > self.limit {
                break;
            }
            self.add(&value, depth)?;
        }
        Ok(())
    }

    fn add_dict(&mut self, dict: &Bound<'_, PyDict>, depth: usize) -> PyResult<()> {
        self.length += 1 + (2 * dict.len()).max(1);
        for (key, value) in dict {
            if self.length > self.limit {
                break;
            }
            if let Ok(text) = key.cast_exact::<PyString>() {
                self.add_string(text)?;
            } else if let Some(length) = scalar_length(&key)? {
                self.length += length + 2;
            } else {
                self.add_as_string(&key)?;
            }
            self.add(&value, depth)?;
        }
        Ok(())
    }
}

fn scalar_length(value: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    Ok(if value.is_none() {
        Some("null".len())
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        Some(if flag.is_true() { "true".len() } else { "false".len() })
    } else if value.is_instance_of::<PyInt>() {
        Some(match value.extract::<i64>() {
            Ok(small) => usize::from(small < 0) + 1 + small.unsigned_abs().checked_ilog10().unwrap_or(0) as usize,
            Err(_) => value.py().get_type::<PyInt>().call_method1(intern!(value.py(), "__repr__"), (value,))?.len()?,
        })
    } else {
        value.cast::<PyFloat>().ok().map(|number| float_length(number.value()))
    })
}

/// The newest entries, in order, whose compact JSON array fits in `limit` characters.
///
/// It stops at the first entry that does not fit, and leaves `entries` as they are.
#[pyfunction]
#[pyo3(signature = (entries, limit = 65_536))]
pub fn cap_carry<'py>(entries: &Bound<'py, PyAny>, limit: i64) -> PyResult<Bound<'py, PyList>> {
    let limit = usize::try_from(limit).map_err(|_| InvalidInput::new_err(format!("the limit {limit} is negative")))?;
    let entries = match (entries.cast::<PyList>(), entries.cast::<PyTuple>()) {
        (Ok(list), _) => list.clone(),
        (_, Ok(tuple)) => tuple.to_list(),
        _ => return Err(InvalidInput::new_err(format!("a carry is a list, not a {}", entries.get_type().name()?))),
    };
    let mut ruler = Ruler { length: "[".len(), limit, see: |_: &[u8]| () };
    let mut first = entries.len();
    for entry in entries.iter().rev() {
        ruler.length += 1; // the comma or bracket after it
        ruler.add(&entry, 0)?;
        if ruler.length > limit {
            break;
        }
        first -= 1;
    }
    Ok(entries.get_slice(first, entries.len()))
}
