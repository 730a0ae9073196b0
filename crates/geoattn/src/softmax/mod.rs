//! Softmax attention whose tokens are turned by their positions. RoPE attention and URoPE both run on it.
//!
//! ```text
//! aᵢⱼ  = softmaxⱼ(scale · R(pᵢ) qᵢ · R(p′ᵢⱼ) kⱼ)
//! outᵢ = R(pᵢ)⁻¹ Σⱼ aᵢⱼ R(p′ᵢⱼ) vⱼ        or Σⱼ aᵢⱼ vⱼ, where values are not turned
//! ```
//!
//! A key's position p′ may depend on the query's view. [`reference`] reads like the formula. The fast path visits a
//! tile of keys at a time and turns it there and then for each view, so it holds neither logits nor turned copies.
//! Consecutive query heads may share one head of keys and values, which each turns in its own way.

mod backward;
mod forward;
mod keys;
mod pair_mask;
mod products;
mod queries;
pub(crate) mod reference;
mod scene;

use ndarray::{Array, Array2, ArrayView, ArrayView2, Axis, Ix2, Ix3};

use crate::camera::ViewMatrices;
use crate::error::{Error, Result};
use crate::shapes::{check_key_mask, check_qkv, check_scale, span, width};
use crate::sides::{Ends, HeadId, PerSide};
use crate::stored::Input;
use crate::tensor::{self, Element, Layout, View, with_width};
use crate::{Gradients, InstructionSet, Wanted};
use pair_mask::PairMask;
pub(crate) use scene::{HeadGeometry, QueryView, Scene};

/// The result of softmax attention, with what its backward pass needs.
#[derive(Clone, Debug)]
pub struct SoftmaxForward<T, D: Layout> {
    /// The output, with a row for each query, as wide as the values. A query with no key to attend to has zeros.
    pub out: Array<T, D>,
    /// Each cloud's normalisers, `[H, L]`.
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
    pub is_causal: bool,
    pub isa: InstructionSet,
}

impl Options<'_> {
    pub fn new(rotate_values: bool) -> Self {
        Self { scale: None, rotate_values, key_mask: None, is_causal: false, isa: InstructionSet::best() }
    }
}

/// One call's arguments, checked against each other.
pub(crate) struct Call<'a, T, D: Layout> {
    batch: Batch<'a>,
    shapes: [D; 3],
    /// q, k and v, for each cloud.
    clouds: [Vec<View<'a, T, Ix3>>; 3],
}

/// All of a [`Call`] but its features.
struct Batch<'a> {
    options: Options<'a>,
    ends: Ends<'a>,
    heads: usize,
    /// The query heads that share each head of keys and values.
    sharing: usize,
    /// The channels a head of q and k, and those of v.
    widths: [usize; 2],
    scenes: Vec<Scene<'a>>,
}

/// q, k and v for each cloud, as the fast path takes them.
type Inputs<'a> = [Vec<Input<'a, Ix3>>; 3];

/// One head of one cloud. The reference has plain views for `V`.
struct Head<'a, V = Input<'a, Ix2>> {
    setting: HeadSetting<'a>,
    q: V,
    k: V,
    v: V,
}

/// All of a [`Head`] but its features.
#[derive(Clone, Copy)]
struct HeadSetting<'a> {
    isa: InstructionSet,
    scene: &'a Scene<'a>,
    placement: &'a HeadGeometry,
    key_mask: Option<&'a [bool]>,
    pair_mask: PairMask<'a>,
    scale: f64,
    rotate_values: bool,
    /// The channels of q and k, and those of v.
    widths: [usize; 2],
}

/// The gradient of one head's [`HeadGeometry`], and its share of that of the views' projections.
pub(crate) struct HeadGradient {
    pub positions: PerSide<Array2<f64>>,
    pub frequencies: Array2<f64>,
    pub projections: Vec<ViewMatrices>,
}

/// The features' gradients and, if geometry's were wanted, those of each head of each cloud.
pub(crate) type Backward<T, D> = (Gradients<T, D>, Vec<Vec<HeadGradient>>);

fn wants_geometry(wanted: Wanted) -> bool {
    wanted.has(Wanted::POSITIONS | Wanted::FREQUENCIES | Wanted::CAMERAS | Wanted::DEPTHS)
}

impl<'a, T, D: Layout> Call<'a, T, D> {
    /// Checks the arguments. `scenes` is given the number of heads and their size, once those are known to be sound.
    pub fn new(
        options: Options<'a>,
        qkv: [ArrayView<'a, T, D>; 3],
        ends: Ends<'a>,
        scenes: impl FnOnce(usize, usize) -> Result<Vec<Scene<'a>>>,
    ) -> Result<Self> {
        check_qkv(&qkv, ends)?;
        let [q, k, v] = qkv;
        let (size, values, keys) = (width(q.shape()), width(v.shape()), ends.keys.last().copied().unwrap_or(0));
        if values == 0 {
            return Err(Error::dimensions("v", v.shape(), "at least one channel a head"));
        }
        if options.rotate_values && values != size {
            let expected = format!("{size} channels, as k, or `rotate_values` switched off");
            return Err(Error::dimensions("v", v.shape(), expected));
        }
        check_key_mask(options.key_mask, keys)?;
        check_scale(options.scale)?;
        let (scenes, shapes) = (scenes(q.shape()[1], size)?, qkv.map(|x| x.raw_dim()));
        let clouds = [D::clouds(q, ends.queries), D::clouds(k, ends.keys), D::clouds(v, ends.keys)];
        let (heads, sharing) = (q.shape()[1], q.shape()[1].checked_div(k.shape()[1]).unwrap_or(1).max(1));
        let batch = Batch { options, ends, heads, sharing, widths: [size, values], scenes };
        Ok(Self { batch, shapes, clouds })
    }

    fn out_shape(&self) -> D {
        with_width(self.shapes[0], width(self.shapes[2].slice()))
    }

    fn inputs(&self) -> Inputs<'a>
    where
        T: Element,
    {
        self.clouds.each_ref().map(|clouds| clouds.iter().copied().map(T::input).collect())
    }

    fn reference_head(&self, id: HeadId) -> Head<'_, ArrayView2<'_, T>> {
        let [q, k, v] = [0, 1, 2].map(|at| tensor::head(self.clouds[at][id.cloud], self.batch.heads_of(id.head)[at]));
        Head { setting: self.batch.setting(id), q, k, v }
    }
}

impl Batch<'_> {
    /// The heads of q, k and v that a query head reads.
    fn heads_of(&self, head: usize) -> [usize; 3] {
        [head, head / self.sharing, head / self.sharing]
    }

    fn head<'h>(&'h self, inputs: &Inputs<'h>, id: HeadId) -> Head<'h> {
        let [q, k, v] = [0, 1, 2].map(|at| inputs[at][id.cloud].head(self.heads_of(id.head)[at]));
        Head { setting: self.setting(id), q, k, v }
    }

    fn setting(&self, HeadId { cloud, head }: HeadId) -> HeadSetting<'_> {
        HeadSetting {
            isa: self.options.isa,
            scene: &self.scenes[cloud],
            placement: &self.scenes[cloud].heads[head],
            key_mask: self.options.key_mask.map(|mask| &mask[span(self.ends.keys, cloud)]),
            pair_mask: PairMask {
                is_causal: self.options.is_causal,
                table: self.scenes[cloud].attn_mask.map(|mask| mask.index_axis_move(Axis(0), head)),
            },
            scale: self.options.scale.unwrap_or((self.widths[0] as f64).sqrt().recip()),
            rotate_values: self.options.rotate_values,
            widths: self.widths,
        }
    }
}

impl HeadSetting<'_> {
    fn zero_gradient(&self) -> HeadGradient {
        HeadGradient {
            positions: self.placement.positions.as_ref().map(|positions| Array2::zeros(positions.dim())),
            frequencies: Array2::zeros(self.placement.rotation.frequencies.dim()),
            projections: vec![ViewMatrices::ZERO; self.scene.views.len()],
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
