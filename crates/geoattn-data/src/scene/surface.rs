//! Coloured surfaces, and points drawn from them.

use std::collections::BTreeMap;
use std::f64::consts::{PI, TAU};

use glam::DVec3;
use ndarray::{Array2, aview1};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::{Cloud, Format, Units};

pub(super) type Vector = [f64; 3];
/// The lowest and highest coordinate along one axis.
pub(super) type Span = [f64; 2];
/// A colour, as `0xRRGGBB`.
pub(super) type Color = u32;

/// Standard deviation of each coordinate, in metres: enough to blur the lattice, and little enough to keep edges.
const ROUGHNESS: f64 = 0.003;
/// Standard deviation of the brightness, as a fraction.
const MOTTLE: f64 = 0.02;

/// Steps of the golden ratio cover a surface of any proportions without the clumps and holes of independent draws.
const GOLDEN: f64 = 0.618_033_988_749_895;

pub(super) enum Shape {
    /// A rectangle: one of the spans is empty.
    Panel {
        spans: [Span; 3],
        normal: Vector,
    },
    /// The side of an upright cone or cylinder, or a level ring, from one circle to another. Each is (radius, z).
    Band {
        centre: [f64; 2],
        from: (f64, f64),
        to: (f64, f64),
    },
    Sphere {
        centre: Vector,
        radius: f64,
    },
}

impl Shape {
    /// The shape, turned anticlockwise about z by some quarters, and then moved.
    pub fn placed(self, quarters: usize, [east, north]: [f64; 2]) -> Self {
        let turned = |point: Vector| (0..quarters).fold(point, |[x, y, z], _| [-y, x, z]);
        let moved = |point: Vector| (DVec3::from(turned(point)) + DVec3::new(east, north, 0.0)).to_array();
        match self {
            Self::Panel { spans, normal } => {
                let [a, b] = [0, 1].map(|end| moved(spans.map(|span| span[end])));
                Self::Panel { spans: [0, 1, 2].map(|at| [a[at].min(b[at]), a[at].max(b[at])]), normal: turned(normal) }
            }
            Self::Band { centre: [x, y], from, to } => {
                let [x, y, _] = moved([x, y, 0.0]);
                Self::Band { centre: [x, y], from, to }
            }
            Self::Sphere { centre, radius } => Self::Sphere { centre: moved(centre), radius },
        }
    }

    fn area(&self) -> f64 {
        match *self {
            Self::Panel { spans, normal } => {
                (0..3).filter(|&axis| normal[axis] == 0.0).map(|axis| spans[axis][1] - spans[axis][0]).product()
            }
            Self::Band { from, to, .. } => PI * (from.0 + to.0) * (to.0 - from.0).hypot(to.1 - from.1),
            Self::Sphere { radius, .. } => 2.0 * TAU * radius * radius,
        }
    }

    /// The position and normal at (u, v) in the unit square, by a map that keeps area.
    fn at(&self, u: f64, v: f64) -> (Vector, Vector) {
        let (sin, cos) = (TAU * v).sin_cos();
        match *self {
            Self::Panel { spans, normal } => {
                let first = usize::from(normal[0] != 0.0);
                let along = |axis: usize| {
                    spans[axis][0] + (spans[axis][1] - spans[axis][0]) * if axis == first { u } else { v }
                };
                (std::array::from_fn(along), normal)
            }
            Self::Band { centre: [x, y], from, to } => {
                let (flare, rise) = (to.0 - from.0, to.1 - from.1);
                let radius = ((1.0 - u) * from.0 * from.0 + u * to.0 * to.0).sqrt();
                let z = from.1 + rise * if flare == 0.0 { u } else { (radius - from.0) / flare };
                let slant = flare.hypot(rise);
                ([x + radius * cos, y + radius * sin, z], [cos * rise / slant, sin * rise / slant, -flare / slant])
            }
            Self::Sphere { centre, radius } => {
                let z = 2.0 * u - 1.0;
                let ring = (1.0 - z * z).sqrt();
                let normal = [ring * cos, ring * sin, z];
                (std::array::from_fn(|axis| centre[axis] + radius * normal[axis]), normal)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Scene {
    pub surfaces: Vec<(Shape, Color)>,
    /// The class of each surface, or nothing in a scene without labels.
    pub classes: Vec<u16>,
}

impl Scene {
    /// Gives this class to the surfaces that have none yet.
    pub fn label(&mut self, class: u16) {
        self.classes.resize(self.surfaces.len(), class);
    }

    /// A level rectangle that faces up.
    pub fn level(&mut self, x: Span, y: Span, z: f64, color: Color) {
        self.panel([x, y, [z, z]], 2, 1.0, color);
    }

    /// A rectangle across `axis`, facing along it (`sign` 1) or against it (-1).
    pub fn panel(&mut self, spans: [Span; 3], axis: usize, sign: f64, color: Color) {
        let normal = std::array::from_fn(|other| if other == axis { sign } else { 0.0 });
        self.surfaces.push((Shape::Panel { spans, normal }, color));
    }

    /// A box without its underside, which a scanner would not see.
    pub fn block(&mut self, x: Span, y: Span, z: Span, color: Color) {
        for (axis, end) in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 1)] {
            let mut spans = [x, y, z];
            spans[axis] = [spans[axis][end]; 2];
            self.panel(spans, axis, [-1.0, 1.0][end], color);
        }
    }

    /// A turned shape, from its outline of (radius, z), which runs upwards on the outside.
    pub fn turned(&mut self, centre: [f64; 2], outline: &[(f64, f64)], color: Color) {
        self.surfaces
            .extend(outline.windows(2).map(|pair| (Shape::Band { centre, from: pair[0], to: pair[1] }, color)));
    }

    pub fn sphere(&mut self, centre: Vector, radius: f64, color: Color) {
        self.surfaces.push((Shape::Sphere { centre, radius }, color));
    }

    /// Samples the surfaces by area. Each gets its share of the points to within one, so that thin legs do not vanish
    /// by chance.
    pub fn sample(&self, points: usize, seed: u64) -> Cloud {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let total: f64 = self.surfaces.iter().map(|(shape, _)| shape.area()).sum();
        let mut rows: Vec<_> = (0..points).collect();
        rows.shuffle(&mut rng);
        let [mut positions, mut normals, mut colors] = [(); 3].map(|()| Array2::zeros((points, 3)));
        let (mut covered, mut done, phase) = (0.0, 0, rng.random::<f64>());
        let mut classes = Array2::zeros((points, 1));
        for (surface, (shape, color)) in self.surfaces.iter().enumerate() {
            covered += shape.area();
            let end = ((covered / total * points as f64 + phase) as usize).min(points);
            let (share, twist) = ((end - done) as f64, rng.random::<f64>());
            for (i, &row) in rows[done..end].iter().enumerate() {
                let u = (i as f64 + rng.random::<f64>()) / share;
                let (position, normal) = shape.at(u, (twist + i as f64 * GOLDEN).fract());
                let shade = 1.0 + MOTTLE * rng.sample::<f64, _>(StandardNormal);
                for axis in 0..3 {
                    positions[[row, axis]] = position[axis] + ROUGHNESS * rng.sample::<f64, _>(StandardNormal);
                    colors[[row, axis]] = (shade * f64::from(color.to_be_bytes()[axis + 1]) / 255.0).min(1.0);
                }
                normals.row_mut(row).assign(&aview1(&normal));
                classes[(row, 0)] = self.classes.get(surface).map_or(0.0, |&class| class.into());
            }
            done = end;
        }
        let mut attributes = BTreeMap::from([("color".to_owned(), colors), ("normal".to_owned(), normals)]);
        attributes.extend((!self.classes.is_empty()).then(|| ("classification".to_owned(), classes)));
        Cloud {
            positions,
            attributes,
            dropped_rows: Vec::new(),
            format: Format::Procedural,
            units: Units::Metres([1.0; 2]),
            names: Default::default(),
        }
    }
}
