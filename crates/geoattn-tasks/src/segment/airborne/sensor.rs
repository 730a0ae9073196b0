//! Makes a scene look as another scanner would have seen it: less precise, weaker, without returns, or with noise.

use glam::Vec3;
use rand::Rng;

use super::draws::{log_uniform, normal};
use super::scene::Point;
use crate::random::Random;
use crate::segment::returns::Return;

/// Adds an error of up to 10 cm to each height.
pub(super) fn blur(points: &mut [Point], random: &mut Random) {
    let deviation = log_uniform(0.015..0.1, random);
    points.iter_mut().for_each(|point| point.position.z += deviation * normal(random));
}

/// Drops most of the later returns, so that little is seen of the ground under plants.
pub(super) fn close_canopy(points: &mut Vec<Point>, random: &mut Random) {
    let share = log_uniform(0.03..0.4, random);
    points.retain(|point| matches!(point.echo, Return::Only | Return::First) || random.random::<f32>() < share);
}

/// Forgets which return each point is. Some scenes also lose all but their first returns, as one from photographs would.
pub(super) fn drop_returns(points: &mut Vec<Point>, random: &mut Random) {
    if random.random_bool(0.2) {
        points.retain(|point| matches!(point.echo, Return::Only | Return::First));
    }
    points.iter_mut().for_each(|point| point.echo = Return::Only);
}

/// Adds points under the `ground` and far over it, alone and in clumps. `low` and `high` are their targets.
pub(super) fn add_noise(points: &mut Vec<Point>, ground: u16, [low, high]: [Option<u16>; 2], random: &mut Random) {
    let land = Vec::from_iter(points.iter().filter(|point| point.target == Some(ground)).copied());
    if land.is_empty() {
        return;
    }
    let lone = (points.len() as f32 * log_uniform(2e-4..2e-2, random)) as usize;
    for at in 0..lone + random.random_range(0..12) {
        let from = land[random.random_range(0..land.len())];
        let (count, radius) =
            if at < lone { (1, 0.2) } else { (log_uniform(2.0..40.0, random) as usize, log_uniform(0.2..2.5, random)) };
        let (height, target) = match random.random_bool(0.7) {
            true => (-radius - log_uniform(0.6..40.0, random), low),
            false => (log_uniform(35.0..200.0, random), high),
        };
        for _ in 0..count {
            let scatter = radius * (2.0 * Vec3::from(random.random::<[f32; 3]>()) - 1.0) * Vec3::new(1.0, 1.0, 0.4);
            points.push(Point { position: from.position + scatter + height * Vec3::Z, target, ..from });
        }
    }
}
