//! A tile of keys and values: as stored, and as one view sees them.

use glam::{DVec2, DVec3};
use ndarray::Array2;

use super::scene::KeyTile;
use super::{Head, HeadSetting};
use crate::camera::ViewMatrices;
use crate::rotation::{Coordinates, TileRotation};
use crate::tile::{Tile, TileLoader};

/// Unturned keys and values with their positions, or the gradients of those.
#[derive(Clone)]
pub(super) struct Keys {
    pub count: usize,
    pub k: Tile,
    pub v: Tile,
    pub positions: Coordinates,
}

impl Keys {
    pub fn new(setting: &HeadSetting) -> Self {
        let [k, v] = setting.widths.map(Tile::new);
        Self { count: 0, k, v, positions: Coordinates::new(setting.placement.positions.keys.ncols()) }
    }

    pub fn load(&mut self, head: &Head, tile: &KeyTile, loader: &mut TileLoader) {
        self.count = tile.tokens().len();
        loader.load(head.k, tile.tokens(), &mut self.k);
        loader.load(head.v, tile.tokens(), &mut self.v);
        self.positions.load(head.setting.placement.positions.keys.view(), tile.tokens());
    }

    fn point(&self, lane: usize) -> DVec3 {
        [0, 1, 2].map(|axis| self.positions.0[axis][lane]).into()
    }
}

/// Turns [`Keys`] for a view, and takes their gradients back.
pub(super) struct KeyRotator<'a> {
    setting: HeadSetting<'a>,
    turns: TileRotation<'a>,
    k: Tile,
    v: Tile,
}

impl<'a> KeyRotator<'a> {
    pub fn new(setting: HeadSetting<'a>) -> Self {
        let [k, v] = setting.widths.map(Tile::new);
        Self { setting, turns: TileRotation::new(setting.isa, &setting.placement.rotation), k, v }
    }

    /// The keys and values as `view` sees them.
    pub fn turn<'k>(&'k mut self, keys: &'k Keys, view: usize) -> [&'k Tile; 2] {
        if self.setting.placement.rotation.pairs.is_empty() {
            return [&keys.k, &keys.v];
        }
        match (self.setting.projection(view), &mut self.turns.positions.0[..]) {
            (Some(projection), [x, y]) => projection.apply_to_tile(self.setting.isa, &keys.positions.0, x, y),
            (_, positions) => positions.copy_from_slice(&keys.positions.0),
        }
        self.turns.rotation = self.setting.rotation(view);
        self.turns.set_angles(keys.count);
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
        keys: &Keys,
        view: usize,
        [by_k, by_v]: &[Tile; 2],
        sum: &mut Coordinates,
        by_frequencies: Option<&mut Array2<f64>>,
        by_projection: Option<&mut ViewMatrices>,
    ) {
        self.turns.add_angle_gradients(&self.k, by_k);
        if self.setting.rotate_values {
            self.turns.add_angle_gradients(&self.v, by_v);
        }
        let Some(projection) = self.setting.projection(view) else { return self.turns.pull_back(sum, by_frequencies) };
        let mut by_landing = Coordinates::new(2);
        self.turns.pull_back(&mut by_landing, by_frequencies);
        let Some(by_projection) = by_projection else {
            return projection.pull_back_tile(self.setting.isa, &keys.positions.0, &by_landing.0, &mut sum.0);
        };
        for lane in 0..keys.count {
            let by_position = DVec2::new(by_landing.0[0][lane], by_landing.0[1][lane]);
            let by_point = projection.pull_back(keys.point(lane), by_position, by_projection);
            sum.0.iter_mut().zip(by_point.to_array()).for_each(|(sum, by_point)| sum[lane] += by_point);
        }
    }

    /// Adds to `sum` the gradients of the features, from those of the tiles that were last turned, which it overwrites.
    pub fn pull_back_features(&mut self, [by_k, by_v]: &[Tile; 2], sum: &mut Keys) {
        self.turns.turn(by_k, &mut self.k, -1.0);
        sum.k.add(self.setting.isa, &self.k);
        if self.setting.rotate_values {
            self.turns.turn(by_v, &mut self.v, -1.0);
        }
        sum.v.add(self.setting.isa, if self.setting.rotate_values { &self.v } else { by_v });
    }
}
