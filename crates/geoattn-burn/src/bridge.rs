//! Makes a function of plain floats, with its pullback, into one node of Burn's graph.
//!
//! It is public for `geoattn-models` alone, and may change.
#![allow(missing_docs)]

use std::fmt::{self, Debug, Display};
use std::sync::Arc;

use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::NoCheckpointing};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, BackendTensor, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind};
use burn::backend::{Flex, flex::FlexTensor};
use burn::tensor::{DType, Tensor, TensorData};
use geoattn::{Error, Result};
use ndarray::{Array, ArrayView, Dimension, IxDyn};

type Node = FloatTensor<Autodiff<Flex>>;

/// The most inputs of one operation.
const INPUTS: usize = 8;

/// A tensor's floats, in row-major order. Clones share them.
#[derive(Clone)]
pub struct Values(FlexTensor);

impl Values {
    pub fn new(values: Vec<f32>, shape: &[usize]) -> Self {
        Self(FlexTensor::from_data(TensorData::new(values, shape.to_vec())))
    }

    pub fn narrowed<D: Dimension>(array: &Array<f64, D>) -> Self {
        Self::new(array.iter().map(|&x| x as f32).collect(), array.shape())
    }

    pub fn shape(&self) -> &[usize] {
        self.0.layout().shape()
    }

    pub fn all(&self) -> &[f32] {
        self.0.as_slice().expect("contiguous floats")
    }

    pub fn view<D: Dimension>(&self) -> ArrayView<'_, f32, D> {
        let view = ArrayView::from_shape(IxDyn(self.shape()), self.all()).expect("as many values");
        view.into_dimensionality().expect("the tensor's own rank")
    }
}

impl<D: Dimension> From<Array<f32, D>> for Values {
    fn from(array: Array<f32, D>) -> Self {
        assert!(array.is_standard_layout());
        let shape = array.shape().to_vec();
        Self::new(array.into_raw_vec_and_offset().0, &shape)
    }
}

/// An operation's backward pass. It takes the inputs, the output's gradient, and which inputs want a gradient. It returns
/// at least those gradients, each in its input's size.
pub type Pullback = Box<dyn Fn(&[Values], &Values, &[bool]) -> Vec<Option<Values>> + Send + Sync>;

/// A tensor of any rank, with the argument's name.
pub struct Input(&'static str, DispatchTensor);

pub fn input<const D: usize>(name: &'static str, tensor: Tensor<D>) -> Input {
    Input(name, tensor.into_dispatch())
}

pub fn shape_error(argument: &'static str, shape: &[usize], expected: impl Display) -> Error {
    Error::Shape { argument, found: format!("shape {shape:?}"), expected: expected.to_string() }
}

pub fn value_error(argument: &'static str, found: impl Display, expected: impl Display) -> Error {
    Error::Value { argument, found: found.to_string(), expected: expected.to_string() }
}

/// Runs `forward` on the inputs' values, and records it as one node. It is told whether its pullback will be kept.
pub fn apply<const D: usize>(
    inputs: Vec<Input>,
    forward: impl Fn(&[Values], bool) -> Result<(Values, Pullback)>,
) -> Result<Tensor<D>> {
    record(inputs, &forward).map(Tensor::from_dispatch)
}

type Forward<'a> = &'a dyn Fn(&[Values], bool) -> Result<(Values, Pullback)>;

fn record(inputs: Vec<Input>, forward: Forward) -> Result<DispatchTensor> {
    assert!(inputs.len() <= INPUTS);
    let autodiff = inputs.iter().fold(DispatchAutodiffContext::Disabled, |all, one| all.merge(one.1.autodiff));
    let tensors =
        inputs.into_iter().map(|Input(name, tensor)| unwrap(name, tensor.kind)).collect::<Result<Vec<_>>>()?;
    let values: Vec<_> = tensors.iter().map(|(tensor, _)| Values(tensor.to_contiguous())).collect();
    if autodiff == DispatchAutodiffContext::Disabled {
        let out = BackendTensor::Float(forward(&values, false)?.0.0);
        return Ok(DispatchTensor { kind: DispatchTensorKind::Flex(out), autodiff });
    }
    let nodes: Vec<_> = tensors.into_iter().map(|(tensor, node)| node.unwrap_or_else(|| Node::new(tensor))).collect();
    let (out, pullback) = forward(&values, nodes.iter().any(Node::is_tracked))?;
    // The first input stands in for those that an operation does not have.
    let guards = std::array::from_fn(|at| nodes.get(at).unwrap_or(&nodes[0]).node());
    let out = match Step.prepare::<NoCheckpointing>(guards).compute_bound().stateful() {
        OpsKind::Tracked(step) => step.finish(Saved(Arc::new((values, pullback))), out.0),
        OpsKind::UnTracked(step) => step.finish(out.0),
    };
    let kind = DispatchTensorKind::Autodiff(Box::new(DispatchTensorKind::Flex(BackendTensor::Autodiff(out))));
    Ok(DispatchTensor { kind, autodiff })
}

fn unwrap(name: &'static str, kind: DispatchTensorKind) -> Result<(FlexTensor, Option<Node>)> {
    let (tensor, node) = match kind {
        DispatchTensorKind::Autodiff(inner) => return unwrap(name, *inner),
        DispatchTensorKind::Flex(BackendTensor::Float(tensor)) => (tensor, None),
        DispatchTensorKind::Flex(BackendTensor::Autodiff(node)) => (node.primitive().clone(), Some(node)),
        _ => return Err(value_error(name, "quantised, or on another backend", "floats on Flex")),
    };
    match tensor.dtype() {
        DType::F32 => Ok((tensor, node)),
        other => Err(value_error(name, format!("{other:?}"), "F32")),
    }
}

#[derive(Debug)]
struct Step;

#[derive(Clone)]
struct Saved(Arc<(Vec<Values>, Pullback)>);

impl Debug for Saved {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Saved")
    }
}

impl Backward<Flex, INPUTS> for Step {
    type State = Saved;

    fn backward(self, ops: Ops<Saved, INPUTS>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let (inputs, pullback) = &*ops.state.0;
        let grad_out = Values(gradients.consume::<Flex>(&ops.node).to_contiguous());
        let wanted: Vec<_> = ops.parents[..inputs.len()].iter().map(Option::is_some).collect();
        let mut found = pullback(inputs, &grad_out, &wanted).into_iter().zip(&wanted);
        drop(grad_out);
        let shaped = |input: &Values| {
            let (gradient, _) = found.next().filter(|(_, is_wanted)| **is_wanted)?;
            Some(gradient?.0.reshape(input.0.layout().shape().clone()))
        };
        crate::accumulate::register(gradients, &ops, inputs.iter().map(shaped));
    }
}
