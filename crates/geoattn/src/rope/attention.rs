//! Softmax attention under a rotary embedding.

use std::sync::Arc;

use ndarray::{ArcArray2, Array1, ArrayView, ArrayView3, ArrayView4, Axis, Ix4, s};

use super::Rope;
use crate::error::{Error, Result};
use crate::rotation::Rotation;
use crate::sides::{HeadId, PerSide, PositionGradients};
use crate::softmax::{self, Backward, Call, HeadGeometry, Options, QueryView, Scene};
use crate::tensor::{Element, Layout, View};
use crate::{Gradients, InstructionSet, Places, SoftmaxForward, Wanted};

/// Softmax attention between tokens that a [`Rope`] has turned, which depends on their relative positions alone. Over
/// a [`PointIndex::unplaced`](crate::PointIndex::unplaced) it is plain softmax attention.
///
/// It takes time in proportion to queries × keys in each cloud, and memory in proportion to their sum. Tensors are
/// packed, `[L, H, D]`, or stacked, `[B, H, L, D]`, with any strides.
///
/// ```
/// use geoattn::{PointIndex, Rope, RopeAttention, ndarray::{Array2, Array3}};
///
/// let positions = Array2::from_shape_fn((50, 3), |(i, axis)| (i * axis) as f64 * 0.1);
/// let index = PointIndex::packed(positions.view(), &[20, 50])?;
/// let x = Array3::from_shape_fn((50, 2, 24), |(i, h, d)| ((i * d + h) as f32).cos());
///
/// let rope = Rope::wavelengths(0.5, 40.0)?;
/// let forward = RopeAttention::new(&rope).attention([x.view(); 3], &index)?;
/// assert_eq!(forward.out.dim(), (50, 2, 24));
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RopeAttention<'a> {
    rope: &'a Rope,
    attn_mask: Option<View<'a, bool, Ix4>>,
    options: Options<'a>,
}

impl<'a> RopeAttention<'a> {
    /// Attention that turns q and k, and scales its logits by 1/√D.
    pub fn new(rope: &'a Rope) -> Self {
        Self { rope, attn_mask: None, options: Options::new(false) }
    }

    /// Lets query i of each cloud attend only to its keys 0 to i, and skips the work of the rest.
    pub fn causal(mut self, is_causal: bool) -> Self {
        self.options.is_causal = is_causal;
        self
    }

    /// Says which queries attend to which keys: `[B, H, queries, keys]`, where true attends and an axis of length 1 serves
    /// all. Under packed tensors B is 1, and the queries and keys are those of all clouds. A query with no key gets zeros.
    pub fn attn_mask(self, mask: ArrayView4<'a, bool>) -> Self {
        Self { attn_mask: Some(mask), ..self }
    }

    softmax::builders!();

    /// Computes attention. `q` and `k` have up to 256 channels a head, and `v` any number unless it is turned.
    /// `k` and `v` may have fewer heads than `q`, each of which then serves a run of consecutive query heads. Positions
    /// and frequencies that differ by head count the queries' heads.
    pub fn attention<'p, T: Element, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<T, D>; 3],
        places: impl Into<Places<'p>>,
    ) -> Result<SoftmaxForward<T, D>> {
        Ok(self.call([q.view(), k.view(), v.view()], places.into())?.forward())
    }

    /// The gradients of [`Self::attention`], given the same arguments, its result, and the gradient of its output.
    pub fn attention_backward<'p, T: Element, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<T, D>; 3],
        places: impl Into<Places<'p>>,
        forward: &SoftmaxForward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        let (qkv, places) = ([q.view(), k.view(), v.view()], places.into());
        self.backward(places, wanted, || self.call(qkv, places)?.backward(forward, grad_out, wanted))
    }

    /// One row of a head's attention matrix, exactly: the weight of each key in the cloud of `query`, which counts
    /// through all clouds.
    pub fn attention_row<'p, T: Element, D: Layout>(
        &self,
        [q, k]: [ArrayView<T, D>; 2],
        places: impl Into<Places<'p>>,
        query: usize,
        head: usize,
    ) -> Result<Array1<f64>> {
        softmax::reference::row(&self.call([q.view(), k.view(), k.view()], places.into())?, query, head)
    }

    /// Makes the checks of [`Self::attention`], which only read the shapes.
    #[doc(hidden)]
    pub fn check_shapes<T, D: Layout>(&self, [q, k, v]: [ArrayView<T, D>; 3], places: Places) -> Result<()> {
        let no_scenes = |heads, size| self.rotations(places, heads, size).map(|_| Vec::new());
        Call::new(self.options, [q.view(), k.view(), v.view()], places.ends(), no_scenes)?;
        self.whole_mask(q.shape(), k.shape()).map(drop)
    }

    /// The `attn_mask` with all its axes at their full lengths, given the shapes of q and k.
    fn whole_mask(&self, q: &[usize], k: &[usize]) -> Result<Option<ArrayView4<'_, bool>>> {
        let Some(mask) = &self.attn_mask else { return Ok(None) };
        let shape = if q.len() == 3 { [1, q[1], q[0], k[0]] } else { [q[0], q[1], q[2], k[2]] };
        let refusal = || Error::dimensions("attn_mask", mask.shape(), format!("{shape:?}, or 1 along any axis"));
        mask.broadcast(shape).map(Some).ok_or_else(refusal)
    }

    fn rotations(&self, places: Places, heads: usize, size: usize) -> Result<Vec<Arc<Rotation>>> {
        places.check(heads)?;
        self.rope.rotations("q", heads, size, places.queries.axes())
    }

    pub(super) fn call<'c, T, D: Layout>(
        &'c self,
        qkv: [ArrayView<'c, T, D>; 3],
        places: Places<'c>,
    ) -> Result<Call<'c, T, D>> {
        Call::new(self.options, qkv, places.ends(), |heads, size| {
            let rotations = self.rotations(places, heads, size)?;
            let whole_mask = self.whole_mask(qkv[0].shape(), qkv[1].shape())?;
            let scene = |cloud: usize| {
                let distinct = places.queries.heads().max(places.keys.heads());
                let positions: Vec<_> = (0..distinct).map(|head| centred(places, cloud, head)).collect();
                let placement = |head: usize| HeadGeometry {
                    rotation: rotations[head % rotations.len()].clone(),
                    positions: positions[head % distinct].clone(),
                };
                let PerSide { queries, keys } = places.map(|index| 0..index.range(cloud).len());
                Scene {
                    views: vec![QueryView { tokens: queries, projection: None, rotation: None }],
                    key_views: vec![keys],
                    view_mask: None,
                    attn_mask: whole_mask.map(|mask| of_cloud::<D>(mask, places, cloud)),
                    heads: (0..heads).map(placement).collect(),
                }
            };
            Ok((0..places.queries.offsets().len()).map(scene).collect())
        })
    }

    /// Runs a backward pass, and sums its heads' gradients into those of the positions and the frequencies.
    pub(super) fn backward<T, D: Layout>(
        &self,
        places: Places,
        wanted: Wanted,
        pass: impl FnOnce() -> Result<Backward<T, D>>,
    ) -> Result<Gradients<T, D>> {
        let mut frequencies = self.rope.zero_gradient(wanted)?;
        let (mut gradients, shares) = pass()?;
        let mut positions = wanted.has(Wanted::POSITIONS).then(|| PositionGradients::new(places));
        for (cloud, heads) in shares.iter().enumerate() {
            for (head, share) in heads.iter().enumerate() {
                let by_side = share.positions.as_ref().map(|side| side.as_slice().expect("a new array"));
                positions.iter_mut().for_each(|sum| sum.add(places, HeadId { cloud, head }, by_side));
                if let Some(sum) = &mut frequencies {
                    let which = head % sum.dim().0;
                    sum.index_axis_mut(Axis(0), which).scaled_add(1.0, &share.frequencies);
                }
            }
        }
        positions.into_iter().for_each(|sum| sum.finish(places, &mut gradients));
        Ok(Gradients { frequencies, ..gradients })
    }
}

/// One cloud's part of a whole `attn_mask`, `[H, queries, keys]`.
fn of_cloud<'m, D: Layout>(mask: ArrayView4<'m, bool>, places: Places, cloud: usize) -> ArrayView3<'m, bool> {
    let PerSide { queries, keys } = places.map(|index| index.range(cloud));
    if D::NDIM == Some(4) { mask.index_axis_move(Axis(0), cloud) } else { mask.slice_move(s![0, .., queries, keys]) }
}

/// Positions relative to the keys' mean. The result is the same, but a frequency's gradient would otherwise be a small
/// difference of sums that grow with the distance from the origin.
fn centred(places: Places, cloud: usize, head: usize) -> PerSide<ArcArray2<f64>> {
    let PerSide { queries, keys } = places.map(|index| index.cloud(cloud, head));
    let centre = keys.mean_axis(Axis(0)).unwrap_or_else(|| Array1::zeros(keys.ncols()));
    let keys = (&keys - &centre).into_shared();
    PerSide { queries: if places.cross { (&queries - &centre).into_shared() } else { keys.clone() }, keys }
}
