//! Rooms of floating things, photographed from several places or by a stereo pair.

use std::sync::Arc;

use geoattn::Lens;
use glam::{Affine3A, DAffine3, EulerRot, Mat3, Vec2, Vec3};
use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::raycast::{CastCamera, Form, Solid, Texture, in_unit_cube};
use crate::{Frame, Pair, Rig, RigFormat};

/// The things float around the origin, and the cameras stand about this far from it.
const DISTANCE: f32 = 3.0;

/// A room with `count` solids in it, of half sides from `least` to `most`, up to `spread` from the origin on each axis.
fn world(
    count: usize,
    [least, most]: [f32; 2],
    spread: f32,
    wavelengths: [f32; 2],
    random: &mut ChaCha8Rng,
) -> Arc<Vec<Solid>> {
    let texture = |scale: f32, random: &mut ChaCha8Rng| {
        let (base, scale) = (0.55 + 0.35 * in_unit_cube(random), scale * random.random_range(0.7..1.4));
        Arc::new(Texture::new(base, wavelengths.map(|length| length * scale), random.random_range(0.06..0.25), random))
    };
    let thing = |random: &mut ChaCha8Rng| {
        let (form, angles) = (if random.random_bool(0.6) { Form::Box } else { Form::Ball }, 3.0 * in_unit_cube(random));
        let half_sides = least * (most / least).powf(random.random()) * (1.0 + 0.4 * in_unit_cube(random));
        let rotation = Mat3::from_euler(EulerRot::ZYX, angles.x, angles.y, angles.z);
        Solid { form, centre: spread * in_unit_cube(random), half_sides, rotation, texture: texture(1.0, random) }
    };
    let half_sides = Vec3::new(5.0, 5.0, 3.4) + 0.6 * in_unit_cube(random);
    let room = Solid {
        form: Form::Room,
        centre: Vec3::Z * 0.8,
        half_sides,
        rotation: Mat3::IDENTITY,
        texture: texture(2.0, random),
    };
    Arc::new([room].into_iter().chain((0..count).map(|_| thing(random))).collect())
}

/// The pose of a camera at `eye` that faces `aim`, rolled about that line.
pub(super) fn looking(eye: Vec3, aim: Vec3, roll: f32) -> Affine3A {
    let forward = (aim - eye).normalize();
    let right = forward.cross(Vec3::Z).normalize();
    Affine3A::from_mat3_translation(
        Mat3::from_cols(right, forward.cross(right), forward) * Mat3::from_rotation_z(roll),
        eye,
    )
}

fn standpoint(random: &mut ChaCha8Rng) -> Vec3 {
    let around = Vec2::from_angle(random.random_range(0.0..std::f32::consts::TAU));
    around.extend(random.random_range(0.0..0.6)).normalize() * DISTANCE
}

/// Eight square views of one scene, with some points of it. Their images are cast at whatever size is asked for.
///
/// Focal lengths are 0.8 to 1.5 widths of the image, times `zoom`.
pub fn random_rig(seed: u64, zoom: f64) -> Rig {
    random_mixed_rig(seed, zoom, &[])
}

/// The scene and the poses of [`random_rig`], with one of these `lenses`, drawn at random, on each view.
///
/// A fisheye's focal length is 0.26 to 0.38 widths times `zoom`, so it sees about 150° to 220° from side to side. A
/// panorama is twice as wide as it is high.
pub fn random_mixed_rig(seed: u64, zoom: f64, lenses: &[Lens]) -> Rig {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let world = world(random.random_range(4..9), [0.25, 0.6], 0.9, [0.5, 3.0], random);
    let (middle, focal) = (standpoint(random), random.random_range(0.9..1.35) * zoom as f32);
    let cameras = [(); 8].map(|()| {
        let pose =
            looking(middle + 0.6 * in_unit_cube(random), 0.25 * in_unit_cube(random), random.random_range(-0.1..0.1));
        CastCamera::pinhole(world.clone(), pose, focal * random.random_range(0.89..1.11), [256; 2])
    });
    let (first, grid) = (&cameras[0], [10; 2]);
    let (depths, rays) = (first.depth(grid), first.rays(grid));
    let points = depths.indexed_iter().map(|((row, column), &depth)| {
        let ray = rays * Vec3::new(column as f32 + 0.5, row as f32 + 0.5, 1.0);
        (Vec3::from(first.pose.translation) + depth * ray).as_dvec3().to_array()
    });
    let points = points.collect::<Vec<_>>().into();
    let cameras = cameras.map(|camera| match lenses.choose(random).copied().unwrap_or_default() {
        Lens::Pinhole => camera,
        lens @ Lens::Fisheye => {
            let (focal, k1) = (random.random_range(0.26..0.38) * zoom as f32, random.random_range(-0.02..0.02));
            CastCamera { lens, focal, k1, ..camera }
        }
        lens @ Lens::Panorama => CastCamera { lens, focal: 0.5, size: [512, 256], ..camera },
    });
    let frames =
        cameras.into_iter().enumerate().map(|(at, camera)| Frame::cast(at.to_string(), camera, DAffine3::IDENTITY));
    Rig { frames: frames.collect(), points, format: RigFormat::Procedural, warnings: Vec::new() }
}

/// Two views of 192 × 144 pixels, with the first one's depth. Those of even seeds are rectified.
///
/// In the others the second camera has moved any way but mostly sideways, has turned, and has another focal length.
pub fn random_pair(seed: u64) -> Pair {
    const RANGE: [f32; 2] = [1.2, 10.0];
    let (random, size) = (&mut ChaCha8Rng::seed_from_u64(seed), [192, 144]);
    let world = world(random.random_range(8..24), [0.1, 0.5], 1.0, [0.04, 1.0], random);
    let pose = looking(1.1 * standpoint(random), 0.3 * in_unit_cube(random), random.random_range(-0.3..0.3));
    let first = CastCamera::pinhole(world, pose, random.random_range(1.0..1.8), size);
    let disparity_range = random.random_range(30.0..62.0);
    let baseline = disparity_range / (first.focal * size[0] as f32 * (1.0 / RANGE[0] - 1.0 / RANGE[1]));
    let mut second = CastCamera { pose: pose * Affine3A::from_translation(Vec3::X * baseline), ..first.clone() };
    if seed % 2 == 1 {
        let side = Vec3::X * if random.random() { 1.0 } else { -1.0 };
        let (shift, angles) = ((side + 0.5 * in_unit_cube(random)).normalize() * baseline, 0.06 * in_unit_cube(random));
        let turn = Mat3::from_euler(EulerRot::XYZ, angles.x, angles.y, angles.z);
        second.pose = pose * Affine3A::from_mat3_translation(turn, shift);
        second.focal *= random.random_range(0.92..1.08);
    }
    let frames =
        [(first, "0"), (second, "1")].map(|(camera, name)| Frame::cast(name.into(), camera, DAffine3::IDENTITY));
    Pair::new(format!("scene {seed}"), frames, Some(RANGE.map(f64::from)), crate::sets::DepthSource::Cast)
}
