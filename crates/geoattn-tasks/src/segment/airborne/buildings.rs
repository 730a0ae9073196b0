//! Raises procedural buildings in a scene: houses, halls and city blocks, of which few scans hold enough.
//!
//! The last returns within a footprint are moved up to its roof, so that the roof has the scanner's own pattern.

use glam::{Vec2, Vec3Swizzles};
use rand::Rng;

use super::draws::{direction, log_uniform, normal};
use super::footprint::Footprint;
use super::scene::Point;
use crate::random::{Random, hash};
use crate::segment::returns::Return;

/// The most that the ground may rise within a footprint, in metres.
const STEEPEST_SITE: f32 = 14.0;

/// How far a tree may reach over a roof, in metres.
const OVERHANG: f32 = 3.0;

#[derive(Clone, Copy)]
enum Roof {
    Flat,
    Gable,
    Hip,
    Shed,
    Barrel,
}

/// A building, whose footprint is divided into lots with a roof each. Lengths are in metres.
struct Building {
    footprint: Footprint,
    seed: u64,
    lot: Vec2,
    /// The height of the lowest eaves, and how much higher a lot's may be.
    eaves: f32,
    unevenness: f32,
    /// The roofs that a lot chooses between.
    roofs: [Roof; 2],
    pitch: f32,
    parapet: f32,
    /// The shares of the lots that are open yards, of the roofs that boxes stand on, and of the pulses that return.
    yards: f32,
    clutter: f32,
    reflectance: f32,
    /// The width of the strip whose pulses hit a wall.
    wall: f32,
    roughness: f32,
}

impl Building {
    /// A building whose height counts from `base`.
    fn new(footprint: Footprint, base: f32, is_in_town: bool, random: &mut Random) -> Self {
        let size = 2.0 * footprint.half;
        let (is_house, is_divided) = (size.min_element() < 16.0, is_in_town || random.random_bool(0.5));
        let lot = |side: f32, random: &mut Random| match is_divided {
            true => {
                side / (side / log_uniform(5.0..if is_in_town || is_house { 22.0 } else { 60.0 }, random))
                    .round()
                    .max(1.0)
            }
            false => side,
        };
        let lot = Vec2::new(lot(size.x, random), lot(size.y, random));
        let roofs = [(); 2].map(|()| match random.random_range(0..10) + if is_house { 2 } else { 0 } {
            0..5 => Roof::Flat,
            5 => Roof::Barrel,
            6 => Roof::Shed,
            7..10 => Roof::Gable,
            _ => Roof::Hip,
        });
        let sometimes = |share: f64, most: f32, random: &mut Random| {
            if random.random_bool(share) { random.random_range(0.0..most) } else { 0.0 }
        };
        let height = log_uniform(if is_house { 2.0..9.0 } else { 3.0..28.0 }, random);
        Self {
            footprint,
            seed: random.random(),
            lot,
            eaves: base + height,
            unevenness: sometimes(0.75, height, random),
            roofs,
            pitch: random
                .random_range(0.12f32..1.5)
                .min(log_uniform(if is_house { 8.0 } else { 3.0 }..24.0, random) / lot.y),
            parapet: sometimes(0.4, 1.2, random),
            yards: if lot == size { 0.0 } else { sometimes(0.6, 0.3, random) },
            clutter: sometimes(0.6, 0.12, random),
            reflectance: 1.0 - sometimes(0.2, 0.7, random),
            wall: sometimes(0.7, 0.1 * height.min(12.0), random),
            roughness: log_uniform(0.008..0.08, random),
        }
    }

    /// A number from 0 to 1 that is fixed for a `cell` and a `purpose`.
    fn chance(&self, cell: Vec2, purpose: u64) -> f32 {
        (hash([self.seed, cell.x as u64, cell.y as u64, purpose, 0, 0]) % 4096) as f32 / 4096.0
    }

    /// The height of the roof at a `local` spot, unless that is in a yard.
    fn roof(&self, local: Vec2) -> Option<f32> {
        let spot = local + self.footprint.half;
        let lot = (spot / self.lot).as_uvec2().as_vec2();
        let within = spot - lot * self.lot;
        let inset = within.min(self.lot - within);
        let shape = match self.roofs[usize::from(self.chance(lot, 1) < 0.3)] {
            Roof::Flat => 0.015 * inset.y + if inset.min_element() < 0.4 { self.parapet } else { 0.0 },
            Roof::Gable => self.pitch * inset.y,
            Roof::Hip => self.pitch * inset.min_element(),
            Roof::Shed => 0.4 * self.pitch * within.y,
            Roof::Barrel => 1.5 * self.pitch * inset.y * (1.0 - inset.y / self.lot.y),
        };
        let patch = spot / (1.0 + 3.0 * self.chance(lot, 2));
        let clutter = if self.chance(patch, 3) < self.clutter { 0.3 + 2.0 * self.chance(patch, 4) } else { 0.0 };
        (self.chance(lot, 0) >= self.yards)
            .then(|| self.eaves + self.unevenness * self.chance(lot, 5) + shape + clutter)
    }

    /// Moves a point onto the building, with this `target`, if it is under it. Returns whether the point is still there.
    fn cover(&self, point: &mut Point, target: u16, random: &mut Random) -> bool {
        let Some(local) = self.footprint.local(point.position.xy()) else { return true };
        let Some(roof) = self.roof(local) else { return true };
        let (inset, z) = (self.footprint.half - local.abs(), point.position.z);
        if z > roof && (point.target == Some(target) || inset.min_element() < OVERHANG) {
            return true;
        }
        if matches!(point.echo, Return::First | Return::Middle) || random.random::<f32>() > self.reflectance {
            return false;
        }
        point.target = Some(target);
        // A scanner sees the walls of one side.
        if local.y > 0.0 && inset.y < self.wall && random.random() {
            let spot = point.position.xy() + inset.y * self.footprint.along.perp();
            point.position = spot.extend(z + random.random::<f32>() * (roof - z));
        } else {
            point.position.z = roof + self.roughness * normal(random);
            point.echo = if inset.min_element() < 0.15 { Return::First } else { Return::Only };
        }
        true
    }
}

/// Footprints for a scene of this `side` about the origin, and whether they form a town.
fn footprints(side: f32, random: &mut Random) -> (Vec<Footprint>, bool) {
    let scattered = |count: usize, widths: std::ops::Range<f32>, spread: f32, random: &mut Random| {
        let one = |_| {
            let width = log_uniform(widths.clone(), random);
            let centre = spread * side * (Vec2::from(random.random::<[f32; 2]>()) - 0.5);
            Footprint {
                centre,
                along: direction(random),
                half: width / 2.0 * Vec2::new(log_uniform(1.0..2.2, random), 1.0),
            }
        };
        let mut all = Vec::from_iter((0..count).map(one));
        // Wings, which stand across a corner or a side.
        for main in all.clone().into_iter().step_by(2) {
            let offset = main.half * (2.0 * Vec2::from(random.random::<[f32; 2]>()) - 1.0);
            let half = main.half * random.random_range(0.5..1.0);
            all.push(Footprint { centre: main.centre + main.along.rotate(offset), along: main.along.perp(), half });
        }
        all
    };
    match random.random_range(0..4) {
        0 | 2 => (scattered(random.random_range(4..20), 4.0..15.9, (150.0 / side).min(1.0), random), false),
        1 => (scattered(random.random_range(1..4), 16.0..(0.6 * side).clamp(17.0, 130.0), 0.7, random), false),
        _ => {
            let (along, street) = (direction(random), log_uniform(4.0..20.0, random));
            let size = Vec2::new(log_uniform(25.0..90.0, random), log_uniform(14.0..60.0, random));
            let start = Vec2::from(random.random::<[f32; 2]>()) - 3.0;
            let block = |at: u8| {
                let centre = along.rotate((start + Vec2::new((at % 6).into(), (at / 6).into())) * (size + street));
                Footprint { centre, along, half: size / 2.0 }
            };
            let is_near = |block: &Footprint| block.centre.length() < 0.7 * side + block.half.length();
            ((0..36).map(block).filter(is_near).filter(|_| random.random_bool(0.85)).collect(), true)
        }
    }
}

/// Raises buildings in a scene of this `side` about the origin. `ground` and `building` are the targets of those classes.
pub(super) fn add_buildings(points: &mut Vec<Point>, side: f32, ground: u16, building: u16, random: &mut Random) {
    let (footprints, is_town) = footprints(side, random);
    let land = Vec::from_iter(points.iter().filter(|point| point.target == Some(ground)).map(|point| point.position));
    for footprint in footprints {
        let site = land.iter().step_by(1 + land.len() / 20_000).filter(|point| footprint.local(point.xy()).is_some());
        let (low, high) = site.fold((f32::MAX, f32::MIN), |(low, high), point| (low.min(point.z), high.max(point.z)));
        if (0.0..STEEPEST_SITE).contains(&(high - low)) {
            // Many a house is dug into its slope.
            let base = high - (random.random_range(-0.5f32..0.7).max(0.0) * (high - low)).min(2.0);
            let raised = Building::new(footprint, base, is_town, random);
            points.retain_mut(|point| raised.cover(point, building, random));
        }
    }
}
