//! Which of a cloud's points take part in a scan. The others have no effect on anything that is measured or predicted.

use geoattn_data::Cloud;
use glam::DVec3;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::places::Places;
use super::scan::position;
use super::source::noise_codes;
use super::strays::{self, Side};

/// The number of points that a spacing is measured at, which gives it to about 1%.
const PROBES: usize = 8192;

/// More rows than this at the origin are beams without a return, even amid other points.
const AT_ORIGIN: usize = 8;

/// The distance from the scan in metres beyond which a stray is seldom a real thing.
const FAR: f64 = 5.0;

/// Why a point does not take part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Absence {
    /// The file says that the point is withheld, or noise.
    Flagged,
    /// The point is a beam without a return, written as (0, 0, 0).
    NoReturn,
    /// The point is noise by its position. `nearest` is the row of the nearest point that takes part, and
    /// `is_far` says whether that is over [`FAR`] away.
    Stray { side: Side, nearest: u32, is_far: bool },
}

/// What a search of a cloud's positions found. It is small, so training keeps one for each scan.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Screening {
    /// The median distance from a point to the nearest other, in metres.
    pub spacing: Option<f64>,
    /// The codes of `classification` that mark noise.
    noise: Vec<i64>,
    is_origin_real: bool,
    /// The strays, by their rows.
    strays: FxHashMap<u32, Absence>,
}

/// A position as the key of a map. It is the same for 0 and −0.
fn key(point: DVec3) -> [u64; 3] {
    (point + 0.0).to_array().map(f64::to_bits)
}

impl Screening {
    /// `place` gives a position of the cloud in metres, with z up. `noise` are the codes that mark noise.
    pub fn new(cloud: &Cloud, place: impl Fn(DVec3) -> DVec3, noise: Vec<i64>) -> Self {
        let mut found = Self { spacing: None, noise, is_origin_real: false, strays: Default::default() };
        let (rows, point) = (found.rows(cloud), |row: u32| place(position(cloud, row as usize)));
        let places = Places::new(rows.iter().map(|&row| point(row)).collect());
        found.spacing = places.spacing(PROBES);
        let at_origin = found.absences(cloud).filter(|absence| *absence == Some(Absence::NoReturn)).count();
        found.is_origin_real = at_origin <= AT_ORIGIN;
        let Some(spacing) = found.spacing else { return found };

        let sides: FxHashMap<_, _> = strays::find(&places, spacing).into_iter().collect();
        let nearest = |point: DVec3| {
            let at = places.nearest(point, DVec3::ONE, |at| !sides.contains_key(&at));
            // A point can be too far for its distance to be a number.
            places.all[at.or_else(|| (0..places.all.len()).find(|at| !sides.contains_key(at))).unwrap_or(0)]
        };
        found.is_origin_real &= nearest(DVec3::ZERO).length() < 10.0 * spacing;
        let by_place: FxHashMap<_, _> =
            sides.iter().map(|(&at, &side)| (key(places.all[at]), (side, key(nearest(places.all[at]))))).collect();
        let mut nearest_rows: FxHashMap<_, _> = by_place.values().map(|&(_, nearest)| (nearest, 0)).collect();
        for &row in &rows {
            nearest_rows.entry(key(point(row))).and_modify(|nearest| *nearest = row);
        }
        let stray = |&row: &u32| {
            let (side, nearest) = by_place.get(&key(point(row)))?;
            let nearest = nearest_rows[nearest];
            Some((row, Absence::Stray { side: *side, nearest, is_far: point(row).distance(point(nearest)) > FAR }))
        };
        found.strays = rows.iter().filter_map(stray).collect();
        found
    }

    /// For each point of the `cloud` that was screened, why it does not take part.
    pub fn absences<'a>(&'a self, cloud: &'a Cloud) -> impl Iterator<Item = Option<Absence>> + 'a {
        let codes = cloud.attributes.get("classification");
        cloud.withheld().into_iter().enumerate().map(move |(row, is_withheld)| {
            if is_withheld || codes.is_some_and(|codes| self.noise.contains(&(codes[(row, 0)] as i64))) {
                Some(Absence::Flagged)
            } else if !self.is_origin_real && position(cloud, row) == DVec3::ZERO {
                Some(Absence::NoReturn)
            } else {
                self.strays.get(&(row as u32)).copied()
            }
        })
    }

    /// The points that take part, in ascending order.
    pub fn rows(&self, cloud: &Cloud) -> Vec<u32> {
        let mut rows = Vec::with_capacity(cloud.positions.nrows());
        rows.extend(self.absences(cloud).zip(0..).filter_map(|(absence, row)| absence.is_none().then_some(row)));
        rows
    }
}

/// The rows of a cloud that are not noise, withheld or beams without a return. `upright` turns a position so that z is up.
pub fn sound_rows(cloud: &Cloud, upright: impl Fn([f64; 3]) -> [f64; 3]) -> Vec<usize> {
    let screening = Screening::new(cloud, |point| upright(point.into()).into(), noise_codes(cloud, None));
    screening.rows(cloud).into_iter().map(|row| row as usize).collect()
}
