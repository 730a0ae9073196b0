//! Clouds that have one class each: meshes or clouds in a folder for each class, or a stack in an NPZ archive.

use std::path::{Path, PathBuf};

use glam::DVec3;
use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;

use super::search::{clouds_among, walk};
use super::{Part, Split};
use crate::error::{Result, excerpt, malformed};
use crate::paths::{entries, extension, folder_of};
use crate::read::npz::{self, Archive, POSITION_KEYS};
use crate::read::{is_cloud_file, off};
use crate::{CloudReader, Error, Place, load};

/// The steps of a sequence that fills the unit square evenly.
const STEPS: [f64; 2] = [0.754_877_666_246_692_7, 0.569_840_290_998_053_2];

/// The points of one object, and its class.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shape {
    /// The shape's file, with its number if the file holds several.
    pub name: String,
    /// The name of the shape's class.
    pub class: Option<String>,
    /// The shape's points, `[L, 3]`, centred on their mean and scaled so that the farthest is at a distance of 1.
    pub points: Array2<f32>,
}

impl Shape {
    /// A shape with at most `count` of the `points`, taken evenly from their order.
    pub(crate) fn new(name: String, class: Option<String>, points: ArrayView2<f64>, count: usize) -> Self {
        let (length, count) = (points.nrows(), count.min(points.nrows()));
        // An even stride could fall in step with a scanner's lines.
        let row = |at: usize| at * length / count + ((at as f64 * STEPS[0]).fract() * (length / count) as f64) as usize;
        let mut points = Array2::from_shape_fn((count, 3), |(at, axis)| points[(row(at), axis)]);
        points -= &(points.sum_axis(ndarray::Axis(0)) / count.max(1) as f64);
        let radius = points.outer_iter().map(|point| point.dot(&point).sqrt()).fold(f64::MIN_POSITIVE, f64::max);
        Self { name, class, points: points.mapv(|x| (x / radius) as f32) }
    }
}

/// The shapes in a file, or in all files under a folder, with at most `points` each.
///
/// OFF meshes are sampled evenly by area. An archive holds `points`, `[N, L, 3 or more]`, with `labels`, and perhaps
/// the `classes` that those count through. Any other shape's class is the nearest folder that is not a split.
pub fn read_shapes(path: impl AsRef<Path>, split: Split, points: usize) -> Result<Vec<Shape>, Error> {
    CloudReader::default().shapes(path, split, points)
}

impl CloudReader {
    /// The shapes in a file or under a folder, as for [`read_shapes`].
    pub fn shapes(self, path: impl AsRef<Path>, split: Split, points: usize) -> Result<Vec<Shape>, Error> {
        let files = find_shapes(path.as_ref(), split)?;
        let all: Vec<_> = files.par_iter().map(|file| read_file(self, file, points)).collect();
        Ok(all.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// The files that [`read_shapes`] reads.
pub fn find_shapes(path: &Path, split: Split) -> Result<Vec<PathBuf>, Error> {
    let mut files = walk(path, split, 0)?;
    let is_hdf5 = |file: &&PathBuf| ["h5", "hdf5"].contains(&&extension(file)[..]);
    let is_other_cloud = |file: &PathBuf| is_cloud_file(file) && extension(file) != "txt";
    if let Some(file) = files.iter().find(is_hdf5).filter(|_| !files.iter().any(is_other_cloud)) {
        let remedy = "train with `python -m geoattn.train`, or convert it with `python -m geoattn.hdf5`";
        return Err(Error::unsuitable(file, format!("only the Python package reads HDF5; {remedy}")));
    }
    if files != [path] {
        // A data set's lists lie beside the folders of its classes.
        let has_folders = files.iter().any(|file| file.parent() != Some(path));
        files.retain(|file| {
            !(has_folders && file.parent() == Some(path) && ["txt", "csv"].contains(&&extension(file)[..]))
        });
        files = clouds_among(files, path)?;
    }
    Ok(files)
}

fn read_file(reader: CloudReader, file: &Path, count: usize) -> Result<Vec<Shape>, Error> {
    let name = file.display().to_string();
    let sampled = match &extension(file)[..] {
        "npz" => match load::bytes(file, npz::precheck, |bytes| stack(bytes, &name, count, reader.takes_first_points))?
        {
            Some(shapes) => return Ok(shapes),
            None => None,
        },
        "off" => surface(&load::bytes(file, off::precheck, off::triangles)?, count),
        _ => None,
    };
    let points = sampled.map_or_else(|| reader.cloud(file).map(|cloud| cloud.positions), Ok)?;
    let whole = std::path::absolute(file).map_err(Error::io(file))?;
    // Among other classes, `train` is a class too.
    let only_splits = |folder: &Path| {
        entries(folder).unwrap_or_default().iter().all(|entry| !entry.is_dir() || Part::of(entry).is_some())
    };
    let folder = whole.ancestors().skip(1).find(|folder| Part::of(folder).is_none() || !only_splits(folder_of(folder)));
    let class = folder.and_then(Path::file_name).map(|name| name.to_string_lossy());
    Ok(vec![Shape::new(name, class.map(Into::into), points.view(), count)])
}

/// Samples `count` points evenly by area. `None` if the triangles have no area.
fn surface(triangles: &[[DVec3; 3]], count: usize) -> Option<Array2<f64>> {
    let areas = triangles.iter().map(|&[a, b, c]| (b - a).cross(c - a).length());
    let ends: Vec<_> = areas
        .scan(0.0, |sum, area| {
            *sum += if area.is_finite() { area } else { 0.0 };
            Some(*sum)
        })
        .collect();
    let total = ends.last().filter(|total| total.is_normal())?;
    let point = |at: usize| {
        let [a, b, c] = triangles[ends.partition_point(|&end| end < (at as f64 + 0.5) / count as f64 * total)];
        let [u, v] = STEPS.map(|step| (0.5 + at as f64 * step).fract());
        a.lerp(b.lerp(c, v), u.sqrt()).to_array()
    };
    Some((0..count).map(point).collect::<Vec<_>>().into())
}

/// The shapes in an NPZ archive. `None` if it holds no stack of them.
fn stack(bytes: &[u8], file: &str, count: usize, takes_first: bool) -> Result<Option<Vec<Shape>>> {
    let mut archive = Archive::new(bytes)?;
    let found = archive.numbers(&[&POSITION_KEYS[..], &["data", "x", "X"]].concat())?;
    let Some((shape, values)) = found.filter(|(shape, _)| shape.len() == 3) else { return Ok(None) };
    let [clouds @ (1..), length @ (1..), width @ 3..=64] = shape[..] else {
        return Err(malformed!(Place::Header, "the points have shape {shape:?}; expected [shapes, points, 3]"));
    };
    let mut labels = archive.words(&["labels", "label", "y"])?;
    if let Some(found) = labels.as_ref().map(Vec::len).filter(|&found| found != clouds) {
        return Err(malformed!(Place::Header, "there are {found} labels; expected one for each of {clouds} shapes"));
    }
    if let Some(classes) = archive.words(&["classes", "class_names"])? {
        for label in labels.iter_mut().flatten() {
            let named = label
                .parse()
                .ok()
                .and_then(|at: usize| classes.get(at))
                .or(classes.iter().find(|class| *class == label));
            let unknown =
                || malformed!(Place::Data, "the label {} is not among its {} classes", excerpt(label), classes.len());
            *label = named.ok_or_else(unknown)?.clone();
        }
    }
    let shapes = values.chunks(length * width).enumerate().map(|(at, values)| {
        let finite =
            values.chunks(width).map(|row| [row[0], row[1], row[2]]).filter(|&point| DVec3::from(point).is_finite());
        let points = Array2::from(finite.take(if takes_first { count } else { length }).collect::<Vec<_>>());
        if points.is_empty() {
            return Err(malformed!(Place::Data, "shape {at} has no finite point"));
        }
        Ok(Shape::new(format!("{file}[{at}]"), labels.as_ref().map(|labels| labels[at].clone()), points.view(), count))
    });
    shapes.collect::<Result<_>>().map(Some)
}
