//! RelFlexformer: linear attention under a relative-position mask f.
//!
//! ```text
//! wᵢⱼ  = φ(qᵢ)·φ(kⱼ) · f(rᵢ − rⱼ)
//! outᵢ = Σⱼ wᵢⱼ vⱼ / (Σⱼ wᵢⱼ + ε)        ε = 1e-6
//! ```
//!
//! FastMult is the product u ↦ M u with Mᵢⱼ = f(rᵢ − rⱼ). Attention is FastMult over the channels of φ(k) ⊗ [v, 1],
//! contracted with φ(q).
//!
//! [`reference`] reads like these formulas. [`spectral`] is the fast path for masks that are sums of waves, and
//! [`local`] for all others. [`passes`] holds the steps that both share.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod call;
mod centring;
mod favor;
mod feature_map;
mod features;
mod kept_keys;
mod local;
mod passes;
mod peaks;
mod plan;
pub(crate) mod reference;
mod spectral;

use std::sync::Arc;

use ndarray::{Array, Array1, ArrayView};

use crate::error::{Error, Result};
use crate::mask::Kind;
use crate::tensor::{Element, Layout};
use crate::{Gradients, InstructionSet, Mask, Places, Wanted};
use call::Call;
pub use features::Features;
use kept_keys::KeptKeys;
use passes::{Outputs, Saved};
use peaks::Peaks;
pub use plan::{Engine, GridPlan, Plan};

/// The ε that is added to each row's sum.
const EPSILON: f64 = 1e-6;

/// RelFlexformer attention and FastMult under one mask.
///
/// Tensors are packed, `[L, H, D]`, or stacked, `[B, H, L, D]`, with any strides. The work runs on the current rayon
/// pool, and its result does not depend on the number of threads.
///
/// `k` and `v` may have fewer heads than `q`, by a whole factor. Consecutive query heads then read one key head, which
/// is not copied. The mask and any positions for each head count the queries' heads.
///
/// ```
/// use geoattn::{Mask, PointIndex, RelFlex, Wanted, ndarray::{Array2, Array3}};
///
/// let index = PointIndex::new(Array2::from_shape_fn((50, 2), |(i, axis)| (i * axis) as f64).view())?;
/// let x = Array3::from_shape_fn((50, 2, 8), |(i, h, d)| ((i * d + h) as f32).cos());
/// let qkv = [x.view(); 3];
///
/// let mask = Mask::poisson(3.0)?;
/// let relflex = RelFlex::new(&mask).tol(1e-4);
/// let forward = relflex.attention(qkv, &index)?;
/// let gradients = relflex.attention_backward(qkv, &index, &forward, x.view(), Wanted::QKV | Wanted::MASK)?;
/// assert!(gradients.mask.is_some() && gradients.positions.is_none());
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RelFlex<'a> {
    mask: &'a Mask,
    key_mask: Option<&'a [bool]>,
    features: Features,
    has_row_sums: bool,
    tol: f64,
    engine: Engine,
    memory: usize,
    isa: InstructionSet,
    shard: Option<AllReduce<'a>>,
}

/// Replaces each number by its sum over all shards.
#[derive(Clone, Copy)]
struct AllReduce<'a>(&'a (dyn Fn(&mut [f32]) + Sync));

impl std::fmt::Debug for AllReduce<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("AllReduce")
    }
}

/// An operator's result, with what its backward pass needs.
#[derive(Clone, Debug)]
pub struct Forward<T, D: Layout> {
    /// The output, with a row for each query, as wide as the values.
    pub out: Array<T, D>,
    /// What the planner picked for each head of each cloud that has both queries and keys.
    pub plans: Vec<Plan>,
    saved: Saved,
    /// FAVOR's peaks for each cloud and head.
    peaks: Arc<[Vec<Peaks>]>,
    /// The keys that the engines saw, if the key mask left any out.
    kept: Option<Arc<KeptKeys>>,
    /// Identifies the call's shapes, so that a backward pass cannot read past what another call saved.
    signature: u64,
}

impl<'a> RelFlex<'a> {
    /// The operators under `mask`, with ReLU features and a tolerance of 1e-3.
    pub fn new(mask: &'a Mask) -> Self {
        let (isa, features) = (InstructionSet::best(), Features::Relu);
        let (key_mask, has_row_sums) = (None, false);
        Self {
            mask,
            key_mask,
            features,
            has_row_sums,
            tol: 1e-3,
            engine: Engine::Auto,
            memory: 512 << 20,
            isa,
            shard: None,
        }
    }

    /// Leaves out the keys whose entry is false. There is an entry for each key of the whole batch. Such a key may hold
    /// anything, NaN included, and its gradients are zero.
    pub fn key_mask(self, mask: &'a [bool]) -> Self {
        Self { key_mask: Some(mask), ..self }
    }

    /// Says whether attention's output gets one more channel, which holds each row's Σⱼ wᵢⱼ and has a gradient. With it,
    /// attention over several sets of keys can be joined into one. FAVOR's features are refused, since they scale each row.
    pub fn row_sums(self, has_row_sums: bool) -> Self {
        Self { has_row_sums, ..self }
    }

    /// Sets the feature map φ.
    pub fn features(self, features: Features) -> Self {
        Self { features, ..self }
    }

    /// Sets the largest relative L2 error of the output, from 1e-5 to 1e-2. No row is off by more than
    /// 10 · `tol` · max |v|, and gradients are within 10 · `tol`.
    pub fn tol(self, tol: f64) -> Self {
        Self { tol, ..self }
    }

    /// Overrules the planner. The tolerance holds for every engine, but the time does not. Where no grid can meet the
    /// tolerance within the memory budget, [`Engine::Grid`] gives way to pairs, and the plan says so.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Sets the most bytes that one head's grids may take; 512 MiB by default. Working copies of that head's features
    /// come on top.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Uses narrower vector instructions than the machine's best.
    pub fn instruction_set(self, isa: InstructionSet) -> Self {
        Self { isa, ..self }
    }

    /// Takes each cloud as one shard of a larger one, under a Spectral or uniform mask. `all_reduce` must replace each
    /// number by its sum over all shards; each pass calls it once for each cloud, in order, even for an empty one. FAVOR's
    /// scaling takes further calls, which are the same on every shard.
    ///
    /// The shards must share a frame whose origin is near the cloud. Each gets its own share of the mask's gradient.
    pub fn shard(self, all_reduce: &'a (dyn Fn(&mut [f32]) + Sync)) -> Self {
        Self { shard: Some(AllReduce(all_reduce)), ..self }
    }

    /// Computes attention under the mask. `q` and `k` have up to 256 channels a head, and `v` any number.
    pub fn attention<'p, T: Element, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<T, D>; 3],
        places: impl Into<Places<'p>>,
    ) -> Result<Forward<T, D>> {
        self.forward(&Call::attention(self, [q, k, v], places.into())?)
    }

    /// The gradients of [`Self::attention`], given the same arguments, its result, and the gradient of its output.
    pub fn attention_backward<'p, T: Element, D: Layout>(
        &self,
        [q, k, v]: [ArrayView<T, D>; 3],
        places: impl Into<Places<'p>>,
        forward: &Forward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        self.backward(&Call::attention(self, [q, k, v], places.into())?, forward, grad_out, wanted)
    }

    /// FastMult: M u, where `u` has a row for each key. The error is at most `tol` times the norm of M u for random u,
    /// and of M |u| for any u.
    pub fn fast_mult<'p, T: Element, D: Layout>(
        &self,
        u: ArrayView<T, D>,
        places: impl Into<Places<'p>>,
    ) -> Result<Forward<T, D>> {
        self.forward(&Call::fast_mult(self, u, places.into())?)
    }

    /// The gradients of [`Self::fast_mult`]. That of `u` is asked for and returned as that of `v`.
    pub fn fast_mult_backward<'p, T: Element, D: Layout>(
        &self,
        u: ArrayView<T, D>,
        places: impl Into<Places<'p>>,
        forward: &Forward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        self.backward(&Call::fast_mult(self, u, places.into())?, forward, grad_out, wanted)
    }

    /// One row of a head's attention matrix, exactly: the weight of each key in the cloud of `query`, which counts
    /// through all clouds. The output's row is the values' sum under these weights.
    pub fn attention_row<'p, T: Element, D: Layout>(
        &self,
        [q, k]: [ArrayView<T, D>; 2],
        places: impl Into<Places<'p>>,
        query: usize,
        head: usize,
    ) -> Result<Array1<f64>> {
        reference::row(&Call::attention(self, [q, k, k], places.into())?, query, head)
    }

    /// Makes the checks of [`Self::attention`] or, without `qk`, of [`Self::fast_mult`], which only read the shapes.
    #[doc(hidden)]
    pub fn check_shapes<T, D: Layout>(
        &self,
        qk: Option<[ArrayView<T, D>; 2]>,
        v: ArrayView<T, D>,
        places: Places,
    ) -> Result<()> {
        match qk {
            Some([q, k]) => _ = Call::attention(self, [q.view(), k.view(), v.view()], places)?,
            None => _ = Call::fast_mult(self, v.view(), places)?,
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        crate::shapes::check_tol(self.tol)?;
        let (engines, remedy): (&[Engine], _) = match self.mask.0 {
            Kind::Local(..) if self.shard.is_some() => {
                return Err(Error::unsupported(
                    "shard",
                    "states under a local mask",
                    "gather the keys, and attend across",
                ));
            }
            Kind::Local(..) => (&[Engine::Auto, Engine::Grid, Engine::Pairs], "use auto, grid or pairs"),
            Kind::Uniform | Kind::Spectral(_) => (&[Engine::Auto, Engine::Spectral], "use auto or spectral"),
        };
        if !engines.contains(&self.engine) {
            return Err(Error::unsupported(
                "engine",
                format_args!("the {} engine under this mask", self.engine),
                remedy,
            ));
        }
        Ok(())
    }
}
