//! The native core of threadkeep. It computes, and knows no database.

use pyo3::prelude::*;

mod block;
mod error;
mod wire;

// The mirror walks live objects, which only the GIL keeps still.
#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use crate::block::{block_key, name_key, pack_block, unpack_block};
}
