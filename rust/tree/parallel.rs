//! Work shared among threads that live for one call. A lasting pool would be dead in a forked child.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

const MOST_THREADS: usize = 8;

/// The results in order. `worth` is how many threads there is enough work for.
pub fn map<T: Sync, R: Send>(items: &[T], worth: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let threads = worth.min(items.len()).min(*CORES).min(MOST_THREADS);
    if threads < 2 {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let share = || -> Vec<(usize, R)> {
        let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&index| index < items.len());
        std::iter::from_fn(claim).map(|index| (index, work(&items[index]))).collect()
    };
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, share).ok()).collect();
        let mut results = share();
        for helper in helpers {
            results.extend(helper.join().expect("the work does not panic"));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
