//! Where one cloud's tokens are, and which of them attend to which.

use std::{ops::Range, sync::Arc};

use ndarray::{ArcArray2, Ix2, Ix3};

use super::HeadSetting;
use crate::camera::Projection;
use crate::rotation::Rotation;
use crate::sides::PerSide;
use crate::tensor::View;
use crate::tile::{TILE, pieces};

/// One item of a batch. Without cameras, all queries are one view and all keys another.
pub(crate) struct Scene<'a> {
    pub views: Vec<QueryView>,
    pub key_views: Vec<Range<usize>>,
    /// Which views attend to which, `[views, key views]`.
    pub view_mask: Option<View<'a, bool, Ix2>>,
    /// Which queries attend to which keys, `[H, queries, keys]`.
    pub attn_mask: Option<View<'a, bool, Ix3>>,
    pub heads: Vec<HeadGeometry>,
}

/// A run of queries that all see the keys in the same places.
pub(crate) struct QueryView {
    pub tokens: Range<usize>,
    /// How the view sees the keys. Without a projection, they are where their [`HeadGeometry`] says.
    pub projection: Option<Projection>,
    /// The view's own frequencies, if it does not take those of each [`HeadGeometry`].
    pub rotation: Option<Arc<Rotation>>,
}

/// One head's geometry. The default has no encoding.
#[derive(Clone, Default)]
pub(crate) struct HeadGeometry {
    pub rotation: Arc<Rotation>,
    /// The tokens' positions, `[L, n]`. Keys that will be projected are `[L, 3]`.
    pub positions: PerSide<ArcArray2<f64>>,
}

/// Up to [`TILE`] keys that the same views attend to.
pub(super) struct KeyTile {
    /// In ascending order, and at least one.
    pub keys: Vec<u32>,
    /// A view that they belong to, and that stands for all.
    view: usize,
}

/// Queries of one view.
#[derive(Clone)]
pub(super) struct Block {
    pub view: usize,
    pub tokens: Range<usize>,
}

impl KeyTile {
    pub fn tokens(&self) -> impl crate::tile::Tokens {
        self.keys.iter().map(|&key| key as usize)
    }
}

impl Scene<'_> {
    pub(super) fn attends(&self, view: usize, key_view: usize) -> bool {
        self.view_mask.is_none_or(|mask| mask[(view, key_view)])
    }

    pub(super) fn blocks(&self, most: usize) -> Vec<Block> {
        let of_view =
            |view: usize| pieces(self.views[view].tokens.clone(), most).map(move |tokens| Block { view, tokens });
        (0..self.views.len()).flat_map(of_view).collect()
    }
}

impl<'a> HeadSetting<'a> {
    /// Whether a block of queries may attend to any of a tile's keys.
    pub fn visits(&self, block: &Block, tile: &KeyTile) -> bool {
        self.scene.attends(block.view, tile.view) && !self.pair_mask.is_ahead(&block.tokens, tile)
    }

    /// How this head's tokens are turned for the queries of one view.
    pub fn rotation(&self, view: usize) -> &'a Rotation {
        let of_head = &self.placement.rotation;
        self.scene.views[view].rotation.as_ref().filter(|_| !of_head.pairs.is_empty()).unwrap_or(of_head)
    }

    /// The keys that are not masked, packed densely. A tile runs on into the next view if the mask treats both alike.
    pub fn key_tiles(&self) -> Vec<KeyTile> {
        let (scene, mut tiles) = (self.scene, Vec::<KeyTile>::new());
        for (view, tokens) in scene.key_views.iter().enumerate() {
            let is_alike =
                |tile: &KeyTile| scene.view_mask.is_none_or(|mask| mask.column(tile.view) == mask.column(view));
            let mut is_open = tiles.last().is_some_and(is_alike);
            for key in tokens.clone().filter(|&key| self.key_mask.is_none_or(|mask| mask[key])) {
                match tiles.last_mut() {
                    Some(tile) if is_open && tile.keys.len() < TILE => tile.keys.push(key as u32),
                    _ => tiles.push(KeyTile { keys: vec![key as u32], view }),
                }
                is_open = true;
            }
        }
        tiles
    }

    /// How a view sees this head's keys, if they have positions at all.
    pub fn projection(&self, view: usize) -> Option<&Projection> {
        self.scene.views[view].projection.as_ref().filter(|_| !self.placement.rotation.pairs.is_empty())
    }
}
