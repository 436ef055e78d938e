//! A thread's items as bytes: how they are numbered, encoded, shared and found. No Python here.

pub mod cards;
pub mod format;
pub mod reach;
pub mod runs;
pub mod shelf;

use crate::error::{Damage, Decoded};
use crate::limits::{MAX_LIST_ITEMS, OBJECT_BYTES};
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

pub const OVERGROWN: Damage =
    Damage("it unfolds past the limit for what somebody else wrote (a saver with trust=True has none)");

/// One read. It goes on without the items that it lacks, so that one fetch brings many.
pub struct Reading {
    pub absent: Vec<Number>,
    allowance: u64,
}

impl Reading {
    pub fn of(shelf: &shelf::Shelf) -> Self {
        Reading { absent: Vec::new(), allowance: shelf.allowance().unwrap_or(u64::MAX) }
    }

    /// Call it before taking this much memory.
    #[inline]
    pub fn spend(&mut self, bytes: u64) -> Decoded<()> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or(OVERGROWN)?;
        Ok(())
    }

    pub fn lacks(&mut self, number: Number) -> Decoded<()> {
        self.absent.push(number);
        if self.absent.len() as u64 > MAX_LIST_ITEMS {
            return Err(Damage("a value needs too many items"));
        }
        self.spend(OBJECT_BYTES)
    }

    pub fn finish<T>(self, value: T) -> Result<T, Unread> {
        if self.absent.is_empty() { Ok(value) } else { Err(Unread::Missing(self.absent)) }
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
