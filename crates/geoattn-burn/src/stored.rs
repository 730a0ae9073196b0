//! The tensors of safetensors files. It is public for geoattn's own crates alone, and may change.

use half::{bf16, f16};
use ndarray::ArrayD;
use safetensors::tensor::{Dtype, TensorView};

/// A stored tensor in float32. `None` if it holds no floats, or if it is empty and its other axes overflow.
pub fn floats(tensor: &TensorView) -> Option<ArrayD<f32>> {
    fn decode<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().map(|&bytes| value(bytes)).collect()
    }
    let values = match tensor.dtype() {
        Dtype::F32 => decode(tensor.data(), f32::from_le_bytes),
        Dtype::F64 => decode(tensor.data(), |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => decode(tensor.data(), |bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => decode(tensor.data(), |bytes| bf16::from_le_bytes(bytes).into()),
        _ => return None,
    };
    ArrayD::from_shape_vec(tensor.shape(), values).ok()
}
