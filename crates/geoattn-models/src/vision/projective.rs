//! PRoPE and GTA: half of each head is mapped by its camera's 4 × 4 matrix, and half is turned by its patch.

use std::sync::Arc;

use burn::tensor::Tensor;
use geoattn_burn::bridge::{Values, apply, input};
use geoattn_tasks::Result;
use glam::{DMat3, DMat4, DVec3, Mat4, Vec4};
use rayon::prelude::*;

/// One linear map for each token, the same for all its heads.
#[derive(Clone)]
pub(crate) struct Projective {
    /// For each token, its camera's P and P⁻¹.
    matrices: Arc<[[Mat4; 2]]>,
    /// For each token the cosine and the sine of each of its angles, those of x first.
    turns: Arc<[[f32; 2]]>,
}

/// Which map to apply.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Query,
    KeyOrValue,
    Output,
}

impl Projective {
    /// K̂, which maps an image of this size to the square from −½ to ½.
    pub fn unit_image(size: [usize; 2]) -> DMat3 {
        DMat3::from_cols(DVec3::X / size[0] as f64, DVec3::Y / size[1] as f64, DVec3::new(-0.5, -0.5, 1.0))
    }

    /// The maps for heads of `size` channels, from each view's P and its columns and rows of patches.
    pub fn new(views: impl IntoIterator<Item = (DMat4, [usize; 2])>, size: usize, base: f64) -> Self {
        let (mut matrices, mut turns, count) = (Vec::new(), Vec::new(), size / 8);
        for (matrix, [columns, rows]) in views {
            let along = |at: usize| {
                let angles = (0..count).map(|pair| at as f32 * (base as f32).powf(-(pair as f32) / count as f32));
                angles.map(|angle| [angle.cos(), angle.sin()]).collect::<Vec<_>>()
            };
            let table: Vec<_> = (0..columns.max(rows)).map(along).collect();
            matrices.extend(std::iter::repeat_n([matrix.as_mat4(), matrix.inverse().as_mat4()], columns * rows));
            turns.extend((0..columns * rows).flat_map(|at| table[at % columns].iter().chain(&table[at / columns])));
        }
        Self { matrices: matrices.into(), turns: turns.into() }
    }

    fn mapped(&self, x: &Values, role: Role, transposed: bool) -> Values {
        let (heads, size, mut out) = (x.shape()[1], x.shape()[2], x.all().to_vec());
        let (which, transposes, sign) = match role {
            Role::Query => (0, true, -1.0),
            Role::KeyOrValue => (1, false, -1.0),
            Role::Output => (0, false, 1.0),
        };
        let sign = if transposed { -sign } else { sign };
        let tokens = out.par_chunks_mut(heads * size).zip(self.turns.par_chunks(size / 4)).zip(&self.matrices[..]);
        tokens.with_min_len(256).for_each(|((token, turns), matrices)| {
            let matrix = if transposes == transposed { matrices[which] } else { matrices[which].transpose() };
            for head in token.chunks_exact_mut(size) {
                let (projected, turned) = head.split_at_mut(size / 2);
                projected.as_chunks_mut().0.iter_mut().for_each(|four| *four = (matrix * Vec4::from(*four)).into());
                for (axis, turns) in turned.chunks_exact_mut(size / 4).zip(turns.chunks_exact(size / 8)) {
                    let (first, second) = axis.split_at_mut(size / 8);
                    for ((a, b), [cos, sin]) in first.iter_mut().zip(second).zip(turns) {
                        (*a, *b) = (cos * *a - sign * sin * *b, sign * sin * *a + cos * *b);
                    }
                }
            }
        });
        Values::new(out, x.shape())
    }

    pub(super) fn map(&self, x: Tensor<3>, role: Role) -> Result<Tensor<3>> {
        Ok(apply(vec![input("x", x)], |inputs, _| {
            let maps = self.clone();
            let pullback =
                move |_: &[Values], grad_out: &Values, _: &[bool]| vec![Some(maps.mapped(grad_out, role, true))];
            Ok((self.mapped(&inputs[0], role, false), Box::new(pullback)))
        })?)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};
    use geoattn_burn::Weights;
    use ndarray::s;

    use super::*;
    use crate::vision::{Geometry, unplaced};

    #[test]
    #[ignore = "needs ../shared"]
    fn prope_and_gta_match_the_shared_vectors_with_their_gradients() {
        for name in ["prope", "gta"] {
            let path = format!("{}/../../../shared/vectors/{name}_halves.safetensors", env!("CARGO_MANIFEST_DIR"));
            let bytes = std::fs::read(path).unwrap();
            let (all, device) = (Weights::from_safetensors(&bytes).unwrap().0, Device::flex().autodiff());
            let packed = |name: &str| Vec::from_iter(all[name].view().permuted_axes(vec![0, 2, 1, 3]).iter().copied());
            let tensor = |name: &str| Tensor::<3>::from_data(TensorData::new(packed(name), [72, 2, 16]), &device);
            let view = |at: usize| {
                let entries = |name: &str| {
                    Vec::from_iter(all[name].slice(s![at / 3, at % 3, .., ..]).t().iter().map(|&x| f64::from(x)))
                };
                let k = (name == "prope")
                    .then(|| Projective::unit_image([64, 48]) * DMat3::from_cols_slice(&entries("Ks")));
                (DMat4::from_mat3(k.unwrap_or(DMat3::IDENTITY)) * DMat4::from_cols_slice(&entries("viewmats")), [4, 3])
            };
            let (maps, index) = (Projective::new((0..6).map(view), 16, 100.0), unplaced([36, 36]).unwrap());
            let qkv = ["q", "k", "v"].map(|name| tensor(name).require_grad());
            let out =
                Geometry::Projective([maps.clone(), maps], [index.clone(), index]).attend(qkv.clone(), None).unwrap();
            let gradients = (out.clone() * tensor("grad_out")).sum().backward();
            let found = [out].into_iter().chain(qkv.iter().map(|x| x.grad(&gradients).unwrap()));
            for (found, part) in found.zip(["out", "grad_q", "grad_k", "grad_v"]) {
                let (found, exact) = (found.into_data(), packed(part));
                let error =
                    found.as_slice::<f32>().unwrap().iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
                assert!(error < 1e-10 * exact.iter().map(|x| x * x).sum::<f32>(), "{name}: {part} is off by {error}");
            }
        }
    }
}
