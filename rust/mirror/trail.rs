//! Fetching memory ahead of a walk that is much like the one before it.
//!
//! A history's objects lie all over the heap, and between two steps they leave the processor's caches.
//! Each walk therefore notes where it read, and the next asks for those places a little before it gets there.

use pyo3::prelude::*;

/// Room for a usual message.
const PLACES_PER_VALUE: usize = 20;
/// About three messages.
const PLACES_AHEAD: usize = 48;
/// Of a small dict's table, which lies just before its entries.
const HEADER_BYTES: usize = 40;

/// The addresses are only ever hints, so it does no harm that they go stale.
#[derive(Default)]
pub struct Trail {
    places: Vec<usize>,
    position: usize,
}

impl Trail {
    pub fn restart(&mut self) {
        self.position = 0;
    }

    /// Makes room to pass this many more values. What does not fit is not noted.
    pub fn reserve(&mut self, values: usize) {
        if cfg!(target_arch = "x86_64") {
            let length = self.places.len().max(self.position + values * PLACES_PER_VALUE + PLACES_AHEAD);
            self.places.resize(length, 0);
        }
    }

    pub fn weight(&self) -> usize {
        size_of_val(&*self.places)
    }

    #[inline(always)]
    pub fn pass_object(&mut self, object: &Bound<'_, PyAny>) {
        self.pass_bytes::<1>(object.as_ptr().addr() + size_of::<pyo3::ffi::PyObject>(), 0);
    }

    /// Notes `N` places, spread over the value and the header before it.
    #[inline(always)]
    pub fn pass<const N: usize, T: ?Sized>(&mut self, value: &T) {
        let start = std::ptr::from_ref(value).addr().wrapping_sub(HEADER_BYTES);
        self.pass_bytes::<N>(start, HEADER_BYTES + size_of_val(value) - 1);
    }

    #[inline(always)]
    fn pass_bytes<const N: usize>(&mut self, start: usize, bytes: usize) {
        let Some(places) = self.places.get_mut(self.position..self.position + PLACES_AHEAD + N) else { return };
        for n in 0..N {
            prefetch(places[PLACES_AHEAD + n]);
            places[n] = start.wrapping_add(bytes * n / (N - 1).max(1));
        }
        self.position += N;
    }
}

#[inline(always)]
fn prefetch(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address as *const i8, std::arch::x86_64::_MM_HINT_T0);
    }
}
