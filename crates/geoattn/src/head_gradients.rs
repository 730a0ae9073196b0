//! Collecting the gradients of positions and mask parameters from the heads.

use ndarray::Array2;

use crate::sides::{HeadId, PerSide, PositionGradients};
use crate::tensor::Layout;
use crate::{Gradients, Mask, Places, Wanted};

/// The sums, over heads and clouds, of the gradients of positions and mask parameters.
pub(crate) struct GeometryGradients {
    positions: Option<PositionGradients>,
    /// `[H, parameters]`.
    mask: Option<Array2<f64>>,
}

/// One head's share of [`GeometryGradients`] in one cloud. What was not wanted is empty.
#[derive(Default)]
pub(crate) struct HeadGradients {
    /// The positions' gradients, `[L, n]`.
    pub positions: PerSide<Vec<f64>>,
    pub mask: Vec<f64>,
}

impl GeometryGradients {
    pub fn new(mask: &Mask, places: Places, heads: usize, wanted: Wanted) -> Self {
        let parameters = mask.parameter_count(places.queries.axes());
        Self {
            positions: wanted.has(Wanted::POSITIONS).then(|| PositionGradients::new(places)),
            mask: wanted.has(Wanted::MASK).then(|| Array2::zeros((heads, parameters))),
        }
    }

    pub fn wanted(&self) -> Wanted {
        Wanted::POSITIONS.when(self.positions.is_some()) | Wanted::MASK.when(self.mask.is_some())
    }

    pub fn add(&mut self, places: Places, id: HeadId, share: &HeadGradients) {
        self.positions.iter_mut().for_each(|sum| sum.add(places, id, share.positions.as_ref().map(|side| &side[..])));
        if let Some(sum) = &mut self.mask {
            sum.row_mut(id.head).iter_mut().zip(&share.mask).for_each(|(sum, share)| *sum += share);
        }
    }

    pub fn finish<T, D: Layout>(self, mask: &Mask, places: Places, gradients: &mut Gradients<T, D>) {
        self.positions.into_iter().for_each(|sum| sum.finish(places, gradients));
        gradients.mask = self.mask.and_then(|by_head| mask.gradient(by_head));
    }
}
