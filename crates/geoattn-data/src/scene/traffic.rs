//! A vehicle with six cameras, among boxes that stand or move on a plain.

use std::f64::consts::{PI, TAU};
use std::sync::Arc;

use glam::{DAffine3, DQuat, DVec2, DVec3, Mat3, Vec2, Vec3};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::floating::looking;
use crate::drives::{CAMERAS, add_velocities};
use crate::raycast::{CastCamera, Form, Solid, Texture, in_unit_cube};
use crate::rig::matrix_of;
use crate::{Drive, Frame, Keyframe, Object};

const KEYFRAMES: usize = 12;

/// The seconds between keyframes, as in nuScenes.
const INTERVAL: f64 = 0.5;

/// The distance in metres beyond which objects are neither drawn nor labelled.
const SIGHT: f64 = 22.0;

/// Where each camera faces, in degrees to the left, and its focal length in widths.
const MOUNTS: [(f32, f32); 6] =
    [(55.0, 0.74), (0.0, 0.74), (-55.0, 0.74), (110.0, 0.74), (180.0, 0.52), (-110.0, 0.74)];

/// For each class: how common it is, its length, width and height, its top speed, and its colour.
const KINDS: [(u32, [f64; 3], f64, [f32; 3]); 10] = [
    (6, [4.5, 1.9, 1.6], 6.0, [0.8, 0.15, 0.15]),
    (2, [6.5, 2.4, 2.8], 5.0, [0.15, 0.3, 0.8]),
    (1, [10.0, 2.8, 3.3], 5.0, [0.9, 0.85, 0.15]),
    (1, [8.0, 2.6, 3.6], 4.0, [0.15, 0.6, 0.6]),
    (1, [6.0, 2.7, 3.0], 2.0, [0.6, 0.4, 0.1]),
    (4, [0.7, 0.7, 1.75], 1.6, [0.85, 0.3, 0.8]),
    (2, [2.1, 0.8, 1.5], 6.0, [0.35, 0.1, 0.55]),
    (2, [1.7, 0.6, 1.3], 4.0, [0.2, 0.8, 0.2]),
    (2, [0.5, 0.5, 1.0], 0.0, [1.0, 0.5, 0.05]),
    (2, [0.5, 2.5, 1.0], 0.0, [0.95, 0.95, 0.95]),
];

/// An object at time 0, which keeps its velocity.
struct Actor {
    object: Object,
    texture: Arc<Texture>,
}

impl Actor {
    fn new(track: u64, path: &[(DVec2, f64)], random: &mut ChaCha8Rng) -> Self {
        let kinds = rand::distr::weighted::WeightedIndex::new(KINDS.map(|kind| kind.0)).expect("positive weights");
        let (class, keyframe, yaw) =
            (random.sample(kinds), random.random_range(0..KEYFRAMES), random.random_range(-PI..PI));
        let (_, size, top, color) = KINDS[class];
        let size = DVec3::from(size) * (1.0 + 0.1 * in_unit_cube(random).as_dvec3());
        let velocity = DVec2::from_angle(yaw) * if random.random() { top * random.random_range(0.5..1.0) } else { 0.0 };
        let offset = DVec2::from_angle(random.random_range(0.0..TAU)) * random.random_range(4.0..SIGHT);
        let start = path[keyframe].0 + offset - velocity * INTERVAL * keyframe as f64;
        let object = Object::new(class, start.extend(size.z / 2.0).into(), size.into(), yaw).moving(velocity.into());
        let texture = Texture::new(Vec3::from(color) + 0.1 * in_unit_cube(random), [0.6, 3.0], 0.05, random);
        Self { object: Object { track, ..object }, texture: Arc::new(texture) }
    }

    fn place(&self, keyframe: usize) -> DVec2 {
        DVec3::from(self.object.centre).truncate() + DVec2::from(self.object.velocity) * INTERVAL * keyframe as f64
    }

    fn radius(&self) -> f64 {
        self.object.size[0].hypot(self.object.size[1]) / 2.0
    }

    fn solid(&self, keyframe: usize) -> Solid {
        let centre = self.place(keyframe).extend(self.object.centre[2]).as_vec3();
        let half_sides = (DVec3::from(self.object.size) / 2.0).as_vec3();
        let rotation = Mat3::from_rotation_z(self.object.yaw as f32);
        Solid { form: Form::MarkedBox, centre, half_sides, rotation, texture: self.texture.clone() }
    }
}

/// How many of four points in the solid at `index` can be seen from `eye`. They stand in for a LiDAR's returns.
fn returns(index: usize, solids: &[Solid], eye: Vec3) -> u32 {
    let (solid, probes) = (&solids[index], [[0.7, 0.7, 0.7], [-0.7, -0.7, 0.7], [0.7, -0.7, 0.0], [-0.7, 0.7, 0.0]]);
    let steps = probes.map(|probe| solid.centre + solid.rotation * (solid.half_sides * Vec3::from(probe)) - eye);
    let is_free = |step: &&Vec3| (0..solids.len()).all(|at| at == index || solids[at].distance(eye, **step) > 1.0);
    steps.iter().filter(is_free).count() as u32
}

/// Twelve keyframes, half a second apart, with things of all ten classes up to 22 m away. Each class has its colour.
pub fn random_drive(seed: u64) -> Drive {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let (speed, swerve) = (random.random_range(0.0..6.0), random.random_range(-0.15..0.15));
    let mut path = vec![(DVec2::ZERO, random.random_range(0.0..TAU))];
    for at in 1..KEYFRAMES {
        let (place, heading) = path[at - 1];
        path.push((place + DVec2::from_angle(heading) * speed * INTERVAL, heading + swerve * INTERVAL));
    }
    let mut actors = Vec::<Actor>::new();
    for track in 0..32 {
        let new = Actor::new(track, &path, random);
        let is_clear = |at: usize| {
            let others = actors.iter().map(|other| (other.place(at), other.radius())).chain([(path[at].0, 2.5)]);
            others.into_iter().all(|(place, radius)| place.distance(new.place(at)) > radius + new.radius())
        };
        actors.extend((0..KEYFRAMES).all(is_clear).then_some(new));
    }
    let texture = Arc::new(Texture::new(0.36 + 0.05 * in_unit_cube(random), [1.5, 12.0], 0.04, random));
    let ground =
        Solid { form: Form::Ground, centre: Vec3::ZERO, half_sides: Vec3::ONE, rotation: Mat3::IDENTITY, texture };
    let mounts = MOUNTS.map(|(degrees, focal)| {
        let facing = Vec2::from_angle((degrees + random.random_range(-2.0..2.0)).to_radians()).extend(0.0);
        let eye = 0.6 * facing + 1.6 * Vec3::Z;
        (looking(eye, eye + facing, 0.0), focal * random.random_range(0.95..1.05))
    });
    // As on a real map, the drive is far from the origin.
    let map = DAffine3::from_translation(DVec3::new(
        random.random_range(200.0..2000.0),
        random.random_range(200.0..2000.0),
        0.0,
    ));

    let keyframe = |(at, &(place, heading)): (usize, &(DVec2, f64))| {
        let ego = DAffine3::from_rotation_translation(DQuat::from_rotation_z(heading), place.extend(0.0));
        let near: Vec<_> = actors.iter().filter(|actor| actor.place(at).distance(place) < SIGHT).collect();
        let solids: Vec<_> = near.iter().map(|actor| actor.solid(at)).collect();
        let objects = near.iter().enumerate().map(|(index, actor)| Object {
            centre: map.transform_point3(actor.place(at).extend(actor.object.centre[2])).into(),
            points: Some(returns(index, &solids, place.extend(1.8).as_vec3())),
            ..actor.object
        });
        let (objects, world) = (objects.collect(), Arc::new([vec![ground.clone()], solids].concat()));
        let frames = mounts.iter().zip(CAMERAS).map(|(&(mount, focal), name)| {
            let (world, pose) = (world.clone(), ego.as_affine3a() * mount);
            Frame::cast(name.into(), CastCamera::pinhole(world, pose, focal, [384, 192]), map)
        });
        Keyframe {
            token: format!("{seed:016x}{at:016x}"),
            time: 1_600_000_000_000_000 + (seed % 100_000 * 100_000_000) as i64 + (at as f64 * INTERVAL * 1e6) as i64,
            ego: matrix_of(map * ego),
            frames: frames.collect(),
            objects,
            racks: Vec::new(),
        }
    };
    let mut keyframes: Vec<_> = path.iter().enumerate().map(keyframe).collect();
    add_velocities(&mut keyframes);
    Drive { name: format!("scene-{seed}"), keyframes }
}
