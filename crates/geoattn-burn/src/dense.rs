//! LayerNorm, Linear and MLP, each one node of the graph, with PyTorch's names and shapes for their weights.

use burn::module::{Module, Param};
use burn::tensor::{Device, Distribution, Tensor, TensorData};
use geoattn::dense::{Dense, Layer};
use geoattn::{InstructionSet, Result};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::bridge::{Values, apply, input, shape_error};

/// A linear layer, x Wᵀ + b, on `[L, inputs]`.
#[derive(Module, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// The weight W, `[outputs, inputs]`.
    pub weight: Param<Tensor<2>>,
    /// The bias b, `[outputs]`.
    pub bias: Option<Param<Tensor<1>>>,
}

/// A weight and its bias, which need not be parameters.
pub(crate) type Affine = (Tensor<2>, Option<Tensor<1>>);

impl Linear {
    /// A layer with weights uniform within ±1/√`inputs`, seeded by the device's generator, and a bias of zeros.
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        // Burn draws only the seed, since its backend may be built without optimisation.
        let seed = Tensor::<1>::random([3], Distribution::Default, device).into_data();
        let seed = seed.iter::<f32>().fold(0u64, |seed, x| seed.rotate_left(21) ^ u64::from(x.to_bits()));
        let (mut random, bound) = (ChaCha8Rng::seed_from_u64(seed), (inputs.max(1) as f32).powf(-0.5));
        let values: Vec<f32> = (0..outputs * inputs).map(|_| random.random_range(-bound..bound)).collect();
        let weight = Tensor::from_data(TensorData::new(values, [outputs, inputs]), device);
        Self { weight: Param::from_tensor(weight), bias: Some(Param::from_tensor(Tensor::zeros([outputs], device))) }
    }

    pub(crate) fn affine(&self) -> Affine {
        (self.weight.val(), self.bias.as_ref().map(Param::val))
    }

    /// Applies the layer to `[L, inputs]`, with no norm and no residual.
    pub fn forward(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        self.fused(x, None, None)
    }

    /// Computes `residual` + layer(`norm`(x)), in one pass over the rows.
    pub fn fused(&self, x: Tensor<2>, norm: Option<&LayerNorm>, residual: Option<Tensor<2>>) -> Result<Tensor<2>> {
        dense(x, norm, vec![self.affine()], residual)
    }
}

/// A norm that brings each row of `[L, channels]` to mean 0 and variance 1, with ε = 1e-5, and then applies a gain and a bias.
#[derive(Module, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The gain, `[channels]`.
    pub weight: Param<Tensor<1>>,
    /// The bias, `[channels]`.
    pub bias: Param<Tensor<1>>,
}

impl LayerNorm {
    /// A norm with a gain of 1 and a bias of 0.
    pub fn new(channels: usize, device: &Device) -> Self {
        let [weight, bias] = [1.0, 0.0].map(|value| Param::from_tensor(Tensor::full([channels], value, device)));
        Self { weight, bias }
    }

    /// Normalises each row of `[L, channels]`.
    pub fn forward(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        dense(x, Some(self), Vec::new(), None)
    }
}

/// Two layers with a GELU between them, in its approximation by tanh.
#[derive(Module, Debug)]
#[non_exhaustive]
pub struct Mlp {
    /// The layer from the input to the hidden width.
    pub fc1: Linear,
    /// The layer from the hidden width to the output.
    pub fc2: Linear,
}

impl Mlp {
    /// An MLP with the given widths of the input, the hidden layer and the output.
    pub fn new([inputs, hidden, outputs]: [usize; 3], device: &Device) -> Self {
        Self { fc1: Linear::new(inputs, hidden, device), fc2: Linear::new(hidden, outputs, device) }
    }

    /// Applies both layers to `[L, inputs]`, with no norm and no residual.
    pub fn forward(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        self.fused(x, None, None)
    }

    /// Computes `residual` + layers(`norm`(x)), in one pass over the rows.
    pub fn fused(&self, x: Tensor<2>, norm: Option<&LayerNorm>, residual: Option<Tensor<2>>) -> Result<Tensor<2>> {
        dense(x, norm, vec![self.fc1.affine(), self.fc2.affine()], residual)
    }
}

/// Which parameters follow x among an operation's inputs. A residual comes last.
#[derive(Clone)]
struct Chain {
    has_norm: bool,
    has_bias: Vec<bool>,
}

impl Chain {
    fn kernel<'a>(&self, inputs: &'a [Values]) -> Dense<'a> {
        let mut rest = inputs[1..].iter();
        let mut next = || rest.next().expect("as listed");
        let norm = self.has_norm.then(|| [next().all(), next().all()]);
        let layers = self.has_bias.iter().map(|has_bias| {
            let weight = next();
            Layer { weight: weight.all(), bias: has_bias.then(|| next().all()), outputs: weight.shape()[0] }
        });
        Dense { inputs: inputs[0].shape()[1], norm, layers: layers.collect(), isa: InstructionSet::best() }
    }
}

fn check(argument: &'static str, shape: &[usize], expected: &[usize]) -> Result<()> {
    if shape == expected { Ok(()) } else { Err(shape_error(argument, shape, format!("{expected:?}"))) }
}

pub(crate) fn dense(
    x: Tensor<2>,
    norm: Option<&LayerNorm>,
    layers: Vec<Affine>,
    residual: Option<Tensor<2>>,
) -> Result<Tensor<2>> {
    let chain = Chain { has_norm: norm.is_some(), has_bias: layers.iter().map(|layer| layer.1.is_some()).collect() };
    let (mut shape, mut inputs) = (x.dims(), vec![input("x", x)]);
    for part in norm.iter().flat_map(|norm| [norm.weight.val(), norm.bias.val()]) {
        check("x", &shape, &[shape[0], part.dims()[0].max(1)])?;
        inputs.push(input("norm", part));
    }
    for (weight, bias) in layers {
        let [outputs, width] = weight.dims();
        check("weight", &[outputs, width], &[outputs.max(1), width.max(1)])?;
        check("x", &shape, &[shape[0], width])?;
        bias.iter().try_for_each(|bias| check("bias", &bias.dims(), &[outputs]))?;
        inputs.extend([input("weight", weight)].into_iter().chain(bias.map(|bias| input("bias", bias))));
        shape[1] = outputs;
    }
    residual.iter().try_for_each(|residual| check("residual", &residual.dims(), &shape))?;
    let count = inputs.len();
    inputs.extend(residual.map(|residual| input("residual", residual)));
    apply(inputs, |inputs, keeps| {
        let [out, hidden] = chain.kernel(inputs).forward(inputs[0].all(), inputs.get(count).map(Values::all), keeps);
        let chain = chain.clone();
        let pullback = move |inputs: &[Values], grad_out: &Values, wanted: &[bool]| {
            let found = chain.kernel(inputs).backward(inputs[0].all(), &hidden, grad_out.all(), wanted[0]);
            let first = vec![true; if chain.has_norm { 3 } else { 1 }];
            let exists = first.into_iter().chain(chain.has_bias.iter().flat_map(|&has_bias| [true, has_bias]));
            let flat = |values: Vec<f32>| {
                let length = values.len();
                Values::new(values, &[length])
            };
            let gradients = found.into_iter().zip(exists).filter(|one| one.1).map(|one| flat(one.0));
            gradients.chain([grad_out.clone()]).map(Some).collect()
        };
        Ok((Values::new(out, &shape), Box::new(pullback)))
    })
}
