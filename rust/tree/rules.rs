//! The ignore files that apply in a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The later one overrules the earlier.
pub const IGNORE_FILES: [&std::ffi::CStr; 2] = [c".gitignore", c".ignore"];

pub struct Rules {
    outer: Option<Arc<Rules>>,
    /// How much of a path is the folder that these rules are in.
    prefix: usize,
    text: String,
    fingerprint: u64,
    /// Compiling takes longer than a scan that finds no new name, and that one never asks.
    compiled: OnceLock<Gitignore>,
}

impl Rules {
    pub fn new(outer: Option<Arc<Rules>>, folder: &[u8], files: &[Vec<u8>]) -> Self {
        let texts: Vec<_> = files.iter().map(|file| String::from_utf8_lossy(file)).collect();
        let text = texts.iter().map(|text| text.trim_start_matches('\u{feff}')).collect::<Vec<_>>().join("\n");
        let prefix = folder.len() + usize::from(!folder.is_empty());
        let fingerprint = xxh3_64_with_seed(text.as_bytes(), fingerprint(outer.as_deref()) ^ prefix as u64);
        Self { outer, prefix, text, fingerprint, compiled: OnceLock::new() }
    }

    pub fn ignore(&self, path: &[u8], is_folder: bool) -> bool {
        std::iter::successors(Some(self), |rules| rules.outer.as_deref())
            .map(|rules| rules.compiled().matched(Path::new(OsStr::from_bytes(&path[rules.prefix..])), is_folder))
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }

    fn compiled(&self) -> &Gitignore {
        self.compiled.get_or_init(|| {
            let mut builder = GitignoreBuilder::new(".");
            for line in self.text.lines() {
                let _ = builder.add_line(None, line); // like git, pass over a malformed pattern
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }
}

/// Equal for rules that ignore the same paths in a folder.
pub fn fingerprint(rules: Option<&Rules>) -> u64 {
    rules.map_or(0, |rules| rules.fingerprint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_rules_overrule_outer_ones_and_are_anchored_to_their_folder() {
        let outer = Rules::new(None, b"", &["\u{feff}*.log\r\nbuild/\r\n".into()]);
        let inner = Rules::new(Some(Arc::new(outer)), b"src", &["!keep.log\n/made\n".into()]);
        assert!(inner.ignore(b"src/a.log", false) && !inner.ignore(b"src/keep.log", false));
        assert!(inner.ignore(b"src/made", false) && !inner.ignore(b"src/deep/made", false));
        assert!(inner.ignore(b"src/build", true) && !inner.ignore(b"src/build", false));
    }
}
