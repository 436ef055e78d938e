use base64_simd::STANDARD;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Kind;
use super::chunk::{self, Layout};
use super::decoder::Decoder;
use super::encoder::Encoder;
use crate::error::Decoded;

type Events = Vec<(Kind, Vec<u8>)>;

fn decode(chunks: &[Vec<u8>], after: u64) -> Decoded<Events> {
    let (mut decoder, mut events) = (Decoder::new(), Events::new());
    chunks.iter().for_each(|chunk| decoder.feed(chunk));
    while let Some((kind, bytes)) = decoder.next_after(after + events.len() as u64)? {
        events.push((kind, bytes.to_vec()));
    }
    Ok(events)
}

/// A tail chunk for each event.
fn append(encoder: &mut Encoder, events: &[(Kind, Vec<u8>)]) -> Vec<Vec<u8>> {
    let append_one = |(kind, event): &(Kind, Vec<u8>)| {
        encoder.push(*kind, event);
        let chunk = encoder.newest();
        encoder.end_chunk();
        chunk
    };
    events.iter().map(append_one).collect()
}

fn pack(events: &Events) -> Vec<u8> {
    let mut encoder = Encoder::new(1);
    append(&mut encoder, events);
    encoder.pack().unwrap()
}

fn wrapped(bytes: &[u8]) -> Vec<u8> {
    format!("[\"{}\"]", STANDARD.encode_to_string(bytes)).into_bytes()
}

/// Three documents, edited at random and emitted in turn. Few letters make many chance matches.
fn edit_sequences() -> impl Strategy<Value = Events> {
    let text = prop_oneof![vec(b'a'..=b'c', 0..8), vec(b'a'..=b'b', 0..200), vec(any::<u8>(), 0..300)];
    let splice = (any::<prop::sample::Index>(), prop_oneof![0..4usize, 0..300usize], text);
    let splices = prop_oneof![4 => vec(splice.clone(), 0..3), 1 => vec(splice, 0..14)];
    vec((0..3usize, splices, any::<bool>()), 1..80).prop_map(|steps| {
        // One is long enough for its base64 to be kept from one event to the next.
        let mut documents = [Vec::new(), Vec::new(), (0..600u32).flat_map(|n| n.pow(3).to_le_bytes()).collect()];
        let mut events = Events::new();
        for (number, splices, wraps) in steps {
            let document = &mut documents[number];
            for (place, deleted, text) in splices {
                let start = place.index(document.len() + 1);
                document.splice(start..document.len().min(start + deleted), text);
            }
            let kind = [Kind::Bytes, Kind::Text, Kind::Json][number];
            events.push((kind, if wraps { wrapped(document) } else { document.clone() }));
        }
        events
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..ProptestConfig::default()
    })]

    #[test]
    fn events_come_back_from_tails_and_packs(events in edit_sequences(), cut in any::<prop::sample::Index>()) {
        let cut = cut.index(events.len());
        let mut encoder = Encoder::new(1);
        let mut chunks = append(&mut encoder, &events[..=cut]);
        prop_assert_eq!(&decode(&chunks, 0).unwrap(), &events[..=cut]);

        let mut resumed = Encoder::resume(1..cut as u64 + 2, chunks).unwrap();
        chunks = vec![encoder.pack().unwrap()];
        chunks.extend(append(&mut resumed, &events[cut + 1..]));
        prop_assert_eq!(&decode(&chunks, 0).unwrap(), &events);
        prop_assert_eq!(&decode(&[resumed.pack().unwrap()], cut as u64).unwrap(), &events[cut..]);
    }

    #[test]
    fn a_reader_keeps_up_with_a_growing_chunk(events in edit_sequences(), length in 1..9usize) {
        let (mut encoder, mut decoder) = (Encoder::new(1), Decoder::new());
        for (after, (kind, event)) in events.iter().enumerate() {
            encoder.push(*kind, event);
            decoder.feed(encoder.newest());
            prop_assert_eq!(decoder.next_after(after as u64).unwrap(), Some((*kind, &event[..])));
            prop_assert_eq!(decoder.next_after(after as u64 + 1).unwrap(), None);
            if after % length == 0 {
                encoder.end_chunk();
            }
        }
    }

    /// The damage gets a valid checksum, as from a hostile writer, so that it reaches the records.
    #[test]
    fn the_decoder_never_panics(
        events in edit_sequences(),
        flips in vec((any::<prop::sample::Index>(), prop_oneof![0..8u8, any::<u8>()]), 24),
    ) {
        let mut encoder = Encoder::new(1);
        events.iter().for_each(|(kind, event)| encoder.push(*kind, event));
        let body = |chunk: Vec<u8>| chunk[3..chunk.len() - 8].to_vec();
        let run = body(encoder.newest());
        let columns = zstd::decode_all(&body(encoder.pack().unwrap())[..]).unwrap();
        for (place, byte) in flips {
            let damaged = |bytes: &[u8]| {
                let mut bytes = bytes.to_vec();
                *place.get_mut(&mut bytes) = byte;
                bytes
            };
            let body = zstd::bulk::compress(&damaged(&columns), 1).unwrap();
            for (layout, body) in [(Layout::FirstTail, damaged(&run)), (Layout::Pack, body)] {
                let chunks = [chunk::frame(layout, 1, events.len() as u64, &body)];
                if let Ok(decoded) = decode(&chunks, 0) {
                    prop_assert_eq!(decoded.len(), events.len());
                }
            }
        }
    }

    #[test]
    fn nor_on_noise(noise in vec(prop_oneof![0..20u8, any::<u8>()], 0..200)) {
        let mut chunks = append(&mut Encoder::new(1), &[(Kind::Bytes, b"a base to edit".to_vec())]);
        chunks.push(chunk::frame(Layout::Tail, 2, u64::MAX / 2, &noise));
        prop_assert!(decode(&chunks, 0).is_err());
    }

    #[test]
    fn base64_is_kept_as_it_was_spelled(run in "[A-Za-z0-9+/]{64,70}[AQRgw=]{0,4}") {
        let events = vec![(Kind::Text, format!("\"{run}\"").into_bytes())];
        prop_assert_eq!(decode(&[pack(&events)], 0).unwrap(), events);
    }
}

/// Two interleaved replies, one in base64, each with a delta, a snapshot and a clock.
fn conversation(length: usize) -> Events {
    let mut replies = [String::new(), String::new()];
    let event = |step: usize| {
        let delta = format!("{:x} ", step * step % 4099);
        let reply = &mut replies[step % 3 % 2];
        reply.push_str(&delta);
        let line = format!(r#"{{"delta":"{delta}","reply_so_far":"{reply}","clock":"12:00:{:06}Z"}}"#, step * 37);
        if step % 3 == 1 { (Kind::Bytes, wrapped(line.as_bytes())) } else { (Kind::Json, line.into_bytes()) }
    };
    (0..length).map(event).collect()
}

#[test]
fn snapshots_take_linear_space() {
    for length in [500, 4000] {
        assert!(pack(&conversation(length)).len() < 8 * length);
    }
}

#[test]
fn kinds_of_event_around_one_long_snapshot_each_keep_a_base() {
    let words = |seed: usize, count: usize| (0..count).map(|n| format!("{:x} ", (seed + n).pow(3) % 65_521)).collect();
    for sizes in [&[100, 1][..], &[1, 100], &[100, 100], &[40, 100, 70]] {
        let (mut encoder, mut snapshot): (_, String) = (Encoder::new(1), words(0, 5000));
        for step in 0..200 {
            let kind = step % sizes.len();
            let envelope: String = words(10_000 + 1000 * kind, sizes[kind]);
            snapshot.push_str("more ");
            encoder.push(Kind::Text, format!("{envelope}<{snapshot}>").as_bytes());
            assert!(step < 20 || encoder.newest().len() < 60, "{sizes:?}, {step}");
            encoder.end_chunk();
        }
    }
}

#[test]
fn a_flipped_bit_or_a_missing_chunk_is_damage() {
    let events = conversation(12);
    let mut tails = append(&mut Encoder::new(1), &events);
    for chunk in [pack(&events), tails[0].clone()] {
        for bit in 0..chunk.len() * 8 {
            let mut damaged = chunk.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&[damaged], 0).is_err());
        }
    }
    assert!(decode(&tails[1..], 1).is_err());
    assert!(Encoder::resume(1..13, tails[..11].to_vec()).is_err());
    tails.remove(5);
    assert!(decode(&tails, 0).is_err());
}

/// These files were written by the first release, and must decode for ever.
#[test]
fn golden_chunks_still_decode() {
    let chunks = [include_bytes!("golden/1.pack").to_vec(), include_bytes!("golden/1.tail").to_vec()];
    assert_eq!(decode(&chunks, 0).unwrap(), conversation(150));
}
