//! Softmax attention whose tokens are turned by their positions. RoPE attention and URoPE both run on it.
//!
//! ```text
//! aᵢⱼ  = softmaxⱼ(scale · R(pᵢ) qᵢ · R(p′ᵢⱼ) kⱼ)
//! outᵢ = R(pᵢ)⁻¹ Σⱼ aᵢⱼ R(p′ᵢⱼ) vⱼ        or Σⱼ aᵢⱼ vⱼ, where values are not turned
//! ```
//!
//! A key's position p′ may depend on the query's view. [`reference`] reads like the formula. The fast path visits a
//! tile of keys at a time and turns it there and then for each view, so it holds neither logits nor turned copies.

mod backward;
mod forward;
mod keys;
mod products;
mod queries;
pub(crate) mod reference;
mod scene;

use ndarray::{Array, Array2, ArrayView, ArrayView2, Ix3};

use crate::camera::ProjectionGradient;
use crate::error::{Error, Result, check_entries};
use crate::shapes::{check_qkv, span, width};
use crate::tensor::{self, Layout, View, with_width};
use crate::{Gradients, InstructionSet, Wanted};
pub(crate) use scene::{Placement, QueryView, Scene};

/// The result of softmax attention, with what its backward pass needs.
#[derive(Clone, Debug)]
pub struct SoftmaxForward<T, D: Layout> {
    /// A row for each query, as wide as the values. A query with no key to attend to has zeros.
    pub out: Array<T, D>,
    /// For each cloud, `[H, L]`.
    normalisers: Vec<Array2<Normaliser>>,
}

/// A row's weights are 2^(logit − `most`) · `reciprocal`. One logarithm would lose the digits of large logits.
#[derive(Clone, Copy, Debug, Default)]
struct Normaliser {
    most: f32,
    reciprocal: f32,
}

/// The settings that every operator on this kernel has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options<'a> {
    pub scale: Option<f64>,
    pub rotate_values: bool,
    pub key_mask: Option<&'a [bool]>,
    pub isa: InstructionSet,
}

impl Options<'_> {
    pub fn new(rotate_values: bool) -> Self {
        Self { scale: None, rotate_values, key_mask: None, isa: InstructionSet::best() }
    }
}

/// One call's arguments, checked against each other.
pub(crate) struct Call<'a, T, D: Layout> {
    options: Options<'a>,
    ends: [&'a [usize]; 2],
    shapes: [D; 3],
    /// q, k and v, for each cloud.
    clouds: [Vec<View<'a, T, Ix3>>; 3],
    scenes: Vec<Scene<'a>>,
}

/// One head of one cloud.
struct Head<'a, T> {
    setting: Setting<'a>,
    q: ArrayView2<'a, T>,
    k: ArrayView2<'a, T>,
    v: ArrayView2<'a, T>,
}

/// All of a [`Head`] but its features.
#[derive(Clone, Copy)]
struct Setting<'a> {
    isa: InstructionSet,
    scene: &'a Scene<'a>,
    placement: &'a Placement,
    key_mask: Option<&'a [bool]>,
    scale: f64,
    rotate_values: bool,
    /// Of q and k, and of v.
    widths: [usize; 2],
}

/// The gradient of one head's [`Placement`], and its share of that of the views' projections.
pub(crate) struct HeadGradient {
    pub positions: [Array2<f64>; 2],
    pub frequencies: Array2<f64>,
    pub projections: Vec<ProjectionGradient>,
}

/// The features' gradients and, if geometry's were wanted, those of each head of each cloud.
pub(crate) type Backward<T, D> = (Gradients<T, D>, Vec<Vec<HeadGradient>>);

fn wants_geometry(wanted: Wanted) -> bool {
    wanted.has(Wanted::POSITIONS | Wanted::FREQUENCIES | Wanted::CAMERAS)
}

impl<'a, T, D: Layout> Call<'a, T, D> {
    /// `scenes` is given the number of heads and their size, once those are known to be sound.
    pub fn new(
        options: Options<'a>,
        qkv: [ArrayView<'a, T, D>; 3],
        ends: [&'a [usize]; 2],
        scenes: impl FnOnce(usize, usize) -> Result<Vec<Scene<'a>>>,
    ) -> Result<Self> {
        check_qkv(&qkv, ends)?;
        let [q, k, v] = qkv;
        let (size, values, keys) = (width(q.shape()), width(v.shape()), ends[1].last().copied().unwrap_or(0));
        if values == 0 {
            return Err(Error::dimensions("v", v.shape(), "at least one channel a head"));
        }
        if options.rotate_values && values != size {
            let expected = format!("{size} channels, as k, or `rotate_values` switched off");
            return Err(Error::dimensions("v", v.shape(), expected));
        }
        if let Some(mask) = options.key_mask.filter(|mask| mask.len() != keys) {
            return Err(Error::shape(
                "key_mask",
                format!("{} entries", mask.len()),
                format!("{keys}, one for each key"),
            ));
        }
        if let Some(scale) = &options.scale {
            let is_scale = |scale: f64| scale > 0.0 && scale <= 1e30;
            check_entries("scale", ndarray::aview0(scale).into_dyn(), "a positive number, up to 1e30", is_scale)?;
        }
        let (scenes, shapes) = (scenes(q.shape()[1], size)?, qkv.map(|x| x.raw_dim()));
        let clouds = [D::clouds(q, ends[0]), D::clouds(k, ends[1]), D::clouds(v, ends[1])];
        Ok(Self { options, ends, shapes, clouds, scenes })
    }

    fn heads(&self) -> usize {
        self.shapes[0][1]
    }

    fn out_shape(&self) -> D {
        with_width(self.shapes[0], width(self.shapes[2].slice()))
    }

    fn head(&self, cloud: usize, head: usize) -> Head<'_, T> {
        let [q, k, v] = self.clouds.each_ref().map(|clouds| tensor::head(clouds[cloud], head));
        let setting = Setting {
            isa: self.options.isa,
            scene: &self.scenes[cloud],
            placement: &self.scenes[cloud].heads[head],
            key_mask: self.options.key_mask.map(|mask| &mask[span(self.ends[1], cloud)]),
            scale: self.options.scale.unwrap_or((q.ncols() as f64).sqrt().recip()),
            rotate_values: self.options.rotate_values,
            widths: [q.ncols(), v.ncols()],
        };
        Head { setting, q, k, v }
    }
}

impl Setting<'_> {
    fn zero_gradient(&self) -> HeadGradient {
        HeadGradient {
            positions: self.placement.positions.each_ref().map(|positions| Array2::zeros(positions.dim())),
            frequencies: Array2::zeros(self.placement.rotation.frequencies.dim()),
            projections: vec![ProjectionGradient::ZERO; self.scene.views.len()],
        }
    }
}

/// The setters of an operator that has its [`Options`] in `options`.
macro_rules! builders {
    () => {
        /// Sets whether values are turned with their keys, and the output back with its query.
        pub fn rotate_values(mut self, rotate_values: bool) -> Self {
            self.options.rotate_values = rotate_values;
            self
        }

        /// Sets the logits' factor.
        pub fn scale(mut self, scale: f64) -> Self {
            self.options.scale = Some(scale);
            self
        }

        /// Leaves out the keys whose entry is false, at no cost. There is an entry for each key of the whole batch.
        pub fn key_mask(mut self, mask: &'a [bool]) -> Self {
            self.options.key_mask = Some(mask);
            self
        }

        /// Uses narrower vector instructions than the machine's best.
        pub fn instruction_set(mut self, isa: InstructionSet) -> Self {
            self.options.isa = isa;
            self
        }
    };
}
pub(crate) use builders;
