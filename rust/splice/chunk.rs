//! A chunk is what the database stores: a layout, the first event's id, a count, records, and a checksum.

use std::cell::RefCell;
use std::io::Write;

use self_cell::self_cell;
use xxhash_rust::xxh3::xxh3_64;
use zstd::zstd_safe::{CCtx, ResetDirective};

use super::record::{self, Columns};
use super::state::{Edit, State};
use crate::block::decompress;
use crate::error::{Damage, Decoded};
use crate::wire::{Reader, put_varint};

/// A column this long gets zstd blocks, and so statistics, of its own.
const OWN_BLOCK_BYTES: usize = 512;

thread_local! {
    static ZSTD: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

/// The numbers are stored. A change to the format takes new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Records that go on from the state that the chunk before left.
    Tail = 1,
    /// The same, from an empty state.
    FirstTail = 2,
    /// Columns under zstd, from an empty state.
    Pack = 3,
}

pub fn frame(layout: Layout, first: u64, count: u64, body: &[u8]) -> Vec<u8> {
    let mut chunk = Vec::with_capacity(body.len() + 32);
    chunk.push(layout as u8);
    put_varint(&mut chunk, first);
    put_varint(&mut chunk, count);
    chunk.extend_from_slice(body);
    let checksum = xxh3_64(&chunk);
    chunk.extend_from_slice(&checksum.to_le_bytes());
    chunk
}

/// A pack's body: the number of columns, their lengths and their bytes, as one zstd frame.
pub fn compress(columns: &[Vec<u8>]) -> Vec<u8> {
    let mut lengths = Vec::new();
    put_varint(&mut lengths, columns.len() as u64);
    columns.iter().for_each(|column| put_varint(&mut lengths, column.len() as u64));
    let size = lengths.len() + columns.iter().map(Vec::len).sum::<usize>();
    let write = |context: &mut CCtx<'static>| {
        context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
        let mut zstd = zstd::Encoder::with_context(Vec::new(), context);
        zstd.set_pledged_src_size(Some(size as u64))?;
        zstd.write_all(&lengths)?;
        let mut follows_long = false;
        for column in columns {
            let is_long = column.len() >= OWN_BLOCK_BYTES;
            if is_long || follows_long {
                zstd.flush()?;
            }
            zstd.write_all(column)?;
            follows_long = is_long;
        }
        zstd.finish()
    };
    ZSTD.with_borrow_mut(write).expect("compressing into memory cannot fail")
}

enum Records<'a> {
    Run(Reader<'a>),
    Columns(Columns<Reader<'a>>),
}

self_cell!(
    struct Body {
        owner: Vec<u8>,
        #[covariant]
        dependent: Records,
    }
);

/// A chunk that has passed its checksum, and how far it has been read.
pub struct Chunk {
    pub layout: Layout,
    pub first: u64,
    pub unread: u64,
    body: Body,
}

impl Chunk {
    pub fn open(chunk: &[u8]) -> Decoded<Self> {
        let (content, checksum) = chunk.split_last_chunk().ok_or(Damage("a chunk of events is cut short"))?;
        if *checksum != xxh3_64(content).to_le_bytes() {
            return Err(Damage("a chunk of events does not match its checksum"));
        }
        let mut reader = Reader(content);
        let number = reader.byte()?;
        let layout = [Layout::Tail, Layout::FirstTail, Layout::Pack].into_iter().find(|&it| it as u8 == number);
        let layout = layout.ok_or(Damage("a chunk of events has a layout that this release does not know"))?;
        let (first, unread) = (reader.varint()?, reader.varint()?);
        if first == 0 || unread == 0 || first.checked_add(unread).is_none() {
            return Err(Damage("a chunk of events has impossible ids"));
        }
        let body = if layout == Layout::Pack {
            let bytes = decompress(reader.0).ok_or(Damage("a pack does not decompress"))?;
            Body::try_new(bytes, |bytes| split(bytes).map(Records::Columns))?
        } else {
            Body::new(reader.0.to_vec(), |bytes| Records::Run(Reader(bytes)))
        };
        Ok(Self { layout, first, unread, body })
    }

    /// Whether this is the same tail chunk as `earlier`, which has been read, at a later time.
    pub fn goes_on_from(&self, earlier: &Self) -> bool {
        self.layout != Layout::Pack && (self.layout, self.first) == (earlier.layout, earlier.first)
    }

    /// Passes over the `count` records that it had then.
    pub fn skip(&mut self, earlier: &Self, count: u64) -> Decoded<()> {
        let known = earlier.body.borrow_owner();
        self.body.with_dependent_mut(|body, records| match body.strip_prefix(&known[..]) {
            Some(rest) if self.unread > count => {
                (*records, self.unread) = (Records::Run(Reader(rest)), self.unread - count);
                Ok(())
            }
            _ => Err(Damage("a chunk of events has changed since it was read")),
        })
    }

    pub fn read(&mut self, state: &State, edit: &mut Edit) -> Decoded<()> {
        self.unread -= 1;
        self.body.with_dependent_mut(|_, records| match records {
            Records::Run(run) => record::read(state, run, edit),
            Records::Columns(columns) => record::read(state, columns, edit),
        })
    }
}

fn split(bytes: &[u8]) -> Decoded<Columns<Reader<'_>>> {
    let mut reader = Reader(bytes);
    let count = reader.count()?;
    if count > Columns::<Reader>::MAX {
        return Err(Damage("a pack has too many columns"));
    }
    let lengths = (0..count).map(|_| reader.count()).collect::<Decoded<Vec<_>>>()?;
    lengths.into_iter().map(|length| reader.take(length).map(Reader)).collect::<Decoded<_>>().map(Columns::new)
}
