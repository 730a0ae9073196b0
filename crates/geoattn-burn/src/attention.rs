//! What all attention operators share: q, k and v on the way in, and their gradients on the way back.

use burn::tensor::Tensor;
use geoattn::{Gradients, Result, Sides, Wanted};
use ndarray::{ArrayView3, Ix3};

use crate::bridge::{Input, Values, input};

/// Copies of an operator's geometry, for its backward pass. Made after the forward pass, they hold its sort too.
pub(crate) struct KeptSides<T> {
    /// `None` if there will be no backward pass.
    queries: Option<T>,
    keys: Option<T>,
}

impl<T: Clone> KeptSides<T> {
    pub fn new(sides: Sides<T>, keeps: bool) -> Self {
        Self { queries: keeps.then(|| sides.queries().clone()), keys: sides.cross_keys().filter(|_| keeps).cloned() }
    }

    pub fn sides(&self) -> Sides<'_, T> {
        Sides::new(self.queries.as_ref().expect("a backward pass has its geometry"), self.keys.as_ref())
    }
}

/// q, k and v: `[L, H, D]` each, or `[L, 3 H D]` with its number of heads, whose gradient then comes back in one piece.
#[allow(clippy::large_enum_variant, reason = "it lives for one call")]
pub(crate) enum Qkv {
    Apart([Tensor<3>; 3]),
    Fused(Tensor<2>, usize),
}

impl Qkv {
    pub fn into_inputs(self) -> (Vec<Input>, Packing) {
        match self {
            Self::Apart([q, k, v]) => (vec![input("q", q), input("k", k), input("v", v)], Packing(None)),
            Self::Fused(all, heads) => (vec![input("x", all)], Packing(Some(heads))),
        }
    }
}

/// How q, k and v lie in the first inputs of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Packing(Option<usize>);

impl Packing {
    pub fn count(self) -> usize {
        if self.0.is_some() { 1 } else { 3 }
    }

    pub fn views(self, inputs: &[Values]) -> [ArrayView3<'_, f32>; 3] {
        let Some(heads) = self.0 else { return [0, 1, 2].map(|at| inputs[at].view()) };
        let shape = (inputs[0].shape()[0], 3, heads, inputs[0].shape()[1] / (3 * heads));
        let all = ndarray::ArrayView4::from_shape(shape, inputs[0].all()).expect("three equal parts");
        [0, 1, 2].map(|at| all.index_axis_move(ndarray::Axis(1), at))
    }

    pub fn wanted(self, wanted: &[bool]) -> Wanted {
        let has = |at: usize| wanted[at % self.count()];
        Wanted::Q.when(has(0)) | Wanted::K.when(has(1)) | Wanted::V.when(has(2))
    }

    /// Takes the gradients of q, k and v out of a backward pass's results.
    pub fn gradients(self, found: &mut Gradients<f32, Ix3>) -> Vec<Option<Values>> {
        match [found.q.take(), found.k.take(), found.v.take()] {
            apart if self.0.is_none() => apart.map(|gradient| gradient.map(Values::from)).into(),
            [Some(q), Some(k), Some(v)] => {
                let (width, mut all) = (q.dim().1 * q.dim().2, Vec::with_capacity(3 * q.len()));
                let parts = [&q, &k, &v].map(|part| part.as_slice().expect("a new array"));
                for start in (0..q.len()).step_by(width) {
                    parts.iter().for_each(|part| all.extend_from_slice(&part[start..start + width]));
                }
                vec![Some(Values::new(all, &[q.dim().0, 3 * width]))]
            }
            _ => vec![None],
        }
    }
}

/// Unwraps a backward pass, which makes the same checks as its forward pass did.
pub(crate) fn unwrap_backward<T>(backward: Result<T>) -> T {
    backward.expect("the forward pass accepted the same arguments")
}
