//! A transcript and its context as lists of cards, with changes that cost what they change.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::identity::{Identity, REMOVAL};
use crate::block::name_key;
use crate::error::Damage;
use crate::items::Number;
use crate::items::cards::Card;
use crate::items::runs::Runs;

/// The items behind the cards. A change reads all that it needs first, so one that fails has changed nothing.
pub trait Items {
    type Error: From<Damage>;

    fn identities(&self, messages: &Runs) -> Result<Vec<Identity>, Self::Error>;
    /// For each, a text that is the same for the same content, if it has any.
    fn contents(&self, messages: &Runs) -> Result<Vec<Option<String>>, Self::Error>;
    fn add_card(&self, card: Card) -> Number;
}

/// Where new messages come from.
pub struct Origin {
    /// Unique to the write.
    name: String,
    time_ms: i64,
    run: i64,
}

impl From<(String, i64, i64)> for Origin {
    fn from((name, time_ms, run): (String, i64, i64)) -> Self {
        Origin { name, time_ms, run }
    }
}

impl Origin {
    /// For a message without an id.
    fn made_up_key(&self, place: usize) -> i64 {
        -name_key(format!("{}/{place}", self.name).as_bytes())
    }
}

#[derive(Default)]
pub struct Lists {
    pub entries: Runs,
    pub context: Runs,
    /// The messages of the context's cards.
    pub shown: Runs,
    /// The same as `entries`, which an edit leaves behind until the change ends.
    listed: Vec<Number>,
    is_edited: bool,
    cards: FxHashMap<Number, Card>,
    positions: FxHashMap<i64, usize>,
}

impl Lists {
    pub fn new(entries: Runs, context: Runs, cards: FxHashMap<Number, Card>) -> Result<Self, Damage> {
        let listed: Vec<_> = entries.iter().collect();
        let positions = listed.iter().enumerate().map(|(position, number)| (cards[number].key, position)).collect();
        let mut lists = Lists { entries, listed, cards, positions, ..Lists::default() };
        lists.arrange(context)?;
        Ok(lists)
    }

    pub fn known_cards(&self) -> usize {
        self.cards.len()
    }

    pub fn find(&self, key: i64) -> Option<Card> {
        self.positions.get(&key).map(|&position| self.cards[&self.listed[position]])
    }

    /// Makes these of its cards the context.
    pub fn arrange(&mut self, context: Runs) -> Result<(), Damage> {
        let messages = context.iter().map(|number| self.cards.get(&number).map(|card| card.message));
        self.shown = messages.collect::<Option<_>>().ok_or(Damage("a context names an unknown card"))?;
        self.context = context;
        Ok(())
    }

    /// Makes these messages the context. What is new joins the transcript, and what has left stays in it.
    pub fn show<I: Items>(&mut self, items: &I, messages: &Runs, origin: &Origin) -> Result<(), I::Error> {
        let shared = self.shown.shared(messages);
        let mut leaving: FxHashMap<Number, VecDeque<Number>> = FxHashMap::default();
        for number in self.context.slice(shared, u64::MAX).iter() {
            leaving.entry(self.cards[&number].message).or_default().push_back(number);
        }
        let tail = messages.slice(shared, u64::MAX);
        let staying: Vec<_> = tail.iter().map(|message| leaving.get_mut(&message)?.pop_front()).collect();
        let arriving =
            tail.iter().zip(&staying).filter(|(_, card)| card.is_none()).map(|(message, _)| message).collect();
        let identities = items.identities(&arriving)?;
        let inherited = self.places_of_nameless(items, leaving.into_values().flatten(), &arriving, &identities)?;

        let mut newcomers = identities.into_iter().enumerate();
        self.context = self.context.slice(0, shared);
        for (message, card) in tail.iter().zip(staying) {
            let card = card.unwrap_or_else(|| {
                let (arrival, identity) = newcomers.next().expect("each arriving message is identified");
                let position = self.positions.get(&identity.0).or(inherited.get(&arrival)).copied();
                self.enter(items, message, identity, position, origin)
            });
            self.context.push(card);
        }
        self.shown = messages.clone();
        self.end_change();
        Ok(())
    }

    /// Applies a write as `add_messages` would.
    pub fn merge<I: Items>(&mut self, items: &I, messages: &Runs, origin: &Origin) -> Result<(), I::Error> {
        let identities = items.identities(messages)?;
        let mut keys = FxHashSet::default();
        let mut is_new = |key| key == 0 || (!self.positions.contains_key(&key) && keys.insert(key));
        if identities.iter().all(|&(key, kind)| kind != REMOVAL && is_new(key)) {
            messages
                .iter()
                .zip(identities)
                .for_each(|(message, identity)| self.append(items, message, identity, origin));
            return Ok(());
        }
        let held = self.context.iter().map(|number| self.cards[&number]).map(|card| (card.message, (card.key, 0)));
        let (mut merged, mut places) = (Vec::new(), FxHashMap::default());
        for (message, (key, kind)) in held.chain(messages.iter().zip(identities)) {
            match (kind, places.get(&key)) {
                (REMOVAL, _) if removes_all(key) => (merged, places) = Default::default(),
                (REMOVAL, _) => _ = places.remove(&key).map(|place: usize| merged[place] = None),
                (_, Some(&place)) if key != 0 => merged[place] = Some(message),
                _ => {
                    places.extend((key != 0).then_some((key, merged.len())));
                    merged.push(Some(message));
                }
            }
        }
        self.show(items, &merged.into_iter().flatten().collect(), origin)
    }

    /// Appends to a conversation without a graph, and returns the keys. A known id is edited where it stands.
    pub fn add<I: Items>(
        &mut self,
        items: &I,
        messages: &Runs,
        origin: &Origin,
        by_id: bool,
    ) -> Result<Vec<i64>, I::Error> {
        let mut keys = Vec::new();
        for (message, (key, kind)) in messages.iter().zip(items.identities(messages)?) {
            let key = if key != 0 && by_id { key } else { origin.made_up_key(keys.len()) };
            keys.push(key);
            if kind == REMOVAL {
                let is_all = removes_all(key);
                self.arrange(self.context.iter().filter(|number| !is_all && self.cards[number].key != key).collect())?;
            } else if let Some(&position) = self.positions.get(&key) {
                self.edit(items, message, (key, kind), position, origin)?;
            } else {
                self.append(items, message, (key, kind), origin);
            }
        }
        self.end_change();
        Ok(keys)
    }

    fn append(&mut self, items: &impl Items, message: Number, identity: Identity, origin: &Origin) {
        let card = self.enter(items, message, identity, None, origin);
        self.context.push(card);
        self.shown.push(message);
    }

    fn edit(
        &mut self,
        items: &impl Items,
        message: Number,
        identity: Identity,
        position: usize,
        origin: &Origin,
    ) -> Result<(), Damage> {
        let old = self.listed[position];
        if self.cards[&old].message == message {
            return Ok(());
        }
        let new = self.enter(items, message, identity, Some(position), origin);
        self.arrange(self.context.iter().map(|number| if number == old { new } else { number }).collect())
    }

    /// Gives a message a card in the transcript, at the end or in the place of another.
    fn enter(
        &mut self,
        items: &impl Items,
        message: Number,
        (key, kind): Identity,
        position: Option<usize>,
        origin: &Origin,
    ) -> Number {
        let key = if key == 0 { origin.made_up_key(self.listed.len()) } else { key };
        let earlier = position.map(|position| self.cards[&self.listed[position]]);
        let (time_ms, run) = earlier.map_or((origin.time_ms, origin.run), |card| (card.time_ms, card.run));
        let card = Card { message, key, kind: kind.into(), time_ms, run };
        let number = items.add_card(card);
        self.cards.insert(number, card);
        self.positions.insert(key, position.unwrap_or(self.listed.len()));
        match position {
            Some(position) => self.is_edited |= std::mem::replace(&mut self.listed[position], number) != number,
            None => {
                self.listed.push(number);
                self.entries.push(number);
            }
        }
        number
    }

    fn end_change(&mut self) {
        if std::mem::take(&mut self.is_edited) {
            self.entries = self.listed.iter().copied().collect();
        }
    }

    /// A reducer may have given an id to a message that came without. So one that arrives with a new id
    /// takes the place of one that left with none, if they say the same. The places are by order of arrival.
    fn places_of_nameless<I: Items>(
        &self,
        items: &I,
        left: impl Iterator<Item = Number>,
        arriving: &Runs,
        identities: &[Identity],
    ) -> Result<FxHashMap<usize, usize>, I::Error> {
        let nameless = left.map(|number| self.cards[&number]).filter(|card| card.key < 0);
        let mut nameless: Vec<_> = nameless.filter_map(|card| Some((*self.positions.get(&card.key)?, card))).collect();
        if nameless.is_empty() {
            return Ok(FxHashMap::default());
        }
        nameless.sort_unstable_by_key(|(position, _)| *position);
        let mut waiting: FxHashMap<(i64, String), VecDeque<usize>> = FxHashMap::default();
        let contents = items.contents(&nameless.iter().map(|(_, card)| card.message).collect())?;
        for ((position, card), content) in nameless.into_iter().zip(contents) {
            if let Some(content) = content {
                waiting.entry((card.kind, content)).or_default().push_back(position);
            }
        }
        let arrivals = identities.iter().zip(items.contents(arriving)?).enumerate();
        Ok(arrivals
            .filter(|(_, ((key, _), _))| *key != 0 && !self.positions.contains_key(key))
            .filter_map(|(arrival, (&(_, kind), content))| {
                Some((arrival, waiting.get_mut(&(kind.into(), content?))?.pop_front()?))
            })
            .collect())
    }
}

fn removes_all(key: i64) -> bool {
    key == name_key(b"__remove_all__")
}
