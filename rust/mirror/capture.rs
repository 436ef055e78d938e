//! Live values to trees, deciding which parts are items and finding the ones seen before.

use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::Mirror;
use super::compare::starts_with;
use super::dialect::{Dialect, Shape};
use super::leaf::Leaf;
use super::objects::{PausedCollector, elements, entries, model_state};
use super::outlines::outline;
use super::trail::Trail;
use super::tree::{Node, Sequence, TOO_LARGE, Token, digest};
use crate::block::check_size;
use crate::error::{Damage, InvalidInput};
use crate::limits::{MAX_DEPTH, MAX_LIST_ITEMS, MAX_UNFOLDED_BYTES, MAX_VALUE_BYTES};

/// A value of this size is worth a number of its own.
const ITEM_BYTES: usize = 192;
/// A longer list or dict is a sequence of items.
const SHORT_LENGTH: usize = 16;
/// Small neighbours in a sequence share an item, which ends after one in 32 of them or at these bounds.
const SLICE_VALUES: usize = 128;
const SLICE_BYTES: usize = 2048;

/// Marks a list of messages: each element becomes an item, whatever it is.
#[pyclass(frozen, module = "threadkeep._core")]
pub struct Each {
    #[pyo3(get)]
    values: Py<PyList>,
}

#[pymethods]
impl Each {
    #[new]
    fn new(values: Py<PyList>) -> Self {
        Each { values }
    }
}

enum Stop {
    /// Cyclic or past a limit, so the serializer gets the whole value and has the last word.
    Unfit,
    Python(PyErr),
}

impl From<PyErr> for Stop {
    fn from(error: PyErr) -> Self {
        Stop::Python(error)
    }
}

impl From<Damage> for Stop {
    fn from(damage: Damage) -> Self {
        if damage != TOO_LARGE {
            return Stop::Unfit;
        }
        // A serializer would write out all that it repeats.
        Stop::Python(InvalidInput::new_err(format!("a value unfolds past the limit of {MAX_UNFOLDED_BYTES} bytes")))
    }
}

/// What a captured value adds to whatever holds it.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    /// A sequence changes at most steps, and an item around it would keep every state of it in memory.
    has_sequence: bool,
}

const SMALL: Size = Size { bytes: 4, has_sequence: false };

pub struct Capture<'a, 'py> {
    py: Python<'py>,
    dialect: &'a Dialect,
    mirror: &'a Mirror,
    collector: PausedCollector,
    tokens: Vec<Token>,
    trail: &'a mut Trail,
}

impl<'a, 'py> Capture<'a, 'py> {
    pub fn new(py: Python<'py>, dialect: &'a Dialect, mirror: &'a Mirror, trail: &'a mut Trail) -> Self {
        trail.restart();
        Capture { py, dialect, mirror, trail, collector: PausedCollector::new(py), tokens: Vec::with_capacity(64) }
    }

    pub fn root(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Node> {
        self.tokens.clear();
        match self.value(value, 0).and_then(|_| Ok(Node::new(self.tokens.split_off(0), false)?)) {
            Ok(node) => Ok(node),
            Err(Stop::Python(error)) => Err(error),
            Err(Stop::Unfit) => {
                let whole = self.dump(value)?;
                let node = self.intern(Node::new(vec![Token::Leaf(whole)], false)?);
                Ok(Node::new(vec![Token::Item(node)], false)?)
            }
        }
    }

    fn value(&mut self, value: &Bound<'py, PyAny>, depth: u32) -> Result<Size, Stop> {
        if depth > MAX_DEPTH {
            return Err(Stop::Unfit);
        }
        let start = self.tokens.len();
        if let Some(leaf) = Leaf::of(value) {
            return self.leaf(leaf);
        }
        if let Some(elements) = elements(value, self.dialect.keeps_tuples) {
            let elements = elements.into_owned();
            if elements.len() > SHORT_LENGTH || elements.first().is_some_and(|first| self.is_message(first)) {
                return self.sequence(&elements, Cut::List, depth);
            }
            return self.container(Token::List(elements.len() as u32), &elements, depth);
        }
        if let Some(entries) = entries(value) {
            let entries = entries.into_owned();
            if self.is_message(value) && self.flat(value, depth, false) {
                return self.make_item(start, true);
            }
            if entries.iter().step_by(2).all(Leaf::is_key) {
                if entries.len() > 2 * SHORT_LENGTH {
                    return self.sequence(&entries, Cut::Dict, depth);
                }
                return self.container(Token::Dict(entries.len() as u32 / 2), &entries, depth);
            }
        }
        if let Ok(each) = value.cast_exact::<Each>() {
            let messages: Vec<_> = each.get().values.bind(self.py).iter().collect();
            return self.sequence(&messages, Cut::Messages, depth);
        }
        if let Some((shape, described)) = Shape::of(&self.dialect.wrappers, value)
            && let Some(fields) = described.attributes(value)
        {
            return self.container(Token::Wrapper { shape, fields: fields.len() as u8 }, &fields, depth);
        }
        self.object(value, depth)
    }

    fn leaf(&mut self, leaf: Leaf) -> Result<Size, Stop> {
        let (start, bytes) = (self.tokens.len(), leaf.size());
        check_size(bytes)?;
        let is_message = leaf.is_opaque_message(self.py);
        self.tokens.push(Token::Leaf(leaf));
        if is_message || bytes >= ITEM_BYTES { self.make_item(start, is_message) } else { Ok(Size { bytes, ..SMALL }) }
    }

    fn container(&mut self, token: Token, contents: &[Bound<'py, PyAny>], depth: u32) -> Result<Size, Stop> {
        let (start, mut size) = (self.tokens.len(), SMALL);
        // A wrapper stays where it is, so that the list of messages inside it can be found.
        let may_be_item = !matches!(token, Token::Wrapper { .. });
        self.tokens.push(token);
        for value in contents {
            let part = self.value(value, depth + 1)?;
            size = Size { bytes: size.bytes + part.bytes, has_sequence: size.has_sequence || part.has_sequence };
        }
        if may_be_item && size.bytes >= ITEM_BYTES && !size.has_sequence {
            self.make_item(start, false)
        } else {
            Ok(size)
        }
    }

    /// A message of a stock class is kept as the fields that the serializer would read back, and any
    /// other object as the serializer writes it. Either is asked once, and afterwards proved unchanged.
    fn object(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> Result<Size, Stop> {
        let start = self.tokens.len();
        let is_stock = self.stock_message(object, depth);
        let is_provable = is_stock || (self.dialect.is_model(object) && self.flat(object, depth, true));
        if !is_provable {
            let dumped = self.dump(object)?;
            return self.leaf(dumped);
        }
        let seen = Node::new(self.tokens.split_off(start), true)?;
        let known = self.mirror.state().index.find(self.py, &seen);
        let node = match known {
            Some(node) => node,
            None => {
                let stand_in = if is_stock { self.reloaded(object, &seen)? } else { Some(self.dumped_item(object)?) };
                self.mirror.state().index.insert(seen.standing_for(stand_in))
            }
        };
        self.tokens.push(Token::Item(node));
        Ok(SMALL)
    }

    /// What to store for a stock message, if its validators would change it.
    fn reloaded(&mut self, message: &Bound<'py, PyAny>, seen: &Node) -> Result<Option<Arc<Node>>, Stop> {
        let Some(reload) = &self.dialect.reload else { return Ok(None) };
        let outline = outline(self.py, &self.dialect.messages, seen);
        if outline.is_some_and(|outline| self.dialect.unchanged.contains(outline)) {
            return Ok(None);
        }
        let reloaded = self.collector.resumed(|| reload.bind(self.py).call1((message,)))?;
        if starts_with(self.dialect, self.trail, seen, std::slice::from_ref(&reloaded)) {
            outline.inspect(|&outline| self.dialect.unchanged.insert(outline));
            return Ok(None);
        }
        let start = self.tokens.len();
        if !self.stock_message(&reloaded, 0) {
            return self.dumped_item(message).map(Some);
        }
        let normal = Node::new(self.tokens.split_off(start), true)?;
        Ok(Some(self.intern(normal)))
    }

    fn dumped_item(&mut self, object: &Bound<'py, PyAny>) -> Result<Arc<Node>, Stop> {
        let dumped = self.dump(object)?;
        let is_message = dumped.is_opaque_message(self.py);
        Ok(self.intern(Node::new(vec![Token::Leaf(dumped)], is_message)?))
    }

    fn dump(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Leaf> {
        let dumped = self.collector.resumed(|| self.dialect.dump.bind(self.py).call1((object,)))?;
        let leaf = Leaf::of(&dumped).ok_or_else(|| PyTypeError::new_err("`dump` must return a leaf"))?;
        check_size(leaf.size())?;
        Ok(leaf)
    }

    fn stock_message(&mut self, object: &Bound<'py, PyAny>, depth: u32) -> bool {
        let Some((shape, _)) = Shape::of(&self.dialect.messages, object) else { return false };
        let Some(fields) = self.dialect.message_class(shape).and_then(|class| class.fields(object)) else {
            return false;
        };
        let start = self.tokens.len();
        self.tokens.push(Token::Message { shape, fields: (fields.len() / 2) as u8 });
        let is_flat = fields.chunks_exact(2).all(|field| self.flat(&field[1], depth + 1, false));
        if !is_flat {
            self.tokens.truncate(start);
        }
        is_flat
    }

    /// Captures a value with no items inside it, if it is built-in types throughout. Runs no Python code.
    fn flat(&mut self, value: &Bound<'py, PyAny>, depth: u32, with_models: bool) -> bool {
        let start = self.tokens.len();
        let inner = |this: &mut Self, part: &Bound<'py, PyAny>| this.flat(part, depth + 1, with_models);
        let is_flat = if depth >= MAX_DEPTH {
            false
        } else if let Some(leaf) = Leaf::of(value) {
            let fits = !leaf.is_opaque && leaf.size() <= MAX_VALUE_BYTES;
            self.tokens.push(Token::Leaf(leaf));
            fits
        } else if let Some(contents) = elements(value, self.dialect.keeps_tuples) {
            self.tokens.push(Token::List(contents.len() as u32));
            contents.iter().all(|element| inner(self, element))
        } else if let Some(contents) = entries(value) {
            self.tokens.push(Token::Dict(contents.len() as u32 / 2));
            contents.chunks_exact(2).all(|entry| Leaf::is_key(&entry[0]) && entry.iter().all(|part| inner(self, part)))
        } else if with_models && self.dialect.is_model(value) {
            self.tokens.push(Token::Model(value.get_type().into_any().unbind()));
            model_state(value).is_some_and(|state| state.iter().all(|part| inner(self, part)))
        } else {
            false
        };
        if !is_flat {
            self.tokens.truncate(start);
        }
        is_flat
    }

    fn is_message(&self, value: &Bound<'py, PyAny>) -> bool {
        let Ok(dict) = value.cast_exact::<PyDict>() else {
            return Shape::of(&self.dialect.messages, value).is_some();
        };
        let has = |key| dict.contains(key).unwrap_or(false);
        has(intern!(self.py, "role")) && has(intern!(self.py, "content"))
    }

    fn sequence(&mut self, values: &[Bound<'py, PyAny>], cut: Cut, depth: u32) -> Result<Size, Stop> {
        if cut == Cut::Messages && values.len() as u64 > MAX_LIST_ITEMS {
            return Err(Stop::Unfit);
        }
        let stride = if cut == Cut::Dict { 2 } else { 1 };
        let fits = |guess: &Node| {
            if cut == Cut::Messages { guess.values == 1 } else { (guess.values as usize).is_multiple_of(stride) }
        };
        let mut sequence = Sequence::new(cut == Cut::Dict, if cut == Cut::Messages { values.len() } else { 0 });
        self.trail.reserve(if cut == Cut::Messages { values.len() } else { 0 });
        let start = self.tokens.len();
        let (mut rest, mut slice_values, mut slice_bytes) = (values, 0, 0);
        while !rest.is_empty() {
            if slice_values == 0
                && let Some(guess) = sequence.pieces.last().and_then(|last| last.follower())
                && fits(&guess)
                && starts_with(self.dialect, self.trail, &guess, rest)
            {
                rest = &rest[guess.values as usize..];
                sequence.push(guess);
                continue;
            }
            let mark = self.tokens.len();
            for value in rest.split_off(..stride).expect("a dict has a value for each key") {
                if cut != Cut::Messages || !self.flat(value, depth + 1, false) {
                    slice_bytes += self.value(value, depth + 2)?.bytes;
                }
            }
            let whole = match &self.tokens[mark..] {
                [Token::Item(node)] => Some(node.clone()),
                _ => None,
            };
            self.tokens.pop_if(|_| whole.is_some());
            slice_values += usize::from(whole.is_none());
            let ends_slice = whole.is_some()
                || rest.is_empty()
                || cut == Cut::Messages
                || slice_values >= SLICE_VALUES
                || slice_bytes >= SLICE_BYTES
                || digest(&self.tokens[mark..]) >> 59 == 0;
            if ends_slice {
                let slice = (slice_values > 0)
                    .then(|| Node::new(self.tokens.split_off(start), cut == Cut::Messages))
                    .transpose()?;
                for node in slice.map(|slice| self.intern(slice)).into_iter().chain(whole) {
                    sequence.link(node);
                }
                (slice_values, slice_bytes) = (0, 0);
            }
        }
        self.tokens.push(Token::Sequence(sequence.into()));
        Ok(Size { bytes: 16, has_sequence: true })
    }

    /// Replaces the tokens from `start` on with one item.
    fn make_item(&mut self, start: usize, is_message: bool) -> Result<Size, Stop> {
        let node = Node::new(self.tokens.split_off(start), is_message)?;
        self.tokens.push(Token::Item(self.intern(node)));
        Ok(SMALL)
    }

    fn intern(&self, node: Node) -> Arc<Node> {
        self.mirror.state().index.intern(self.py, node)
    }
}

/// How a sequence is cut into items.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    List,
    Dict,
    Messages,
}
