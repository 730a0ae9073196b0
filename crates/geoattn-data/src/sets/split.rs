//! The parts of a data set that are for training and for scoring, by the names of its entries.

use std::path::{Path, PathBuf};

use crate::paths::stem;

/// Which part to take of a folder that has entries called `train`, `val` or `test`, or folders that start so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// The part for training, `train`.
    Train,
    /// The part for scoring: `val` or, without one, `test`.
    Test,
    /// All parts.
    All,
}

/// The characters that part the words of a name.
pub(crate) const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];

/// A part of a data set, as its entries are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The part to learn from.
    Train,
    /// The part that its makers hold out, and publish with its labels.
    Validation,
    /// The part for a final score, whose labels may be secret.
    Test,
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Train => "train",
            Self::Validation => "val",
            Self::Test => "test",
        })
    }
}

impl Part {
    /// The part that a word in lower case names.
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }

    /// The part that a folder's first word names, as in `val_grid1mm`, or a file's whole stem.
    pub fn of(path: &Path) -> Option<Self> {
        let name = stem(path);
        Self::named(&name).or_else(|| Self::named(name.split(SEPARATORS).next()?).filter(|_| path.is_dir()))
    }
}

impl Split {
    /// Drops those of a folder's entries that belong to another part.
    pub(super) fn choose(self, paths: &mut Vec<PathBuf>) {
        let has = |wanted| paths.iter().any(|path| Part::of(path) == Some(wanted));
        let wanted = match self {
            Self::Train if has(Part::Train) => Part::Train,
            Self::Test if has(Part::Validation) => Part::Validation,
            Self::Test if has(Part::Test) => Part::Test,
            _ => return,
        };
        // Beside `train`, a `train_chunks` holds the same scenes again.
        let is_exact = |path: &PathBuf| Part::named(&stem(path)) == Some(wanted);
        let has_exact = paths.iter().any(|path| is_exact(path) && path.is_dir());
        paths.retain(|path| Part::of(path).is_none_or(|part| part == wanted && (!has_exact || is_exact(path))));
    }
}
