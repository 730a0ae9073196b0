//! Moves a scene's points up and down, so that its land gets hills, rocks, terraces and cliffs. Heights over the ground stay.

use std::f32::consts::TAU;

use glam::{Quat, Vec2, Vec3, Vec3Swizzles};
use rand::Rng;

use super::draws::{Noise, direction, log_uniform};
use super::scene::Point;
use crate::random::Random;

fn lift(points: &mut [Point], height: impl Fn(Vec2) -> f32) {
    points.iter_mut().for_each(|point| point.position.z += height(point.position.xy()));
}

/// Adds a slope of up to 40°, and hills that are wider than a building.
pub(super) fn add_hills(points: &mut [Point], random: &mut Random) {
    let slope = direction(random) * 0.85 * random.random::<f32>().powi(2);
    let length = log_uniform(25.0..120.0, random);
    let (hills, height) = (Noise::new(length, random), length * random.random_range(0.0..0.25));
    // The fold of the absolute value makes ridges or valleys.
    let fold = [0.0, 0.0, 1.0, -1.0][random.random_range(0..4)];
    lift(points, |spot| {
        let hill = hills.at(spot);
        slope.dot(spot) + height * if fold == 0.0 { hill } else { fold * (hill * hill + 0.003).sqrt() }
    });
}

/// Adds rough ground of several sizes, which would bend a roof out of shape.
pub(super) fn add_rocks(points: &mut [Point], random: &mut Random) {
    let (length, steepness) = (log_uniform(5.0..25.0, random), log_uniform(0.08..0.55, random));
    let octaves =
        [1.0, 0.4, 0.15].map(|share| (Noise::new(share * length, random), steepness * length * share.powf(1.3)));
    lift(points, |spot| octaves.iter().map(|(noise, height)| height * noise.at(spot)).sum());
}

/// Adds crags: rough, rounded masses of rock with steep sides, which stand as free as buildings do.
pub(super) fn add_crags(points: &mut [Point], random: &mut Random) {
    let length = log_uniform(15.0..70.0, random);
    let (outline, shore) = (Noise::new(length, random), random.random_range(-0.2..0.3));
    let (wall, dome) = (length * log_uniform(0.05..0.4, random), length * log_uniform(0.15..0.9, random));
    let (foot, roughness) = (log_uniform(0.03..0.3, random), log_uniform(0.08..0.35, random));
    let octaves = [9.0, 3.5, 1.3].map(|length| (Noise::new(length, random), roughness * length));
    lift(points, |spot| {
        let rough = octaves.iter().map(|(noise, height)| height * noise.at(spot)).sum::<f32>();
        let inland = (outline.at(spot) + rough / length - shore).max(0.0);
        (wall + rough) * (inland / foot).min(1.0) + dome * inland
    });
}

/// Adds a flight of terraces, or cliffs that are further apart. Their edges are straight or winding.
pub(super) fn add_steps(points: &mut [Point], random: &mut Random) {
    let tread = log_uniform(5.0..120.0, random);
    let rise = tread * log_uniform(0.03..0.4, random);
    let riser = (rise * log_uniform(0.05..1.2, random)).min(tread);
    let (across, start) = (direction(random), random.random_range(0.0..tread));
    let length = log_uniform(10.0..60.0, random);
    let (winding, sway) = (Noise::new(length, random), length * random.random_range(-0.1f32..0.4).max(0.0));
    lift(points, |spot| {
        let treads = (across.dot(spot) + start + sway * winding.at(spot)) / tread;
        rise * (treads.floor() + ((treads - treads.floor()) * tread / riser).min(1.0))
    });
}

/// Tilts all that is in the scene by up to 35°, by a rotation or by a shear.
pub(super) fn tilt(points: &mut [Point], random: &mut Random) {
    let (angle, uphill) = (random.random_range(0.0..35.0 / 360.0 * TAU), direction(random));
    if random.random() {
        let turn = Quat::from_axis_angle(Vec3::from((uphill.perp(), 0.0)), angle);
        points.iter_mut().for_each(|point| point.position = turn * point.position);
    } else {
        let slope = angle.tan() * uphill;
        lift(points, |spot| slope.dot(spot));
    }
}
