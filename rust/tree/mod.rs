//! Snapshots of a project's files. This file only binds them to Python.

use std::collections::HashSet;
use std::ffi::CString;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;

use self::disk::Disk;
use self::listing::State;
use self::objects::{HASH_BYTES, Hash, Object};
use self::walk::{Omit, Walk};
use crate::block;
use crate::error::{Damage, InvalidInput};

mod disk;
mod hunks;
mod listing;
mod objects;
mod parallel;
mod rules;
mod scan;
mod walk;

type Secret = Option<[u8; 32]>;
type PlainState = (u8, u32, u64, Vec<u8>);
/// An object's hash, the hashes that it links to, and where its body starts.
type Parsed<'py> = (Vec<u8>, Vec<Bound<'py, PyBytes>>, usize);

const ENTRY_BYTES: usize = 96;

fn plain(state: State) -> PlainState {
    (state.kind as u8, state.mode, state.size, if state.kind.has_content() { state.hash.to_vec() } else { Vec::new() })
}

/// Some paths of a project, and all below them, as they were at one time.
#[pyclass(frozen, module = "threadkeep._core")]
pub struct Listing(Arc<listing::Listing>);

#[pymethods]
impl Listing {
    #[new]
    fn new(py: Python<'_>, top: Hash, pages: Vec<PyBackedBytes>) -> PyResult<Self> {
        Ok(Self(Arc::new(py.detach(|| listing::Listing::decode(top, &pages))?)))
    }

    #[getter]
    fn top(&self) -> &[u8] {
        &self.0.top
    }

    #[getter]
    fn weight(&self) -> usize {
        self.0.folders.values().map(|folder| ENTRY_BYTES * (folder.entries.len() + 2)).sum()
    }

    fn state(&self, path: &[u8]) -> PlainState {
        plain(self.0.state(path))
    }

    fn changes(&self, later: &Self) -> Vec<(Vec<u8>, PlainState, PlainState)> {
        self.0.changes(&later.0).into_iter().map(|(path, before, after)| (path, plain(before), plain(after))).collect()
    }
}

/// Objects on their way to the store, each after those that it links to.
#[pyclass(frozen, module = "threadkeep._core")]
pub struct Objects(Vec<Object>);

#[pymethods]
impl Objects {
    #[getter]
    fn size(&self) -> usize {
        self.0.iter().map(|object| object.payload.len()).sum()
    }

    fn addresses(&self, secret: Secret) -> Vec<String> {
        self.0.iter().map(|object| hex(&object.hash, secret)).collect()
    }

    /// The address, the addresses linked to and the block of each, but for those that are `stored`.
    fn rows(&self, py: Python<'_>, secret: Secret, mut stored: HashSet<String>) -> Vec<(String, Vec<u8>, Vec<u8>)> {
        let wanted: Vec<_> = self.0.iter().filter(|object| stored.insert(hex(&object.hash, secret))).collect();
        let bytes = wanted.iter().map(|object| object.payload.len()).sum();
        block::detach_if_large(py, bytes, || {
            parallel::map(&wanted, bytes / scan::BYTES_PER_THREAD, |object| {
                let links = object.links().iter().flat_map(|link| objects::address(link, secret.as_ref()));
                (hex(&object.hash, secret), links.collect(), block::pack(&object.payload, true))
            })
        })
    }
}

/// A walk, whose changed files are then read batch by batch.
#[pyclass(module = "threadkeep._core")]
pub struct Scan {
    reading: Option<scan::Scan>,
    #[pyo3(get)]
    listing: Option<Py<Listing>>,
}

#[pymethods]
impl Scan {
    #[new]
    fn new(
        py: Python<'_>,
        root: &[u8],
        paths: Vec<Vec<u8>>,
        omit: u8,
        earlier: Option<&Listing>,
        largest_file: u64,
        database: Vec<(u64, u64)>,
    ) -> PyResult<Self> {
        let omits = [Omit::Everything, Omit::Ignored, Omit::IgnoredEarlier, Omit::Nothing];
        let omit = *omits.get(usize::from(omit)).ok_or_else(|| InvalidInput::new_err("unknown kind of scan"))?;
        let paths = paths.into_iter().map(CString::new).collect::<Result<_, _>>()?;
        let root = match disk::open(CWD, root, OFlags::DIRECTORY) {
            Err(Errno::NOENT) => None,
            opened => Some(opened.map_err(std::io::Error::from)?),
        };
        let earlier = earlier.map(|listing| listing.0.clone()).unwrap_or_default();
        let walk = Walk::new(root, paths, omit, Disk::new(largest_file, database), earlier);
        Ok(Self { reading: Some(py.detach(|| scan::Scan::new(walk))), listing: None })
    }

    /// The objects of about `bytes` more. The last call sets `listing`.
    fn read(&mut self, py: Python<'_>, bytes: u64) -> PyResult<Objects> {
        let Some(mut scan) = self.reading.take() else { return Ok(Objects(Vec::new())) };
        let mut objects = if scan.is_read() { Vec::new() } else { py.detach(|| scan.read(bytes)) };
        if scan.is_read() {
            let (listing, pages) = scan.finish();
            objects.extend(pages);
            self.listing = Some(Py::new(py, Listing(Arc::new(listing)))?);
        } else {
            self.reading = Some(scan);
        }
        Ok(Objects(objects))
    }
}

fn hex(hash: &Hash, secret: Secret) -> String {
    format!("{:01$x}", u128::from_be_bytes(objects::address(hash, secret.as_ref())), 2 * HASH_BYTES)
}

#[pyfunction]
pub fn object_address(hash: Hash, secret: Secret) -> String {
    hex(&hash, secret)
}

#[pyfunction]
pub fn parse_object<'py>(py: Python<'py>, payload: &[u8]) -> Result<Parsed<'py>, Damage> {
    let (links, body) = objects::parse(payload)?;
    let links = links.iter().map(|link| PyBytes::new(py, link)).collect();
    Ok((objects::hash(payload).to_vec(), links, payload.len() - body.len()))
}

#[pyfunction]
pub fn diff_hunks(py: Python<'_>, before: &[u8], after: &[u8]) -> Vec<u8> {
    block::detach_if_large(py, before.len() + after.len(), || hunks::unified(before, after))
}
