//! Taking tiles of queries, and of their outputs, into the turned frame and out of it.

use std::{f64::consts::LOG2_E, ops::Range};

use ndarray::Ix2;

use super::HeadSetting;
use crate::rotation::TileRotation;
use crate::stored::{Input, Output};
use crate::tile::{TILE, Tile, TileLoader};

/// Which of a query's two vectors a tile holds.
#[derive(Clone, Copy)]
pub(super) enum Side {
    /// q, or its gradient. In the turned frame it carries the scale, so that logits come out as powers of two.
    Query,
    /// The output, or its gradient.
    Output,
}

pub(super) struct QueryFrame<'a> {
    setting: HeadSetting<'a>,
    pub turns: TileRotation<'a>,
    pub loader: TileLoader,
    tokens: Range<usize>,
    /// A tile for each [`Side`], as it was last read from a tensor or made ready for one.
    pub unturned: [Tile; 2],
}

impl<'a> QueryFrame<'a> {
    pub fn new(setting: HeadSetting<'a>) -> Self {
        let turns = TileRotation::new(setting.isa, &setting.placement.rotation);
        let loader = TileLoader::new(setting.isa, setting.widths[0].max(setting.widths[1]));
        Self { setting, turns, loader, tokens: 0..0, unturned: setting.widths.map(Tile::new) }
    }

    /// Moves on to some queries of one view.
    pub fn move_to(&mut self, view: usize, tokens: Range<usize>) {
        self.turns.rotation = self.setting.rotation(view);
        self.turns.positions.load(self.setting.placement.positions.queries.view(), tokens.clone());
        self.turns.set_angles(tokens.len());
        self.tokens = tokens;
    }

    pub fn load(&mut self, side: Side, from: Input<Ix2>, to: &mut Tile) {
        self.loader.load(from, self.tokens.clone(), &mut self.unturned[side as usize]);
        self.setting.turn(&self.turns, side, &self.unturned[side as usize], to, 1.0);
    }

    /// Turns a tile back into [`Self::unturned`].
    pub fn turn_back(&mut self, side: Side, from: &Tile) {
        self.setting.turn(&self.turns, side, from, &mut self.unturned[side as usize], -1.0);
    }

    /// Stores [`Self::unturned`] in `to`, whose first row is that of query `first`.
    pub fn store(&mut self, side: Side, to: &mut Output<Ix2>, first: usize) {
        self.loader.store(&self.unturned[side as usize], self.tokens.start - first..self.tokens.end - first, to);
    }
}

impl HeadSetting<'_> {
    fn turn(&self, turns: &TileRotation, side: Side, from: &Tile, to: &mut Tile, sign: f32) {
        match side {
            Side::Query => {
                turns.turn(from, to, sign);
                to.scale(self.isa, &[(self.scale * LOG2_E) as f32; TILE]);
            }
            Side::Output if self.rotate_values => turns.turn(from, to, sign),
            Side::Output => to.values.copy_from_slice(&from.values),
        }
    }
}
