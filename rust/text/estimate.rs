//! A token estimate that needs no tokenizer.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use super::chars::count_cjk;
use super::json::{Ruler, deeper, with_utf8};

/// What an image, a sound or a file counts as, since the length of its encoding says nothing of its cost.
const ATTACHMENT_TOKENS: usize = 1000;

#[derive(Default)]
struct Tally {
    characters: usize,
    cjk: usize,
    attachments: usize,
    /// Whether the message has `tool_calls`, of which blocks in its content would be copies.
    lists_calls: bool,
}

impl Tally {
    fn tokens(&self) -> usize {
        self.cjk + (self.characters - self.cjk).div_ceil(4) + self.attachments * ATTACHMENT_TOKENS
    }

    fn add_text(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        with_utf8(text, |bytes, length| {
            self.characters += length;
            if bytes.len() != length {
                self.cjk += count_cjk(bytes);
            }
        })
    }

    fn add_json(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        let mut ruler = Ruler { length: 0, limit: usize::MAX, see: |bytes: &[u8]| self.cjk += count_cjk(bytes) };
        ruler.add(value, depth)?;
        self.characters += ruler.length;
        Ok(())
    }

    /// Text, a message, a content block, a tool call, or a list of any of them.
    fn add(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        if value.is_none() {
            Ok(())
        } else if let Ok(text) = value.cast::<PyString>() {
            self.add_text(text)
        } else if is_sequence(value) {
            value.try_iter()?.try_for_each(|part| self.add(&part?, deeper(depth)?))
        } else if let Some(fields) = fields_of(value)
            && self.add_fields(&fields, deeper(depth)?)?
        {
            Ok(())
        } else {
            self.add_json(value, depth)
        }
    }

    /// False if these are the fields of nothing that a chat API knows.
    fn add_fields(&mut self, fields: &Bound<'_, PyDict>, depth: usize) -> PyResult<bool> {
        let py = fields.py();
        let kind = fields.get_item(intern!(py, "type"))?;
        match kind.as_ref().and_then(|kind| kind.cast::<PyString>().ok()?.to_str().ok()) {
            Some("tool_use" | "tool_call" | "function_call") if self.lists_calls => return Ok(true),
            Some(
                "image"
                | "image_url"
                | "input_image"
                | "audio"
                | "input_audio"
                | "video"
                | "file"
                | "input_file"
                | "document"
                | "computer_screenshot",
            ) => {
                self.attachments += 1;
                return Ok(true);
            }
            _ => {}
        }
        let mut is_known = false;
        if let Some(calls) = fields.get_item(intern!(py, "tool_calls"))? {
            self.add(&calls, depth)?;
            (self.lists_calls, is_known) = (calls.is_truthy()?, true);
        }
        for (key, value) in fields {
            match key.cast::<PyString>().ok().and_then(|key| key.to_str().ok()) {
                Some("arguments" | "args" | "input" | "action") if !value.is_none() => match value.cast::<PyString>() {
                    Ok(text) => self.add_text(text)?,
                    Err(_) => self.add_json(&value, depth)?,
                },
                Some(
                    "content" | "text" | "output" | "refusal" | "summary" | "thinking" | "reasoning"
                    | "reasoning_content" | "function" | "function_call" | "custom",
                ) => self.add(&value, depth)?,
                Some("role") => {}
                _ => continue,
            }
            is_known = true;
        }
        if is_known && let Some(name) = fields.get_item(intern!(py, "name"))? {
            self.add(&name, depth)?;
        }
        Ok(is_known)
    }
}

fn is_sequence(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

fn fields_of<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    match value.cast::<PyDict>() {
        Ok(dict) => Some(dict.clone()),
        Err(_) => value.getattr(intern!(value.py(), "__dict__")).ok()?.cast_into().ok(),
    }
}

/// About how many tokens a string, a message or a list of messages takes.
///
/// A CJK character counts as one and any other as a quarter, rounded up for each message. A message is a
/// dict or an object, and its tool calls count with their names and arguments.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn estimate_tokens(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    let of_one = |message: &Bound<'_, PyAny>| {
        let mut tally = Tally::default();
        tally.add(message, 0).map(|()| tally.tokens())
    };
    if is_sequence(value) { value.try_iter()?.map(|message| of_one(&message?)).sum() } else { of_one(value) }
}
