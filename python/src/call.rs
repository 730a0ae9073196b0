//! Running an [`Operator`] on features of any type and layout. Float64 goes to the references.

use std::any::Any;

use geoattn::{Element, Forward, Gradients, Layout, MaskGradient, MaskedForward, SoftmaxForward, Wanted, reference};
use half::{bf16, f16};
use ndarray::{Array, ArrayView, Ix3, Ix4};
use numpy::{PyArray, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Carried, give, lend, view};
use crate::memory::Extent;
use crate::operator::{Kind, Operator, places, rigs};
use crate::{pool, refusal};

/// A forward pass's result. It owns the memory of the output, and lives as long as that does.
#[pyclass(frozen, weakref)]
pub struct Saved {
    kept: Box<dyn Any + Send + Sync>,
    /// Whatever else should live as long.
    #[pyo3(get)]
    companion: Py<PyAny>,
}

enum Kept<T, D: Layout> {
    Linear(Forward<T, D>),
    Masked(MaskedForward<T, D>),
    Softmax(SoftmaxForward<T, D>),
    Out(Array<T, D>),
}

/// q, k and v. An operator with one tensor has it three times.
type Qkv<'a, T, D> = [ArrayView<'a, T, D>; 3];

trait Feature: Carried {
    fn forward<D: Layout>(kind: &Kind, qkv: Qkv<Self, D>) -> geoattn::Result<Kept<Self, D>>;

    /// `None` if it needs a `kept` of its own, and has not got one.
    fn backward<D: Layout>(
        kind: &Kind,
        qkv: Qkv<Self, D>,
        kept: Option<&Kept<Self, D>>,
        grad_out: ArrayView<Self, D>,
        wanted: Wanted,
    ) -> Option<geoattn::Result<Gradients<Self, D>>>;
}

/// The types that the kernels take.
trait Fast: Element + Carried {}
impl Fast for f32 {}
impl Fast for f16 {}
impl Fast for bf16 {}

impl<T: Fast> Feature for T {
    fn forward<D: Layout>(kind: &Kind, qkv: Qkv<T, D>) -> geoattn::Result<Kept<T, D>> {
        Ok(match kind {
            Kind::Linear(sides, linear) => Kept::Linear(linear.with(|relflex| match linear.features {
                Some(_) => relflex.attention(qkv, places(sides)),
                None => relflex.fast_mult(qkv[2], places(sides)),
            })?),
            Kind::Masked(sides, masked) => Kept::Masked(masked.operator().attention(qkv, places(sides))?),
            Kind::Turn(index, rope) => Kept::Out(rope.turn(qkv[2], &index.get().0)?),
            Kind::Rope(sides, rope, softmax) => Kept::Softmax(softmax.rope(rope).attention(qkv, places(sides))?),
            Kind::URope(sides, lifting, softmax) => Kept::Softmax(softmax.urope(lifting).attention(qkv, rigs(sides))?),
        })
    }

    fn backward<D: Layout>(
        kind: &Kind,
        qkv: Qkv<T, D>,
        kept: Option<&Kept<T, D>>,
        pull: ArrayView<T, D>,
        wanted: Wanted,
    ) -> Option<geoattn::Result<Gradients<T, D>>> {
        Some(match (kind, kept) {
            (Kind::Linear(sides, linear), Some(Kept::Linear(forward))) => {
                linear.with(|relflex| match linear.features {
                    Some(_) => relflex.attention_backward(qkv, places(sides), forward, pull, wanted),
                    None => relflex.fast_mult_backward(qkv[2], places(sides), forward, pull, wanted),
                })
            }
            (Kind::Masked(sides, masked), Some(Kept::Masked(forward))) => {
                masked.operator().attention_backward(qkv, places(sides), forward, pull, wanted)
            }
            (Kind::Turn(index, rope), _) => rope.turn_backward(qkv[2], &index.get().0, pull, wanted),
            (Kind::Rope(sides, rope, softmax), Some(Kept::Softmax(forward))) => {
                softmax.rope(rope).attention_backward(qkv, places(sides), forward, pull, wanted)
            }
            (Kind::URope(sides, lifting, softmax), Some(Kept::Softmax(forward))) => {
                softmax.urope(lifting).attention_backward(qkv, rigs(sides), forward, pull, wanted)
            }
            _ => return None,
        })
    }
}

impl Feature for f64 {
    fn forward<D: Layout>(kind: &Kind, qkv: Qkv<f64, D>) -> geoattn::Result<Kept<f64, D>> {
        Ok(Kept::Out(match kind {
            Kind::Linear(sides, linear) => linear.with(|relflex| match linear.features {
                Some(_) => reference::Exact(relflex).attention(qkv, places(sides)),
                None => reference::Exact(relflex).fast_mult(qkv[2], places(sides)),
            }),
            Kind::Masked(sides, masked) => reference::softmax_attention(qkv, places(sides), &masked.operator()),
            Kind::Turn(index, rope) => reference::rope(qkv[2], &index.get().0, rope),
            Kind::Rope(sides, rope, softmax) => reference::rope_attention(qkv, places(sides), &softmax.rope(rope)),
            Kind::URope(sides, lifting, softmax) => {
                reference::urope_attention(qkv, rigs(sides), &softmax.urope(lifting))
            }
        }?))
    }

    fn backward<D: Layout>(
        kind: &Kind,
        qkv: Qkv<f64, D>,
        _: Option<&Kept<f64, D>>,
        pull: ArrayView<f64, D>,
        wanted: Wanted,
    ) -> Option<geoattn::Result<Gradients<f64, D>>> {
        Some(match kind {
            Kind::Linear(sides, linear) => linear.with(|relflex| match linear.features {
                Some(_) => reference::Exact(relflex).attention_backward(qkv, places(sides), pull, wanted),
                None => reference::Exact(relflex).fast_mult_backward(qkv[2], places(sides), pull, wanted),
            }),
            Kind::Masked(sides, masked) => {
                reference::softmax_attention_backward(qkv, places(sides), &masked.operator(), pull, wanted)
            }
            Kind::Turn(index, rope) => reference::rope_backward(qkv[2], &index.get().0, rope, pull, wanted),
            Kind::Rope(sides, rope, softmax) => {
                reference::rope_attention_backward(qkv, places(sides), &softmax.rope(rope), pull, wanted)
            }
            Kind::URope(sides, lifting, softmax) => {
                reference::urope_attention_backward(qkv, rigs(sides), &softmax.urope(lifting), pull, wanted)
            }
        })
    }
}

type Arrays<'py> = [Bound<'py, PyUntypedArray>; 3];

/// Calls a generic function with the type and the layout of an array.
macro_rules! dispatch {
    ($array:expr, $function:ident $arguments:tt) => {
        dispatch!($array, $function $arguments, f32 Ix3, f32 Ix4, bf16 Ix3, bf16 Ix4, f16 Ix3, f16 Ix4, f64 Ix3, f64 Ix4)
    };
    ($array:expr, $function:ident $arguments:tt, $($element:ident $layout:ident),*) => {
        $(if $array.is_instance_of::<PyArray<<$element as Carried>::Carrier, $layout>>() {
            $function::<$element, $layout> $arguments
        } else)* {
            Err(PyTypeError::new_err(format!("features of {} with {} axes are not supported", $array.dtype(), $array.ndim())))
        }
    };
}

fn borrow<'py, T: Carried, D: Layout>(
    array: &Bound<'py, PyUntypedArray>,
) -> PyResult<numpy::PyReadonlyArray<'py, T::Carrier, D>> {
    Ok(array.cast::<PyArray<T::Carrier, D>>()?.try_readonly()?)
}

/// The bytes that a pass may allocate beside the core's large arrays.
fn allowance<T, D: Layout>(kind: &Kind, qkv: Qkv<T, D>, wanted: Wanted) -> usize {
    let heads = qkv[0].shape()[1];
    let rows_of = |x: &ArrayView<T, D>| x.shape()[0] * if x.ndim() == 4 { x.shape()[2] } else { 1 };
    let queries = if let Kind::Linear((queries, _), _) = kind { queries.get().0.len() } else { rows_of(&qkv[0]) };
    let extent = Extent { rows: queries + rows_of(&qkv[2]), heads };
    // Rotations hold float64 positions for each head, and so do the gradients of any geometry and a key mask's index.
    let (positions, table) = match kind {
        Kind::Linear(_, linear) => (if linear.has_key_mask() { 96 } else { 0 }, linear.mask.get().table_bytes(heads)),
        Kind::Masked(_, masked) => (96, masked.mask.get().table_bytes(heads)),
        Kind::Turn(..) | Kind::Rope(..) | Kind::URope(..) => (32, 0),
    };
    let gradients = if [Wanted::POSITIONS, Wanted::CAMERAS, Wanted::DEPTHS].iter().any(|&one| wanted | one == wanted) {
        64
    } else {
        0
    };
    // The float64 references copy whole heads, and their features.
    let features = if let Kind::Linear(_, linear) = kind { linear.random_features() } else { 0 };
    let channels = qkv.iter().map(|x| x.shape()[x.ndim() - 1]).fold(features, usize::saturating_add);
    let copies = if size_of::<T>() == 8 { channels.saturating_mul(24) } else { 0 };
    let by_row = [positions, gradients, copies].map(|bytes| extent.for_all_heads(bytes));
    by_row.into_iter().fold(extent.bookkeeping().saturating_add(table), usize::saturating_add)
}

/// Raises what went wrong between ranks, which the core cannot know of.
fn check_ranks(py: Python, kind: &Kind) -> PyResult<()> {
    let failure = if let Kind::Linear(_, linear) = kind { linear.failure.get() } else { None };
    failure.map_or(Ok(()), |error| Err(error.clone_ref(py)))
}

/// The output, whose `base` is the [`Saved`].
#[pyfunction]
pub fn forward<'py>(
    operator: &Operator,
    qkv: Arrays<'py>,
    companion: Py<PyAny>,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    dispatch!(qkv[2], forward_as(&operator.0, &qkv, companion, threads))
}

#[allow(unsafe_code)]
fn forward_as<'py, T: Feature, D: Layout + 'static>(
    kind: &Kind,
    [q, k, v]: &Arrays<'py>,
    companion: Py<PyAny>,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, borrowed) = (q.py(), [borrow::<T, D>(q)?, borrow::<T, D>(k)?, borrow::<T, D>(v)?]);
    let qkv = borrowed.each_ref().map(view);
    let kept =
        pool::run(py, threads, allowance(kind, qkv, Wanted::NONE), || T::forward(kind, qkv))?.map_err(refusal)?;
    check_ranks(py, kind)?;
    let saved = Bound::new(py, Saved { kept: Box::new(kept), companion })?;
    let out = match saved.get().kept.downcast_ref::<Kept<T, D>>().expect("just boxed") {
        Kept::Linear(Forward { out, .. })
        | Kept::Masked(MaskedForward { out, .. })
        | Kept::Softmax(SoftmaxForward { out, .. })
        | Kept::Out(out) => out,
    };
    // SAFETY: `Saved` is frozen, so nothing can move or free what it holds.
    Ok(unsafe { lend(out, saved.clone().into_any()) })
}

/// The gradients of the arguments that are named in `wanted`, and perhaps of others, by name.
#[pyfunction]
pub fn backward<'py>(
    operator: &Operator,
    qkv: Arrays<'py>,
    saved: Option<&Saved>,
    grad_out: Bound<'py, PyUntypedArray>,
    wanted: Vec<String>,
    threads: usize,
) -> PyResult<Bound<'py, PyDict>> {
    let one = |name: &String| match name.trim_start_matches("key_") {
        "q" => Wanted::Q,
        "k" => Wanted::K,
        "v" => Wanted::V,
        "positions" => Wanted::POSITIONS,
        "poses" | "intrinsics" => Wanted::CAMERAS,
        "depths" => Wanted::DEPTHS,
        _ if matches!(operator.0, Kind::Linear(..) | Kind::Masked(..)) => Wanted::MASK,
        _ => Wanted::FREQUENCIES,
    };
    let wanted = wanted.iter().map(one).fold(Wanted::NONE, |all, one| all | one);
    dispatch!(qkv[2], backward_as(&operator.0, &qkv, saved, &grad_out, wanted, threads))
}

fn backward_as<'py, T: Feature, D: Layout + 'static>(
    kind: &Kind,
    [q, k, v]: &Arrays<'py>,
    saved: Option<&Saved>,
    grad_out: &Bound<'py, PyUntypedArray>,
    wanted: Wanted,
    threads: usize,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, borrowed) =
        (q.py(), [borrow::<T, D>(q)?, borrow::<T, D>(k)?, borrow::<T, D>(v)?, borrow::<T, D>(grad_out)?]);
    let ([q, k, v, grad_out], kept) =
        (borrowed.each_ref().map(view), saved.and_then(|saved| saved.kept.downcast_ref::<Kept<T, D>>()));
    let bytes = allowance(kind, [q, k, v], wanted);
    let gradients = pool::run(py, threads, bytes, || T::backward(kind, [q, k, v], kept, grad_out, wanted))?;
    check_ranks(py, kind)?;
    named(py, kind, gradients.ok_or_else(|| refusal("`out` is the result of another call"))?.map_err(refusal)?)
}

fn named<'py, T: Carried, D: Layout>(
    py: Python<'py>,
    kind: &Kind,
    all: Gradients<T, D>,
) -> PyResult<Bound<'py, PyDict>> {
    let mut geometry = vec![("positions", all.positions), ("key_positions", all.key_positions)];
    geometry.push(("frequencies", all.frequencies.map(Array::into_dyn)));
    geometry.push(("depths", all.depths.map(Array::into_dyn)));
    match all.mask {
        Some(MaskGradient::Scale(scale)) => geometry.push(("scale", Some(scale))),
        Some(MaskGradient::Table(table)) => geometry.push(("table", Some(table))),
        Some(MaskGradient::Spectral { frequencies, weights, phases, .. }) => {
            let arrays = [frequencies.into_dyn(), weights.into_dyn(), phases.into_dyn()];
            geometry.extend(["frequencies", "weights", "phases"].into_iter().zip(arrays.map(Some)));
        }
        _ => {}
    }
    let named = PyDict::new(py);
    for (name, gradient) in [("q", all.q), ("k", all.k), ("v", all.v)] {
        named.set_item(name, gradient.map(|gradient| give(py, gradient)))?;
    }
    for (name, gradient) in geometry {
        named.set_item(name, gradient.map(|gradient| give(py, gradient.as_standard_layout().into_owned())))?;
    }
    if let Kind::URope((queries, keys), ..) = kind {
        for (prefix, cameras, views) in [("", Some(queries), all.cameras), ("key_", keys.as_ref(), all.key_cameras)] {
            if let Some((cameras, views)) = cameras.zip(views) {
                named.update(cameras.get().named(py, prefix, &views)?.as_mapping())?;
            }
        }
    }
    Ok(named)
}
