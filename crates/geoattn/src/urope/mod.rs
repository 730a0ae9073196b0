//! URoPE: a key is lifted to its head's depth, and takes the position where it lands in the query's view.
//!
//! ```text
//! X  = oₛ + z · rayⱼ                                 the key, at its own depth or its head's anchor
//! p′ = g_xy / max(|g_z|, δ),   g = K lens(R (X − o)) in the query's view, in patches
//! q ↦ R(−ωp) q        k, v ↦ R(−ωp′) k, v        out ↦ R(+ωp) out
//! ```
//!
//! The first half of the channels follows x and the second y. In a panorama each ω along x makes whole turns in the
//! image's width, so there is no seam. [`scene`] states this to the softmax kernel.

mod anchors;
mod depths;
mod lift;
mod proposal;
pub(crate) mod reference;
mod scene;

use ndarray::{Array1, ArrayView, ArrayView2, Dimension, Ix2, IxDyn};

use crate::error::Result;
use crate::softmax::{self, Options};
use crate::tensor::{Element, Layout, View};
use crate::{Gradients, InstructionSet, Rigs, SoftmaxForward, Wanted};
pub use anchors::Anchors;
pub use lift::{LiftGradients, lift, lift_backward, lift_to_depths, lift_to_depths_backward};

/// URoPE attention across calibrated cameras. It is unchanged by any rigid motion of the world, and is 2D RoPE within
/// one view.
///
/// Tensors are stacked, `[B, H, L, D]`, or packed, `[L, H, D]`, with any strides. Keys and values are passed unturned,
/// so they can be cached. The work runs on the current rayon pool, and its result does not depend on the number of
/// threads.
///
/// ```
/// use geoattn::{Anchors, Axes, Camera, Cameras, Pose, URope, Wanted, ndarray::{Array4, array}};
///
/// let intrinsics = array![[100.0, 0.0, 32.0], [0.0, 100.0, 24.0], [0.0, 0.0, 1.0]];
/// let view = |x: f64| {
///     let pose = array![[1.0, 0.0, 0.0, x], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
///     let pose = Pose::camera_to_world(pose.view(), Axes::OpenCv)?;
///     Ok::<_, geoattn::Error>(Camera::new(intrinsics.view(), pose, [64, 48])?.patches([8, 6]))
/// };
/// let cameras = Cameras::new([view(0.0)?, view(0.5)?])?;
/// let x = Array4::from_shape_fn((1, 8, 2 * 48, 16), |(_, h, i, d)| ((i * d + h) as f32).cos());
///
/// let anchors = Anchors::uniform(2.0, 20.0, 4)?;
/// let (urope, qkv) = (URope::new(&anchors), [x.view(); 3]);
/// let forward = urope.attention(qkv, &cameras)?;
/// let gradients = urope.attention_backward(qkv, &cameras, &forward, x.view(), Wanted::QKV | Wanted::CAMERAS)?;
/// assert_eq!(gradients.cameras.unwrap()[1].pose.dim(), (3, 4));
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct URope<'a> {
    anchors: &'a Anchors,
    base: f64,
    view_mask: Option<View<'a, bool, IxDyn>>,
    depths: Option<View<'a, f64, Ix2>>,
    options: Options<'a>,
}

impl<'a> URope<'a> {
    /// URoPE in the paper's setting: a base of 100, turned values, and logits scaled by 1/√D.
    pub fn new(anchors: &'a Anchors) -> Self {
        Self { anchors, base: 100.0, view_mask: None, depths: None, options: Options::new(true) }
    }

    /// Sets the frequencies, ωⱼ = `base`^(−j/n) radians a patch, with n = ⌊D/4⌋.
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// Says which views attend to which, and skips the work of the rest: `[query views, key views]`, or one such for
    /// each rig. Where rigs differ in their numbers of views, it has the shape of the largest.
    pub fn view_mask<M: Dimension>(self, mask: ArrayView<'a, bool, M>) -> Self {
        Self { view_mask: Some(mask.into_dyn()), ..self }
    }

    /// Lifts each key to its own depth, in place of its head's anchor: `[L, 1]`, or `[L, H]` with a column for each of the
    /// queries' heads. L counts the keys of all rigs.
    ///
    /// An entry that is 0 or NaN is a hole, and takes the anchor. [`Wanted::DEPTHS`] asks for the gradient of the others.
    /// A depth means what an anchor does under the key's [lens](crate::Lens). Plain heads ignore it.
    pub fn depths(self, depths: ArrayView2<'a, f64>) -> Self {
        Self { depths: Some(depths), ..self }
    }

    softmax::builders!();

    /// Computes attention across the cameras. `q` and `k` have 4 to 256 channels a head, and `v` any number unless it is turned.
    /// `k` and `v` may have fewer heads than `q`, each of which then serves a run of consecutive query heads.
    pub fn attention<'r, T: Element, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<T, D>; 3],
        rigs: impl Into<Rigs<'r>>,
    ) -> Result<SoftmaxForward<T, D>> {
        Ok(self.call([q.view(), k.view(), v.view()], rigs.into())?.forward())
    }

    /// The gradients of [`Self::attention`], given the same arguments, its result, and the gradient of its output.
    pub fn attention_backward<'r, T: Element, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<T, D>; 3],
        rigs: impl Into<Rigs<'r>>,
        forward: &SoftmaxForward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        let (qkv, rigs) = ([q.view(), k.view(), v.view()], rigs.into());
        self.backward(rigs, wanted, || self.call(qkv, rigs)?.backward(forward, grad_out, wanted))
    }

    /// One row of a head's attention matrix, exactly: the weight of each key in the rig of `query`, which counts
    /// through all rigs.
    pub fn attention_row<'r, T: Element, D: Layout>(
        &self,
        [q, k]: [ArrayView<T, D>; 2],
        rigs: impl Into<Rigs<'r>>,
        query: usize,
        head: usize,
    ) -> Result<Array1<f64>> {
        softmax::reference::row(&self.call([q.view(), k.view(), k.view()], rigs.into())?, query, head)
    }
}
