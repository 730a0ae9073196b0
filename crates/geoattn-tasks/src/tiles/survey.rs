//! The work of one job on a folder of tiles.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use geoattn_data::{Area, Cloud, Rectangle, Selection, Units, is_las};

use super::footprint::Margin;
use super::labeller::{Labeller, Surroundings};
use super::ledger::{Claim, Receipt};
use super::listing::Listing;
use super::neighbours::{Neighbours, corners};
use super::stamp::{Content, Stamp};
use super::tile::Tile;
use crate::error::{Error, Result, in_file, unsuitable};
use crate::segment;

/// The most tiles whose blocks' bounds are remembered. It spans three rows of a survey that is 300 tiles wide.
const REMEMBERED: usize = 1024;

/// What a job tells as it goes. Each tile ends with `Labelled`, `Current` or `Failed`.
pub enum Progress<'a> {
    /// The tile's points are read to find where it lies, as no header says.
    Measuring(&'a Path),
    /// Another job has the tile, and this one has nothing else to do.
    Waiting(&'a Path),
    /// The tile is begun. If it has an output already, `outdated` says why that is replaced.
    Labelling {
        input: &'a Path,
        outdated: Option<&'static str>,
    },
    Labelled(LabelledTile<'a>),
    /// The tile's output is up to date.
    Current,
    Failed {
        input: &'a Path,
        error: Error,
    },
    Warning(String),
}

/// What became of a tile's points.
pub struct LabelledTile<'a> {
    pub input: &'a Path,
    pub output: &'a Path,
    /// The number of points in each class.
    pub counts: BTreeMap<i64, usize>,
    pub kept: usize,
    pub set_aside: usize,
    /// The number of points that its neighbours lent.
    pub borrowed: usize,
}

/// How a tile's output stands.
enum Standing {
    Missing,
    Current,
    /// It is to be replaced, for this reason.
    Outdated(&'static str, Content),
}

/// Each neighbour's entry in a tile's receipt.
type Lenders = Vec<(String, Option<Stamp>)>;

/// One job on a survey. Any number may work on the same folders at once.
pub struct Survey<'a> {
    labeller: &'a Labeller<'a>,
    progress: &'a mut dyn FnMut(Progress),
    /// Whether a sound cloud that is not this survey's output may be replaced.
    overwrites: bool,
    /// The run's margin, in metres.
    margin: f64,
    tiles: Vec<Tile>,
    /// For each tile, the corner of its part of the survey.
    corners: Vec<Option<[f64; 2]>>,
    /// The tiles that were read last, the latest at the back.
    recent: VecDeque<usize>,
}

impl<'a> Survey<'a> {
    /// Finds where each of the listed tiles lies.
    pub fn new(
        listing: &Listing,
        labeller: &'a Labeller,
        overwrites: bool,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let margin = segment::margin(labeller.run.config())?;
        let mut tiles = Vec::from_iter(listing.found.tiles.iter().map(|input| Tile::new(listing, input)));
        let is_sweep =
            |tile: &Tile| tile.input.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin"));
        for tile in tiles.iter_mut().filter(|tile| listing.found.tiles.len() > 1 && !is_sweep(tile)) {
            // A tile that cannot be read is reported when its turn comes.
            let announce = |input: &Path| progress(Progress::Measuring(input));
            tile.extent = tile.stated_extent().or_else(|| tile.measured_extent(labeller, announce).ok());
        }
        let corners = corners(&tiles, margin, labeller.options.reading.unit);
        Ok(Self { labeller, progress, overwrites, margin, tiles, corners, recent: VecDeque::new() })
    }

    /// Returns when each tile is up to date or has failed, whichever job had it. Only a full disk ends the work early.
    pub fn label(mut self) -> Result<()> {
        let (mut deferred, mut has_locks) = (Vec::new(), true);
        for at in 0..self.tiles.len() {
            match self.tiles[at].account.claim(false) {
                Ok(None) => deferred.push((u64::MAX, at)),
                // A tile that kills its job, as by its need for memory, must not keep every job from those after it.
                Ok(Some(claim)) if claim.is_exclusive && claim.deaths() > 0 => deferred.push((claim.deaths(), at)),
                Ok(Some(claim)) => {
                    if !claim.is_exclusive && std::mem::take(&mut has_locks) {
                        self.warn(
                            "the output's file system has no locks, so jobs that share it may label a tile twice"
                                .into(),
                        );
                    }
                    self.settle(at, Ok(claim))?;
                }
                Err(cause) => self.settle(at, Err(cause))?,
            }
        }
        deferred.sort();
        for (_, at) in deferred {
            let (tile, mut claim) = (&self.tiles[at], self.tiles[at].account.claim(false).transpose());
            if claim.is_none() {
                (self.progress)(Progress::Waiting(&tile.input));
                claim = tile.account.claim(true).transpose();
            }
            self.settle(at, claim.expect("a job that waits gets its claim"))?;
        }
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        (self.progress)(Progress::Warning(warning));
    }

    /// Brings a tile up to date, or reports why that failed.
    fn settle(&mut self, at: usize, claim: io::Result<Claim>) -> Result<()> {
        let result = claim.map_err(Error::from).and_then(|mut claim| {
            if let deaths @ 2.. = claim.deaths() {
                let input = self.tiles[at].input.display();
                self.warn(format!(
                    "{input}: {deaths} jobs ended while they labelled it; it may need more memory or time"
                ));
            }
            claim.attempt(|| catch_unwind(AssertUnwindSafe(|| self.update(at)))).unwrap_or_else(|_| {
                Err(unsuitable!("{}: labelling it met a fault in geoattn", self.tiles[at].input.display()))
            })
        });
        match result {
            Err(Error::Write(cause)) if [ErrorKind::StorageFull, ErrorKind::QuotaExceeded].contains(&cause.kind()) => {
                return Err(cause.into());
            }
            Err(error) => (self.progress)(Progress::Failed { input: &self.tiles[at].input, error }),
            Ok(()) => {}
        }
        Ok(())
    }

    fn update(&mut self, at: usize) -> Result<()> {
        let neighbours = Neighbours::of(&self.tiles, at, self.margin, self.labeller.options.reading.unit);
        let receipt = self.tiles[at].account.receipt();
        let stamp = self.tiles[at].stamp(receipt.as_ref().map(|receipt| receipt.input))?;
        let replaced = match self.standing(at, stamp, receipt, &neighbours)? {
            Standing::Current => {
                (self.progress)(Progress::Current);
                return Ok(());
            }
            Standing::Missing => None,
            Standing::Outdated(reason, content) => Some((reason, content)),
        };
        let (labeller, input, output) = (self.labeller, self.tiles[at].input.clone(), self.tiles[at].output.clone());
        if output.metadata().is_ok_and(|metadata| metadata.permissions().readonly()) {
            return Err(unsuitable!("{} is read-only", output.display()));
        }
        (self.progress)(Progress::Labelling { input: &input, outdated: replaced.map(|(reason, _)| reason) });

        // A LAZ output is COPC if its input is, so the name need not insist.
        let format = Path::new("tile").with_extension(output.extension().unwrap_or_default());
        let format = match labeller.check(&input, &output) {
            Err(_) if is_las(&output) && labeller.check(&input, &format).is_ok() => {
                self.warn(format!(
                    "{}: in spite of its name it has no sound COPC index, so its output has none",
                    input.display()
                ));
                format
            }
            checked => checked.map(|()| output.clone())?,
        };
        let (labelled, borrowed, lenders) = match self.read(at, None) {
            // Tiling tools leave files without points, and later steps expect them too.
            Err(Error::Data(geoattn_data::Error::Empty { rows: 0, .. })) if is_las(&input) => (
                None,
                0,
                Vec::from_iter(neighbours.lenders.iter().map(|&other| (self.tiles[other].name.clone(), None))),
            ),
            cloud => {
                let cloud = cloud?;
                let (surroundings, lenders) = self.surroundings(at, &cloud, &neighbours)?;
                let borrowed = surroundings.clouds.iter().map(|cloud| cloud.positions.nrows()).sum();
                (Some(labeller.label(cloud, surroundings, &input.display().to_string())?), borrowed, lenders)
            }
        };
        let (codes, confidence) =
            labelled.as_ref().map(|found| (&found.codes[..], &found.confidence[..])).unwrap_or_default();
        let bytes = labeller.copy(&input, &format, codes, confidence)?;
        if self.tiles[at].stamp(None)?.content != stamp.content {
            return Err(unsuitable!("{}: it changed while it was labelled", input.display()));
        }
        let receipt = Receipt {
            run: labeller.run.checksum(),
            options: labeller.options.text(),
            source: input.canonicalize().map_err(in_file(&input))?.to_string_lossy().into(),
            input: stamp,
            neighbours: lenders,
            output: Stamp::ahead(Content::of(&bytes)),
            replaced: replaced.map(|(_, content)| content),
        };
        self.tiles[at].account.deliver(&output, &bytes, receipt)?;

        let mut counts = BTreeMap::new();
        codes.iter().for_each(|&code| *counts.entry(code).or_default() += 1);
        let (kept, set_aside, warnings) =
            labelled.map(|found| (found.kept, found.set_aside.len(), found.warnings)).unwrap_or_default();
        warnings.into_iter().for_each(|warning| self.warn(warning));
        (self.progress)(Progress::Labelled(LabelledTile {
            input: &input,
            output: &output,
            counts,
            kept,
            set_aside,
            borrowed,
        }));
        Ok(())
    }

    /// How the output of the tile `at` stands, whose input now has this `stamp`. A file that may be someone's work is an error.
    fn standing(
        &mut self,
        at: usize,
        stamp: Stamp,
        receipt: Option<Receipt>,
        neighbours: &Neighbours,
    ) -> Result<Standing> {
        let output = self.tiles[at].output.clone();
        // Over NFS, opening the folder makes this machine forget that the output was missing.
        drop(output.parent().map(std::fs::read_dir));
        if output.is_dir() {
            return Err(unsuitable!("{} is a folder", output.display()));
        }
        let content = match Stamp::of(&output, receipt.as_ref().map(|receipt| receipt.output)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Standing::Missing),
            found => found.map_err(in_file(&output))?.content,
        };
        // A table that is no cloud, and that no job wrote, may be anything.
        let was_cloud = receipt.is_some() || is_las(&output);
        let foreign = |cause: &str| {
            if self.overwrites {
                return Ok(Standing::Outdated("--overwrite allows it", content));
            }
            match self.labeller.read(&output, Selection::default()) {
                Err(Error::Data(geoattn_data::Error::Malformed { .. } | geoattn_data::Error::Empty { .. }))
                    if was_cloud =>
                {
                    Ok(Standing::Outdated("it was damaged", content))
                }
                _ => Err(unsuitable!("{} {cause}; move it away, or give --overwrite", output.display())),
            }
        };
        let Some(receipt) = receipt else { return foreign("is there, and no record says what it was made from") };
        let reason = if receipt.output.content != content {
            if receipt.replaced != Some(content) {
                return foreign("has been changed since it was labelled");
            }
            "an earlier job had begun to replace it"
        } else if receipt.input.content != stamp.content {
            let source = Path::new(&receipt.source);
            if Stamp::of(source, [receipt.input]).is_ok_and(|other| other.content == receipt.input.content) {
                return foreign(&format!("was made from another tile, {}", source.display()));
            }
            "the tile has changed"
        } else if receipt.run != self.labeller.run.checksum() {
            "another run made it"
        } else if receipt.options != self.labeller.options.text() {
            "it was made with other flags"
        } else if !self.has_same_neighbours(&receipt, neighbours) {
            "the tile's neighbours have changed"
        } else {
            return Ok(Standing::Current);
        };
        Ok(Standing::Outdated(reason, content))
    }

    fn has_same_neighbours(&mut self, receipt: &Receipt, neighbours: &Neighbours) -> bool {
        receipt.neighbours.len() == neighbours.lenders.len()
            && receipt.neighbours.iter().zip(&neighbours.lenders).all(|((name, stamp), &at)| {
                let tile = &mut self.tiles[at];
                tile.name == *name
                    && stamp.is_none_or(|then| tile.stamp(Some(then)).is_ok_and(|now| now.content == then.content))
            })
    }

    /// Reads the tile `at`, or its points in an `area`.
    fn read(&mut self, at: usize, area: Option<&dyn Area>) -> Result<Cloud> {
        self.recent.retain(|&other| other != at);
        self.recent.push_back(at);
        if let Some(oldest) = (self.recent.len() > REMEMBERED).then(|| self.recent.pop_front()).flatten() {
            self.tiles[oldest].block_bounds = Vec::new();
        }
        let Tile { input, block_bounds, .. } = &mut self.tiles[at];
        self.labeller.read(input, Selection { attributes: None, area, block_bounds: Some(block_bounds) })
    }

    /// Refuses to take a tile for metres if it states no unit, and the neighbours that state one have another.
    fn check_unit(&self, at: usize, neighbours: &Neighbours) -> Result<()> {
        let stated = |at: usize| match self.tiles[at].extent?.units {
            Units::Metres([across, _]) => Some(across),
            _ => None,
        };
        let mut agreeing = neighbours.lenders.iter().chain([&at]);
        if self.labeller.options.reading.unit.is_some() || agreeing.any(|&tile| stated(tile).is_some()) {
            return Ok(());
        }
        match neighbours.strangers.iter().find_map(|&other| Some((other, stated(other).filter(|&unit| unit != 1.0)?))) {
            Some((other, unit)) => {
                let [input, other] = [at, other].map(|tile| self.tiles[tile].input.display());
                Err(unsuitable!(
                    "{input}: it states no unit, and adjoins {other}, whose unit is {unit:.4} m; give --unit"
                ))
            }
            None => Ok(()),
        }
    }

    /// Borrows the margin of the tile `at`, which holds the `cloud`.
    fn surroundings(&mut self, at: usize, cloud: &Cloud, neighbours: &Neighbours) -> Result<(Surroundings, Lenders)> {
        let (name, mut lenders) = (self.tiles[at].input.display().to_string(), Vec::new());
        let mut found = Surroundings { clouds: Vec::new(), corner: self.corners[at] };
        // This refuses degrees, in which a margin would take in the whole survey.
        let metres = segment::metres(cloud, &name, self.labeller.run.config(), &self.labeller.options.reading)?;
        let width = self.margin / metres.x;
        self.check_unit(at, neighbours)?;
        if let Some(&other) = neighbours.strangers.first() {
            let other = self.tiles[other].input.display();
            self.warn(format!(
                "{name}: {other} seems to adjoin it, but has another coordinate system or unit, so it lends no margin"
            ));
        }
        let bounds = Rectangle::around(cloud.places());
        if self.tiles[at].extent.is_some_and(|stated| stated.bounds.grown(width / 2.0).overlap(bounds) != Some(bounds))
        {
            self.warn(format!("{name}: it has points far outside its header's bounds, by which neighbours are found"));
        }
        if neighbours.lenders.is_empty() {
            return Ok((found, lenders));
        }
        let mut margin = Margin::new(cloud.places(), width);
        for &other in &neighbours.lenders {
            let mut stamp = None;
            if self.tiles[other].extent.is_some_and(|extent| margin.touches(extent.bounds)) {
                // No file has the default stamp, so a neighbour that could not be opened is tried again by the next job.
                stamp = Some(self.tiles[other].stamp(None).unwrap_or_default());
                match self.read(other, Some(&margin)) {
                    Ok(lent) => {
                        margin.fill(lent.places());
                        found.clouds.push(lent);
                    }
                    Err(Error::Data(geoattn_data::Error::Empty { .. })) => {}
                    Err(error) => {
                        if !matches!(error, Error::Data(geoattn_data::Error::Malformed { .. })) {
                            stamp = Some(Stamp::default());
                        }
                        let other = self.tiles[other].input.display();
                        self.warn(format!("{name}: {other} cannot be read, so it lends no margin"));
                    }
                }
            }
            lenders.push((self.tiles[other].name.clone(), stamp));
        }
        Ok((found, lenders))
    }
}
