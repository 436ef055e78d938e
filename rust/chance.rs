//! Random numbers for hot paths.

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

/// 63 bits from the operating system. `os.urandom` gives up the GIL, which can take 5 ms to come back.
#[pyfunction]
pub fn random_number() -> PyResult<u64> {
    getrandom::u64().map(|bits| bits >> 1).map_err(|error| PyOSError::new_err(error.to_string()))
}
