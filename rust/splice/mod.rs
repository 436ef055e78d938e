//! The stream codec: each event is stored as its difference from a recent one.
//!
//! An event becomes an *edit* of one of the *bases* (`state`, `diff`), an edit becomes a *record*
//! (`record`), and records become *chunks* (`chunk`). An append makes a tail chunk, or lengthens the
//! newest, which goes on from the chunk before it. A pack holds the same records in columns under
//! zstd, and decodes alone.
//!
//! The decoder only copies and inserts, so a bad guess by the encoder costs nothing but space.

mod buffer;
mod chunk;
mod decoder;
mod diff;
mod encoder;
pub mod python;
mod record;
mod state;
#[cfg(test)]
mod tests;
mod wrap;

/// What an event's bytes stand for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Bytes,
    Text,
    Json,
}
