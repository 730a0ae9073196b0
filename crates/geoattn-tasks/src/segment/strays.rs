//! Finds noise by position alone: small clumps under, over or far from all the rest of a scan.
//!
//! Places within a few spacings of one another are linked. The large groups are the scan's *body*, and the small ones are
//! *clumps*. Most clumps are real, such as twigs and far returns, so one is a stray only if it is
//!
//! - lower than all the body near it, and unlike the ground that is seen through a canopy or in a yard;
//! - well above all the body near it, and unlike a wire or a lamp; or
//! - further from everything than the body is wide.
//!
//! No grid is used, so the result does not depend on where the cloud is, or on the order of its rows.

use std::f64::consts::TAU;

use geoattn::statistics::quantiles;
use glam::{DVec2, DVec3, Vec3Swizzles};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::places::{Bounds, Places};

/// The most places in a clump, and the least number of a cloud's places for each of those.
const MOST_IN_CLUMP: usize = 256;
const CLOUD_PER_CLUMP: usize = 20;

/// The longest link, in spacings, which is also how far under the body a stray must be. Less would take ground in
/// ditches.
const LINK_LENGTH: f64 = 4.0;

/// How far over the body a stray must be, in spacings. High points do little harm, and many are real.
const HIGH_GAP: f64 = 25.0;

/// How far under a steep slope a stray must be, in spacings.
const DEEP_GAP: f64 = 15.0;

/// How far to each side the body is compared with a clump, in spacings. More would hide noise under a slope.
const NEAR_REACH: f64 = 30.0;

/// How far to each side other ground, or other things as tall, are looked for, in spacings.
const WIDE_REACH: f64 = 150.0;

/// The spacing in metres that a denser scan counts as having, up to four times its true one. The spacing of a scan from
/// the ground is that near the sensor, and says little of the rest.
const LEAST_SPACING: f64 = 0.1;

/// The steepest rise of a sheet of sparse ground.
const GROUND_SLOPE: f64 = 0.3;

const IN_PLAN: DVec3 = DVec3::new(1.0, 1.0, 0.0);

/// Where a stray lies, against the rest of its scan.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Side {
    Below,
    Above,
    Beside,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Loose,
    Body,
}

struct Clump {
    members: Vec<usize>,
    bounds: Bounds,
}

impl Clump {
    fn centre(&self) -> DVec3 {
        self.bounds.low.midpoint(self.bounds.high)
    }
}

/// Groups the `Unseen` places by links of up to `link`. A group that has over `most` places or meets the body joins it.
fn clumps(places: &Places, marks: &mut [Mark], link: f64, most: usize) -> Vec<Clump> {
    let (all, mut found, mut members) = (&places.all, Vec::new(), Vec::new());
    let is_linked = |a: usize, b: usize| all[a].distance_squared(all[b]) <= link * link;
    for seed in 0..all.len() {
        if marks[seed] != Mark::Unseen {
            continue;
        }
        // Places that are close in the tree's order are mostly close in space, which spares nearly every search.
        let mut is_body =
            (seed.saturating_sub(16)..seed).rev().any(|at| marks[at] == Mark::Body && is_linked(seed, at));
        marks[seed] = Mark::Loose;
        members.push(seed);
        let mut next = 0;
        while !is_body && let Some(&member) = members.get(next) {
            next += 1;
            is_body = places.any(Bounds::around(all[member], DVec3::splat(link)), |at| {
                if marks[at] == Mark::Unseen && is_linked(member, at) {
                    marks[at] = Mark::Loose;
                    members.push(at);
                }
                members.len() > most || (marks[at] == Mark::Body && is_linked(member, at))
            });
        }
        if is_body {
            members.drain(..).for_each(|at| marks[at] = Mark::Body);
        } else {
            let bounds = Bounds::of(members.iter().map(|&at| all[at]));
            found.push(Clump { members: std::mem::take(&mut members), bounds });
        }
    }
    found
}

/// A scan's places, parted into its body and its clumps.
struct Parts<'a> {
    places: &'a Places,
    spacing: f64,
    /// The most places in a clump.
    most: usize,
    marks: Vec<Mark>,
    clumps: Vec<Clump>,
}

impl<'a> Parts<'a> {
    fn new(places: &'a Places, mut spacing: f64) -> Self {
        let most = MOST_IN_CLUMP.min(places.all.len() / CLOUD_PER_CLUMP);
        loop {
            let mut marks = vec![Mark::Unseen; places.all.len()];
            let clumps = clumps(places, &mut marks, LINK_LENGTH * spacing, most);
            if 2 * clumps.iter().map(|clump| clump.members.len()).sum::<usize>() < marks.len() {
                return Self { places, spacing, most, marks, clumps };
            }
            // Points that come in tight pairs have a spacing that links nothing else.
            spacing *= 2.0;
        }
    }

    fn is_body(&self, at: usize) -> bool {
        self.marks[at] == Mark::Body
    }

    /// The distance in plan from a clump's centre to the body.
    fn offset(&self, clump: &Clump) -> f64 {
        let nearest = self.places.nearest(clump.centre(), IN_PLAN, |at| self.is_body(at));
        nearest.map_or(0.0, |at| self.places.all[at].xy().distance(clump.centre().xy()))
    }

    /// Whether any of the body is within `reach` of a clump in plan, and within these `heights`.
    fn has_body(&self, clump: &Clump, reach: f64, heights: std::ops::Range<f64>) -> bool {
        let (low, high) = (clump.bounds.low.xy() - reach, clump.bounds.high.xy() + reach);
        self.places
            .any(Bounds { low: low.extend(heights.start), high: high.extend(heights.end) }, |at| self.is_body(at))
    }

    /// Whether a clump is under or over all the body near it. Away from the body, it must be so by as much as it is away.
    fn side(&self, clump: &Clump) -> Option<Side> {
        let (spacing, bottom, top) = (self.spacing, clump.bounds.low.z, clump.bounds.high.z);
        let side = |offset: f64| {
            let reach = (NEAR_REACH * spacing).max(3.0 * offset);
            if !self.has_body(clump, reach, f64::MIN..top + offset.max(LINK_LENGTH * spacing)) {
                return Some(Side::Below);
            }
            (!self.has_body(clump, reach, bottom - offset.max(HIGH_GAP * spacing)..f64::MAX)).then_some(Side::Above)
        };
        side(0.0).and_then(|_| side(self.offset(clump)))
    }

    /// Whether all of a clump lies under a thin, level surface, which no beam gets through.
    fn is_covered(&self, clump: &Clump) -> bool {
        let reach = DVec3::new(6.0 * self.spacing, 6.0 * self.spacing, f64::INFINITY);
        clump.members.iter().step_by(clump.members.len().div_ceil(8)).all(|&member| {
            let over = self.places.within(Bounds::around(self.places.all[member], reach));
            let heights =
                Vec::from_iter(over.into_iter().filter(|&at| self.is_body(at)).map(|at| self.places.all[at].z));
            let [lowest, middle] = quantiles(heights.iter().copied(), [0.0, 0.5]);
            heights.len() >= 10 && middle - lowest < 2.0 * self.spacing
        })
    }

    /// Whether `offset` could lead from one point of sparse ground to another.
    fn is_level(&self, offset: DVec3) -> bool {
        offset.z.abs() < LINK_LENGTH * self.spacing + GROUND_SLOPE * offset.xy().length()
    }

    /// The offsets from a clump to those of `others` that are around it in plan. A loose clump of noise is many small ones,
    /// so the closest prove nothing and are left out.
    fn around(&self, clump: &Clump, others: &Places) -> Vec<DVec3> {
        let (centre, reach) = (clump.centre(), NEAR_REACH * self.spacing);
        let near = others.within(Bounds::around(centre, DVec3::new(2.0 * reach, 2.0 * reach, f64::INFINITY)));
        near.into_iter().map(|at| others.all[at] - centre).filter(|offset| offset.xy().length() > reach).collect()
    }

    /// Whether most of the `low` clumps around this one are level with it, on many sides.
    fn is_amid_sheet(&self, clump: &Clump, low: &Places) -> bool {
        let around = self.around(clump, low);
        let level = around.iter().filter(|&&offset| self.is_level(offset));
        let squares = level.clone().map(|offset| (offset.xy() / (NEAR_REACH * self.spacing)).floor().as_i64vec2());
        3 * level.count() >= 2 * around.len() && FxHashSet::from_iter(squares).len() >= 5 && !self.is_covered(clump)
    }

    /// Whether a clump under the body is ground all the same: under a canopy, in a yard or in a ditch. `low` has the centres
    /// of all such clumps, and `sheets` of those amid a sheet.
    fn is_ground(&self, clump: &Clump, low: &Places, sheets: &Places) -> bool {
        let (spacing, centre, size) = (self.spacing, clump.centre(), clump.bounds.size());
        // Within `reach` spacings of the clump, and under `gap` spacings higher.
        let has_ground =
            |reach: f64, gap: f64| self.has_body(clump, reach * spacing, f64::MIN..clump.bounds.high.z + gap * spacing);
        let is_patch = clump.members.len() >= 8 && size.xy().length() > (2.0 * size.z).max(2.0 * LINK_LENGTH * spacing);
        if is_patch && has_ground(WIDE_REACH, HIGH_GAP) {
            return size.xy().length() > HIGH_GAP * spacing || !self.is_covered(clump);
        }
        let is_in_sheet = sheets.any(Bounds::around(centre, DVec3::splat(WIDE_REACH * spacing)), |at| {
            self.is_level(sheets.all[at] - centre) && (sheets.all[at] - centre).z.abs() < HIGH_GAP * spacing
        });
        let has_company = || self.around(clump, low).into_iter().any(|offset| self.is_level(offset));
        (is_in_sheet || (has_ground(WIDE_REACH, LINK_LENGTH) && (has_ground(NEAR_REACH, HIGH_GAP) || has_company())))
            && !self.is_covered(clump)
    }

    /// Whether a clump is deep inside a hill, where the ground further down is as low as it is.
    fn is_under_slope(&self, clump: &Clump) -> bool {
        let (spacing, top) = (self.spacing, clump.centre().with_z(clump.bounds.high.z));
        if self.has_body(clump, DEEP_GAP * spacing / 2.0, f64::MIN..top.z + HIGH_GAP * spacing) {
            return false;
        }
        let column = Bounds::around(top, DVec3::new(NEAR_REACH * spacing, NEAR_REACH * spacing, f64::INFINITY));
        let is_apart = |&at: &usize| self.is_body(at) || self.places.all[at].distance(top) > DEEP_GAP * spacing;
        let offsets =
            Vec::from_iter(self.places.within(column).into_iter().filter(is_apart).map(|at| self.places.all[at] - top));
        let is_under =
            |slope: DVec2| offsets.iter().all(|offset| offset.z > DEEP_GAP * spacing + slope.dot(offset.xy()));
        let directions = (0..12).map(|turn| DVec2::from_angle(f64::from(turn) * TAU / 12.0));
        // At a scan's edge, a plane could be tilted to clear any ground.
        let is_surrounded =
            directions.clone().all(|out| offsets.iter().any(|offset| out.dot(offset.xy()) > DEEP_GAP * spacing));
        is_surrounded && directions.flat_map(|up| [0.4 * up, 0.8 * up, 1.2 * up]).any(is_under)
    }

    /// Whether a group over the body is a real thing all the same: a wire, a lamp, or a bough from beyond the tile's edge.
    /// `high` has the centres of all such groups.
    fn is_aloft(&self, group: &Clump, high: &Places) -> bool {
        let (spacing, centre, length) = (self.spacing, group.centre(), group.bounds.size().xy().length());
        let has_body =
            |reach: f64, gap: f64| self.has_body(group, reach * spacing, group.bounds.low.z - gap * spacing..f64::MAX);
        let near = high.within(Bounds::around(centre, DVec3::splat(4.0 * HIGH_GAP * spacing)));
        let offsets = || near.iter().map(|&at| high.all[at] - centre).filter(|offset| *offset != DVec3::ZERO);
        let is_in_line = |a: DVec3, b: DVec3| {
            a != b && 2.0 * (a - b).z.abs() < (a - b).length() && a.reject_from(a - b).length() < spacing
        };
        length > 4.0 * HIGH_GAP * spacing
            || (group.members.len() > 3
                && has_body(NEAR_REACH, 3.0 * HIGH_GAP)
                && (length > HIGH_GAP * spacing || has_body(WIDE_REACH, HIGH_GAP)))
            || offsets().any(|a| offsets().any(|b| is_in_line(a, b)))
    }

    /// The groups that some `loose` clumps form by longer links, but for those that are large or meet any other place.
    fn regrouped<'c>(&self, loose: impl IntoIterator<Item = &'c Clump>, link: f64) -> Vec<Clump> {
        let mut marks = vec![Mark::Body; self.marks.len()];
        loose.into_iter().flat_map(|clump| &clump.members).for_each(|&at| marks[at] = Mark::Unseen);
        clumps(self.places, &mut marks, link, self.most)
    }
}

/// The number of each place that is a stray, in a cloud with this `spacing`.
pub(super) fn find(places: &Places, spacing: f64) -> Vec<(usize, Side)> {
    let parts = Parts::new(places, spacing.max(LEAST_SPACING.min(4.0 * spacing)));
    let sides: Vec<_> = parts.clumps.par_iter().map(|clump| parts.side(clump)).collect();
    let on = |wanted| parts.clumps.iter().zip(&sides).filter(move |(_, side)| **side == wanted).map(|(clump, _)| clump);
    let under = Vec::from_iter(on(Some(Side::Below)));
    let centres = Places::new(under.iter().map(|clump| clump.centre()).collect());
    let sheets = under.par_iter().filter(|clump| parts.is_amid_sheet(clump, &centres));
    let sheets = Places::new(sheets.map(|clump| clump.centre()).collect());
    let is_low = |&(clump, side): &(&Clump, &Option<Side>)| match side {
        Some(Side::Below) if !parts.is_ground(clump, &centres, &sheets) => true,
        _ => parts.is_under_slope(clump),
    };
    let low = parts.clumps.par_iter().zip(&sides).filter(is_low).map(|(clump, _)| clump).collect();

    let link = HIGH_GAP * parts.spacing;
    let mut high = parts.regrouped(on(Some(Side::Above)), link);
    let centres = Places::new(high.iter().map(Clump::centre).collect());
    high.retain(|group| !parts.is_aloft(group, &centres));

    let body = Bounds::of((0..places.all.len()).filter(|&at| parts.is_body(at)).map(|at| places.all[at]));
    let far = parts.regrouped(on(None), link.max(body.size().max_element()));

    let all = [(low, Side::Below), (high.iter().collect(), Side::Above), (far.iter().collect(), Side::Beside)];
    let members = |(clumps, side): (Vec<&Clump>, Side)| {
        Vec::from_iter(clumps.into_iter().flat_map(|clump| &clump.members).map(|&at| (at, side)))
    };
    all.into_iter().flat_map(members).collect()
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::random::random;

    /// `count` points at random in a box from `corner`.
    fn cloud(count: usize, corner: [f64; 3], size: [f64; 3]) -> Vec<DVec3> {
        let mut random = random(0, count as u64 + corner[2].to_bits() / 2);
        (0..count).map(|_| DVec3::from(corner) + DVec3::from(size) * DVec3::from(random.random::<[f64; 3]>())).collect()
    }

    fn ground() -> Vec<DVec3> {
        cloud(20_000, [0.0; 3], [40.0, 40.0, 0.05])
    }

    #[track_caller]
    fn assert_strays(real: &[DVec3], noise: &[DVec3]) {
        let places = Places::new([real, noise].concat());
        let found = Vec::from_iter(find(&places, places.spacing(1000).unwrap()).iter().map(|&(at, _)| places.all[at]));
        let taken = found.iter().filter(|place| !noise.contains(place)).count();
        assert_eq!((taken, noise.len() + taken - found.len()), (0, 0), "real points taken, and noise missed");
    }

    #[test]
    fn noise_is_found_alone_in_clumps_in_layers_and_far_off() {
        let slope = Vec::from_iter(ground().iter().map(|point| point.with_z(point.z + 0.2 * point.x)));
        let forest = [ground(), cloud(20_000, [0.0, 0.0, 4.0], [40.0, 40.0, 8.0])].concat();
        for real in [ground(), slope, forest] {
            assert_strays(&real, &cloud(400, [0.0, 0.0, -40.0], [40.0, 40.0, 35.0]));
            assert_strays(&real, &cloud(100, [9.0, 9.0, -6.0], [0.5; 3]));
            assert_strays(&real, &cloud(30, [9.0, 9.0, -20.0], [4.0, 4.0, 1.0]));
            assert_strays(
                &real,
                &[cloud(20, [0.0, 0.0, 30.0], [40.0, 40.0, 900.0]), cloud(50, [5.0, 5.0, 60.0], [2.0; 3])].concat(),
            );
            assert_strays(&real, &[DVec3::new(-200.0, 0.0, 0.0), DVec3::new(0.0, 6e6, 1.0), DVec3::splat(f64::MAX)]);
        }
        assert_strays(&ground(), &cloud(200, [0.0, 0.0, -1.0], [40.0, 40.0, 0.0]));
    }

    #[test]
    fn sparse_things_are_kept() {
        for step in [0.3, 1.5, 6.0] {
            let wire = (0..).map(|at| f64::from(at) * step).take_while(|&x| x < 40.0).map(|x| DVec3::new(x, 9.0, 20.0));
            assert_strays(&[ground(), wire.collect()].concat(), &[]);
        }
        let canopy = cloud(30_000, [0.0, 0.0, 12.0], [40.0, 40.0, 6.0]);
        assert_strays(&[canopy, cloud(150, [0.0; 3], [40.0, 40.0, 0.2])].concat(), &[]);

        let is_in = |point: &DVec3, half: f64| (point.xy() - 20.0).abs().max_element() < half;
        let raised = |point: &DVec3| point.with_z(if is_in(point, 12.0) && !is_in(point, 1.5) { 15.0 } else { 0.0 });
        assert_strays(&Vec::from_iter(ground().iter().map(raised)), &[]);

        let ring = |ring: i32| {
            let range = 1.8 / (0.3 - 0.009 * f64::from(ring)).tan();
            (0..600).map(move |at| (range * DVec2::from_angle(f64::from(at) * 0.0105)).extend(0.02 * range))
        };
        assert_strays(&Vec::from_iter((0..32).flat_map(ring)), &[]);
    }
}
