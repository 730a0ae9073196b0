//! What one training scan says, and which of its points are held out.

use std::collections::BTreeMap;

use geoattn_data::{Cloud, Format};
use glam::{DVec3, Vec3Swizzles};
use rustc_hash::FxHashMap;

use super::airborne::Density;
use super::attributes::{DEFAULT_ATTRIBUTES, Moments};
use super::meanings::Meanings;
use super::places::Places;
use super::scan::{from_corner, positions};
use super::screening::{Absence, Screening};
use super::source::{column_named, has_las_codes, noise_codes, required_codes};
use super::units;
use crate::classes::Census;
use crate::config::Config;
use crate::error::Result;
use crate::random::hash;
use crate::split::is_held_out;

/// The most scans that lengths are measured on, and that are validated on.
pub(super) const MOST_SAMPLED_SCANS: usize = 32;

/// The number of points in a crop of the default size.
pub(super) const CROP_POINTS: usize = 5_000;

/// The most points that a spacing is measured at. With fewer, the voxel would depend on which they are.
const PROBES: usize = 1 << 18;

/// The side of the squares whose lowest points show which class is the ground, in metres.
const LOWEST_SQUARE: f64 = 5.0;

/// The number of scans from which whole ones are held out. Of fewer, each gives a strip.
const MANY_SCANS: usize = 10;

/// The part of a scan that is held out for validation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeldOut {
    Nothing,
    /// This share of its points, across its longer side, at the far end.
    Strip(f64),
    All,
}

impl HeldOut {
    /// What is held out of scan `at` among `count`.
    pub fn of(at: usize, count: usize, share: f64) -> Self {
        match count {
            ..MANY_SCANS if share > 0.0 => Self::Strip(share),
            _ if is_held_out(at, share) => Self::All,
            _ => Self::Nothing,
        }
    }

    /// Whether each of a scan's `points`, which start at the origin, is held out.
    pub fn points(self, points: &[DVec3]) -> Vec<bool> {
        let Self::Strip(share) = self else { return vec![self == Self::All; points.len()] };
        let far = points.iter().fold(DVec3::ZERO, |far, point| far.max(*point));
        let axis = usize::from(far.y > far.x);
        let mut along: Vec<_> = points.iter().map(|point| point[axis]).collect();
        let edge =
            *along.select_nth_unstable_by(((1.0 - share) * (points.len() - 1) as f64) as usize, f64::total_cmp).1;
        points.iter().map(|point| point[axis] > edge).collect()
    }
}

/// The lengths that a scan suggests, in metres.
#[derive(Clone, Copy)]
pub(super) struct Lengths {
    pub spacing: f64,
    pub crop: f64,
}

/// What one scan says. Only the digest and `strays` depend on the points that take no part.
pub(super) struct Summary {
    pub format: Format,
    pub has_las_codes: bool,
    /// The metres in a unit of x and y.
    pub unit: f64,
    pub is_unit_assumed: bool,
    pub screening: Screening,
    pub points: usize,
    /// The labels of the points that are for training, of those that are held out, and of the strays.
    pub trained: Census,
    pub held: Census,
    pub strays: Census,
    /// The labels of the lowest points, one for each square of [`LOWEST_SQUARE`].
    pub lowest: Census,
    pub density: Density,
    pub moments: BTreeMap<String, Moments>,
    pub lengths: Option<Lengths>,
    pub digest: u64,
}

impl Summary {
    /// Summarises a cloud with a strip held out, until [`Self::hold_out`] says otherwise. `None` if no point takes
    /// part.
    pub fn new(cloud: &Cloud, name: &str, config: &Config, has_lengths: bool) -> Result<Option<Self>> {
        let (settings, metres) = (&config.settings, units::metres(cloud, name, config, &config.reading)?);
        let screening = Screening::new(cloud, |point| point * metres, noise_codes(cloud, Some(config)));
        let rows = screening.rows(cloud);
        if rows.is_empty() {
            return Ok(None);
        }
        let (codes, points) = (required_codes(cloud, name, config)?, positions(cloud, name, &rows, metres)?);
        let (mut trained, mut held, mut strays) = (Census::new(), Census::new(), Census::new());
        for (&row, is_held) in rows.iter().zip(HeldOut::Strip(settings.validation).points(&points)) {
            *if is_held { &mut held } else { &mut trained }.entry(codes[row as usize]).or_default() += 1;
        }
        for (absence, &code) in screening.absences(cloud).zip(&codes) {
            if let Some(Absence::Stray { .. }) = absence {
                *strays.entry(code).or_default() += 1;
            }
        }
        let (mut squares, mut lowest) = (FxHashMap::default(), Census::new());
        for (point, &row) in points.iter().zip(&rows) {
            let least = squares.entry((point.xy() / LOWEST_SQUARE).as_i64vec2()).or_insert((f64::MAX, 0));
            *least = if point.z < least.0 { (point.z, codes[row as usize]) } else { *least };
        }
        squares.into_values().for_each(|(_, code)| *lowest.entry(code).or_default() += 1);
        let (meanings, density) = (Meanings::of(name, settings), Density::of(points.iter().map(|point| point.xy())));
        let [trained, held, strays, lowest] = [trained, held, strays, lowest].map(|census| meanings.shared(&census));
        let moments = |name: &str| {
            let values = column_named(cloud, name, config)?;
            Some((name.to_owned(), Moments::of(name, values.view(), &rows).levelled(name)))
        };
        let lengths = || {
            let places = Places::new(points);
            Some(Lengths { spacing: places.spacing(PROBES)?, crop: places.side_holding(CROP_POINTS) })
        };
        let words =
            |(point, code): (DVec3, i64)| [point.x.to_bits(), point.y.to_bits(), point.z.to_bits(), code as u64];
        Ok(Some(Self {
            format: cloud.format,
            has_las_codes: has_las_codes(cloud, config),
            unit: metres.x,
            is_unit_assumed: units::is_assumed(cloud, &config.reading),
            screening,
            points: rows.len(),
            trained,
            held,
            strays,
            lowest,
            density,
            moments: attribute_names(config).into_iter().filter_map(moments).collect(),
            lengths: has_lengths.then(lengths).flatten(),
            digest: hash(from_corner(cloud, 0..codes.len() as u32, metres).zip(codes).flat_map(words)),
        }))
    }

    /// Counts the labels for the `part` that is really held out.
    pub fn hold_out(&mut self, part: HeldOut) {
        match part {
            HeldOut::Nothing => self.trained = joined([&self.trained, &std::mem::take(&mut self.held)]),
            HeldOut::All => self.held = joined([&self.held, &std::mem::take(&mut self.trained)]),
            HeldOut::Strip(_) => {}
        }
    }
}

/// The attributes that a run may take as features.
pub(super) fn attribute_names(config: &Config) -> Vec<&str> {
    config
        .settings
        .attributes
        .as_ref()
        .map_or(DEFAULT_ATTRIBUTES.to_vec(), |names| names.iter().map(String::as_str).collect())
}

/// The sum of several counts.
pub(super) fn joined<'a>(all: impl IntoIterator<Item = &'a Census>) -> Census {
    let mut sum = Census::new();
    all.into_iter().flatten().for_each(|(&code, count)| *sum.entry(code).or_default() += count);
    sum
}
