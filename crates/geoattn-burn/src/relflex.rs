//! RelFlexformer attention, softmax attention and FastMult, under a mask that is learned.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor, TensorData};
use geoattn::{Engine, Features, Mask, MaskGradient, MaskedSoftmax, PointIndex, Result, Sides, Wanted};
use ndarray::{ArrayD, IxDyn};

use crate::attention::{KeptSides, Qkv, unwrap_backward};
use crate::bridge::{Input, Values, apply, input, shape_error};

/// The operators of [`geoattn::RelFlex`], with the mask's parameters as weights. `Module::no_grad` fixes them.
///
/// The weights have the names of those in `geoattn.nn.LearnedMask`, and are stored flat. A Gaussian, Laplace or Poisson
/// mask has `log_scale`. A Radial or Custom mask has `table`, whose entries count by their size, and a fixed `reach`. A
/// Spectral mask has `frequencies`, `weights`, and `phases` if any is not zero. Like a running statistic, `reach` has no
/// gradient even after `Module::unfreeze`. A Ball has no weights.
#[derive(Module, Debug)]
pub struct RelFlex {
    log_scale: Option<Param<Tensor<1>>>,
    table: Option<Param<Tensor<1>>>,
    reach: Option<Param<Tensor<1>>>,
    frequencies: Option<Param<Tensor<1>>>,
    weights: Option<Param<Tensor<1>>>,
    phases: Option<Param<Tensor<1>>>,
    #[module(skip)]
    options: Options,
}

#[derive(Clone, Debug)]
struct Options {
    start: Mask,
    /// The name and shape of each weight, in the core's order.
    shapes: Vec<(&'static str, IxDyn)>,
    heads: usize,
    key_mask: Option<Vec<bool>>,
    is_softmax: bool,
    features: Features,
    has_row_sums: bool,
    tol: f64,
    engine: Engine,
}

impl RelFlex {
    /// Operators whose weights start from `mask`. One scale for all heads becomes one for each.
    pub fn new(mask: &Mask, heads: usize, device: &Device) -> Result<Self> {
        let mut all = mask.parameters();
        all.retain(|(name, values)| {
            *name != "radius" && (*name != "phases" || values.iter().any(|&phase| phase != 0.0))
        });
        if let [("scale", scale)] = &mut all[..] {
            let shape: Vec<_> = [heads].into_iter().chain(scale.shape().get(1).copied()).collect();
            let wrong = || shape_error("scale", scale.shape(), format!("1 or {heads} heads"));
            *scale = scale.broadcast(shape).ok_or_else(wrong)?.mapv(f64::ln);
        }
        let weight = |name: &str| {
            let values: Vec<_> = all.iter().find(|one| one.0 == name)?.1.iter().map(|&x| x as f32).collect();
            Some(Param::from_data(TensorData::from(&values[..]), device))
        };
        let shapes = all.iter().map(|(name, values)| (*name, values.raw_dim())).collect();
        Ok(Self {
            log_scale: weight("scale"),
            table: weight("table"),
            reach: weight("reach").map(|reach| reach.set_require_grad(false)),
            frequencies: weight("frequencies"),
            weights: weight("weights"),
            phases: weight("phases"),
            options: Options {
                start: mask.clone(),
                shapes,
                heads,
                key_mask: None,
                is_softmax: false,
                features: Features::Relu,
                has_row_sums: false,
                tol: 1e-3,
                engine: Engine::Auto,
            },
        })
    }

    /// Makes the attention softmax under the mask, as in [`geoattn::MaskedSoftmax`], in place of linear attention. The
    /// feature map and the engine then have no part, and [`Self::row_sums`] are given as logarithms.
    pub fn softmax(mut self) -> Self {
        self.options.is_softmax = true;
        self
    }

    /// Sets the feature map; ReLU by default.
    pub fn features(mut self, features: Features) -> Self {
        self.options.features = features;
        self
    }

    /// Says which keys are attended to, through all clouds. Another key may hold anything, and its gradients are zero.
    /// A clone shares its weights, so each batch's mask can go on a clone.
    pub fn key_mask(mut self, mask: Vec<bool>) -> Self {
        self.options.key_mask = Some(mask);
        self
    }

    /// Says whether attention's output gets one more channel, as in [`geoattn::RelFlex::row_sums`].
    pub fn row_sums(mut self, has_row_sums: bool) -> Self {
        self.options.has_row_sums = has_row_sums;
        self
    }

    /// Sets the largest relative error of the output; 1e-3 by default.
    pub fn tol(mut self, tol: f64) -> Self {
        self.options.tol = tol;
        self
    }

    /// Overrules the planner.
    pub fn engine(mut self, engine: Engine) -> Self {
        self.options.engine = engine;
        self
    }

    pub(crate) fn heads(&self) -> usize {
        self.options.heads
    }

    pub(crate) fn kept_keys(&self) -> Option<&[bool]> {
        self.options.key_mask.as_deref()
    }

    /// The feature map of linear attention, or `None` under softmax.
    pub(crate) fn feature_map(&self) -> Option<Features> {
        (!self.options.is_softmax).then_some(self.options.features)
    }

    /// Whether the mask is Spectral, so that a row's sum can cross zero.
    pub(crate) fn is_signed(&self) -> bool {
        self.frequencies.is_some()
    }

    /// The same attention, with no floor under a Spectral mask's row sums.
    pub(crate) fn without_floor(mut self) -> Result<Self> {
        if let Some(spectral) = self.options.start.spectral() {
            self.options.start = spectral.clone().floor(0.0)?.into();
        }
        Ok(self)
    }

    /// The same attention under the uniform mask.
    pub(crate) fn unmasked(&self) -> Self {
        let options =
            Options { start: Mask::uniform(), shapes: Vec::new(), engine: Engine::Auto, ..self.options.clone() };
        let [log_scale, table, reach, frequencies, weights, phases] = Default::default();
        Self { log_scale, table, reach, frequencies, weights, phases, options }
    }

    /// Refuses q, k and v of shapes that do not fit each other, the places or the key mask.
    pub(crate) fn check_shapes(&self, shapes: [[usize; 3]; 3], places: Sides<PointIndex>) -> Result<()> {
        let (nothing, uniform) = (ndarray::aview0(&()), self.unmasked().options);
        let [q, k, v] = shapes.map(|shape| nothing.broadcast(shape).expect("one entry fills any shape"));
        uniform.operator(&uniform.start).row_sums(false).check_shapes(Some([q, k]), v, places)
    }

    fn inputs(&self) -> impl Iterator<Item = Input> {
        let all = [&self.log_scale, &self.table, &self.reach, &self.frequencies, &self.weights, &self.phases];
        let value = |(weight, (name, _)): (&Param<Tensor<1>>, &(&str, _))| match *name {
            "reach" => weight.val().set_require_grad(false),
            _ => weight.val(),
        };
        all.into_iter().flatten().zip(&self.options.shapes).map(value).map(|tensor| input("mask", tensor))
    }

    /// Computes attention under the mask, on `[L, H, D]`. k and v may have fewer heads than q, by a whole factor.
    pub fn attention<'a>(&self, qkv: [Tensor<3>; 3], places: impl Into<Sides<'a, PointIndex>>) -> Result<Tensor<3>> {
        self.attend(Qkv::Apart(qkv), places.into())
    }

    pub(crate) fn attend(&self, qkv: Qkv, places: Sides<PointIndex>) -> Result<Tensor<3>> {
        let (mut inputs, packing) = qkv.into_inputs();
        inputs.extend(self.inputs());
        apply(inputs, |inputs, keeps| {
            let (options, count) = (self.options.clone(), packing.count());
            let mask = options.mask(&inputs[count..])?;
            let (qkv, kept) = (packing.views(inputs), KeptSides::new(places, keeps));
            let forward = match options.is_softmax {
                true => Forward::Softmax(options.softmax(&mask).attention(qkv, places)?),
                false => Forward::Linear(options.operator(&mask).attention(qkv, places)?),
            };
            let (Forward::Softmax(geoattn::MaskedForward { out, .. }) | Forward::Linear(geoattn::Forward { out, .. })) =
                &forward;
            let out = out.clone().into();
            let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
                let (qkv, places, pull) = (packing.views(inputs), kept.sides(), grad_out.view());
                let all = packing.wanted(wanted) | Wanted::MASK.when(wanted[count..].contains(&true));
                let mut found = unwrap_backward(match &forward {
                    Forward::Softmax(forward) => {
                        options.softmax(&mask).attention_backward(qkv, places, forward, pull, all)
                    }
                    Forward::Linear(forward) => {
                        options.operator(&mask).attention_backward(qkv, places, forward, pull, all)
                    }
                });
                [packing.gradients(&mut found), options.pull_back(&inputs[count..], found.mask)].concat()
            };
            Ok((out, Box::new(pullback)))
        })
    }

    /// FastMult: M u, where `u` is `[L, H, D]` with a row for each key.
    pub fn fast_mult<'a>(&self, u: Tensor<3>, places: impl Into<Sides<'a, PointIndex>>) -> Result<Tensor<3>> {
        let places = places.into();
        apply([input("u", u)].into_iter().chain(self.inputs()).collect(), |inputs, keeps| {
            let options = self.options.clone();
            let mask = options.mask(&inputs[1..])?;
            let forward = options.operator(&mask).fast_mult(inputs[0].view::<ndarray::Ix3>(), places)?;
            let (out, kept) = (forward.out.clone().into(), KeptSides::new(places, keeps));
            let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
                let (operator, places) = (options.operator(&mask), kept.sides());
                let all = Wanted::V.when(wanted[0]) | Wanted::MASK.when(wanted[1..].contains(&true));
                let found = unwrap_backward(operator.fast_mult_backward(
                    inputs[0].view(),
                    places,
                    &forward,
                    grad_out.view(),
                    all,
                ));
                [vec![found.v.map(Values::from)], options.pull_back(&inputs[1..], found.mask)].concat()
            };
            Ok((out, Box::new(pullback)))
        })
    }
}

/// What an attention's backward pass needs of its forward one.
enum Forward {
    Linear(geoattn::Forward<f32, ndarray::Ix3>),
    Softmax(geoattn::MaskedForward<f32, ndarray::Ix3>),
}

/// The mask's parameter for a weight's entry, and its slope.
fn parameter(name: &str, weight: f32) -> [f64; 2] {
    let weight = f64::from(weight);
    match name {
        "scale" => [weight.exp(); 2],
        "table" if weight < 0.0 => [-weight, -1.0],
        _ => [weight, 1.0],
    }
}

impl Options {
    fn operator<'a>(&'a self, mask: &'a Mask) -> geoattn::RelFlex<'a> {
        let operator = geoattn::RelFlex::new(mask).features(self.features).row_sums(self.has_row_sums);
        self.key_mask.iter().fold(operator.tol(self.tol).engine(self.engine), |operator, mask| operator.key_mask(mask))
    }

    fn softmax<'a>(&'a self, mask: &'a Mask) -> MaskedSoftmax<'a> {
        let operator = MaskedSoftmax::new(mask).log_sums(self.has_row_sums).tol(self.tol);
        self.key_mask.iter().fold(operator, |operator, mask| operator.key_mask(mask))
    }

    fn mask(&self, weights: &[Values]) -> Result<Mask> {
        if weights.is_empty() {
            return Ok(self.start.clone());
        }
        let arrays = self.shapes.iter().zip(weights).map(|((name, shape), weight)| {
            let values = weight.all().iter().map(|&x| parameter(name, x)[0]).collect();
            ArrayD::from_shape_vec(shape.clone(), values)
                .map_err(|_| shape_error("mask", weight.shape(), format!("{shape:?}")))
        });
        self.start.with_parameters(&arrays.collect::<Result<Vec<_>>>()?)
    }

    fn pull_back(&self, weights: &[Values], gradient: Option<MaskGradient>) -> Vec<Option<Values>> {
        let found = gradient.into_iter().flat_map(MaskGradient::into_arrays).zip(weights).zip(&self.shapes);
        let by_weight = found.map(|((gradient, weight), (name, _))| {
            let values =
                gradient.iter().zip(weight.all()).map(|(gradient, &x)| (gradient * parameter(name, x)[1]) as f32);
            Some(Values::new(values.collect(), weight.shape()))
        });
        by_weight.collect()
    }
}
