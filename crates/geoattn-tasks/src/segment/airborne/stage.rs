//! An augmented scene of a training scan, and random crops of it.

use glam::{DMat2, DVec2, Mat2, UVec2, Vec2, Vec3Swizzles};
use rand::Rng;

use super::density::{Density, SPARSEST, voxel_factor};
use super::draws::log_uniform;
use super::scene::{FEATURES, Point, Scene};
use super::window::{Bins, Window};
use super::{buildings, landforms, objects, plants, sensor};
use crate::config::Config;
use crate::points::Sample;
use crate::random::Random;
use crate::segment::asprs::{BUILDING, GROUND, HIGH_NOISE, LOW_NOISE, OTHER, VEGETATION, las_target};
use crate::segment::scan::Scan;

/// The most points in a scene, and the most times that it repeats its scan.
const SCENE_POINTS: f64 = 130_000.0;
const MOST_COPIES: f64 = 16.0;

/// The widest scene, in voxels.
const WIDEST: f64 = 200.0;

/// The share of the scenes that are made unlike their scan, in a new run and in one that fine-tunes another to its scans.
const VARIED: f64 = 0.85;
const VARIED_IN_FINE_TUNING: f64 = 0.25;

/// A scene that crops are drawn from.
pub struct Stage {
    scene: Scene,
    /// How the scene is turned against its scan.
    turn: Mat2,
    /// The scene's points that have a target, by target.
    by_target: Vec<Vec<u32>>,
}

/// Changes the land, the buildings and the scanner of a scene of this `side` about the origin, each by chance.
fn vary(points: &mut Vec<Point>, side: f32, config: &Config, random: &mut Random) {
    let target = |code| las_target(config, code);
    let [ground, building, low, high] = [GROUND, BUILDING, LOW_NOISE, HIGH_NOISE].map(target);
    let built = points.iter().filter(|point| building.is_some() && point.target == building).count();
    if random.random_bool(0.4) {
        landforms::add_hills(points, random);
    }
    if ground.is_some() && 200 * built < points.len() && random.random_bool(0.3) {
        let roughen = if random.random_bool(0.15) { landforms::add_crags } else { landforms::add_rocks };
        roughen(points, random);
    }
    if random.random_bool(0.2) {
        landforms::add_steps(points, random);
    }
    if let Some(ground) = ground.filter(|_| random.random_bool(0.2)) {
        plants::add_plants(points, side, ground, VEGETATION.map(target), random);
    }
    if let Some((ground, other)) = ground.zip(target(OTHER)).filter(|_| random.random_bool(0.25)) {
        objects::add_cars(points, side, ground, other, random);
        if random.random_bool(0.3) {
            objects::add_wires(points, side, ground, other, random);
        }
    }
    if let Some((ground, building)) = ground.zip(building).filter(|_| random.random_bool(0.35)) {
        buildings::add_buildings(points, side, ground, building, random);
    }
    if random.random_bool(0.15) {
        sensor::close_canopy(points, random);
    }
    if random.random_bool(0.25) {
        sensor::blur(points, random);
    }
    if let Some(ground) = ground.filter(|_| random.random_bool(0.2)) {
        sensor::add_noise(points, ground, [low, high], random);
    }
    if random.random_bool(0.2) {
        sensor::drop_returns(points, random);
    }
    if random.random_bool(0.2) {
        landforms::tilt(points, random);
    }
}

impl Stage {
    /// A scene around the point `seed` of a scan, which must have one of the `targets`.
    pub fn new(
        scan: &Scan,
        bins: &Bins,
        targets: &[Option<u16>],
        seed: u32,
        config: &Config,
        random: &mut Random,
    ) -> Self {
        let settings = &config.settings;
        let varied = if settings.from.is_some() { VARIED_IN_FINE_TUNING } else { VARIED };
        let is_varied = settings.augment && random.random_bool(varied);
        let least_share = (SPARSEST / bins.density).clamp(0.005, 1.0);
        let share = match is_varied && random.random_bool(0.6) {
            // The square favours the densities that most surveys have.
            true => least_share.powf(random.random::<f64>().powf(1.4)),
            false => 1.0,
        };
        let (density, mut turn) = (share * bins.density, DMat2::IDENTITY);
        if settings.augment {
            let stretch = DVec2::new(if random.random() { -1.0 } else { 1.0 }, 1.0) * random.random_range(0.87..1.15);
            turn = DMat2::from_scale_angle(stretch, random.random_range(0.0..std::f64::consts::TAU));
        }
        let most_points = SCENE_POINTS.min(MOST_COPIES * share * targets.len() as f64);
        let side = (most_points / density).sqrt().min(WIDEST * scan.sizes.voxel * voxel_factor(density));
        let is_mirrored = is_varied && random.random_bool(0.6);
        let window = Window { centre: scan.positions[seed as usize], turn, side, share, is_mirrored };
        let point = |(source, position): (u32, glam::DVec3)| Point {
            position: position.as_vec3(),
            source,
            target: targets[source as usize],
            echo: scan.returns[source as usize],
        };
        let mut points = Vec::from_iter(bins.within(&scan.positions, &window, random).into_iter().map(point));
        if is_varied {
            vary(&mut points, side as f32, config, random);
        }
        // A tilt carries high noise far to the side.
        points.retain(|point| f64::from(point.position.xy().abs().max_element()) < side);
        if points.iter().all(|point| point.target.is_none()) {
            points.push(point((seed, glam::DVec3::ZERO)));
        }

        let corner = points.iter().fold(Vec2::MAX, |low, point| low.min(point.position.xy()));
        points.iter_mut().for_each(|point| point.position -= corner.extend(0.0));
        let density = Density::of(points.iter().map(|point| point.position.xy().as_dvec2())).usual;
        let mut jitter = |most: f32| if settings.augment { log_uniform(1.0 / most..most, random) } else { 1.0 };
        let voxel = (scan.sizes.voxel * voxel_factor(density)) as f32 * jitter(1.3);
        let mut by_target = Vec::<Vec<u32>>::new();
        for (target, at) in points.iter().zip(0..).filter_map(|(point, at)| Some((usize::from(point.target?), at))) {
            by_target.resize(by_target.len().max(target + 1), Vec::new());
            by_target[target].push(at);
        }
        by_target.retain(|points| !points.is_empty());
        Self { scene: Scene::new(points, voxel, density as f32 * jitter(1.4)), turn: turn.as_mat2(), by_target }
    }

    /// A random crop of the scene, which is of this `scan`. A class is at its middle by the square root of its size.
    pub fn crop(&self, scan: &Scan, augments: bool, random: &mut Random) -> Sample {
        let weight = |points: &Vec<u32>| (points.len() as f64).sqrt();
        let mut left = random.random::<f64>() * self.by_target.iter().map(weight).sum::<f64>();
        let chosen = self.by_target.iter().find(|points| {
            left -= weight(points);
            left <= 0.0
        });
        let points = chosen.unwrap_or(&self.by_target[0]);
        let seed =
            self.scene.spot(&self.scene.points[points[random.random_range(0..points.len())] as usize]).as_uvec2();
        let side = ((scan.sizes.crop / scan.sizes.voxel).min(WIDEST) as f32 * log_uniform(0.7..1.4, random)) as u32;
        let before = UVec2::from([(); 2].map(|()| random.random_range(side / 4..=3 * side / 4)));
        let low = seed.saturating_sub(before).min(self.scene.size.saturating_sub(UVec2::splat(side)));
        let (points, mut sample) = self.scene.sample(low, low + side, &scan.attributes);
        sample.targets = points.iter().map(|point| point.target).collect();
        if let Some(first) = scan.normals.map(|column| FEATURES + column) {
            for mut row in sample.features.rows_mut() {
                (row[first], row[first + 1]) = (self.turn * Vec2::new(row[first], row[first + 1])).into();
            }
        }
        if augments {
            scan.shift_attributes(&mut sample.features, random);
        }
        sample
    }
}
