//! Keeping a thread's transcript as its messages change.

pub mod identity;
mod lists;

use pyo3::intern;
use pyo3::prelude::*;

use self::identity::{ASSISTANT, Identity, fields_of, identify};
use self::lists::{Items, Lists, Origin};
use crate::items::cards::Card;
use crate::items::runs::Runs;
use crate::items::{Lane, Number};
use crate::mirror::{Dialect, Mirror, Numbers};

/// About what a card takes in the maps.
const CARD_BYTES: usize = 100;

/// A mirror's items, read with a dialect that runs no code.
struct Mirrored<'a, 'py>(&'a Bound<'py, Mirror>, &'a Dialect);

impl<'py> Mirrored<'_, 'py> {
    fn read(&self, messages: &Runs) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Mirror::snapshot_of(self.0, messages)?.rebuild(self.0.py(), self.1)
    }
}

impl Items for Mirrored<'_, '_> {
    type Error = PyErr;

    fn identities(&self, messages: &Runs) -> PyResult<Vec<Identity>> {
        self.read(messages)?.iter().map(identify).collect()
    }

    fn contents(&self, messages: &Runs) -> PyResult<Vec<Option<String>>> {
        let content = |message| {
            let content = fields_of(message)?.get_item(intern!(self.0.py(), "content"))?;
            content.map(|content| content.repr()?.extract()).transpose()
        };
        self.read(messages)?.iter().map(content).collect()
    }

    fn add_card(&self, card: Card) -> Number {
        self.0.get().add_card(card)
    }
}

/// The key and the value of each reply with an id among the messages that were numbered from `since` on.
#[pyfunction]
pub fn new_replies<'py>(
    mirror: &Bound<'py, Mirror>,
    inert: &Dialect,
    since: Vec<Number>,
) -> PyResult<Vec<(i64, Bound<'py, PyAny>)>> {
    let lanes = [Lane::Messages, Lane::SubgraphMessages];
    let numbers = lanes.into_iter().zip(since).flat_map(|(lane, first)| mirror.get().since(lane, first)).collect();
    let mut replies = Vec::new();
    for message in Mirrored(mirror, inert).read(&numbers)? {
        if let (key, ASSISTANT) = identify(&message)?
            && key != 0
        {
            replies.push((key, message));
        }
    }
    Ok(replies)
}

/// A method that raises `Missing` has changed nothing.
#[pyclass(module = "threadkeep._core")]
pub struct CardLists {
    mirror: Py<Mirror>,
    inert: Py<Dialect>,
    lists: Lists,
}

#[pymethods]
impl CardLists {
    #[new]
    fn new(mirror: Py<Mirror>, inert: Py<Dialect>, entries: &Numbers, context: &Numbers) -> PyResult<Self> {
        let mut numbers = entries.0.clone();
        numbers.extend(&context.0.without(&entries.0));
        let cards = numbers.iter().zip(mirror.get().cards(&numbers)?).collect();
        Ok(CardLists { lists: Lists::new(entries.0.clone(), context.0.clone(), cards)?, mirror, inert })
    }

    #[getter]
    fn weight(&self) -> usize {
        self.lists.known_cards() * CARD_BYTES
    }

    #[getter]
    fn context(&self) -> Numbers {
        Numbers(self.lists.context.clone())
    }

    #[getter]
    fn shown(&self) -> Numbers {
        Numbers(self.lists.shown.clone())
    }

    /// The item of the transcript's message with this key.
    fn message(&self, key: i64) -> Option<Number> {
        self.lists.find(key).map(|card| card.message)
    }

    /// The transcript and the context.
    fn encode(&self) -> (Vec<u8>, Vec<u8>) {
        let (mirror, Lists { entries, context, .. }) = (self.mirror.get(), &self.lists);
        let transcript = mirror.encode_list(entries);
        (transcript.clone(), if context == entries { transcript } else { mirror.encode_list(context) })
    }

    fn arrange(&mut self, context: &Numbers) -> PyResult<()> {
        Ok(self.lists.arrange(context.0.clone())?)
    }

    fn show(&mut self, py: Python<'_>, messages: &Numbers, origin: (String, i64, i64)) -> PyResult<()> {
        let items = Mirrored(self.mirror.bind(py), self.inert.get());
        self.lists.show(&items, &messages.0, &Origin::from(origin))
    }

    fn merge(&mut self, py: Python<'_>, messages: &Numbers, origin: (String, i64, i64)) -> PyResult<()> {
        let items = Mirrored(self.mirror.bind(py), self.inert.get());
        self.lists.merge(&items, &messages.0, &Origin::from(origin))
    }

    fn add(
        &mut self,
        py: Python<'_>,
        messages: &Numbers,
        origin: (String, i64, i64),
        by_id: bool,
    ) -> PyResult<Vec<i64>> {
        let items = Mirrored(self.mirror.bind(py), self.inert.get());
        self.lists.add(&items, &messages.0, &Origin::from(origin), by_id)
    }
}
