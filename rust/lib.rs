//! The native core of threadkeep. It computes, and knows no database.

use pyo3::prelude::*;

mod block;
mod chance;
mod error;
mod items;
mod limits;
mod mirror;
mod msgpack;
mod search;
mod splice;
mod stock;
mod text;
mod transcript;
#[cfg(unix)]
mod tree;
mod wire;

// The mirror walks live objects, which only the GIL keeps still.
#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use crate::block::{block_key, is_sealed, name_key, pack_block, payload_size, sealed_block, unpack_block};
    #[pymodule_export]
    use crate::chance::random_number;
    #[pymodule_export]
    use crate::limits::native_limits;
    #[pymodule_export]
    use crate::mirror::{Dialect, Each, Mirror, Missing, Numbers, Opaque, Snapshot, fresh, refreshed};
    #[pymodule_export]
    use crate::msgpack::{count_values, packed_weight};
    #[pymodule_export]
    use crate::search::{Query, build_volume, match_terms, merge_volumes, terms_of, without_spans};
    #[pymodule_export]
    use crate::splice::python::{Event, EventDecoder, EventEncoder, freeze_events};
    #[pymodule_export]
    use crate::stock::RowDecoder;
    #[pymodule_export]
    use crate::text::{cap_carry, estimate_tokens};
    #[pymodule_export]
    use crate::transcript::identity::{fields_of, identify, key_of, key_of_id};
    #[pymodule_export]
    use crate::transcript::{CardLists, new_replies};
    #[cfg(unix)]
    #[pymodule_export]
    use crate::tree::{Listing, Objects, Scan, diff_hunks, object_address, parse_object};

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::mirror::layout::recognise(module.py())
    }
}
