//! An operator with its geometry and its settings: all of a call but the features.

use std::sync::OnceLock;

use geoattn::{Engine, Features, MaskedSoftmax, Places, PointIndex, RelFlex, Rigs, Rope, RopeAttention, URope};
use ndarray::{Array2, Array4, ArrayD};
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray4, PyReadonlyArrayDyn};
use pyo3::prelude::*;

use crate::cameras::{Anchors, Cameras};
use crate::mask::{Doubles, Mask, shaped};
use crate::memory::guarded;
use crate::refusal;

#[pyclass(frozen, eq)]
#[derive(PartialEq)]
pub struct Index(pub PointIndex);

#[pymethods]
impl Index {
    #[new]
    fn new(positions: Doubles, offsets: Option<Vec<i64>>, stacked: bool) -> PyResult<Self> {
        let end = |&end: &i64| {
            usize::try_from(end).map_err(|_| refusal(format!("`offsets` is {end}; expected cumulative ends")))
        };
        let ends = offsets.map(|ends| ends.iter().map(end).collect::<PyResult<Vec<_>>>()).transpose()?;
        let positions = positions.as_array();
        let index = guarded(positions.len().saturating_mul(16), || match ends {
            _ if stacked => PointIndex::stacked(positions),
            Some(ends) => PointIndex::packed(positions, &ends),
            None => PointIndex::new(positions),
        })?;
        index.map(Self).map_err(refusal)
    }

    /// Each cloud's cumulative end.
    #[getter]
    fn offsets(&self) -> &[usize] {
        self.0.offsets()
    }
}

/// The queries' side, and the keys' if that is another.
pub type Sides<T> = (Py<T>, Option<Py<T>>);

pub fn places((queries, keys): &Sides<Index>) -> Places<'_> {
    Places::new(&queries.get().0, keys.as_ref().map(|keys| &keys.get().0))
}

pub fn rigs((queries, keys): &Sides<Cameras>) -> Rigs<'_> {
    Rigs::new(&queries.get().all, keys.as_ref().map(|keys| &keys.get().all))
}

#[pyclass(frozen)]
pub struct Operator(pub Kind);

pub enum Kind {
    /// Attention with features, and FastMult without.
    Linear(Sides<Index>, Linear),
    Masked(Sides<Index>, Masked),
    Turn(Py<Index>, Rope),
    Rope(Sides<Index>, Rope, Softmax),
    URope(Sides<Cameras>, Lifting, Softmax),
}

pub struct Linear {
    pub mask: Py<Mask>,
    pub features: Option<Features>,
    key_mask: Option<Vec<bool>>,
    has_row_sums: bool,
    tol: f64,
    engine: Engine,
    /// Sums a NumPy array over all ranks, in place.
    all_reduce: Option<Py<PyAny>>,
    /// The first that `all_reduce` raised.
    pub failure: OnceLock<PyErr>,
}

/// The settings of softmax under a mask.
pub struct Masked {
    pub mask: Py<Mask>,
    key_mask: Option<Vec<bool>>,
    scale: Option<f64>,
    tol: f64,
    has_log_sums: bool,
}

impl Masked {
    pub fn operator(&self) -> MaskedSoftmax<'_> {
        let operator = MaskedSoftmax::new(&self.mask.get().mask).tol(self.tol).log_sums(self.has_log_sums);
        let operator = self.scale.into_iter().fold(operator, MaskedSoftmax::scale);
        self.key_mask.as_deref().into_iter().fold(operator, MaskedSoftmax::key_mask)
    }
}

pub struct Lifting {
    anchors: Py<Anchors>,
    base: f64,
    view_mask: Option<ArrayD<bool>>,
    depths: Option<Array2<f64>>,
}

pub struct Softmax {
    rotate_values: bool,
    scale: Option<f64>,
    key_mask: Option<Vec<bool>>,
    /// Only RoPE attention has these two.
    is_causal: bool,
    attn_mask: Option<Array4<bool>>,
}

/// A base, two wavelengths, or learned frequencies.
pub type RopeArguments<'py> = (f64, Option<[f64; 2]>, Option<Doubles<'py>>);
type SoftmaxArguments<'py> = (bool, Option<f64>, Option<PyReadonlyArray1<'py, bool>>);

pub fn rope((base, wavelengths, frequencies): RopeArguments) -> PyResult<Rope> {
    match (wavelengths, frequencies) {
        (_, Some(frequencies)) => Rope::learned(shaped("frequencies", frequencies.as_array(), "[H, D/2, n]")?),
        (Some([shortest, longest]), _) => Rope::wavelengths(shortest, longest),
        _ => Rope::base(base),
    }
    .map_err(refusal)
}

fn softmax((rotate_values, scale, key_mask): SoftmaxArguments) -> Softmax {
    let key_mask = key_mask.map(|mask| mask.as_array().to_vec());
    Softmax { rotate_values, scale, key_mask, is_causal: false, attn_mask: None }
}

#[pymethods]
impl Operator {
    /// `features` is a name, FAVOR's count and seed, and whether the row sums are wanted.
    #[staticmethod]
    fn linear(
        places: Sides<Index>,
        mask: Py<Mask>,
        key_mask: Option<PyReadonlyArray1<bool>>,
        features: Option<(String, usize, u64, bool)>,
        tol: f64,
        engine: &str,
        all_reduce: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let known = [Engine::Auto, Engine::Spectral, Engine::Grid, Engine::Pairs]
            .into_iter()
            .find(|known| known.to_string() == engine);
        let engine =
            known.ok_or_else(|| refusal(format!("`engine` is {engine:?}; expected auto, spectral, grid or pairs")))?;
        let has_row_sums = features.as_ref().is_some_and(|features| features.3);
        let features = features.map(|(name, count, seed, _)| match name.as_str() {
            "relu" => Ok(Features::Relu),
            "elu" => Ok(Features::Elu),
            "identity" => Ok(Features::Identity),
            "Favor" => Ok(Features::Favor { count, seed }),
            _ => Err(refusal(format!("`features` is {name:?}; expected relu, elu, identity or a geoattn.Favor"))),
        });
        let (features, key_mask) = (features.transpose()?, key_mask.map(|mask| mask.as_array().to_vec()));
        let linear =
            Linear { mask, features, key_mask, has_row_sums, tol, engine, all_reduce, failure: OnceLock::new() };
        Ok(Self(Kind::Linear(places, linear)))
    }

    #[staticmethod]
    fn masked(
        places: Sides<Index>,
        mask: Py<Mask>,
        key_mask: Option<PyReadonlyArray1<bool>>,
        scale: Option<f64>,
        tol: f64,
        has_log_sums: bool,
    ) -> Self {
        let key_mask = key_mask.map(|mask| mask.as_array().to_vec());
        Self(Kind::Masked(places, Masked { mask, key_mask, scale, tol, has_log_sums }))
    }

    #[staticmethod]
    fn turn(index: Py<Index>, frequencies: RopeArguments) -> PyResult<Self> {
        Ok(Self(Kind::Turn(index, rope(frequencies)?)))
    }

    #[staticmethod]
    fn rope(
        places: Sides<Index>,
        frequencies: RopeArguments,
        settings: SoftmaxArguments,
        is_causal: bool,
        attn_mask: Option<PyReadonlyArray4<bool>>,
    ) -> PyResult<Self> {
        let attn_mask = attn_mask.map(|mask| mask.as_array().to_owned());
        Ok(Self(Kind::Rope(places, rope(frequencies)?, Softmax { is_causal, attn_mask, ..softmax(settings) })))
    }

    #[staticmethod]
    fn urope(
        rigs: Sides<Cameras>,
        anchors: Py<Anchors>,
        base: f64,
        view_mask: Option<PyReadonlyArrayDyn<bool>>,
        depths: Option<PyReadonlyArray2<f64>>,
        settings: SoftmaxArguments,
    ) -> Self {
        let view_mask = view_mask.map(|mask| mask.as_array().to_owned());
        let depths = depths.map(|depths| depths.as_array().to_owned());
        Self(Kind::URope(rigs, Lifting { anchors, base, view_mask, depths }, softmax(settings)))
    }
}

impl Linear {
    /// The number of FAVOR's features, or 0.
    pub fn random_features(&self) -> usize {
        if let Some(Features::Favor { count, .. }) = self.features { count } else { 0 }
    }

    /// Whether the core copies the keys that a key mask keeps.
    pub fn has_key_mask(&self) -> bool {
        self.key_mask.is_some()
    }

    pub fn with<R>(&self, work: impl FnOnce(RelFlex) -> R) -> R {
        let relflex = RelFlex::new(&self.mask.get().mask).features(self.features.unwrap_or_default());
        let relflex = relflex.row_sums(self.has_row_sums).tol(self.tol).engine(self.engine);
        let relflex = self.key_mask.iter().fold(relflex, |relflex, mask| relflex.key_mask(mask));
        let Some(all_reduce) = &self.all_reduce else { return work(relflex) };
        let sum = |values: &mut [f32]| {
            let summed = Python::attach(|py| {
                let array = PyArray1::from_slice(py, values);
                all_reduce.call1(py, (&array,))?;
                values.copy_from_slice(array.readonly().as_slice()?);
                Ok(())
            });
            summed.unwrap_or_else(|error| drop(self.failure.set(error)));
        };
        work(relflex.shard(&sum))
    }
}

/// Both builders have these setters.
macro_rules! set {
    ($softmax:expr, $builder:expr) => {{
        let builder = $builder.rotate_values($softmax.rotate_values);
        let builder = $softmax.scale.into_iter().fold(builder, |builder, scale| builder.scale(scale));
        $softmax.key_mask.iter().fold(builder, |builder, mask| builder.key_mask(mask))
    }};
}

impl Softmax {
    pub fn rope<'a>(&'a self, rope: &'a Rope) -> RopeAttention<'a> {
        let attention = RopeAttention::new(rope).causal(self.is_causal);
        set!(self, self.attn_mask.iter().fold(attention, |attention, mask| attention.attn_mask(mask.view())))
    }

    pub fn urope<'a>(&'a self, lifting: &'a Lifting) -> URope<'a> {
        let urope = URope::new(&lifting.anchors.get().0).base(lifting.base);
        let urope = lifting.depths.iter().fold(urope, |urope, depths| urope.depths(depths.view()));
        set!(self, lifting.view_mask.iter().fold(urope, |urope, mask| urope.view_mask(mask.view())))
    }
}
