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
//! [`local`] for all others.

#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod call;
mod centring;
mod favor;
mod feature_map;
mod features;
mod local;
mod peaks;
mod plan;
pub(crate) mod reference;
mod spectral;

use std::sync::Arc;

use ndarray::{Array, Array1, Array2, ArrayView, Ix3};

use crate::error::{Error, Result};
use crate::head_gradients::GeometryGradients;
use crate::mask::Kind;
use crate::stored::Input;
use crate::tensor::{Element, Layout, inputs, outputs};
use crate::{Gradients, InstructionSet, Mask, Places, Wanted};
use call::Call;
use centring::Centres;
use feature_map::FeatureMap;
pub use features::Features;
use peaks::Peaks;
pub use plan::{Engine, GridPlan, Plan};

/// The ε that is added to each row's sum.
const EPSILON: f64 = 1e-6;

/// RelFlexformer attention and FastMult under one mask.
///
/// Tensors are packed, `[L, H, D]`, or stacked, `[B, H, L, D]`, with any strides. The work runs on the current rayon
/// pool, and its result does not depend on the number of threads.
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
    features: Features,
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
    /// Identifies the call's shapes, so that a backward pass cannot read past what another call saved.
    signature: u64,
}

#[derive(Clone, Debug)]
enum Saved {
    Spectral(Vec<spectral::Saved>),
    Local(Vec<local::Saved>),
}

impl<'a> RelFlex<'a> {
    /// The operators under `mask`, with ReLU features and a tolerance of 1e-3.
    pub fn new(mask: &'a Mask) -> Self {
        let (isa, features) = (InstructionSet::best(), Features::Relu);
        Self { mask, features, tol: 1e-3, engine: Engine::Auto, memory: 512 << 20, isa, shard: None }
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
        self.forward(&Call::attention(self.mask, self.features, [q, k, v], places.into())?)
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
        self.backward(&Call::attention(self.mask, self.features, [q, k, v], places.into())?, forward, grad_out, wanted)
    }

    /// FastMult: M u, where `u` has a row for each key. The error is at most `tol` times the norm of M u for random u,
    /// and of M |u| for any u.
    pub fn fast_mult<'p, T: Element, D: Layout>(
        &self,
        u: ArrayView<T, D>,
        places: impl Into<Places<'p>>,
    ) -> Result<Forward<T, D>> {
        self.forward(&Call::fast_mult(self.mask, u, places.into())?)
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
        self.backward(&Call::fast_mult(self.mask, u, places.into())?, forward, grad_out, wanted)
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
        reference::row(&Call::attention(self.mask, self.features, [q, k, k], places.into())?, query, head)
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
            Some([q, k]) => _ = Call::attention(self.mask, self.features, [q.view(), k.view(), v.view()], places)?,
            None => _ = Call::fast_mult(self.mask, v.view(), places)?,
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        if !(1e-5..=1e-2).contains(&self.tol) {
            return Err(Error::value("tol", format!("{:?}", self.tol), "a number from 1e-5 to 1e-2"));
        }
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

    fn forward<T: Element, D: Layout>(&self, call: &Call<T, D>) -> Result<Forward<T, D>> {
        self.check()?;
        let mut out = crate::simd::zeros(call.out_shape);
        let (all, clouds) = (call.inputs(), outputs(out.view_mut(), call.places.queries.offsets()));
        let mut map = call.features().map(|(features, size)| FeatureMap::new(features, size, self.isa));
        if let Some(map) = map.as_mut().filter(|map| map.is_favor()) {
            map.peaks = Peaks::find(map, &all, self.shard).into();
        }
        let (saved, plans) = match &self.mask.0 {
            Kind::Local(..) => {
                let (saved, plans) = local::forward(self, &all, map.as_ref(), clouds)?;
                (Saved::Local(saved), plans)
            }
            Kind::Uniform | Kind::Spectral(_) => {
                let (saved, plans) = spectral::forward(self, &all, map.as_ref(), clouds);
                (Saved::Spectral(saved), plans)
            }
        };
        Ok(Forward {
            out,
            plans,
            saved,
            peaks: map.map(|map| map.peaks).unwrap_or_default(),
            signature: call.signature(),
        })
    }

    fn backward<T: Element, D: Layout>(
        &self,
        call: &Call<T, D>,
        forward: &Forward<T, D>,
        grad_out: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Result<Gradients<T, D>> {
        self.check()?;
        if forward.signature != call.signature() || forward.out.raw_dim() != call.out_shape {
            return Err(Error::value("forward", "the result of another call", "that of the same operator and inputs"));
        }
        let mut gradients = call.zero_gradients(&grad_out, wanted)?;
        let mut map = call.features().map(|(features, size)| FeatureMap::new(features, size, self.isa));
        map.iter_mut().for_each(|map| map.peaks = forward.peaks.clone());
        let (ends, map) = (call.places.queries.offsets(), map.as_ref());
        let outputs = Outputs { out: inputs(forward.out.view(), ends), grad_out: inputs(grad_out, ends) };
        match self.centred(call, forward, wanted)? {
            Some((v, forward)) => {
                let outputs = Outputs { out: inputs(forward.out.view(), ends), grad_out: inputs(grad_out, ends) };
                self.run_backward(&call.with_values(v.view()), map, &forward.saved, &outputs, wanted, &mut gradients)?;
            }
            None => self.run_backward(call, map, &forward.saved, &outputs, wanted, &mut gradients)?,
        }
        if let Some(map) = map.filter(|map| map.is_favor()) {
            let (fading, sinks) = (forward.fading(call), gradients.sinks(call.places.ends()));
            Peaks::pull_back(map, &call.inputs(), &outputs, &fading, sinks, self.shard);
        }
        Ok(gradients)
    }

    /// The values and the forward result without the values' common part, if that part would drown the gradients.
    /// Shards would have to agree on it, so they keep it.
    #[allow(clippy::type_complexity)]
    fn centred<T: Element, D: Layout>(
        &self,
        call: &Call<T, D>,
        forward: &Forward<T, D>,
        wanted: Wanted,
    ) -> Result<Option<(Array<T, D>, Forward<T, D>)>> {
        if call.features().is_none() || self.shard.is_some() || wanted == Wanted::V {
            return Ok(None);
        }
        let ends = call.places.ends();
        let mut centres = Centres::find(&call.inputs().v, &inputs(forward.out.view(), ends.queries), self.tol);
        if !centres.is_empty() && self.mask.spectral().is_some() {
            centres.keep_faded(&forward.fading(call));
        }
        if centres.is_empty() {
            return Ok(None);
        }
        let mut v = crate::simd::zeros(call.v.raw_dim());
        v.assign(&call.v);
        centres.subtract(outputs(v.view_mut(), ends.keys), None);
        let mut centred = self.forward(&call.with_values(v.view()))?;
        let fading = centred.fading(call);
        centres.subtract(outputs(centred.out.view_mut(), ends.queries), Some(&fading));
        Ok(Some((v, centred)))
    }

    fn run_backward<T: Element, D: Layout>(
        &self,
        call: &Call<T, D>,
        map: Option<&FeatureMap>,
        saved: &Saved,
        outputs: &Outputs,
        wanted: Wanted,
        gradients: &mut Gradients<T, D>,
    ) -> Result<()> {
        let mut geometry = GeometryGradients::new(self.mask, call.places, call.heads, wanted);
        let (clouds, sinks) = (call.inputs(), gradients.sinks(call.places.ends()));
        match saved {
            Saved::Local(saved) => local::backward(self, &clouds, map, saved, outputs, sinks, &mut geometry)?,
            Saved::Spectral(saved) => spectral::backward(self, &clouds, map, saved, outputs, sinks, &mut geometry),
        }
        geometry.finish(self.mask, call.places, gradients);
        Ok(())
    }
}

impl<T: Element, D: Layout> Forward<T, D> {
    /// For each cloud of attention, `[L, H]`: how far each row has faded. That is the derivative of its output's
    /// logarithm by that of a factor on all of its weights, which would be zero but for ε.
    fn fading(&self, call: &Call<T, D>) -> Vec<Array2<f32>> {
        match &self.saved {
            Saved::Local(saved) => local::fading(&call.inputs(), saved),
            Saved::Spectral(saved) => spectral::fading(&call.inputs(), saved),
        }
    }
}

/// The forward pass's output and its gradient, cloud by cloud.
struct Outputs<'a> {
    out: Vec<Input<'a, Ix3>>,
    grad_out: Vec<Input<'a, Ix3>>,
}
