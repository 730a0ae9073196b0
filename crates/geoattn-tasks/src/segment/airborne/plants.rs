//! Grows hedges and crops on a scene's ground. Few pulses get through them, so they pass for walls, roofs or the ground itself.

use glam::{Vec2, Vec3Swizzles};
use rand::Rng;

use super::draws::{Noise, direction, log_uniform, normal};
use super::footprint::Footprint;
use super::scene::Point;
use crate::random::Random;

/// The heights in metres from which a point is low, medium and high vegetation.
const HEIGHTS: [f32; 3] = [0.22, 0.5, 1.5];

/// Plants of about one `height` on a `footprint`.
struct Patch {
    footprint: Footprint,
    height: f32,
    /// The share of the pulses that reach the ground.
    gaps: f32,
    /// How far the others get in on average, in metres.
    depth: f32,
}

/// Adds hedges or a field of crops to a scene of this `side` about the origin. `vegetation` has the targets of the three heights.
pub(super) fn add_plants(
    points: &mut [Point],
    side: f32,
    ground: u16,
    vegetation: [Option<u16>; 3],
    random: &mut Random,
) {
    let is_field = random.random_bool(0.4);
    let patch = |_| {
        let centre = side.min(120.0) * (Vec2::from(random.random::<[f32; 2]>()) - 0.5);
        let (half, height) = match is_field {
            true => (Vec2::from([(); 2].map(|()| log_uniform(8.0..60.0, random))), log_uniform(0.5..2.2, random)),
            false => (
                Vec2::new(log_uniform(2.0..25.0, random), log_uniform(0.4..1.6, random)),
                log_uniform(0.9..4.0, random),
            ),
        };
        let depth = if is_field { height * log_uniform(0.15..0.6, random) } else { log_uniform(0.08..0.4, random) };
        Patch {
            footprint: Footprint { centre, along: direction(random), half },
            height,
            gaps: log_uniform(0.03..0.4, random),
            depth,
        }
    };
    let patches = Vec::from_iter((0..if is_field { 1 } else { 12 }).map(patch));
    let (bumps, bumpiness) = (Noise::new(log_uniform(0.7..4.0, random), random), log_uniform(0.05..0.35, random));
    for point in points.iter_mut().filter(|point| point.target == Some(ground)) {
        let spot = point.position.xy();
        let Some((patch, local)) = patches.iter().find_map(|patch| Some((patch, patch.footprint.local(spot)?))) else {
            continue;
        };
        if random.random::<f32>() > patch.gaps {
            let rounding = (2.0 * (patch.footprint.half - local.abs()).min_element()).min(1.0).powf(0.3);
            let top = patch.height * rounding * (1.0 + bumpiness * bumps.at(spot));
            let height = (top - 1.25 * patch.depth * normal(random).abs()).max(0.0);
            point.position.z += height;
            point.target = HEIGHTS.iter().rposition(|&least| height >= least).map_or(point.target, |at| vegetation[at]);
        }
    }
}
