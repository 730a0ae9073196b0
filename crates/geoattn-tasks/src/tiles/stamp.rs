//! What tells whether a file is still the same.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// What a file holds, as far as a checksum tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    length: u64,
    crc32: u32,
}

impl Content {
    pub fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len() as u64, crc32: crc32fast::hash(bytes) }
    }
}

/// A file's content, and its times when it had that. While those stay, the file need not be read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub content: Content,
    /// The last changes to the content and to the file itself, in nanoseconds. Tools can set the first back, but not the second.
    times: Option<[u64; 2]>,
}

fn times(metadata: &Metadata) -> [u64; 2] {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ctime() as u64).wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec() as u64)
    };
    #[cfg(not(unix))]
    let changed = 0;
    [modified.unwrap_or_default().as_nanos() as u64, changed]
}

/// The file at `path`, or those in a folder that is one cloud.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    match path.metadata()?.file_type() {
        kind if kind.is_file() => Ok(vec![path.into()]),
        kind if kind.is_dir() => {
            let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            files.retain(|file| file.is_file());
            files.sort();
            Ok(files)
        }
        // To open a pipe would wait for a writer.
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// The length of some files together, and the sums of their times.
fn outside(files: &[PathBuf]) -> io::Result<(u64, [u64; 2])> {
    files.iter().try_fold((0, [0_u64; 2]), |(length, sums), file| {
        let metadata = file.metadata()?;
        Ok((length + metadata.len(), [0, 1].map(|at| sums[at].wrapping_add(times(&metadata)[at]))))
    })
}

impl Stamp {
    /// The stamp of a file that is yet to be written.
    pub fn ahead(content: Content) -> Self {
        Self { content, times: None }
    }

    /// The stamp of the file at `path`. That is one of the `known` stamps, unless its length or its times have changed.
    pub fn of(path: &Path, known: impl IntoIterator<Item = Self>) -> io::Result<Self> {
        let files = files(path)?;
        let (length, times) = outside(&files)?;
        if let Some(same) = known.into_iter().find(|stamp| stamp.content.length == length && stamp.times == Some(times))
        {
            return Ok(same);
        }
        let mut hasher = crc32fast::Hasher::new();
        for file in files {
            let mut file = BufReader::with_capacity(1 << 20, File::open(file)?);
            while let piece @ [_, ..] = file.fill_buf()? {
                let length = piece.len();
                hasher.update(piece);
                file.consume(length);
            }
        }
        Ok(Self { content: Content { length, crc32: hasher.finalize() }, times: Some(times) })
    }
}
