//! The tiles in a folder, and where the output of each goes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use geoattn_data::{FoundTiles, find_tiles, holds_predictions, labelled_name};

use crate::error::{Result, in_file, unsuitable};

/// The inputs of a survey and its outputs. Nothing is written yet.
pub struct Listing {
    pub(super) input: PathBuf,
    pub(super) out: PathBuf,
    pub found: FoundTiles,
}

impl Listing {
    /// Lists the tiles under `input`. Refuses a folder `out` in which outputs would mix with them.
    pub fn new(input: &Path, out: &Path) -> Result<Self> {
        let (real_input, real_out) = (input.canonicalize().map_err(in_file(input))?, out.canonicalize().ok());
        let refusal = |cause: &str| Err(unsuitable!("--out {}: {cause}; choose another folder", out.display()));
        if let Some(real_out) = real_out.as_ref().filter(|real_out| real_out.starts_with(&real_input)) {
            if *real_out == real_input {
                return refusal("it is the input, whose tiles would be overwritten");
            }
            // In this order, since another job makes its ledger before its first output.
            if find_tiles(out, |_| false).is_ok() && !holds_predictions(out) {
                return refusal("it is inside the input, and holds tiles of its own");
            }
        }
        // Another job may make the folder during the search, so its real path is looked up each time.
        let is_out =
            |folder: &Path| out.canonicalize().is_ok_and(|out| folder.canonicalize().is_ok_and(|real| real == out));
        let listing = Self { input: input.into(), out: out.into(), found: find_tiles(input, is_out)? };

        let way_in = real_out.and_then(|real_out| real_input.strip_prefix(real_out).map(Path::to_owned).ok());
        let mut names = BTreeSet::new();
        for tile in &listing.found.tiles {
            let name = listing.output_name(tile);
            if way_in.as_ref().is_some_and(|way_in| name.starts_with(way_in)) {
                return refusal(&format!("the output of {} would lie inside the input", tile.display()));
            }
            if let Some(name) = names.replace(name) {
                return Err(unsuitable!(
                    "{}: two tiles would both be written as {}; rename one",
                    input.display(),
                    name.display()
                ));
            }
        }
        Ok(listing)
    }

    /// The path of a tile's output, from the folder of outputs.
    pub(super) fn output_name(&self, tile: &Path) -> PathBuf {
        labelled_name(tile.strip_prefix(&self.input).expect("a tile is in the folder that was searched"))
    }

    /// The path of each tile's output.
    pub fn outputs(&self) -> Vec<PathBuf> {
        self.found.tiles.iter().map(|tile| self.out.join(self.output_name(tile))).collect()
    }
}
