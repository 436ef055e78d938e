//! Which documents hold which terms, as bytes.
//!
//! A *volume* is cut into 2^n *shards* by the top bits of its terms, so a lookup reads one shard. A shard
//! lists its terms in order, each as a varint of the step from the last, then its documents likewise.

use std::ops::Range;

use super::words::Term;
use crate::error::{Damage, Decoded};
use crate::wire::{Reader, put_bytes, put_varint};

/// Counted from the start of its volume.
pub type Document = u32;

/// A term in the high half and a document in the low, so that they sort as they are stored.
pub type Posting = u64;

const POSTINGS_PER_SHARD: usize = 4096;
const MOST_SHARDS: usize = 1 << 16;

pub fn posting(term: Term, document: Document) -> Posting {
    u64::from(term) << 32 | u64::from(document)
}

fn stepped(from: u32, step: u64) -> Decoded<u32> {
    u32::try_from(step).ok().and_then(|step| from.checked_add(step)).ok_or(Damage("the search index is malformed"))
}

/// One shard of sorted, distinct postings.
pub fn write(postings: &[Posting]) -> Vec<u8> {
    let (mut shard, mut documents, mut last_term) = (Vec::new(), Vec::new(), 0);
    for of_term in postings.chunk_by(|a, b| a >> 32 == b >> 32) {
        let term = of_term[0] >> 32;
        let mut last = term << 32;
        documents.clear();
        for &posting in of_term {
            put_varint(&mut documents, posting - std::mem::replace(&mut last, posting));
        }
        put_varint(&mut shard, term - std::mem::replace(&mut last_term, term));
        put_bytes(&mut shard, &documents);
    }
    shard
}

/// All the shards of a volume.
pub fn write_volume(mut postings: &[Posting]) -> Vec<Vec<u8>> {
    let count = postings.len().div_ceil(POSTINGS_PER_SHARD).next_power_of_two().min(MOST_SHARDS);
    let shard = |number| {
        let length = postings.partition_point(|posting| ((posting >> 32) * count as u64) >> 32 <= number as u64);
        write(postings.split_off(..length).unwrap_or_default())
    };
    (0..count).map(shard).collect()
}

fn read_documents(bytes: &[u8], mut document: Document, mut take: impl FnMut(Document)) -> Decoded<()> {
    let mut reader = Reader(bytes);
    while !reader.is_empty() {
        document = stepped(document, reader.varint()?)?;
        take(document);
    }
    Ok(())
}

/// Adds a shard's postings to `out`, with `offset` added to each document.
pub fn read(shard: &[u8], offset: Document, out: &mut Vec<Posting>) -> Decoded<()> {
    let (mut reader, mut term) = (Reader(shard), 0);
    while !reader.is_empty() {
        term = stepped(term, reader.varint()?)?;
        read_documents(reader.bytes()?, offset, |document| out.push(posting(term, document)))?;
    }
    Ok(())
}

/// The shard less the documents in `gone`, which are in order, or `None` if it has none of them.
///
/// Only the step that follows a removed document changes, so the rest is copied and not written anew.
pub fn without(shard: &[u8], gone: &[Range<Document>]) -> Decoded<Option<Vec<u8>>> {
    let (mut reader, mut term, mut last_term) = (Reader(shard), 0, 0);
    let (mut out, mut documents, mut is_changed) = (Vec::with_capacity(shard.len()), Vec::new(), false);
    while !reader.is_empty() {
        term = stepped(term, reader.varint()?)?;
        let list = reader.bytes()?;
        let (mut rest, mut gone) = (Reader(list), gone);
        let (mut document, mut last_kept, mut copied) = (0, 0, 0);
        documents.clear();
        while !rest.is_empty() && (!gone.is_empty() || last_kept != document) {
            let start = list.len() - rest.0.len();
            let previous = document;
            document = stepped(document, rest.varint()?)?;
            while gone.first().is_some_and(|range| range.end <= document) {
                gone = &gone[1..];
            }
            let is_gone = gone.first().is_some_and(|range| range.start <= document);
            if is_gone || last_kept != previous {
                documents.extend_from_slice(&list[copied..start]);
                (copied, is_changed) = (list.len() - rest.0.len(), true);
                if !is_gone {
                    put_varint(&mut documents, u64::from(document - last_kept));
                }
            }
            if !is_gone {
                last_kept = document;
            }
        }
        documents.extend_from_slice(&list[copied..]);
        if !documents.is_empty() {
            put_varint(&mut out, u64::from(term - std::mem::replace(&mut last_term, term)));
            put_bytes(&mut out, &documents);
        }
    }
    Ok(is_changed.then_some(out))
}

fn look_up(shard: &[u8], wanted: Term) -> Decoded<&[u8]> {
    let (mut reader, mut term) = (Reader(shard), 0);
    while !reader.is_empty() && term <= wanted {
        term = stepped(term, reader.varint()?)?;
        let documents = reader.bytes()?;
        if term == wanted {
            return Ok(documents);
        }
    }
    Ok(&[])
}

/// The documents that hold every term, each of which comes with its shard.
pub fn intersect<'a>(terms: impl Iterator<Item = (Term, &'a [u8])>) -> Decoded<Vec<Document>> {
    let mut lists = terms.map(|(term, shard)| look_up(shard, term)).collect::<Decoded<Vec<_>>>()?;
    lists.sort_by_key(|list| list.len());
    let mut common = Vec::new();
    read_documents(lists.first().copied().unwrap_or_default(), 0, |document| common.push(document))?;
    for list in lists.iter().skip(1) {
        if common.is_empty() {
            break;
        }
        let mut candidates = std::mem::take(&mut common).into_iter().peekable();
        read_documents(list, 0, |document| {
            while let Some(candidate) = candidates.next_if(|&candidate| candidate <= document) {
                common.extend((candidate == document).then_some(document));
            }
        })?;
    }
    Ok(common)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_volume_reads_back(postings in prop::collection::btree_set(any::<Posting>(), 0..10_000)) {
            let (postings, mut found) = (Vec::from_iter(postings), Vec::new());
            for shard in write_volume(&postings) {
                read(&shard, 0, &mut found).unwrap();
            }
            prop_assert_eq!(found, postings);
        }

        #[test]
        fn removing_equals_writing_what_is_left(
            pairs in prop::collection::btree_set((0..8u32, 0..400u32), 0..200),
            spans in prop::collection::btree_set(0..40u32, 0..20),
        ) {
            let all = Vec::from_iter(pairs.iter().map(|&(term, document)| posting(term, document)));
            let left = Vec::from_iter(all.iter().copied().filter(|&it| !spans.contains(&(it as Document / 10))));
            let gone = Vec::from_iter(spans.iter().map(|span| 10 * span..10 * span + 10));
            prop_assert_eq!(without(&write(&all), &gone).unwrap(), (left != all).then(|| write(&left)));
        }

        #[test]
        fn any_bytes_are_read_or_refused(shard: Vec<u8>, term: Term) {
            if read(&shard, 0, &mut Vec::new()).is_ok() {
                prop_assert!(intersect([(term, &shard[..])].into_iter()).is_ok());
            }
        }
    }
}
