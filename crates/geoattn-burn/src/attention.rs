//! What all attention operators share: q, k and v on the way in, and their gradients on the way back.

use burn::tensor::Tensor;
use geoattn::{Gradients, Result, Wanted};
use ndarray::{ArrayView3, Ix3};

use crate::bridge::{Input, Values, input};

/// The geometry of queries and keys. Pass `&own` for self attention, and `(&queries, &keys)` for cross attention.
#[derive(Debug)]
pub struct Sides<'a, T>([&'a T; 2], bool);

impl<'a, T> From<&'a T> for Sides<'a, T> {
    fn from(own: &'a T) -> Self {
        Self([own; 2], false)
    }
}

impl<'a, T> From<(&'a T, &'a T)> for Sides<'a, T> {
    fn from((queries, keys): (&'a T, &'a T)) -> Self {
        Self([queries, keys], true)
    }
}

impl<'a, T: Clone> Sides<'a, T> {
    /// As the core takes them.
    pub(crate) fn get<P: From<&'a T> + From<(&'a T, &'a T)>>(&self) -> P {
        if self.1 { (self.0[0], self.0[1]).into() } else { self.0[0].into() }
    }

    /// Copies for a backward pass, if there will be one. After the forward pass they hold its sort too.
    pub(crate) fn kept(&self, keeps: bool) -> Vec<T> {
        self.0.iter().take(if keeps { 1 + usize::from(self.1) } else { 0 }).map(|&side| side.clone()).collect()
    }

    pub(crate) fn of(kept: &'a [T]) -> Self {
        Self([&kept[0], &kept[kept.len() - 1]], kept.len() == 2)
    }
}

/// `[L, H, D]` each, or `[L, 3 H D]` with its number of heads, whose gradient then comes back in one piece.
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

    /// Takes those of q, k and v out of a backward pass's results.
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

pub(crate) fn repeated<T>(backward: Result<T>) -> T {
    backward.expect("the forward pass accepted the same arguments")
}
