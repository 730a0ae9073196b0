//! Adds cars and wires to a scene. Few makers tell them from vegetation.

use glam::{Vec2, Vec3Swizzles};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::draws::{direction, log_uniform, normal};
use super::footprint::Footprint;
use super::scene::Point;
use crate::random::{Random, hash};
use crate::segment::returns::Return;

/// A car's length and width, in metres.
const SIZE: Vec2 = Vec2::new(4.3, 1.8);

/// The height of a car's body at a `spot` from its centre, in halves of its size.
fn height(spot: Vec2, is_van: bool) -> f32 {
    let (bonnet, top, tail) = if is_van { (1.1, 2.1, 1.0) } else { (0.85, 1.48, 0.7) };
    let cabin = ((spot.x + 0.6) / 0.4).min((tail + 0.3 - spot.x) / 0.3).clamp(0.0, 1.0);
    (bonnet + (top - bonnet) * cabin) * (1.0 - 0.35 * spot.y.powi(8)) * (1.0 - 0.3 * spot.x.powi(16))
}

/// Parks a few rows of cars and vans in a scene of this `side` about the origin. Their points get the `target`.
pub(super) fn add_cars(points: &mut [Point], side: f32, ground: u16, target: u16, random: &mut Random) {
    for _ in 0..4 {
        // Side by side, or along a kerb.
        let (bay, bays) = if random.random() {
            (Vec2::new(5.0, 2.6), Vec2::new(1.0, 9.0))
        } else {
            (Vec2::new(5.6, 2.0), Vec2::new(6.0, 1.0))
        };
        let centre = side.min(120.0) * (Vec2::from(random.random::<[f32; 2]>()) - 0.5);
        let (row, seed) = (Footprint { centre, along: direction(random), half: bay * bays / 2.0 }, random.random());
        for point in points.iter_mut().filter(|point| point.target == Some(ground) && point.echo == Return::Only) {
            let Some(local) = row.local(point.position.xy()) else { continue };
            let place = ((local + row.half) / bay).floor();
            let kind = hash([seed, place.element_sum() as u64, 0, 0]) % 16;
            let spot = 2.0 * (local + row.half - (place + 0.5) * bay) / (SIZE * (0.88 + 0.025 * kind as f32));
            if kind < 10 && spot.abs().max_element() < 1.0 {
                point.position.z += height(spot, kind == 9) + 0.03 * normal(random);
                point.target = Some(target);
            }
        }
    }
}

/// Strings a power line with this `target` across a scene of this `side` about the origin, which is otherwise like noise.
pub(super) fn add_wires(points: &mut Vec<Point>, side: f32, ground: u16, target: u16, random: &mut Random) {
    let land = Vec::from_iter(points.iter().filter(|point| point.target == Some(ground)).copied());
    let Some(ends) = land.choose(random).zip(land.choose(random)) else { return };
    let (start, span) = (ends.0.position, ends.1.position - ends.0.position);
    let (height, apart) =
        (log_uniform(7.0..35.0, random), span.xy().normalize_or_zero().perp() * log_uniform(0.5..5.0, random));
    let spacing = side / (points.len() as f32).sqrt() * log_uniform(1.0..5.0, random);
    for wire in 0..random.random_range(1..5u8) {
        for _ in 0..(span.length() / spacing) as usize {
            let share: f32 = random.random();
            let sag = 0.1 * span.length().min(5.0 * height) * share * (1.0 - share);
            let position =
                start + share * span + (f32::from(wire) * apart).extend(height - sag + 0.03 * normal(random));
            points.push(Point { position, target: Some(target), echo: Return::First, ..*ends.0 });
        }
    }
}
