//! Which message a value is, and whose, in any of the forms that LangGraph and the OpenAI SDKs accept.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};

use crate::block::name_key;
use crate::mirror::Opaque;

/// The values of `Kind` in `history/messages.py`, which are part of the format.
const OTHER: u8 = 0;
const SYSTEM: u8 = 1;
const USER: u8 = 2;
pub const ASSISTANT: u8 = 3;
const TOOL: u8 = 4;
const SUMMARY: u8 = 5;
pub const REMOVAL: u8 = 6;

const MADE_UP_PREFIX: &str = "tk-";

/// The key of a message's id, or 0 if it has none, and its kind.
pub type Identity = (i64, u8);

fn kind_of(role: &str) -> u8 {
    match role {
        "system" | "developer" | "SystemMessageChunk" => SYSTEM,
        "user" | "human" | "HumanMessageChunk" => USER,
        "assistant" | "ai" | "AIMessageChunk" | "function_call" | "custom_tool_call" | "reasoning" => ASSISTANT,
        "tool" | "function" | "ToolMessageChunk" | "function_call_output" | "custom_tool_call_output" => TOOL,
        "remove" => REMOVAL,
        _ => OTHER,
    }
}

/// The positive number that stands for a message's or a run's id.
#[pyfunction]
pub fn key_of(name: &Bound<'_, PyAny>) -> PyResult<i64> {
    let text = name.str()?;
    match text.to_str() {
        Ok(valid) => Ok(name_key(valid.as_bytes())),
        Err(_) => Ok(name_key(text.call_method1("encode", ("utf-8", "surrogatepass"))?.cast::<PyBytes>()?.as_bytes())),
    }
}

/// The key in a message's card. An id that was made up for a message without one stands for the key that it had.
#[pyfunction]
pub fn key_of_id(id: &Bound<'_, PyAny>) -> PyResult<i64> {
    let is_key =
        |digits: &&str| digits.len() == 16 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    let made_up = text(id).and_then(|id| id.strip_prefix(MADE_UP_PREFIX)).filter(is_key);
    made_up.and_then(|digits| u64::from_str_radix(digits, 16).ok()).map_or_else(|| key_of(id), |key| Ok(key as i64))
}

/// The message as a dict, which is empty for a value that is no message.
#[pyfunction]
pub fn fields_of<'py>(message: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    if let Ok(fields) = message.cast::<PyDict>() {
        return Ok(fields.clone());
    }
    let (py, fields) = (message.py(), PyDict::new(message.py()));
    let (role, content) = (intern!(py, "role"), intern!(py, "content"));
    if message.is_instance_of::<PyString>() {
        fields.set_item(role, intern!(py, "user"))?;
        fields.set_item(content, message)?;
    } else if message.is_instance_of::<PyList>() || message.is_instance_of::<PyTuple>() {
        if message.len()? == 2 {
            fields.set_item(role, message.get_item(0)?)?;
            fields.set_item(content, message.get_item(1)?)?;
        }
    } else if let Some(own) = message.getattr_opt(intern!(py, "__dict__"))?
        && let Ok(own) = own.cast_into::<PyDict>()
        && own.contains(content)?
    {
        return Ok(own);
    }
    Ok(fields)
}

#[pyfunction]
pub fn identify(message: &Bound<'_, PyAny>) -> PyResult<Identity> {
    if let Ok(opaque) = message.cast_exact::<Opaque>() {
        return Ok((opaque.get().key, opaque.get().kind));
    }
    let fields = fields_of(message)?;
    let key = match fields.get_item(intern!(message.py(), "id"))? {
        Some(id) if id.is_instance_of::<PyInt>() || (id.is_instance_of::<PyString>() && id.is_truthy()?) => {
            key_of_id(&id)?
        }
        _ => 0,
    };
    Ok((key, kind_in(&fields)?))
}

fn kind_in(fields: &Bound<'_, PyDict>) -> PyResult<u8> {
    let py = fields.py();
    if says(fields.get_item(intern!(py, "additional_kwargs"))?, intern!(py, "lc_source"), "summarization")? {
        return Ok(SUMMARY);
    }
    let role = match fields.get_item(intern!(py, "role"))? {
        Some(role) if role.is_truthy()? => Some(role),
        _ => fields.get_item(intern!(py, "type"))?,
    };
    let kind = role.as_ref().and_then(text).map_or(OTHER, kind_of);
    // Anthropic's results come as the user's message.
    let blocks = fields.get_item(intern!(py, "content"))?.and_then(|content| content.cast_into_exact::<PyList>().ok());
    let is_result = kind == USER && says(blocks.and_then(|all| all.iter().next()), intern!(py, "type"), "tool_result")?;
    Ok(if is_result { TOOL } else { kind })
}

/// Whether it is a dict with this string under this name.
fn says(holder: Option<Bound<'_, PyAny>>, name: &Bound<'_, PyString>, wanted: &str) -> PyResult<bool> {
    let Some(Ok(holder)) = holder.map(Bound::cast_into::<PyDict>) else { return Ok(false) };
    Ok(holder.get_item(name)?.as_ref().and_then(text) == Some(wanted))
}

fn text<'a>(value: &'a Bound<'_, PyAny>) -> Option<&'a str> {
    value.cast::<PyString>().ok()?.to_str().ok()
}
