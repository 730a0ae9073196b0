//! Depth anchors for a scene that the caller has not measured.

use glam::{DVec2, DVec3};
use ndarray::ArrayView2;

use crate::error::{Error, Result, check_entries};
use crate::{Camera, Cameras, Lens, View};

// The most views and points that are sampled, and the rays along each side of a view. Samples this large settle the
// quantiles to a few percent, and keep a rig of thousands of views quick.
const VIEWS: usize = 32;
const POINTS: usize = 4096;
const RAYS: usize = 5;

/// The depths that are searched, in steps of an eighth of an octave around the size of the rig.
const STEPS: std::ops::Range<i32> = -40..80;

pub(super) fn depths(cameras: &Cameras, points: Option<ArrayView2<f64>>, count: usize) -> Result<Vec<f64>> {
    let points = points.filter(|points| points.nrows() > 0);
    if let Some(points) = points {
        if points.ncols() != 3 {
            return Err(Error::dimensions("points", points.shape(), "[N, 3]"));
        }
        check_entries("points", points.into_dyn(), "finite coordinates", |_| true)?;
    }
    let one_rig = |views: &[View]| {
        let cameras: Vec<_> = views.iter().step_by(views.len().div_ceil(VIEWS).max(1)).map(View::camera).collect();
        points.map_or_else(|| parallax(&cameras), |points| seen_depths(&cameras, points))
    };
    let mut weighted: Vec<_> = cameras.views().take(VIEWS).flat_map(one_rig).filter(|sample| sample.1 > 0.0).collect();
    if weighted.is_empty() {
        return Err(match points {
            Some(_) => Error::value("points", "outside every view", "points in the cameras' world frame"),
            None => {
                Error::value("cameras", "a rig without parallax", "views that overlap from different places, or points")
            }
        });
    }
    weighted.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut total = 0.0;
    for (_, weight) in &mut weighted {
        total += *weight;
        *weight = total;
    }
    let quantile = |share: f64| weighted[weighted.partition_point(|sample| sample.1 < share * total)].0;
    Ok((0..count).map(|anchor| quantile((anchor as f64 + 0.5) / count as f64)).collect())
}

fn seen_depths(cameras: &[&Camera], points: ArrayView2<f64>) -> Vec<(f64, f64)> {
    let sample = (0..points.nrows()).step_by(points.nrows().div_ceil(POINTS));
    let sightings = |row: usize| {
        let point = [0, 1, 2].map(|axis| points[(row, axis)]);
        cameras.iter().filter(move |camera| camera.sees(point)).map(move |camera| (camera.depth(point), 1.0))
    };
    sample.flat_map(sightings).collect()
}

/// Weighs each step in depth by how far it moves a lifted pixel inside the other views, and again by how many of them
/// see it. That favours the volume that the rig was aimed at over the space just in front of single cameras.
fn parallax(cameras: &[&Camera]) -> Vec<(f64, f64)> {
    let centres: Vec<_> = cameras.iter().map(|camera| DVec3::from(camera.centre())).collect();
    let size = centres.iter().flat_map(|a| centres.iter().map(|b| a.distance(*b))).fold(0.0, f64::max);
    // Centres that differ by rounding alone are one centre.
    if centres.iter().all(|centre| size <= 1e-12 * centre.length()) {
        return Vec::new();
    }
    let sides = |camera: &Camera| DVec2::from(camera.size().map(|side| side as f64));
    let depth = |step: f64| size * (step / 8.0).exp2();
    let mut weights: Vec<_> = STEPS.map(|step| (depth(f64::from(step) + 0.5), 0.0)).collect();
    for (source, camera) in cameras.iter().enumerate() {
        for ray in 0..RAYS * RAYS {
            let pixel = (DVec2::new((ray % RAYS) as f64, (ray / RAYS) as f64) + 0.5) / RAYS as f64 * sides(camera);
            let Ok(ahead) = camera.lift(pixel.into(), size) else { continue };
            for (step, (_, weight)) in STEPS.zip(&mut weights) {
                let ends =
                    [step, step + 1].map(|step| centres[source].lerp(ahead.into(), depth(step.into()) / size).into());
                let motion = |other: &&Camera| {
                    let [a, b] = ends.map(|end| other.project(end).filter(|_| other.sees(end)).map(DVec2::from));
                    let mut shift = (a? - b?) / sides(other);
                    if other.lens() == Lens::Panorama {
                        shift.x -= shift.x.round();
                    }
                    Some(shift.length())
                };
                let others = cameras[..source].iter().chain(&cameras[source + 1..]).filter_map(motion);
                let (sum, count) = others.fold((0.0, 0.0), |(sum, count), motion| (sum + motion, count + 1.0));
                *weight += sum * count;
            }
        }
    }
    weights
}
