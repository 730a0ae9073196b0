//! A tile of keys and values: as stored, and as one view sees them.

use glam::{DVec2, DVec3};
use ndarray::Array2;

use super::scene::KeyTile;
use super::{Head, Setting};
use crate::camera::ProjectionGradient;
use crate::rotation::{Coordinates, Turns};
use crate::simd::dispatch;
use crate::tensor::Element;
use crate::tile::{Shuttle, TILE, Tile};

/// Unturned keys and values with their positions, or the gradients of those.
#[derive(Clone)]
pub(super) struct Keys {
    pub count: usize,
    pub k: Tile,
    pub v: Tile,
    pub positions: Coordinates,
}

impl Keys {
    pub fn new(setting: &Setting) -> Self {
        let [k, v] = setting.widths.map(Tile::new);
        Self { count: 0, k, v, positions: Coordinates::new(setting.placement.positions[1].ncols()) }
    }

    pub fn load<T: Element>(&mut self, head: &Head<T>, tile: &KeyTile, shuttle: &mut Shuttle) {
        self.count = tile.tokens().len();
        shuttle.load(head.k, tile.tokens(), &mut self.k);
        shuttle.load(head.v, tile.tokens(), &mut self.v);
        self.positions.load(head.setting.placement.positions[1].view(), tile.tokens());
    }

    #[inline(always)]
    fn point(positions: &[[f64; TILE]], lane: usize) -> DVec3 {
        DVec3::new(positions[0][lane], positions[1][lane], positions[2][lane])
    }
}

/// Turns [`Keys`] for a view, and takes their gradients back.
pub(super) struct Turner<'a> {
    setting: Setting<'a>,
    turns: Turns<'a>,
    k: Tile,
    v: Tile,
}

impl<'a> Turner<'a> {
    pub fn new(setting: Setting<'a>) -> Self {
        let [k, v] = setting.widths.map(Tile::new);
        Self { setting, turns: Turns::new(setting.isa, &setting.placement.rotation), k, v }
    }

    /// The keys and values as `view` sees them.
    pub fn turn<'k>(&'k mut self, keys: &'k Keys, view: usize) -> [&'k Tile; 2] {
        if self.setting.placement.rotation.pairs.is_empty() {
            return [&keys.k, &keys.v];
        }
        match (self.setting.projection(view), &mut self.turns.positions.0[..]) {
            (Some(&projection), [x, y]) => dispatch!(self.setting.isa, _simd => {
                let points = &keys.positions.0[..3];
                for lane in 0..TILE {
                    [x[lane], y[lane]] = projection.apply(Keys::point(points, lane)).to_array();
                }
            }),
            (_, positions) => positions.copy_from_slice(&keys.positions.0),
        }
        self.turns.aim(keys.count);
        self.turns.turn(&keys.k, &mut self.k, 1.0);
        if !self.setting.rotate_values {
            return [&self.k, &keys.v];
        }
        self.turns.turn(&keys.v, &mut self.v, 1.0);
        [&self.k, &self.v]
    }

    /// Adds to `sum` the gradients of the positions, from those of the tiles that were last turned.
    pub fn pull_back_positions(
        &mut self,
        (keys, view): (&Keys, usize),
        [by_k, by_v]: &[Tile; 2],
        sum: &mut Coordinates,
        by_frequencies: Option<&mut Array2<f64>>,
        by_projection: &mut ProjectionGradient,
    ) {
        self.turns.note(&self.k, by_k);
        if self.setting.rotate_values {
            self.turns.note(&self.v, by_v);
        }
        let Some(projection) = self.setting.projection(view) else { return self.turns.pull_back(sum, by_frequencies) };
        let mut by_landing = Coordinates::new(2);
        self.turns.pull_back(&mut by_landing, by_frequencies);
        for lane in 0..keys.count {
            let by_position = DVec2::new(by_landing.0[0][lane], by_landing.0[1][lane]);
            let by_point = projection.pull_back(Keys::point(&keys.positions.0, lane), by_position, by_projection);
            sum.0.iter_mut().zip(by_point.to_array()).for_each(|(sum, by_point)| sum[lane] += by_point);
        }
    }

    /// Adds to `sum` the gradients of the features likewise. It overwrites the turned tiles.
    pub fn pull_back_features(&mut self, [by_k, by_v]: &[Tile; 2], sum: &mut Keys) {
        self.turns.turn(by_k, &mut self.k, -1.0);
        sum.k.add(self.setting.isa, &self.k);
        if self.setting.rotate_values {
            self.turns.turn(by_v, &mut self.v, -1.0);
        }
        sum.v.add(self.setting.isa, if self.setting.rotate_values { &self.v } else { by_v });
    }
}
