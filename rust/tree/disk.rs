//! Looking at one name in the file system, without following a link or opening the database.

use std::ffi::CStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, fstat, openat, readlinkat, statat};
use rustix::io::Errno;
use rustix::path::Arg;
use xxhash_rust::xxh3::xxh3_64;

use super::listing::{Kind, State};

const SECOND_NS: i128 = 1_000_000_000;
/// A second write within one tick of the file system's clock leaves the same times behind.
const FINE_TICK_NS: i128 = SECOND_NS / 20;
const COARSE_TICK_NS: i128 = 3 * SECOND_NS;

pub struct Disk {
    largest_file: u64,
    /// The device and inode of the database's files. Closing one would drop the process's locks on it.
    database: Vec<(u64, u64)>,
    started_ns: i128,
}

// The fields of `Stat` have other types on other systems.
#[allow(clippy::unnecessary_cast)]
impl Disk {
    pub fn new(largest_file: u64, database: Vec<(u64, u64)>) -> Self {
        let started_ns = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i128);
        Self { largest_file, database, started_ns }
    }

    /// What is there, but for its hash, and its stamp.
    pub fn look(&self, folder: impl AsFd, name: &CStr) -> (State, u64) {
        match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => (self.state(&stat), self.stamp(&stat)),
            Err(Errno::NOENT | Errno::NAMETOOLONG) => (Kind::Absent.into(), 0),
            Err(_) => (Kind::Unreadable.into(), 0),
        }
    }

    fn state(&self, stat: &Stat) -> State {
        let (mode, size) = (stat.st_mode as u32, stat.st_size as u64);
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile if self.database.contains(&(stat.st_dev as u64, stat.st_ino as u64)) => {
                Kind::Database.into()
            }
            FileType::RegularFile if size > self.largest_file => Kind::TooLarge.into(),
            FileType::RegularFile => State { mode: mode & 0o777, size, ..Kind::File.into() },
            FileType::Symlink => State { size, ..Kind::Link.into() },
            FileType::Directory => State { mode: mode & 0o7777, ..Kind::Folder.into() },
            _ => Kind::Special.into(),
        }
    }

    /// Changes whenever the content does. It is 0 for what changed too lately to promise that.
    pub fn stamp(&self, stat: &Stat) -> u64 {
        let tick = if stat.st_ctime_nsec == 0 || stat.st_mtime_nsec == 0 { COARSE_TICK_NS } else { FINE_TICK_NS };
        let changed_ns = stat.st_ctime as i128 * SECOND_NS + stat.st_ctime_nsec as i128;
        let written_ns = stat.st_mtime as i128 * SECOND_NS + stat.st_mtime_nsec as i128;
        if changed_ns + tick > self.started_ns || (written_ns - self.started_ns).abs() < tick {
            return 0;
        }
        let fields =
            [stat.st_ino as u64, stat.st_size as u64, stat.st_mode as u64, changed_ns as u64, written_ns as u64];
        xxh3_64(fields.map(u64::to_le_bytes).as_flattened()).max(1)
    }

    /// The content of what `look` took for a file or a link, or else what it has turned out to be.
    pub fn read(&self, folder: impl AsFd, path: impl Arg, kind: Kind) -> Result<Vec<u8>, Kind> {
        let failed = |error| if error == Errno::NOENT { Kind::Absent } else { Kind::Unreadable };
        if kind == Kind::Link {
            return readlinkat(folder, path, Vec::new()).map(|target| target.into_bytes()).map_err(failed);
        }
        // Without NONBLOCK, a pipe that has just taken the file's place would wait for a writer.
        let file = open(folder, path, OFlags::NONBLOCK).map_err(failed)?;
        let state = self.state(&fstat(&file).map_err(failed)?);
        if state.kind != Kind::File {
            return Err(if state.kind == Kind::Folder { Kind::Unreadable } else { state.kind });
        }
        let mut content = Vec::with_capacity(state.size as usize + 1);
        File::from(file).take(self.largest_file + 1).read_to_end(&mut content).map_err(|_| Kind::Unreadable)?;
        if content.len() as u64 > self.largest_file { Err(Kind::TooLarge) } else { Ok(content) }
    }
}

pub fn open(folder: impl AsFd, path: impl Arg, flags: OFlags) -> Result<OwnedFd, Errno> {
    openat(folder, path, flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_changed_more_than_a_tick_ago_has_a_stamp() {
        let disk = Disk { largest_file: 0, database: vec![], started_ns: 1000 * SECOND_NS + SECOND_NS / 2 };
        let stamp = |seconds, nanoseconds| {
            let mut stat = rustix::fs::stat(".").unwrap();
            (stat.st_ctime, stat.st_ctime_nsec) = (seconds, nanoseconds);
            (stat.st_mtime, stat.st_mtime_nsec) = (seconds, nanoseconds);
            disk.stamp(&stat)
        };
        assert_eq!([stamp(1000, 490_000_000), stamp(999, 0), stamp(1001, 1)], [0; 3]);
        assert!(stamp(1000, 400_000_000) != 0 && stamp(997, 0) != 0);
    }
}
