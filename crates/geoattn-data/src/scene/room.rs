//! A furnished room. All lengths are in metres.

use super::surface::{Color, Scene, Span};
use crate::{Cloud, Rig, RigFormat};

const WIDTH: f64 = 6.0;
const DEPTH: f64 = 5.0;
const HEIGHT: f64 = 2.6;

const PLASTER: Color = 0xe4ddcd;
const TRIM: Color = 0xf2efe8;
const OAK: Color = 0xb07d48;
const WALNUT: Color = 0x6b4529;
const IRON: Color = 0x3a3d42;
const BLUE: Color = 0x3f6288;
const MUSTARD: Color = 0xdba63c;
const BRICK: Color = 0xa8473a;
const GREEN: Color = 0x4c7f4a;
const CREAM: Color = 0xe9dcbd;

/// A furnished room, sampled evenly by area with 3 mm of noise, with `color` and `normal` attributes.
///
/// The floor runs from the origin to x = 6 m and y = 5 m, and z is up. Only the walls at x = 0 (with a door) and y = 5
/// (with a window) stand, so the room is open to a viewer above the corner (6, 0). The layout is fixed, and `seed`
/// picks the points. They come in random order, so that any prefix is a fair sample.
///
/// ```
/// let room = geoattn_data::room(10_000, 0);
/// assert_eq!(room.positions.dim(), (10_000, 3));
/// assert_eq!(room.attributes["color"].dim(), (10_000, 3));
/// ```
pub fn room(points: usize, seed: u64) -> Cloud {
    furnish().sample(points, seed)
}

/// Six rendered views of the [`room`], at different focal lengths, with 5,000 of its points.
///
/// ```
/// let rig = geoattn_data::room_rig();
/// assert!(rig.frames[0].camera([480, 360])?.sees([2.2, 3.05, 0.42]), "the coffee table");
/// # Ok::<(), geoattn::Error>(())
/// ```
pub fn room_rig() -> Rig {
    // Where each camera stands, what it looks at, and its focal length in widths of the image.
    const VIEWS: [([f64; 3], [f64; 3], f64); 6] = [
        ([4.3, 0.2, 2.0], [1.9, 3.6, 0.6], 1.05),
        ([3.2, 0.3, 1.6], [1.9, 3.8, 0.7], 0.95),
        ([2.0, 0.4, 1.8], [2.3, 3.8, 0.6], 1.0),
        ([5.4, 1.0, 2.2], [1.8, 3.4, 0.6], 1.1),
        ([5.6, 2.4, 1.6], [1.4, 3.5, 0.7], 1.2),
        ([6.3, -0.9, 2.9], [2.6, 3.0, 0.5], 1.0),
    ];
    let scene = furnish();
    let frames = VIEWS.iter().enumerate().map(|(at, &(eye, target, focal))| scene.photograph(at, eye, target, focal));
    Rig {
        frames: frames.collect(),
        points: scene.sample(5000, 0).positions,
        format: RigFormat::Procedural,
        warnings: Vec::new(),
    }
}

fn furnish() -> Scene {
    let mut scene = Scene::default();
    floor(&mut scene);
    walls(&mut scene);
    sofa(&mut scene);
    coffee_table(&mut scene, [2.2, 3.05]);
    dining_set(&mut scene, [4.45, 1.45]);
    bookcase(&mut scene);
    lamp(&mut scene, [0.6, 4.45]);
    plant(&mut scene, [5.55, 4.5]);
    scene
}

pub(super) fn around(centre: f64, reach: f64) -> Span {
    [centre - reach, centre + reach]
}

pub(super) fn inset([low, high]: Span, margin: f64) -> Span {
    [low + margin, high - margin]
}

/// The four rectangles that are left of `outer` around `inner`.
fn surround(outer: [Span; 2], inner: [Span; 2]) -> [[Span; 2]; 4] {
    let ([u, v], [hole_u, hole_v]) = (outer, inner);
    [[[u[0], hole_u[0]], v], [[hole_u[1], u[1]], v], [hole_u, [v[0], hole_v[0]]], [hole_u, [hole_v[1], v[1]]]]
}

fn floor(scene: &mut Scene) {
    let mut rug = [[1.0, 3.4], [2.2, 3.9]];
    for [x, y] in surround([[0.0, WIDTH], [0.0, DEPTH]], rug) {
        scene.level(x, y, 0.0, 0xcdb28c);
    }
    for (border, color) in [(0.14, BRICK), (0.09, CREAM)] {
        let inner = rug.map(|span| inset(span, border));
        for [x, y] in surround(rug, inner) {
            scene.level(x, y, 0.015, color);
        }
        rug = inner;
    }
    scene.level(rug[0], rug[1], 0.015, BRICK);
}

/// Adds the two walls. The window's panes are holes, as glass is in a scan.
fn walls(scene: &mut Scene) {
    let (window, door) = ([[3.95, 5.35], [1.0, 2.2]], [[0.5, 1.5], [0.0, 2.1]]);
    for [x, z] in surround([[0.0, WIDTH], [0.0, HEIGHT]], window) {
        scene.panel([x, [DEPTH; 2], z], 1, -1.0, PLASTER);
    }
    let frame = [DEPTH - 0.03, DEPTH + 0.02];
    for [x, z] in surround(window, window.map(|span| inset(span, 0.06))) {
        scene.block(x, frame, z, WALNUT);
    }
    scene.block(around(4.65, 0.02), frame, window[1], WALNUT);
    scene.block(window[0], frame, around(1.75, 0.02), WALNUT);
    scene.block(inset(window[0], -0.06), [DEPTH - 0.13, DEPTH], [0.96, 1.0], TRIM);

    let (picture, hung) = ([[1.55, 2.85], [1.35, 2.1]], [DEPTH - 0.03; 2]);
    for [x, z] in surround(picture, picture.map(|span| inset(span, 0.05))) {
        scene.block(x, [hung[0], DEPTH], z, IRON);
    }
    for (z, color) in [([1.4, 1.6], GREEN), ([1.6, 1.72], MUSTARD), ([1.72, 2.05], 0x8fb6d1)] {
        scene.panel([inset(picture[0], 0.05), hung, z], 1, -1.0, color);
    }

    for [y, z] in surround([[0.0, DEPTH], [0.0, HEIGHT]], door) {
        scene.panel([[0.0; 2], y, z], 0, 1.0, PLASTER);
    }
    let leaf = [inset(door[0], 0.08), [0.0, 2.02]];
    for [y, z] in &surround(door, leaf) {
        if z[0] < z[1] {
            scene.block([-0.05, 0.03], *y, *z, WALNUT);
        }
    }
    scene.panel([[-0.04; 2], leaf[0], leaf[1]], 0, 1.0, OAK);
    scene.block([-0.04, 0.04], [1.22, 1.36], [1.0, 1.04], IRON);
}

fn sofa(scene: &mut Scene) {
    let (x, y) = ([1.1, 3.3], [4.0, 4.9]);
    let seats = inset(x, 0.2);
    legs(scene, inset(x, 0.08), inset(y, 0.08), 0.03, 0.12, WALNUT);
    scene.block(seats, [4.7, y[1]], [0.12, 0.9], BLUE);
    scene.panel([seats, [y[0]; 2], [0.12, 0.3]], 1, -1.0, BLUE);
    for arm in [[x[0], seats[0]], [seats[1], x[1]]] {
        scene.block(arm, y, [0.12, 0.64], BLUE);
    }
    for seat in 0..3 {
        scene.block(around(seats[0] + 0.3 + 0.6 * f64::from(seat), 0.28), [3.97, 4.7], [0.3, 0.45], 0x5a7fa6);
    }
    for (centre, color) in [(1.56, MUSTARD), (2.84, CREAM)] {
        scene.block(around(centre, 0.19), [4.56, 4.69], [0.45, 0.8], color);
    }
}

/// Four square legs, centred on the corners of `x` by `y`.
pub(super) fn legs(scene: &mut Scene, x: Span, y: Span, reach: f64, height: f64, color: Color) {
    for (x, y) in x.into_iter().flat_map(|x| y.map(|y| (x, y))) {
        scene.block(around(x, reach), around(y, reach), [0.0, height], color);
    }
}

fn coffee_table(scene: &mut Scene, centre: [f64; 2]) {
    scene.turned(centre, &[(0.22, 0.015), (0.04, 0.06), (0.04, 0.38)], IRON);
    scene.turned(centre, &[(0.42, 0.38), (0.42, 0.42), (0.0, 0.42)], OAK);
    scene.block(around(centre[0] + 0.1, 0.13), around(centre[1], 0.09), [0.42, 0.46], GREEN);
}

fn dining_set(scene: &mut Scene, [x, y]: [f64; 2]) {
    let top = [around(x, 0.75), around(y, 0.45)];
    scene.block(top[0], top[1], [0.71, 0.76], WALNUT);
    legs(scene, inset(top[0], 0.07), inset(top[1], 0.07), 0.035, 0.71, WALNUT);
    scene.turned([x, y], &[(0.05, 0.76), (0.09, 0.86), (0.035, 0.98), (0.05, 1.03)], TRIM);
    for side in [-1.0, 1.0] {
        for along in [-0.36, 0.36] {
            chair(scene, [x + along, y + side * 0.74], side);
        }
    }
}

/// Adds a chair, whose back lies towards `side` along y.
fn chair(scene: &mut Scene, [x, y]: [f64; 2], side: f64) {
    let back = around(y + side * 0.19, 0.02);
    scene.block(around(x, 0.21), around(y, 0.21), [0.42, 0.47], MUSTARD);
    legs(scene, around(x, 0.19), around(y, 0.19), 0.02, 0.42, IRON);
    for post in around(x, 0.19) {
        scene.block(around(post, 0.02), back, [0.47, 0.68], IRON);
    }
    scene.block(around(x, 0.21), back, [0.68, 0.92], MUSTARD);
}

fn bookcase(scene: &mut Scene) {
    const SPINES: [Color; 7] = [BRICK, BLUE, CREAM, GREEN, MUSTARD, IRON, TRIM];
    let (x, y) = ([0.02, 0.36], [2.2, 3.7]);
    for side in y {
        scene.block(x, around(side, 0.02), [0.0, 1.96], WALNUT);
    }
    for shelf in 0..6_u8 {
        let z = 0.06 + 0.38 * f64::from(shelf);
        scene.block(x, y, [z - 0.04, z], WALNUT);
        // A run of books of uneven height, from alternate ends; the top stays bare.
        let books = [16, 11, 14, 9, 12, 0][usize::from(shelf)];
        for book in 0..books {
            let along = 0.06 + 0.075 * f64::from(book);
            let spine = around(if shelf % 2 == 0 { y[0] + along } else { y[1] - along }, 0.035);
            let top = z + 0.2 + 0.025 * f64::from((3 * book + shelf) % 5);
            let color = SPINES[usize::from(2 * book + 3 * shelf) % SPINES.len()];
            scene.panel([[0.3; 2], spine, [z, top]], 0, 1.0, color);
            scene.level([0.1, 0.3], spine, top, color);
        }
    }
}

fn lamp(scene: &mut Scene, centre: [f64; 2]) {
    scene.turned(centre, &[(0.17, 0.0), (0.17, 0.03), (0.02, 0.05), (0.02, 1.4)], IRON);
    scene.turned(centre, &[(0.26, 1.36), (0.15, 1.72)], 0xf5c45e);
}

fn plant(scene: &mut Scene, [x, y]: [f64; 2]) {
    scene.turned([x, y], &[(0.14, 0.0), (0.2, 0.36), (0.0, 0.36)], 0xb9653f);
    scene.turned([x, y], &[(0.02, 0.36), (0.02, 0.7)], WALNUT);
    for (dx, dy, z, radius) in [(0.0, 0.0, 1.02, 0.19), (-0.15, -0.08, 0.8, 0.16), (0.15, 0.06, 0.78, 0.17)] {
        scene.sphere([x + dx, y + dy, z], radius, GREEN);
    }
}
