//! A thread's items as bytes: how they are numbered, encoded, shared and found. No Python here.

pub mod cards;
pub mod format;
pub mod runs;
pub mod shelf;

use crate::error::{Damage, Decoded};
use crate::wire::{Reader, put_varint};

/// An item's lane in the high bits, and below them its order of arrival in that lane.
pub type Number = u64;

pub const LANE_SHIFT: u32 = 40;
pub const LANES: usize = 6;

/// Items that are read together are numbered together, so that lists stay single runs and
/// neighbours compress well.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Messages,
    SubgraphMessages,
    Values,
    Cards,
    /// Parts of long lists of runs.
    Runs,
    /// Parts of long strings.
    Chunks,
}

impl Lane {
    pub const ALL: [Lane; LANES] =
        [Lane::Messages, Lane::SubgraphMessages, Lane::Values, Lane::Cards, Lane::Runs, Lane::Chunks];

    pub fn holds(self, number: Number) -> bool {
        number >> LANE_SHIFT == self as u64
    }
}

/// Why stored bytes could not be read yet, or at all.
#[derive(Debug, PartialEq, Eq)]
pub enum Unread {
    /// These items must be fetched first.
    Missing(Vec<Number>),
    Damaged(Damage),
}

impl From<Damage> for Unread {
    fn from(damage: Damage) -> Self {
        Unread::Damaged(damage)
    }
}

/// The items that a read has found absent. It goes on without them, so that one fetch brings many.
#[derive(Default)]
pub struct Absent(pub Vec<Number>);

impl Absent {
    pub fn add(&mut self, number: Number) -> Decoded<()> {
        self.0.push(number);
        if self.0.len() as u64 > runs::MAX_LENGTH { Err(Damage("a value needs too many items")) } else { Ok(()) }
    }

    pub fn or<T>(self, value: T) -> Result<T, Unread> {
        if self.0.is_empty() { Ok(value) } else { Err(Unread::Missing(self.0)) }
    }
}

pub fn put_number(out: &mut Vec<u8>, number: Number) {
    put_varint(out, (number & ((1 << LANE_SHIFT) - 1)) << 3 | number >> LANE_SHIFT);
}

pub fn read_number(reader: &mut Reader) -> Decoded<Number> {
    let packed = reader.varint()?;
    let (lane, index) = (packed & 7, packed >> 3);
    // Half of a lane's range stays free, so that no run can reach into the next lane.
    if lane >= LANES as u64 || index >> (LANE_SHIFT - 1) != 0 {
        return Err(Damage("an item's number is out of range"));
    }
    Ok(lane << LANE_SHIFT | index)
}
