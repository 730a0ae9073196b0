//! The steps of a forward and a backward pass that do not depend on the engine.

use std::sync::Arc;

use ndarray::{Array, Array2, Array3, ArrayView, Axis, Ix3};

use super::call::{Call, Clouds, Views, views};
use super::centring::Centres;
use super::feature_map::FeatureMap;
use super::kept_keys::{KeptKeys, spread_positions};
use super::peaks::Peaks;
use super::{Forward, Plan, RelFlex, local, spectral};
use crate::error::{Error, Result};
use crate::gradients::Sinks;
use crate::head_gradients::{GeometryGradients, HeadGradients};
use crate::mask::Kind;
use crate::shapes::width;
use crate::sides::HeadId;
use crate::stored::{Input, Output};
use crate::tensor::{Element, Layout, inputs, outputs};
use crate::{Gradients, Places, Wanted};

/// What an engine's backward pass needs of its forward pass.
#[derive(Clone, Debug)]
pub(super) enum Saved {
    Spectral(Vec<spectral::Saved>),
    Local(Vec<local::Saved>),
}

impl Saved {
    /// For each cloud of attention, `[L, H]`: how far each row has faded. That is the derivative of its output's
    /// logarithm by that of a factor on all of its weights, which would be zero but for ε.
    fn fading(&self, all: &Clouds) -> Vec<Array2<f32>> {
        match self {
            Self::Local(saved) => local::fading(all, saved),
            Self::Spectral(saved) => spectral::fading(all, saved),
        }
    }

    fn row_sums(&self, all: &Clouds) -> Vec<Array2<f32>> {
        match self {
            Self::Local(saved) => local::row_sums(all, saved),
            Self::Spectral(saved) => spectral::row_sums(all, saved),
        }
    }
}

/// The forward pass's output and its gradient, cloud by cloud, without the channel of the row sums.
#[derive(Clone)]
pub(super) struct Outputs<'a> {
    pub out: Vec<Input<'a, Ix3>>,
    pub grad_out: Vec<Input<'a, Ix3>>,
    /// The gradient of the row sums, `[L, H, 1]`, if the caller was given those.
    pub grad_sums: Option<Vec<Input<'a, Ix3>>>,
}

/// A forward pass that was repeated without the values' common part.
struct Centred<T> {
    v: Vec<Array3<T>>,
    out: Vec<Array3<T>>,
    saved: Saved,
}

/// Runs `work` on a call's tensors, in which the `kept` keys stand in for all.
fn with_keys<T: Element, R>(all: Views<T>, kept: Option<&KeptKeys>, work: impl FnOnce(&Views<T>) -> R) -> R {
    let Some(kept) = kept else { return work(&all) };
    let (places, [k, v]) =
        (Places::new(all.places.queries, Some(&kept.index)), [&all.k, &all.v].map(|x| kept.gather(x)));
    work(&Clouds { places, k: views(&k), v: views(&v), ..all })
}

fn as_inputs<T: Element>(clouds: &[Array3<T>]) -> Vec<Input<'_, Ix3>> {
    views(clouds).into_iter().map(T::input).collect()
}

fn as_outputs<T: Element>(clouds: &mut [Array3<T>]) -> Vec<Output<'_, Ix3>> {
    clouds.iter_mut().map(|cloud| T::output(cloud.view_mut())).collect()
}

/// Where the gradients of each cloud go. Under a key mask those of k and v go to `of_kept`, which is otherwise empty.
fn sinks<'a, T: Element, D: Layout>(
    gradients: &'a mut Gradients<T, D>,
    places: Places,
    of_kept: &'a mut [Vec<Array3<T>>; 2],
) -> Vec<Sinks<'a>> {
    let mut sinks = gradients.sinks(places.ends());
    for (at, clouds) in (1..).zip(of_kept) {
        sinks.iter_mut().zip(as_outputs(clouds)).for_each(|(sinks, cloud)| sinks[at] = Some(cloud));
    }
    sinks
}

impl RelFlex<'_> {
    fn feature_map<T, D: Layout>(&self, call: &Call<T, D>) -> Option<FeatureMap> {
        call.features().map(|(features, size)| FeatureMap::new(features, size, self.isa))
    }

    pub(super) fn forward<T: Element, D: Layout>(&self, call: &Call<T, D>) -> Result<Forward<T, D>> {
        self.check()?;
        let kept = call.key_mask.and_then(|mask| KeptKeys::new(call.places.keys, mask)).map(Arc::new);
        let (mut out, mut map): (Array<T, D>, _) = (crate::simd::zeros(call.out_shape), self.feature_map(call));
        let (saved, plans) = with_keys(call.clouds(), kept.as_deref(), |all| {
            let (all, ends) = (all.inputs(), call.places.queries.offsets());
            if let Some(map) = map.as_mut().filter(|map| map.is_favor()) {
                map.peaks = Peaks::find(map, &all, self.shard).into();
            }
            let (values, sums) = out.view_mut().split_at(Axis(call.v.ndim() - 1), width(call.v.shape()));
            let (saved, plans) = self.run_forward(&all, map.as_ref(), outputs(values, ends))?;
            if call.has_row_sums {
                for (to, sums) in outputs(sums, ends).into_iter().zip(saved.row_sums(&all)) {
                    for (mut to, sums) in to.into_heads().into_iter().zip(sums.columns()) {
                        to.write(sums.into_iter().map(std::slice::from_ref));
                    }
                }
            }
            Ok::<_, Error>((saved, plans))
        })?;
        let peaks = map.map(|map| map.peaks).unwrap_or_default();
        Ok(Forward { out, plans, saved, peaks, kept, signature: call.signature() })
    }

    fn run_forward(&self, all: &Clouds, map: Option<&FeatureMap>, out: Vec<Output<Ix3>>) -> Result<(Saved, Vec<Plan>)> {
        match &self.mask.0 {
            Kind::Local(..) => local::forward(self, all, map, out).map(|(saved, plans)| (Saved::Local(saved), plans)),
            Kind::Uniform | Kind::Spectral(_) => {
                let (saved, plans) = spectral::forward(self, all, map, out);
                Ok((Saved::Spectral(saved), plans))
            }
        }
    }

    pub(super) fn backward<T: Element, D: Layout>(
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
        let (mut gradients, mut map) = (call.zero_gradients(&grad_out, wanted)?, self.feature_map(call));
        map.iter_mut().for_each(|map| map.peaks = forward.peaks.clone());
        let (places, map, kept, given) = (call.places, map.as_ref(), forward.kept.as_deref(), call.clouds());
        let [(out, _), (grad_out, grad_sums)] =
            [forward.out.view(), grad_out.view()].map(|x| x.split_at(Axis(x.ndim() - 1), width(call.v.shape())));
        let [out, grad_out, grad_sums] = [out, grad_out, grad_sums].map(|x| inputs(x, places.queries.offsets()));
        let outputs = Outputs { out, grad_out, grad_sums: call.has_row_sums.then_some(grad_sums) };

        let mut geometry = GeometryGradients::new(self.mask, places, call.heads, wanted);
        let mut of_kept = [(&given.k, Wanted::K), (&given.v, Wanted::V)]
            .map(|(x, which)| kept.filter(|_| wanted.has(which)).map(|kept| kept.zeros_like(x)).unwrap_or_default());
        let shares = with_keys(given, kept, |typed| {
            let all = typed.inputs();
            let centred = match map {
                // Shards would have to agree on the common part, so they keep it.
                Some(map) if self.shard.is_none() && wanted != Wanted::V => {
                    self.centred(typed, map, &outputs, &forward.saved)?
                }
                _ => None,
            };
            let to = sinks(&mut gradients, places, &mut of_kept);
            let shares = match &centred {
                Some(Centred { v, out, saved }) => {
                    let all = Clouds { v: as_inputs(v), ..all.clone() };
                    let outputs = Outputs { out: as_inputs(out), ..outputs.clone() };
                    self.run_backward(&all, map, saved, &outputs, to, geometry.wanted())?
                }
                None => self.run_backward(&all, map, &forward.saved, &outputs, to, geometry.wanted())?,
            };
            if let Some(map) = map.filter(|map| map.is_favor()) {
                let to = sinks(&mut gradients, places, &mut of_kept);
                Peaks::pull_back(map, &all, &outputs, &forward.saved.fading(&all), to, self.shard);
            }
            Ok::<_, Error>(shares)
        })?;

        for (id, mut share) in shares {
            if let Some(kept) = kept.filter(|_| wanted.has(Wanted::POSITIONS)) {
                let (length, axes) = (places.keys.range(id.cloud).len(), places.keys.axes());
                share.positions.keys = spread_positions(&share.positions.keys, kept.rows(id.cloud), length, axes);
            }
            geometry.add(places, id, &share);
        }
        geometry.finish(self.mask, places, &mut gradients);
        if let Some(kept) = kept {
            for (cloud, [_, to_k, to_v]) in gradients.clouds(places.ends()).into_iter().enumerate() {
                for (to, clouds) in [to_k, to_v].into_iter().zip(&of_kept) {
                    to.into_iter().for_each(|to| kept.scatter(cloud, &clouds[cloud], to));
                }
            }
        }
        Ok(gradients)
    }

    /// The forward pass without the values' common part, if that part would drown the gradients.
    fn centred<T: Element>(
        &self,
        typed: &Views<T>,
        map: &FeatureMap,
        outputs: &Outputs,
        saved: &Saved,
    ) -> Result<Option<Centred<T>>> {
        let all = typed.inputs();
        let mut centres = Centres::find(&all, &outputs.out, self.tol);
        if !centres.is_empty() && self.mask.spectral().is_some() {
            centres.keep_faded(&saved.fading(&all), all.group);
        }
        if centres.is_empty() {
            return Ok(None);
        }
        let zeros = |like: &Input<Ix3>| crate::simd::zeros(Ix3(like.tokens(), like.shape()[1], like.width()));
        let mut v: Vec<Array3<T>> = all.v.iter().map(zeros).collect();
        let mut out: Vec<Array3<T>> = outputs.out.iter().map(zeros).collect();
        v.iter_mut().zip(&typed.v).for_each(|(copy, v)| copy.assign(v));
        centres.subtract(as_outputs(&mut v), None);
        let (saved, _) =
            self.run_forward(&Clouds { v: as_inputs(&v), ..all.clone() }, Some(map), as_outputs(&mut out))?;
        centres.subtract(as_outputs(&mut out), Some(&saved.fading(&all)));
        Ok(Some(Centred { v, out, saved }))
    }

    fn run_backward(
        &self,
        all: &Clouds,
        map: Option<&FeatureMap>,
        saved: &Saved,
        outputs: &Outputs,
        sinks: Vec<Sinks>,
        wanted: Wanted,
    ) -> Result<Vec<(HeadId, HeadGradients)>> {
        match saved {
            Saved::Local(saved) => local::backward(self, all, map, saved, outputs, sinks, wanted),
            Saved::Spectral(saved) => Ok(spectral::backward(self, all, map, saved, outputs, sinks, wanted)),
        }
    }
}
