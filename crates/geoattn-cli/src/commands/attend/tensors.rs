//! The user's q, k and v from a safetensors file, and the output to one.

use std::path::Path;

use geoattn_burn::stored;
use geoattn_data::Cloud;
use ndarray::{Array3, Axis};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use crate::input::bad_input;

/// The tensors' row for each point, where they also have rows for those that were dropped.
pub struct Rows {
    kept: Option<Vec<usize>>,
    count: usize,
}

/// `[q, k, v]` with a row for each point. Half-precision values convert to float32 exactly.
pub fn read(path: &Path, cloud: &Cloud) -> anyhow::Result<([Array3<f32>; 3], Rows)> {
    let read = || {
        let bytes = geoattn_tasks::run::read_safetensors(path).map_err(|cause| cause.to_string())?;
        let file = SafeTensors::deserialize(&bytes).map_err(|cause| format!("not a safetensors file: {cause}"))?;
        aligned([tensor(&file, "q")?, tensor(&file, "k")?, tensor(&file, "v")?], cloud)
    };
    read().map_err(|cause| bad_input!("{}: {cause}", path.display()))
}

fn tensor(file: &SafeTensors, name: &str) -> Result<Array3<f32>, String> {
    let tensor = file.tensor(name).map_err(|_| format!("no tensor `{name}`; expected `q`, `k` and `v`"))?;
    let &[_, (1..), (1..)] = tensor.shape() else {
        return Err(format!("`{name}` has shape {:?}; expected [points, heads, channels]", tensor.shape()));
    };
    stored::floats(&tensor).and_then(|all| all.into_dimensionality().ok()).ok_or_else(|| {
        format!(
            "`{name}` has type {} and shape {:?}; expected an array of F32, F16, BF16 or F64",
            tensor.dtype(),
            tensor.shape()
        )
    })
}

fn aligned([q, k, v]: [Array3<f32>; 3], cloud: &Cloud) -> Result<([Array3<f32>; 3], Rows), String> {
    if k.shape() != q.shape() || v.shape()[..2] != q.shape()[..2] {
        let [q, k, v] = [&q, &k, &v].map(|tensor| tensor.shape());
        return Err(format!(
            "`q`, `k` and `v` have shapes {q:?}, {k:?} and {v:?}; only the last axis of `v` may differ"
        ));
    }
    let (count, points, file_rows) = (q.dim().0, cloud.positions.nrows(), cloud.file_rows());
    if count != points && count != file_rows {
        let or = if file_rows > points { format!(", or {file_rows} with the dropped rows") } else { String::new() };
        return Err(format!("the tensors have {count} rows; expected {points}, one for each point{or}"));
    }
    let kept = (count != points).then(|| cloud.kept_rows());
    let qkv = [q, k, v].map(|tensor| if let Some(kept) = &kept { tensor.select(Axis(0), kept) } else { tensor });
    for (name, tensor) in ["q", "k", "v"].into_iter().zip(&qkv) {
        if let Some(((point, head, channel), value)) = tensor.indexed_iter().find(|(_, value)| !value.is_finite()) {
            let row = kept.as_ref().map_or(point, |kept| kept[point]);
            return Err(format!("`{name}` is {value} at [{row}, {head}, {channel}]; expected finite float32 values"));
        }
    }
    Ok((qkv, Rows { kept, count }))
}

/// A safetensors file with `out` in float32, in the rows that the input had. Those of dropped points are zero.
pub fn encode(out: &Array3<f32>, rows: &Rows) -> anyhow::Result<Vec<u8>> {
    let (_, heads, size) = out.dim();
    let mut bytes = vec![[0; 4]; rows.count * heads * size];
    for (point, values) in out.outer_iter().enumerate() {
        let row = rows.kept.as_ref().map_or(point, |kept| kept[point]);
        bytes[row * heads * size..].iter_mut().zip(values).for_each(|(bytes, value)| *bytes = value.to_le_bytes());
    }
    let tensor = TensorView::new(Dtype::F32, vec![rows.count, heads, size], bytes.as_flattened())?;
    Ok(safetensors::serialize([("out", tensor)], None)?)
}
