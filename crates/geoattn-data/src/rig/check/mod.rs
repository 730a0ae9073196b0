//! Finds the mistakes in a rig that would otherwise only give a worse model.

mod fits;
mod intrinsics;
mod matching;
mod turns;

use std::path::Path;

use geoattn::statistics::median;
use ndarray::Array2;
use rayon::prelude::*;

use super::frame::size_by_images;
use super::orientation::{open_orientation_message, turn_of};
use crate::{Convention, Error, Frame, Rig, RigFormat, RigReading, pixels};
pub use fits::{Evidence, PoseFit, PoseFits};
use intrinsics::Flaw;
pub(crate) use intrinsics::is_off_centre;
use matching::{MatchShares, Matching, even_sample};

/// The most views of a rig that are compared.
const MOST_VIEWS: usize = 32;
/// The most rigs of a set whose images are compared.
const MOST_RIGS: usize = 64;

/// What [`Rig::examine`] has found.
#[derive(Clone, Debug)]
pub struct Findings {
    /// How well each way of reading the poses fits.
    pub fits: PoseFits,
    /// What would make results wrong, each with its remedy.
    pub faults: Vec<String>,
    /// What may be wrong, or what the user has overruled.
    pub doubts: Vec<String>,
}

/// How closely a rig is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckLevel {
    /// The rig's poses are compared with its images.
    Full,
    /// Only the rig's calibration is looked at. Each image is still checked against it when a model reads that image.
    Calibration,
}

impl CheckLevel {
    /// The level for the rig at index `place` in a set of `count`. A large set comes from one tool, so an even sample
    /// stands for it.
    pub fn in_set(place: usize, count: usize) -> Self {
        if place.is_multiple_of(count.div_ceil(MOST_RIGS)) { Self::Full } else { Self::Calibration }
    }
}

/// An even sample of the frames or, of a long video, short runs of them, which still overlap.
fn sampled<'a>(frames: &[&'a Frame]) -> Vec<&'a Frame> {
    const RUN: usize = 4;
    const STRIDE: usize = 8;
    if frames.len() <= MOST_VIEWS * STRIDE {
        return even_sample(frames.len(), MOST_VIEWS).map(|at| frames[at]).collect();
    }
    even_sample(frames.len(), MOST_VIEWS / RUN)
        .flat_map(|first| (0..RUN).map(move |at| frames[first + at * STRIDE]))
        .collect()
}

impl Rig {
    fn with_images(&self) -> Vec<&Frame> {
        self.frames.iter().filter(|frame| frame.has_image()).collect()
    }

    fn read_as(&mut self, reading: &RigReading) -> Result<(), Error> {
        for frame in &mut self.frames {
            let convention = reading.over(Convention::of(frame));
            (frame.direction, frame.axes) = (convention.direction, convention.axes);
            frame.orientation = reading.orientation.or(frame.orientation);
        }
        if reading.orientation.is_some() { size_by_images(&mut self.frames) } else { Ok(()) }
    }

    /// Reads the rig as `reading` says, and finds out which way up its images are. A fault is an error that names
    /// `path`, and doubts join the rig's warnings.
    #[doc(hidden)]
    pub fn checked(mut self, path: &Path, reading: &RigReading, level: CheckLevel) -> Result<Self, Error> {
        let (mut faults, mut doubts) = (Vec::new(), Vec::new());
        if level == CheckLevel::Full {
            Findings { faults, doubts, .. } = self.examine(reading)?;
        } else {
            self.read_as(reading)?;
            self.check_intrinsics(&mut faults, &mut doubts);
            faults.extend(self.mask_fault());
        }
        self.warnings.extend(doubts);
        faults.into_iter().next().map_or(Ok(self), |fault| Err(Error::unsuitable(path, fault)))
    }

    /// Reads the rig as `reading` says, finds out which way up its images are, and compares all that it holds.
    #[doc(hidden)]
    pub fn examine(&mut self, reading: &RigReading) -> Result<Findings, Error> {
        let of_format = Convention::of(&self.frames[0]);
        self.read_as(reading)?;
        let (mut faults, mut doubts) = (Vec::from_iter(self.settle_orientation()?), Vec::new());
        self.check_intrinsics(&mut faults, &mut doubts);

        let with_images = self.with_images();
        let frames = sampled(&if with_images.len() < 2 { self.frames.iter().collect() } else { with_images });
        let views = turns::grey_views(&frames)?;
        let matching = Matching::new(&views, &Vec::from_iter(0..views.len()));
        let by_images = matching.map(|matching| PoseFits::by_images(&matching, Convention::of(frames[0])));
        let support = by_images.as_ref().map(|(_, support)| *support);
        let images_tell = support.is_some_and(MatchShares::is_telling);
        let fits = match by_images {
            Some((fits, _)) if images_tell || self.points.is_empty() => fits,
            None if self.points.is_empty() => PoseFits::by_directions(&frames),
            _ => PoseFits::by_points(&frames, &self.points),
        };
        if !faults.is_empty() {
            // Images or intrinsics that do not fit say nothing of the poses.
        } else if let Some(found) = support.and_then(|support| turns::better_turn(&views, support)) {
            match reading.orientation {
                Some(_) => doubts.push(found),
                None => faults.push(format!("{found}; save them so or, if they are right, pass --orientation stored")),
            }
        } else if let Some((better, evidence)) = fits.better() {
            let found = format!("the rig looks flipped: {evidence}; try {}", better.flags());
            let confirm = format!("If it is right as it is, pass {}", of_format.flags());
            if reading.over(better) != better && better != of_format {
                doubts.push(found);
            } else if self.format == RigFormat::Middlebury && better != of_format {
                faults.push(format!("the rig looks flipped: {evidence}; are im0 and im1 swapped? {confirm}"));
            } else {
                faults.push(if better == of_format { found } else { format!("{found}. {confirm}") });
            }
        } else if let Some((better, evidence)) = PoseFits::by_directions(&frames).better() {
            // A ring that looks outwards has the same poses, and hardly any overlap to show it.
            let is_open = !images_tell && self.points.is_empty() && reading.over(better) == better;
            doubts.extend(is_open.then(|| {
                format!(
                    "the images cannot confirm the poses: {evidence}; if they look inwards, pass {}",
                    better.flags()
                )
            }));
        }
        faults.extend(self.mask_fault());
        Ok(Findings { fits, faults, doubts })
    }

    /// A message with the remedy, if a frame has a mask. No model applies one, so each would learn what it hides.
    fn mask_fault(&self) -> Option<String> {
        let (name, mask) = self.frames.iter().find_map(|frame| Some((&frame.name, frame.mask.as_ref()?)))?;
        Some(format!(
            "{name:?} has the mask_path {mask:?}, but masks are not applied, so the masked pixels would count like \
         any others; remove each mask_path if they may, or else leave those frames out"
        ))
    }

    /// Settles the images' EXIF orientation if the evidence can, and returns the first way in which an image does not
    /// fit.
    fn settle_orientation(&mut self) -> Result<Option<String>, Error> {
        let with_images: Vec<_> = self.frames.iter().filter_map(|frame| Some((frame, frame.image_path()?))).collect();
        let headers: Vec<_> = with_images.par_iter().map(|(_, path)| pixels::header(path)).collect();
        let headers = headers.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut open = Vec::new();
        for (&(frame, _), &header) in with_images.iter().zip(&headers) {
            let turn = turn_of(header, frame.stated_size(), frame.orientation);
            if let Some(fault) = frame.size_mismatch(header) {
                return Ok(Some(fault));
            }
            open.push(turn.is_none().then_some(header.tag));
        }
        let Some(first) = open.iter().position(Option::is_some) else { return Ok(None) };
        match turns::calibrated_orientation(&Vec::from_iter(with_images.iter().map(|(frame, _)| *frame)), &open)? {
            None => Ok(Some(format!("{:?}: {}", with_images[first].0.name, open_orientation_message(headers[first])))),
            orientation => self.read_as(&RigReading { orientation, ..RigReading::default() }).map(|()| None),
        }
    }

    /// Adds the first flaw of each kind in the intrinsics.
    fn check_intrinsics(&self, faults: &mut Vec<String>, doubts: &mut Vec<String>) {
        let (mut wrong, mut odd) = (None, None);
        for flaw in self.frames.iter().filter_map(intrinsics::flaw) {
            match flaw {
                Flaw::Wrong(words) => wrong.get_or_insert(words),
                Flaw::Odd(words) => odd.get_or_insert(words),
            };
        }
        faults.extend(wrong);
        doubts.extend(odd);
    }

    /// The factor by which the depths that `measured` reads for each frame must be multiplied to agree with the poses
    /// and the images, if most matches agree on one.
    pub(crate) fn depth_factor(
        &self,
        measured: impl Fn(&Frame) -> Result<Array2<f32>, Error>,
    ) -> Result<Option<f64>, Error> {
        const FEWEST: usize = 40;
        let views = turns::grey_views(&sampled(&self.with_images()))?;
        let Some(matching) = Matching::new(&views, &Vec::from_iter(0..views.len())) else { return Ok(None) };
        let depths = views.iter().map(|view| measured(&view.frame)).collect::<Result<Vec<_>, _>>()?;
        let ratios = matching.depth_ratios(|view, place| {
            let (rows, columns) = depths[view].dim();
            let depth = depths[view][((place.y * rows as f64) as usize, (place.x * columns as f64) as usize)];
            (depth > 0.0).then_some(depth.into())
        });
        let Some(median) = median(ratios.iter().copied()) else { return Ok(None) };
        let agreeing = ratios.iter().filter(|&&ratio| (0.8..1.25).contains(&(ratio / median))).count();
        Ok((agreeing >= FEWEST.max(ratios.len() / 2)).then_some(median))
    }
}
