//! Labelled rooms that differ from seed to seed: as scans, as depth frames, and piece by piece.

use glam::{DVec2, DVec3};
use ndarray::{Array2, Array3};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use super::furniture::{PIECES, Random, color};
use super::surface::Scene;
use crate::{Cloud, DepthFrame, Shape};

/// The names of the random rooms' classes. Their codes count from 1.
pub const ROOM_CLASSES: [&str; 9] = ["floor", "wall", "table", "chair", "sofa", "bed", "cabinet", "lamp", "plant"];
const FIRST_PIECE: usize = 2;

const HEIGHT: f64 = 2.6;
const FRAME: [usize; 2] = [160, 120];

struct Room {
    scene: Scene,
    size: DVec2,
    /// The centre of each piece, and half its sides.
    pieces: Vec<[DVec2; 2]>,
}

impl Room {
    fn new(random: &mut Random) -> Self {
        let size = DVec2::new(random.random_range(4.5..7.0), random.random_range(4.0..6.0));
        let mut room = Self { scene: Scene::default(), size, pieces: Vec::new() };
        room.scene.level([0.0, size.x], [0.0, size.y], 0.0, color(random));
        room.scene.label(1);
        for (axis, end) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let mut spans = [[0.0, size.x], [0.0, size.y], [0.0, HEIGHT]];
            spans[axis] = [spans[axis][end]; 2];
            room.scene.panel(spans, axis, [1.0, -1.0][end], color(random));
        }
        room.scene.label(2);
        // Each kind has a turn, so that every class is common.
        let first = random.random_range(0..PIECES.len());
        (first..first + 12).for_each(|turn| room.furnish(turn % PIECES.len(), random));
        room
    }

    fn is_free(&self, centre: DVec2, half: DVec2) -> bool {
        self.pieces.iter().all(|&[other, other_half]| (centre - other).abs().cmpgt(half + other_half + 0.1).any())
    }

    fn somewhere(&self, half: DVec2, random: &mut Random) -> DVec2 {
        half + DVec2::new(random.random(), random.random()) * (self.size - 2.0 * half)
    }

    /// Adds a piece, if a few tries find room for it.
    fn furnish(&mut self, kind: usize, random: &mut Random) {
        let (mut piece, quarters) = (Scene::default(), random.random_range(0..4));
        let [x, y] = PIECES[kind](&mut piece, random);
        let half = if quarters % 2 == 0 { DVec2::new(x, y) } else { DVec2::new(y, x) };
        if let Some(centre) = (0..12).map(|_| self.somewhere(half + 0.02, random)).find(|&at| self.is_free(at, half)) {
            let placed =
                piece.surfaces.into_iter().map(|(shape, color)| (shape.placed(quarters, centre.into()), color));
            self.scene.surfaces.extend(placed);
            self.scene.label((FIRST_PIECE + kind + 1) as u16);
            self.pieces.push([centre, half]);
        }
    }
}

/// A furnished room of about 30 m², with `color`, `normal`, and a `classification` among [`ROOM_CLASSES`].
pub fn random_room(points: usize, seed: u64) -> Cloud {
    Room::new(&mut Random::seed_from_u64(seed)).scene.sample(points, seed)
}

/// One piece of a [`random_room`]'s furniture. Successive seeds go through the seven kinds.
pub fn random_shape(points: usize, seed: u64) -> Shape {
    let (mut piece, kind) = (Scene::default(), (seed % PIECES.len() as u64) as usize);
    PIECES[kind](&mut piece, &mut Random::seed_from_u64(seed));
    let class = Some(ROOM_CLASSES[FIRST_PIECE + kind].into());
    Shape::new(format!("shape {seed}"), class, piece.sample(points, seed).positions.view(), points)
}

/// A view of 160 × 120 pixels in a [`random_room`]. Its depth has noise, and is missing beside edges and on one surface
/// in thirty, as a sensor's is on black and shiny things. Pixels above the walls have the label 0.
pub fn random_frame(seed: u64) -> DepthFrame {
    let random = &mut Random::seed_from_u64(seed);
    let room = Room::new(random);
    let target = room.pieces[random.random_range(0..room.pieces.len())][0];
    let stands = (0..40).map(|_| room.somewhere(DVec2::splat(0.2), random));
    let eye = { stands }
        .find(|&at| at.distance(target) > 2.0 && room.is_free(at, DVec2::splat(0.2)))
        .unwrap_or(DVec2::splat(0.01));
    let (eye, focal) = (eye.extend(random.random_range(1.2..1.8)), random.random_range(0.7..0.95) * FRAME[0] as f64);
    let rendering = room.scene.render(FRAME, eye, DVec3::new(target.x, target.y, 0.6), focal);
    let (hits, shape) = (rendering.hits.t(), (FRAME[1], FRAME[0]));
    let is_dark: Vec<_> = room.scene.classes.iter().map(|&class| class > 2 && random.random_ratio(1, 30)).collect();
    let depth = Array2::from_shape_fn(shape, |(row, column)| {
        let beside = hits[(row, column.saturating_sub(1))].map_or(0.0, |hit| hit.0);
        let seen = hits[(row, column)].filter(|&(depth, surface)| !is_dark[surface] && depth < beside + 0.3);
        seen.map_or(0.0, |(depth, _)| (depth + 0.0015 * depth * depth * random.sample::<f64, _>(StandardNormal)) as f32)
    });
    DepthFrame {
        distortion: [0.0; 8],
        color: Array3::from_shape_vec((shape.0, shape.1, 3), rendering.image.into_raw()).expect("three bytes a pixel"),
        depth,
        labels: Some(Array2::from_shape_fn(shape, |pixel| hits[pixel].map_or(0, |hit| room.scene.classes[hit.1]))),
        intrinsics: [focal, focal, (FRAME[0] - 1) as f64 / 2.0, (FRAME[1] - 1) as f64 / 2.0],
    }
}
