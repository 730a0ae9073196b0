//! From the network's coarse depths to those of every pixel, by semi-global matching (Hirschmüller, 2008). Nothing is learned.
//!
//! The pair is matched at sizes that double up to its own, at depths whose matches lie a pixel apart, the *planes*.
//!
//! 1. Each pixel gets a cost at each plane: how unlike the two images are there, and how far that is from the coarser guess.
//! 2. The costs are summed along eight paths, with penalties for a change of plane, and the cheapest plane wins.
//! 3. Doubtful matches become holes. Those are filled, and a median that follows the image's edges smooths the result.
//!
//! The first size searches every plane, so it can overrule the network. Later ones search around the last result.
//! The constants were chosen on procedural pairs and on six of Middlebury's from 2005 and 2006.

mod costs;
mod holes;
mod paths;
mod tile;

use geoattn_data::Pair;
use glam::Vec3A;
use ndarray::{Array2, Array3, Axis};
use rayon::prelude::*;

use super::shares::Shares;
use super::stereogram::{Stereogram, WINDOW, scaled_views};
use super::undistorted::centre;
use crate::error::Result;
use crate::settings::Reading;
use tile::{Level, Match, Tile};

/// The most planes, which bounds a tile's memory. A longer sweep gets planes that are over a pixel apart.
const MOST_PLANES: f64 = 1024.0;

/// The planes that a later size searches beyond the least and the greatest of a tile's guesses.
const BAND: f32 = 4.0;

/// Refines the network's `shares` up to the pair's own size, and says whether it got there. It stops at a size at which too few
/// pixels match.
pub(super) fn refine(shares: &mut Shares, pair: &Pair, reading: &Reading) -> Result<bool> {
    let own = pair.frames[0].intrinsics(pair.frames[0].size.unwrap_or(WINDOW));
    // The first size is about once to twice the network's.
    let halvings = (own[(0, 0)] / shares.k.x_axis.x).log2().max(0.0) as i32;
    for left in (0..=halvings).rev() {
        let views = scaled_views(pair, 0.5_f64.powi(left), 1)?;
        let (Stereogram { images, sweep, .. }, k) =
            (Stereogram::seen_by(&views, pair, None, reading)?, views[0].pinhole.k);
        let (size @ [width, height], inverse) = (views[0].pinhole.size, k.inverse());
        let last = sweep.length(size).clamp(2.0, MOST_PLANES) as f32;
        let guess = Array2::from_shape_fn((height, width), |pixel| {
            last * shares.along(inverse * centre(pixel).extend(1.0)).clamp(0.0, 1.0)
        });
        let level = Level { images: images.map(colours), sweep, last, guess };
        let Some(planes) = matched(&level, (left < halvings).then_some(BAND)) else { return Ok(false) };
        *shares = Shares { values: planes.mapv(|plane| (plane / last).clamp(0.0, 1.0)), k };
    }
    Ok(true)
}

/// The plane of each pixel, among those within this `band` of the guesses, or else among all. `None` if too few match.
fn matched(level: &Level, band: Option<f32>) -> Option<Array2<f32>> {
    let (tiles, mut matches) = (Tile::all(level, band), Array2::from_elem(level.guess.dim(), Match::default()));
    let found: Vec<_> = tiles.par_iter().map(|tile| paths::cheapest(level, tile, &costs::of(level, tile))).collect();
    tiles.iter().zip(found).for_each(|(tile, found)| tile.paste(&found, &mut matches));
    holes::mended(level, &matches)
}

fn colours(image: Array3<f32>) -> Array2<Vec3A> {
    image.map_axis(Axis(2), |pixel| Vec3A::new(pixel[0], pixel[1], pixel[2]))
}
