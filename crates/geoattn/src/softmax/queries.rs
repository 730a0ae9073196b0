//! Taking tiles of queries, and of their outputs, into the turned frame and out of it.

use std::{f64::consts::LOG2_E, ops::Range};

use ndarray::{ArrayView2, ArrayViewMut2};

use super::Setting;
use crate::rotation::Turns;
use crate::tensor::Element;
use crate::tile::{Shuttle, TILE, Tile};

/// Which of a query's two vectors a tile holds.
#[derive(Clone, Copy)]
pub(super) enum Side {
    /// q, or its gradient. In the turned frame it carries the scale, so that logits come out as powers of two.
    Query,
    /// The output, or its gradient.
    Output,
}

pub(super) struct QueryFrame<'a> {
    setting: Setting<'a>,
    pub turns: Turns<'a>,
    pub shuttle: Shuttle,
    tokens: Range<usize>,
    /// A tile for each [`Side`], as it was last read from a tensor or made ready for one.
    pub unturned: [Tile; 2],
}

impl<'a> QueryFrame<'a> {
    pub fn new(setting: Setting<'a>) -> Self {
        let turns = Turns::new(setting.isa, &setting.placement.rotation);
        let shuttle = Shuttle::new(setting.isa, setting.widths[0].max(setting.widths[1]));
        Self { setting, turns, shuttle, tokens: 0..0, unturned: setting.widths.map(Tile::new) }
    }

    /// Moves on to the given queries.
    pub fn aim(&mut self, tokens: Range<usize>) {
        self.turns.positions.load(self.setting.placement.positions[0].view(), tokens.clone());
        self.turns.aim(tokens.len());
        self.tokens = tokens;
    }

    pub fn load<T: Element>(&mut self, side: Side, from: ArrayView2<T>, to: &mut Tile) {
        self.shuttle.load(from, self.tokens.clone(), &mut self.unturned[side as usize]);
        self.setting.turn(&self.turns, side, &self.unturned[side as usize], to, 1.0);
    }

    /// Turns a tile back into [`Self::unturned`].
    pub fn turn_back(&mut self, side: Side, from: &Tile) {
        self.setting.turn(&self.turns, side, from, &mut self.unturned[side as usize], -1.0);
    }

    /// Stores [`Self::unturned`] in `to`, whose first row is that of query `first`.
    pub fn store<T: Element>(&mut self, side: Side, to: ArrayViewMut2<T>, first: usize) {
        self.shuttle.store(&self.unturned[side as usize], self.tokens.start - first..self.tokens.end - first, to);
    }
}

impl Setting<'_> {
    fn turn(&self, turns: &Turns, side: Side, from: &Tile, to: &mut Tile, sign: f32) {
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
