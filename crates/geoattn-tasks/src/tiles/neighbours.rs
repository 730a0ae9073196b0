//! Which tiles adjoin a tile, on the ground and not only by their numbers.

use geoattn_data::{Extent, Rectangle, Units};

use super::tile::Tile;

/// The tiles whose bounds come within a margin of one tile's.
#[derive(Default)]
pub(super) struct Neighbours {
    /// Those that may lend it points, in the order in which they are asked.
    pub lenders: Vec<usize>,
    /// Those that state another coordinate system or unit.
    pub strangers: Vec<usize>,
}

/// The metres in a unit of x and y and in one of z, given the user's `unit`. There are none for degrees.
fn metres(extent: &Extent, unit: Option<f64>) -> Option<[f64; 2]> {
    match (extent.units, unit) {
        (Units::Metres(stated), None) => Some(stated),
        (Units::Metres([across, up]), Some(unit)) if across != up => Some([unit, up]),
        (Units::Heights(up), _) => Some([unit.unwrap_or(1.0), up]),
        (Units::Degrees | Units::Geocentric, None) => None,
        _ => Some([unit.unwrap_or(1.0); 2]),
    }
}

/// Whether two clouds each have a frame of their own, as scans and rooms do: both lie near the origin, and mostly on top of
/// each other.
fn have_own_frames(both: [Rectangle; 2]) -> bool {
    let area = |rectangle: Rectangle| rectangle.sides().iter().product::<f64>();
    let is_near_origin =
        |bounds: &Rectangle| bounds.grown(bounds.sides().into_iter().fold(0.0, f64::max)).contains([0.0; 2]);
    let shared = both[0].overlap(both[1]).map_or(0.0, area);
    both.iter().all(is_near_origin) && shared > 0.5 * area(both[0]).min(area(both[1]))
}

impl Neighbours {
    /// The neighbours of the tile `at`, for a `margin` in metres.
    pub fn of(tiles: &[Tile], at: usize, margin: f64, unit: Option<f64>) -> Self {
        let mut found = Self::default();
        let Some((extent, units)) = tiles[at].extent.and_then(|extent| Some((extent, metres(&extent, unit)?))) else {
            return found;
        };
        let reach = extent.bounds.grown(margin / units[0]);
        let others = tiles.iter().enumerate().filter_map(|(place, tile)| Some((place, tile.extent.as_ref()?)));
        for (place, other) in others.filter(|(place, other)| *place != at && reach.overlap(other.bounds).is_some()) {
            // The two feet differ by two millionths, and files mix them up.
            let has_same_units = metres(other, unit)
                .is_some_and(|others| (0..2).all(|axis| (others[axis] / units[axis] - 1.0).abs() < 1e-4));
            let has_same_systems =
                (0..2).all(|system| extent.systems[system].zip(other.systems[system]).is_none_or(|(a, b)| a == b));
            if !(has_same_units && has_same_systems) {
                found.strangers.push(place);
            } else if !have_own_frames([extent.bounds, other.bounds]) {
                found.lenders.push(place);
            }
        }
        // A folder's own tiles are likeliest to be of the same flight.
        found.lenders.sort_by_key(|&place| tiles[place].input.parent() != tiles[at].input.parent());
        found
    }
}

/// For each tile, the least x and y of all those that it is joined to through neighbours. One that is alone has none.
pub(super) fn corners(tiles: &[Tile], margin: f64, unit: Option<f64>) -> Vec<Option<[f64; 2]>> {
    let (mut corners, mut is_reached) = (vec![None; tiles.len()], vec![false; tiles.len()]);
    for first in 0..tiles.len() {
        let (mut block, mut pending) = (Vec::new(), vec![first]);
        while let Some(at) = pending.pop() {
            if !std::mem::replace(&mut is_reached[at], true) {
                block.push(at);
                pending.extend(Neighbours::of(tiles, at, margin, unit).lenders);
            }
        }
        let corner = Rectangle::around(block.iter().filter_map(|&at| Some(tiles[at].extent?.bounds.min))).min;
        block.iter().for_each(|&at| corners[at] = (block.len() > 1).then_some(corner));
    }
    corners
}
