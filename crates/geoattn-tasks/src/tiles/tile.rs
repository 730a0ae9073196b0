//! One tile of a survey, and what is known of it without its points.

use std::path::{Path, PathBuf};

use geoattn_data::{Extent, Rectangle, Selection, is_las};

use super::labeller::Labeller;
use super::ledger::Account;
use super::listing::Listing;
use super::stamp::Stamp;
use crate::error::{Result, in_file};

pub(super) struct Tile {
    pub input: PathBuf,
    pub output: PathBuf,
    /// The output's path in its folder, by which receipts know the tile.
    pub name: String,
    pub account: Account,
    /// Where the tile lies. One that is unreadable or is a sweep has no place among the others.
    pub extent: Option<Extent>,
    stamp: Option<Stamp>,
    /// The bounds of the file's blocks, if they were found since it last changed.
    pub block_bounds: Vec<Rectangle>,
}

impl Tile {
    pub fn new(listing: &Listing, input: &Path) -> Self {
        let name = listing.output_name(input);
        Self {
            input: input.into(),
            output: listing.out.join(&name),
            name: name.to_string_lossy().replace('\\', "/"),
            account: Account::new(&listing.out, &name),
            extent: None,
            stamp: None,
            block_bounds: Vec::new(),
        }
    }

    /// The input's stamp. An `earlier` one may save reading it.
    pub fn stamp(&mut self, earlier: Option<Stamp>) -> Result<Stamp> {
        let stamp = Stamp::of(&self.input, self.stamp.into_iter().chain(earlier)).map_err(in_file(&self.input))?;
        if self.stamp.replace(stamp).is_none_or(|known| known.content != stamp.content) {
            self.block_bounds.clear();
        }
        Ok(stamp)
    }

    /// The extent that a LAS header states, if that is plausible.
    pub fn stated_extent(&self) -> Option<Extent> {
        let extent = (is_las(&self.input) && self.input.is_file()).then(|| Extent::stated(&self.input).ok())??;
        let sides = extent.bounds.sides();
        let has_size = sides.iter().all(|side| side.is_finite() && *side >= 0.0) && sides != [0.0; 2];
        (has_size || extent.bounds == Rectangle::EMPTY).then_some(extent)
    }

    /// The extent of the tile's points. The first job to need it calls `announce`, reads them, and notes it for the others.
    pub fn measured_extent(&mut self, labeller: &Labeller, announce: impl FnOnce(&Path)) -> Result<Extent> {
        let noted = self.account.extent();
        let stamp = self.stamp(noted.map(|(stamp, _)| stamp))?;
        if let Some((_, extent)) = noted.filter(|(noted, _)| noted.content == stamp.content) {
            return Ok(extent);
        }
        announce(&self.input);
        let mut extent = Extent::of(&labeller.read(&self.input, Selection::default())?);
        if is_las(&self.input) {
            extent.systems = Extent::stated(&self.input)?.systems;
        }
        self.account.note_extent(stamp, extent)?;
        Ok(extent)
    }
}
