//! Furniture of random sizes and colours, so that only its shape tells its class. Each piece stands on the origin.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::room::{around, inset, legs};
use super::surface::{Color, Scene};

pub(super) type Random = ChaCha8Rng;

/// Builds a piece, and returns half its width along x and y.
type Builder = fn(&mut Scene, &mut Random) -> [f64; 2];

pub(super) const PIECES: [Builder; 7] = [table, chair, sofa, bed, cabinet, lamp, plant];

pub(super) fn color(random: &mut Random) -> Color {
    let grey: u8 = random.random_range(70..=200);
    let [red, green, blue] = [(); 3].map(|()| grey.saturating_add_signed(random.random_range(-50..=50)));
    Color::from_be_bytes([0, red, green, blue])
}

fn sizes<const N: usize>(random: &mut Random, ranges: [(f64, f64); N]) -> [f64; N] {
    ranges.map(|(low, high)| random.random_range(low..high))
}

fn table(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let [x, y, top] = sizes(random, [(0.35, 0.9), (0.3, 0.5), (0.45, 0.8)]);
    scene.block(around(0.0, x), around(0.0, y), [top - 0.05, top], color(random));
    legs(scene, around(0.0, x - 0.06), around(0.0, y - 0.06), 0.03, top - 0.05, color(random));
    [x, y]
}

fn chair(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let ([half, seat, top], cloth) = (sizes(random, [(0.2, 0.28), (0.4, 0.5), (0.8, 1.1)]), color(random));
    let side = around(0.0, half);
    scene.block(side, side, [seat - 0.05, seat], cloth);
    scene.block(side, [half - 0.05, half], [seat, top], cloth);
    legs(scene, inset(side, 0.03), inset(side, 0.03), 0.025, seat - 0.05, color(random));
    [half; 2]
}

fn sofa(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let [x, y, seat, top] = sizes(random, [(0.6, 1.1), (0.38, 0.48), (0.38, 0.48), (0.75, 0.95)]);
    let (inner, cloth) = (around(0.0, x - 0.18), color(random));
    scene.block(inner, [-y, y - 0.2], [0.0, seat], cloth);
    scene.block(inner, [y - 0.2, y], [0.0, top], cloth);
    for arm in [[-x, inner[0]], [inner[1], x]] {
        scene.block(arm, [-y, y], [0.0, seat + 0.18], cloth);
    }
    [x, y]
}

fn bed(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let [x, y, level, top] = sizes(random, [(0.45, 0.85), (0.9, 1.05), (0.38, 0.6), (0.7, 1.1)]);
    scene.block([-x, x], [-y, y - 0.06], [0.0, level], color(random));
    scene.block([-x, x], [y - 0.06, y], [0.0, top], color(random));
    scene.block(around(0.0, 0.7 * x), [y - 0.45, y - 0.1], [level, level + 0.1], color(random));
    [x, y]
}

fn cabinet(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let [x, y, top] = sizes(random, [(0.25, 0.8), (0.18, 0.3), (0.6, 2.0)]);
    scene.block([-x, x], [-y, y], [0.0, top], color(random));
    [x, y]
}

fn lamp(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let [radius, top] = sizes(random, [(0.17, 0.3), (1.2, 1.8)]);
    scene.turned([0.0; 2], &[(0.16, 0.0), (0.16, 0.03), (0.025, 0.05), (0.025, top - 0.3)], color(random));
    scene.turned([0.0; 2], &[(radius, top - 0.35), (0.6 * radius, top)], color(random));
    [radius; 2]
}

fn plant(scene: &mut Scene, random: &mut Random) -> [f64; 2] {
    let ([radius, top], leaves) = (sizes(random, [(0.14, 0.22), (0.25, 0.45)]), color(random));
    scene.turned([0.0; 2], &[(0.7 * radius, 0.0), (radius, top), (0.02, top), (0.02, top + 0.3)], color(random));
    for _ in 0..4 {
        let [x, y, z, size] = sizes(random, [(-0.15, 0.15), (-0.15, 0.15), (0.3, 0.75), (0.12, 0.2)]);
        scene.sphere([x, y, top + z], size, leaves);
    }
    [0.35; 2]
}
