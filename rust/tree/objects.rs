//! Objects: the pieces in which contents are stored, each named by its hash.
//!
//! An object is some links to others, then a body. A *chunk* of a file has only a body, and a *branch*
//! only links. Both end where their content says so, not at fixed lengths, so an edit anywhere in a
//! file makes one new chunk and one new branch per level. How they are cut is part of the format.

use fastcdc::v2020::FastCDC;

use crate::error::{Damage, Decoded};
use crate::wire::{Reader, put_varint};

pub const HASH_BYTES: usize = 16;
pub type Hash = [u8; HASH_BYTES];

const SHORTEST_CHUNK: u32 = 4 << 10;
const USUAL_CHUNK: u32 = 16 << 10;
const LONGEST_CHUNK: u32 = 64 << 10;
const USUAL_GROUP: u8 = 32;
const LONGEST_GROUP: usize = 256;

pub struct Object {
    pub hash: Hash,
    pub payload: Vec<u8>,
}

impl Object {
    pub fn new(links: &[Hash], body: &[u8]) -> Self {
        let mut payload = Vec::with_capacity(2 + links.len() * HASH_BYTES + body.len());
        put_varint(&mut payload, links.len() as u64);
        payload.extend_from_slice(links.as_flattened());
        payload.extend_from_slice(body);
        Self { hash: hash(&payload), payload }
    }

    pub fn links(&self) -> &[Hash] {
        parse(&self.payload).expect("it was made here").0
    }
}

pub fn hash(payload: &[u8]) -> Hash {
    shortened(blake3::hash(payload))
}

/// What the database calls an object. With a secret, it tells nothing about the content.
pub fn address(hash: &Hash, secret: Option<&[u8; 32]>) -> Hash {
    secret.map_or(*hash, |secret| shortened(blake3::keyed_hash(secret, hash)))
}

fn shortened(hash: blake3::Hash) -> Hash {
    *hash.as_bytes().first_chunk().expect("a hash has 32 bytes")
}

/// An object's links and its body.
pub fn parse(payload: &[u8]) -> Decoded<(&[Hash], &[u8])> {
    let mut reader = Reader(payload);
    let length = reader.count()?.checked_mul(HASH_BYTES).ok_or(Damage("an object has too many links"))?;
    Ok((reader.take(length)?.as_chunks().0, reader.0))
}

/// Adds the objects that hold `content`, each after those that it links to. Returns the topmost.
pub fn split(content: &[u8], objects: &mut Vec<Object>) -> Hash {
    let first = objects.len();
    let chunks = FastCDC::new(content, SHORTEST_CHUNK, USUAL_CHUNK, LONGEST_CHUNK);
    objects.extend(chunks.map(|chunk| Object::new(&[], &content[chunk.offset..][..chunk.length])));
    join(objects[first..].iter().map(|object| object.hash).collect(), objects)
}

/// Adds the branches that gather `level` under one hash, and returns that.
pub fn join(mut level: Vec<Hash>, objects: &mut Vec<Object>) -> Hash {
    if level.is_empty() {
        objects.push(Object::new(&[], &[]));
        return objects[objects.len() - 1].hash;
    }
    while level.len() > 1 {
        let first = objects.len();
        objects.extend(groups(&level, |hash| hash[0]).map(|group| Object::new(group, &[])));
        level = objects[first..].iter().map(|object| object.hash).collect();
    }
    level[0]
}

/// Cuts `items` after those that `draw` picks. Every group but the last has two or more.
pub fn groups<T>(mut items: &[T], draw: impl Fn(&T) -> u8) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let most = items.len().min(LONGEST_GROUP);
        let length = (2..most).find(|&length| draw(&items[length - 1]).is_multiple_of(USUAL_GROUP)).unwrap_or(most);
        items.split_off(..length).filter(|group| !group.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn noise(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        bytes
    }

    fn stored(content: &[u8]) -> (Hash, HashMap<Hash, Vec<u8>>) {
        let mut objects = Vec::new();
        let top = split(content, &mut objects);
        (top, objects.into_iter().map(|object| (object.hash, object.payload)).collect())
    }

    fn read(hash: &Hash, objects: &HashMap<Hash, Vec<u8>>) -> Vec<u8> {
        let (links, body) = parse(&objects[hash]).unwrap();
        links.iter().flat_map(|link| read(link, objects)).chain(body.iter().copied()).collect()
    }

    #[test]
    fn contents_of_any_length_come_back() {
        for content in [vec![], vec![0], noise(4096), noise(70_000), noise(3 << 20), vec![0; 3 << 20]] {
            let (top, objects) = stored(&content);
            assert_eq!(read(&top, &objects), content);
        }
    }

    #[test]
    fn an_insertion_makes_few_new_bytes() {
        let mut content = noise(4 << 20);
        let (_, before) = stored(&content);
        content.splice(1 << 20..1 << 20, *b"inserted");
        let (_, after) = stored(&content);
        let added: usize = after.iter().filter(|(hash, _)| !before.contains_key(*hash)).map(|(_, new)| new.len()).sum();
        assert!(added < 50_000, "{added}");
    }
}
