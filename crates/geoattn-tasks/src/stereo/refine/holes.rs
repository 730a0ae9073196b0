//! Which matches are doubtful, and what takes their place.

use glam::DVec2;
use ndarray::Array2;
use rayon::prelude::*;

use super::tile::{Level, Match, likeness};
use crate::stereo::undistorted::centre;

/// The most planes between two pixels of one surface that are neighbours, or that land in one place.
const SAME_SURFACE: f32 = 1.0;

/// The fewest pixels of a surface that is believed.
const LEAST_AREA: usize = 80;

/// The least share of the pixels that must be believed. Exact pairs reach 0.7 to 0.9. Where the poses are rough or the views
/// share little, so much is filled in that the guess is better.
const LEAST_BELIEVED: f64 = 0.6;

/// The samples from the middle of the median's window to its edge, and the pixels between two of them.
const MEDIAN_RADIUS: isize = 3;
const MEDIAN_STRIDE: isize = 2;

/// The difference of colour at which a sample counts half in the median, in levels.
const MEDIAN_LIKENESS: f32 = 0.1;

type Pixel = (usize, usize);

/// The plane of each match that lands in the second image, unless a cheaper one of another surface lands there too.
fn unique(level: &Level, matches: &Array2<Match>) -> Array2<Option<f32>> {
    let landing = |pixel: Pixel| level.landing(pixel, matches[pixel].plane).map(|at| (at.y as usize, at.x as usize));
    let mut owners = Array2::from_elem(level.images[1].dim(), Match { plane: 0.0, cost: i16::MAX });
    for (pixel, &found) in matches.indexed_iter() {
        if let Some(at) = landing(pixel).filter(|&at| found.cost < owners[at].cost) {
            owners[at] = found;
        }
    }
    Array2::from_shape_fn(matches.dim(), |pixel| {
        Some(matches[pixel].plane)
            .filter(|plane| landing(pixel).is_some_and(|at| (owners[at].plane - plane).abs() <= SAME_SURFACE))
    })
}

/// Makes a hole of each surface with under [`LEAST_AREA`] pixels.
fn remove_specks(planes: &mut Array2<Option<f32>>) {
    let (mut is_seen, mut surface) = (planes.mapv(|plane| plane.is_none()), Vec::new());
    for start in ndarray::indices(planes.dim()) {
        if std::mem::replace(&mut is_seen[start], true) {
            continue;
        }
        surface.clear();
        surface.push(start);
        let mut done = 0;
        while let Some(&pixel @ (row, column)) = surface.get(done) {
            done += 1;
            for next in
                [(row.wrapping_sub(1), column), (row + 1, column), (row, column.wrapping_sub(1)), (row, column + 1)]
            {
                let both = planes.get(next).and_then(|plane| plane.zip(planes[pixel]));
                if both.is_some_and(|(a, b)| (a - b).abs() <= SAME_SURFACE)
                    && !std::mem::replace(&mut is_seen[next], true)
                {
                    surface.push(next);
                }
            }
        }
        if surface.len() < LEAST_AREA {
            surface.iter().for_each(|&pixel| planes[pixel] = None);
        }
    }
}

/// The plane for a hole. Most holes are hidden from the second view by what lies to one side of them on their epipolar line,
/// and so belong to the further of the two sides.
fn filling(level: &Level, planes: &Array2<Option<f32>>, pixel: Pixel) -> f32 {
    let along = level.sweep.direction(centre(pixel));
    let nearest = |along: DVec2| {
        // The steps grow, so that a wide hole takes no longer than a narrow one.
        let distances = std::iter::successors(Some(1.0), |distance| Some(f64::max(distance + 1.0, 1.05 * distance)));
        let places = distances
            .take_while(|&distance| distance <= level.last.into())
            .map(|distance| centre(pixel) + distance * along);
        let pixels = places.take_while(|at| at.min_element() >= 0.0).map(|at| (at.y as usize, at.x as usize));
        pixels.map_while(|pixel| planes.get(pixel)).find_map(|&plane| plane)
    };
    [along, -along].into_iter().filter_map(nearest).reduce(f32::min).unwrap_or(level.guess[pixel])
}

/// The median of the planes around a pixel, in which those of a like colour count for most.
fn median(level: &Level, planes: &Array2<f32>, pixel @ (row, column): Pixel, samples: &mut Vec<[f32; 2]>) -> f32 {
    let offsets = (-MEDIAN_RADIUS..=MEDIAN_RADIUS).map(|at| at * MEDIAN_STRIDE);
    let around = offsets.clone().flat_map(|down| {
        offsets.clone().map(move |across| (row.wrapping_add_signed(down), column.wrapping_add_signed(across)))
    });
    let weight = |other: Pixel| likeness(level.images[0][other], level.images[0][pixel], MEDIAN_LIKENESS);
    samples.clear();
    samples.extend(around.filter_map(|other| Some([*planes.get(other)?, weight(other)])));
    samples.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
    let mut rest = samples.iter().map(|[_, weight]| weight).sum::<f32>() / 2.0;
    let middle = samples.iter().find(|[_, weight]| {
        rest -= weight;
        rest <= 0.0
    });
    middle.map_or(planes[pixel], |&[plane, _]| plane)
}

/// A plane for every pixel, from the matches that can be believed. `None` if too few can.
pub(super) fn mended(level: &Level, matches: &Array2<Match>) -> Option<Array2<f32>> {
    let (mut planes, (rows, columns)) = (unique(level, matches), matches.dim());
    remove_specks(&mut planes);
    if (planes.iter().flatten().count() as f64) < LEAST_BELIEVED * planes.len() as f64 {
        return None;
    }
    let pixels = (0..rows * columns).into_par_iter().map(|at| (at / columns, at % columns));
    let image = |planes| Array2::from_shape_vec((rows, columns), planes).expect("a plane for each pixel");
    let filled =
        image(pixels.clone().map(|pixel| planes[pixel].unwrap_or_else(|| filling(level, &planes, pixel))).collect());
    Some(image(pixels.map_init(Vec::new, |samples, pixel| median(level, &filled, pixel, samples)).collect()))
}
