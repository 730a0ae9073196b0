//! The hidden records beside a survey's outputs: which job has a tile, and what each output was made from.
//!
//! Each tile has a folder there. A job holds the system's lock on a file in it, which ends with the job however that ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use geoattn_data::{LEDGER, write_whole, write_whole_via};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::stamp::{Content, Stamp};

const LOCK: &str = "lock";
const RECEIPT: &str = "receipt.json";
const EXTENT: &str = "extent.json";
/// The folder of the files that are being written.
const STAGING: &str = "unfinished";

/// What an output was made from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The run's checksum.
    pub run: u32,
    /// The options, as text, which unlike a float comes back from JSON exactly.
    pub options: String,
    /// The absolute path of the input.
    pub source: String,
    pub input: Stamp,
    /// Each tile within reach by its name, with its stamp if its points were needed.
    pub neighbours: Vec<(String, Option<Stamp>)>,
    pub output: Stamp,
    /// The output before this one. It is still there if the job died between writing the receipt and the output.
    pub replaced: Option<Content>,
}

/// One tile's folder in the ledger.
pub(super) struct Account(PathBuf);

/// The right to work on a tile.
pub(super) struct Claim {
    /// The locked file. It has a byte for each job that began the tile and never ended it.
    file: File,
    /// Whether the file system has locks. Without them, another job may have the same claim.
    pub is_exclusive: bool,
}

fn in_folder(folder: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot write to {}: {cause}", folder.display()))
}

fn json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("plain values")
}

impl Account {
    /// The account of the output that has this `name` in the folder `out`.
    pub fn new(out: &Path, name: &Path) -> Self {
        // Under the output's own name, a search for *.laz would find it.
        Self(out.join(LEDGER).join(name).with_added_extension("d"))
    }

    fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.0).map_err(in_folder(&self.0))
    }

    /// Claims the tile. If another job has it, this `waits` for that job or gives `None`.
    pub fn claim(&self, waits: bool) -> io::Result<Option<Claim>> {
        self.create()?;
        let file =
            File::options().create(true).append(true).read(true).open(self.0.join(LOCK)).map_err(in_folder(&self.0))?;
        let is_exclusive = match file.try_lock() {
            Err(TryLockError::WouldBlock) if waits => file.lock().map(|()| true).map_err(in_folder(&self.0))?,
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.is_ok(),
        };
        if is_exclusive {
            // What is there was left by a job that died. Usually nothing is.
            let _ = fs::remove_dir_all(self.0.join(STAGING));
        }
        Ok(Some(Claim { file, is_exclusive }))
    }

    /// The record in a file. A damaged one counts as none.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(name)).ok()?).ok()
    }

    pub fn receipt(&self) -> Option<Receipt> {
        self.read(RECEIPT)
    }

    /// The extent that some job has measured, and the stamp that the tile then had.
    pub fn extent(&self) -> Option<(Stamp, geoattn_data::Extent)> {
        self.read(EXTENT)
    }

    pub fn note_extent(&self, stamp: Stamp, extent: geoattn_data::Extent) -> io::Result<()> {
        self.create().and_then(|()| write_whole(&[(&self.0.join(EXTENT), &json(&(stamp, extent)))]))
    }

    /// Writes the `bytes` of an `output`, and their `receipt` just before, so that no output is ever without one.
    pub fn deliver(&self, output: &Path, bytes: &[u8], mut receipt: Receipt) -> io::Result<()> {
        let (staging, path) = (self.0.join(STAGING), self.0.join(RECEIPT));
        for folder in output.parent().into_iter().chain([&*staging]) {
            fs::create_dir_all(folder).map_err(in_folder(folder))?;
        }
        write_whole_via(&staging, &[(&path, &json(&receipt)), (output, bytes)])?;
        // With its times in the receipt, later jobs need not read the output.
        let written = Stamp::of(output, []).map_err(in_folder(output))?;
        if written.content == receipt.output.content {
            (receipt.output, receipt.replaced) = (written, None);
            write_whole_via(&staging, &[(&path, &json(&receipt))])?;
        }
        // Where there are no locks, another job may be using it.
        let _ = fs::remove_dir(staging);
        Ok(())
    }
}

impl Claim {
    /// The number of jobs that died while they labelled the tile.
    pub fn deaths(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Calls `work`. If this job dies in it, that counts among the [`deaths`](Self::deaths).
    pub fn attempt<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // The count only orders the tiles, so it may fail.
        let _ = self.file.write_all(b".");
        let result = work();
        let _ = self.file.set_len(0);
        result
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is starting holds a copy of the handle.
        let _ = self.file.unlock();
    }
}
