//! Two posed views, and the true depth of the first.

mod middlebury;
mod posed;

use std::path::{Path, PathBuf};

use ndarray::Array2;

use super::rigs::{is_found_rig, scenes};
use super::{Calibration, FrameFiles, Split};
use crate::read::pfm;
use crate::rig::{Photo, main_file};
use crate::{CheckLevel, Error, Frame, Rig, RigFormat, RigReading, read_rig};

/// Two views of one scene. Lengths are in metres or, for a rig that states no unit, in its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pair {
    /// Unique under the path that it was found from, with `/` between folders.
    pub name: String,
    /// The one whose depth is sought, and the other. Both have images, and a size.
    pub frames: [Frame; 2],
    /// The nearest and the furthest depth to search, where the data says.
    pub range: Option<[f64; 2]>,
    truth: Truth,
}

#[derive(Clone, Debug)]
pub(crate) enum Truth {
    None,
    Cast,
    Sensor(Box<FrameFiles>),
    /// A PFM of disparities.
    Floats(PathBuf),
    /// A PNG of disparities, and its units in a pixel.
    Bytes(PathBuf, f32),
}

impl Pair {
    pub(crate) fn new(name: String, frames: [Frame; 2], range: Option<[f64; 2]>, truth: Truth) -> Self {
        Self { name, frames, range, truth }
    }

    /// Whether [`Self::depth`] gives any.
    pub fn has_depth(&self) -> bool {
        !matches!(self.truth, Truth::None)
    }

    /// The files that it is read from, but for the calibration.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let truth = match &self.truth {
            Truth::Sensor(files) => Some(files.depth.as_path()),
            Truth::Floats(path) | Truth::Bytes(path, _) => Some(path.as_path()),
            Truth::None | Truth::Cast => None,
        };
        self.frames.iter().filter_map(Frame::image_path).chain(truth)
    }

    /// The first view's, along its axis, and 0 where it is unknown.
    pub fn depth(&self) -> Result<Option<Array2<f32>>, Error> {
        let disparities = match (&self.truth, &self.frames[0].photo) {
            (Truth::Cast, Photo::Cast(exposure)) => return Ok(Some(exposure.depth(exposure.size))),
            (Truth::Sensor(files), _) => return Ok(Some(files.read()?.depth)),
            (Truth::Floats(path), _) => pfm::read(path)?,
            (Truth::Bytes(path, units), _) => middlebury::from_bytes(path, *units)?,
            _ => return Ok(None),
        };
        let depth = middlebury::depth_of(&self.frames, [disparities.ncols(), disparities.nrows()]);
        Ok(Some(
            disparities
                .mapv(|own| Some(depth(own.into()) as f32).filter(|&own| own > 0.0 && own.is_finite()).unwrap_or(0.0)),
        ))
    }
}

/// Each of a sequence's frames with the next, and the last with the one before.
fn neighbours(count: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..if count < 2 { 0 } else { count }).map(move |at| [at, if at + 1 < count { at + 1 } else { at - 1 }])
}

fn of_rig(rig: Rig, path: &Path) -> Result<Vec<Pair>, Error> {
    if rig.format == RigFormat::Middlebury {
        let file = if path.is_dir() { main_file(path).unwrap_or_default() } else { path.to_owned() };
        return Ok(vec![middlebury::calibrated(rig, &file)?]);
    }
    let frames: Vec<_> = rig.frames.iter().filter(|frame| frame.has_image()).collect();
    let pair = |[own, other]: [usize; 2]| {
        let camera = frames[own].camera(frames[own].size.unwrap_or_default()).ok();
        let seen = rig.points.outer_iter().map(|row| [row[0], row[1], row[2]]);
        let mut depths: Vec<_> = seen
            .filter_map(|point| camera.as_ref().filter(|own| own.sees(point)).map(|own| own.depth(point)))
            .collect();
        depths.sort_by(f64::total_cmp);
        let range =
            (depths.len() >= 20).then(|| [0.7 * depths[depths.len() / 50], 2.0 * depths[depths.len() * 49 / 50]]);
        let name = Path::new(&frames[own].name).file_stem().unwrap_or_default().to_string_lossy();
        Pair::new(format!("{own}_{name}"), [frames[own].clone(), frames[other].clone()], range, Truth::None)
    };
    Ok(neighbours(frames.len()).map(pair).collect())
}

/// The pairs in a scene, or in all scenes under a folder.
///
/// A scene is a Middlebury folder of any year from 2005 on, a folder for [`find_frames`](crate::find_frames) with
/// poses, or any rig. In the last two, each frame is paired with the next.
///
/// Poses are taken to be in their format's convention. [`find_checked_pairs`] makes sure of that.
pub fn find_pairs(path: impl AsRef<Path>, split: Split, given: Calibration) -> Result<Vec<Pair>, Error> {
    find(path.as_ref(), split, given, None).map(|found| found.pairs)
}

/// The pairs that a search has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FoundPairs {
    /// At least one.
    pub pairs: Vec<Pair>,
    /// What the user should know of how their scenes were read.
    pub warnings: Vec<String>,
}

/// [`find_pairs`], with the checks of [`read_checked_rig`](crate::read_checked_rig) on each scene.
pub fn find_checked_pairs(
    path: impl AsRef<Path>,
    split: Split,
    given: Calibration,
    reading: &RigReading,
) -> Result<FoundPairs, Error> {
    find(path.as_ref(), split, given.orientation(reading.orientation), Some(reading))
}

/// How one scene is checked, and the warnings of all so far.
struct Checks<'a> {
    /// Without one, nothing is checked.
    reading: Option<&'a RigReading>,
    level: CheckLevel,
    warnings: Vec<String>,
}

impl Checks<'_> {
    fn is_full(&self) -> bool {
        self.reading.is_some() && self.level == CheckLevel::Full
    }

    fn apply(&mut self, rig: Rig, path: &Path) -> Result<Rig, Error> {
        let Some(reading) = self.reading else { return Ok(rig) };
        let rig = rig.checked(path, reading, self.level)?;
        self.warnings.extend(rig.warnings.iter().map(|warning| format!("{}: {warning}", path.display())));
        Ok(rig)
    }
}

fn find(path: &Path, split: Split, given: Calibration, reading: Option<&RigReading>) -> Result<FoundPairs, Error> {
    let is_scene = |path: &Path| middlebury::is_uncalibrated(path) || posed::has_poses(path) || is_found_rig(path);
    let (scenes, mut all) = (scenes(path, split, 0, &is_scene)?, Vec::new());
    let mut checks = Checks { reading, level: CheckLevel::Full, warnings: Vec::new() };
    if reading.is_some() && given.is_stated() && !scenes.iter().any(|scene| posed::has_poses(scene)) {
        let unused = "--intrinsics and --depth-units-per-metre are for RGB-D frames with poses, and it has none";
        checks.warnings.push(format!("{}: {unused}", path.display()));
    }
    for (at, scene) in scenes.iter().enumerate() {
        checks.level = CheckLevel::in_set(at, scenes.len());
        let pairs = if middlebury::is_uncalibrated(scene) {
            vec![middlebury::uncalibrated(scene, reading.and_then(|reading| reading.orientation))?]
        } else if posed::has_poses(scene) {
            posed::pairs(scene, given, &mut checks)?
        } else {
            of_rig(checks.apply(read_rig(scene)?, scene)?, scene)?
        };
        let inner = scene.strip_prefix(path).unwrap_or(scene);
        all.extend(pairs.into_iter().map(|pair| {
            let parts = inner.iter().map(|part| part.to_string_lossy()).chain([pair.name.as_str().into()]);
            let name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
            Pair { name: if name.is_empty() { "pair".into() } else { name }, ..pair }
        }));
    }
    let cause = "no pairs: expected Middlebury scenes, RGB-D frames with a pose.txt, or a rig with two images";
    if all.is_empty() {
        Err(Error::unsuitable(path, cause))
    } else {
        Ok(FoundPairs { pairs: all, warnings: checks.warnings })
    }
}
