//! A module's weights by name, and safetensors files of them.

use std::collections::BTreeMap;

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Gradients, Tensor, TensorData};
use geoattn::{Error, Result};
use ndarray::ArrayD;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use crate::bridge::value_error;
use crate::stored::floats;

/// Arrays under PyTorch's names, such as `blocks.0.attn.qkv.weight`, each laid out as in Burn's own records.
///
/// ```
/// use burn::tensor::Device;
/// use geoattn_burn::{Linear, Weights};
///
/// let file = Weights::of(&Linear::new(4, 2, &Device::flex())).to_safetensors();
/// let layer = Weights::from_safetensors(&file)?.load(Linear::new(4, 2, &Device::flex()))?;
/// assert_eq!(Weights::of(&layer).to_safetensors(), file);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights(pub BTreeMap<String, ArrayD<f32>>);

impl Weights {
    /// A module's float parameters.
    pub fn of(module: &impl Module) -> Self {
        Self::collect(module, None)
    }

    /// The gradients of those of a module's parameters that have one.
    pub fn gradients(module: &impl Module, gradients: &Gradients) -> Self {
        Self::collect(module, Some(gradients))
    }

    fn collect(module: &impl Module, gradients: Option<&Gradients>) -> Self {
        let mut collector = Collector { path: Vec::new(), gradients, found: Self::default() };
        module.visit(&mut collector);
        collector.found
    }

    /// The weights whose names start with `prefix` and a dot, under the rest of their names.
    pub fn under(&self, prefix: &str) -> Self {
        let stripped = |name: &str| Some(name.strip_prefix(prefix)?.strip_prefix('.')?.to_owned());
        Self(self.0.iter().filter_map(|(name, array)| Some((stripped(name)?, array.clone()))).collect())
    }

    /// The module with these weights, which must be exactly its own. A flat parameter takes any shape of its size.
    pub fn load<M: Module>(&self, module: M) -> Result<M> {
        let mut loader =
            Loader { path: Vec::new(), left: self.0.iter().map(|(name, x)| (&name[..], x)).collect(), fault: None };
        let module = module.map(&mut loader);
        let spare = loader.left.keys().next().map(|name| (format!("{name:?}"), "only the module's own".to_owned()));
        match loader.fault.or(spare) {
            Some((found, expected)) => Err(Error::Shape { argument: "weights", found, expected }),
            None => Ok(module),
        }
    }

    /// Reads the bytes of a safetensors file. Floats of any width become float32.
    pub fn from_safetensors(bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes)
            .map_err(|cause| value_error("weights", format!("unreadable ({cause})"), "a safetensors file"))?;
        let array = |(name, tensor): (&str, TensorView)| {
            let found = || format!("{} of shape {:?} in {name:?}", tensor.dtype(), tensor.shape());
            Ok((name.to_owned(), floats(&tensor).ok_or_else(|| value_error("weights", found(), "an array of floats"))?))
        };
        file.iter().map(array).collect::<Result<_>>().map(Self)
    }

    /// The weights as the bytes of a safetensors file.
    pub fn to_safetensors(&self) -> Vec<u8> {
        let bytes: Vec<Vec<u8>> =
            self.0.values().map(|array| array.iter().flat_map(|x| x.to_le_bytes()).collect()).collect();
        let views = self.0.iter().zip(&bytes).map(|((name, array), bytes)| {
            (name, TensorView::new(Dtype::F32, array.shape().to_vec(), bytes).expect("four bytes a value"))
        });
        safetensors::serialize(views, None).expect("distinct names, and sizes that fit")
    }
}

macro_rules! follows_the_path {
    () => {
        fn enter_module(&mut self, name: &str, _: &str) {
            self.path.push(name.to_owned());
        }

        fn exit_module(&mut self, _: &str, _: &str) {
            self.path.pop();
        }
    };
}

struct Collector<'a> {
    path: Vec<String>,
    gradients: Option<&'a Gradients>,
    found: Weights,
}

impl ModuleVisitor for Collector<'_> {
    follows_the_path!();

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let wanted = match self.gradients {
            Some(_) if !param.val().is_require_grad() => None,
            Some(gradients) => param.val().grad(gradients).map(|gradient| param.clone().map(|_| gradient)),
            None => Some(param.clone()),
        };
        if let Some(tensor) = wanted.map(|param| param.transform_for_save().val()) {
            let (shape, values) = (tensor.dims(), tensor.into_data().convert::<f32>().try_into_vec().expect("floats"));
            self.found
                .0
                .insert(self.path.join("."), ArrayD::from_shape_vec(&shape[..], values).expect("as many values"));
        }
    }
}

struct Loader<'a> {
    path: Vec<String>,
    left: BTreeMap<&'a str, &'a ArrayD<f32>>,
    /// What was found, and what was expected.
    fault: Option<(String, String)>,
}

impl ModuleMapper for Loader<'_> {
    follows_the_path!();

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let (name, shape) = (self.path.join("."), param.transform_for_save().dims());
        let found = match self.left.remove(&name[..]) {
            Some(array) if array.shape() == shape || [array.len()] == shape[..] => {
                let (data, id) = (TensorData::new(array.flatten().to_vec(), shape), param.id);
                let tensor = Tensor::from_data(data, &param.device());
                return param.transform_for_load(tensor, id);
            }
            Some(array) => format!("{name:?} of shape {:?}", array.shape()),
            None => format!("no {name:?}"),
        };
        self.fault.get_or_insert((found, format!("one of shape {shape:?}")));
        param
    }
}
