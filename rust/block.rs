//! A block is what the database stores: a BLAKE3 key, a method byte, and the payload, raw or zstd.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use zstd::bulk::{Compressor, Decompressor};

use crate::error::{Damage, Decoded, InvalidInput};
use crate::limits::MAX_VALUE_BYTES;

const KEY_BYTES: usize = 16;
const RAW: u8 = 0;
const ZSTD: u8 = 1;
/// The payload is another block, encrypted.
const SEALED: u8 = 2;
const LEVEL: i32 = 3;
/// Getting the GIL back can take 5 ms, so it is only given up for more work than this.
const DETACH_BYTES: usize = 1 << 20;
const THREAD_BYTES: usize = 64 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(LEVEL).expect("the level is valid"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub fn pack(payload: &[u8], compress: bool) -> Vec<u8> {
    let frame = compress
        .then(|| COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(payload).ok()))
        .flatten()
        .filter(|frame| frame.len() < payload.len());
    let (method, body) = frame.as_deref().map_or((RAW, payload), |frame| (ZSTD, frame));
    keyed(method, body)
}

fn keyed(method: u8, body: &[u8]) -> Vec<u8> {
    let mut block = [&[0; KEY_BYTES][..], &[method], body].concat();
    let key = blake3::hash(&block[KEY_BYTES..]);
    block[..KEY_BYTES].copy_from_slice(&key.as_bytes()[..KEY_BYTES]);
    block
}

pub fn unpack(block: &[u8]) -> Decoded<Cow<'_, [u8]>> {
    let (key, rest) = block.split_at_checked(KEY_BYTES).ok_or(Damage("a block is cut short"))?;
    if key != &blake3::hash(rest).as_bytes()[..KEY_BYTES] {
        return Err(Damage("a block does not match its key"));
    }
    match rest {
        [RAW | SEALED, payload @ ..] => Ok(Cow::Borrowed(payload)),
        [ZSTD, frame @ ..] => decompress(frame).map(Cow::Owned).ok_or(Damage("a block does not decompress")),
        _ => Err(Damage("a block has an unknown method")),
    }
}

/// The payloads, in any order. Uses every core if there is enough work to pay for starting threads.
pub fn unpack_all(blocks: &[impl AsRef<[u8]> + Sync]) -> Decoded<Vec<Vec<u8>>> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let next = AtomicUsize::new(0);
    let work = || -> Decoded<Vec<Vec<u8>>> {
        let claim = || blocks.get(next.fetch_add(1, Relaxed));
        std::iter::from_fn(claim).map(|block| unpack(block.as_ref()).map(Cow::into_owned)).collect()
    };
    let shares = blocks.iter().map(|block| block.as_ref().len()).sum::<usize>() / THREAD_BYTES;
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..shares.min(blocks.len()).min(*CORES))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut payloads = work()?;
        for helper in helpers {
            payloads.extend(helper.join().expect("unpacking does not panic")?);
        }
        Ok(payloads)
    })
}

pub fn decompress(frame: &[u8]) -> Option<Vec<u8>> {
    let size = usize::try_from(zstd::zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    // A zstd block of four bytes holds 128 KiB at most, so a greater claim is a lie.
    if size > MAX_VALUE_BYTES.min(frame.len().saturating_mul(32 << 10)) {
        return None;
    }
    let mut payload = Vec::new();
    payload.try_reserve_exact(size).ok()?;
    DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(frame, &mut payload)).ok()?;
    Some(payload)
}

/// Runs `work`, letting other threads run meanwhile if it covers enough bytes to be worth it.
pub fn detach_if_large<T: Send>(py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    if bytes < DETACH_BYTES { work() } else { py.detach(work) }
}

#[inline]
pub fn check_size(bytes: usize) -> PyResult<()> {
    if bytes > MAX_VALUE_BYTES {
        return Err(InvalidInput::new_err(format!("a value of {bytes} bytes is past the limit of {MAX_VALUE_BYTES}")));
    }
    Ok(())
}

/// How long a block says that its payload is. Unpacking it takes no more than that.
#[pyfunction]
pub fn payload_size(block: &[u8]) -> u64 {
    match block.get(KEY_BYTES..) {
        Some([ZSTD, frame @ ..]) => zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0),
        _ => block.len() as u64,
    }
}

#[pyfunction]
#[pyo3(signature = (payload, *, compress = true))]
pub fn pack_block<'py>(py: Python<'py>, payload: &[u8], compress: bool) -> PyResult<Bound<'py, PyBytes>> {
    check_size(payload.len())?;
    Ok(PyBytes::new(py, &detach_if_large(py, payload.len(), || pack(payload, compress))))
}

#[pyfunction]
pub fn unpack_block<'py>(py: Python<'py>, block: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    Ok(PyBytes::new(py, &detach_if_large(py, block.len(), || unpack(block))?))
}

/// A block whose payload is the ciphertext of another.
#[pyfunction]
pub fn sealed_block(ciphertext: &[u8]) -> Vec<u8> {
    keyed(SEALED, ciphertext)
}

#[pyfunction]
pub fn is_sealed(block: &[u8]) -> bool {
    block.get(KEY_BYTES) == Some(&SEALED)
}

/// The start of a block's key, by which another block can name it.
#[pyfunction]
pub fn block_key(block: &[u8]) -> PyResult<i64> {
    Ok(i64::from_le_bytes(*block.first_chunk().ok_or(Damage("a block is cut short"))?))
}

/// A positive number that stands for a name, such as a message's id.
#[pyfunction]
pub fn name_key(name: &[u8]) -> i64 {
    let hash = blake3::hash(name);
    let start = hash.as_bytes().first_chunk().expect("a hash has 32 bytes");
    (i64::from_le_bytes(*start) & i64::MAX).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_bit_anywhere_is_damage() {
        let payload = b"one two three ".repeat(20);
        for compress in [false, true] {
            let block = pack(&payload, compress);
            assert_eq!(unpack(&block).unwrap(), &payload[..]);
            for bit in 0..block.len() * 8 {
                let mut damaged = block.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(unpack(&damaged).is_err());
            }
        }
    }
}
