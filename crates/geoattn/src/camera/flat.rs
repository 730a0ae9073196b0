//! A batch of rigs as plain numbers.

use glam::{DMat3, DVec2, DVec3};

use super::{CameraGradient, Cameras, RigGradient, ViewMatrices};
use crate::error::{Error, Result};

const BY_VIEW: usize = 12;
const BY_TOKEN: usize = 8;

// The Python package projects with these where it does not run this crate's kernel. They describe pinholes.
#[doc(hidden)]
impl Cameras {
    /// For each rig: 12 numbers a view (its centre, and the rows of its matrix from directions to patches), then 8 a
    /// token (its position in its own view, the start of its ray, and the ray's step for a unit of depth).
    pub fn projections(&self) -> Vec<f64> {
        let mut all = Vec::new();
        for rig in &self.rigs {
            for view in &rig.views {
                let ViewMatrices { origin, rotation, to_patches } = view.matrices;
                all.extend(origin.to_array().into_iter().chain((to_patches * rotation).transpose().to_cols_array()));
            }
            for (view, token) in rig.views.iter().flat_map(|view| view.tokens.clone().map(move |token| (view, token))) {
                all.extend(rig.positions[token].to_array());
                all.extend([view.start, rig.rays[token]].map(|vector| vector.to_array()).as_flattened());
            }
        }
        all
    }

    /// The gradient of each view's matrices, given that of [`Self::projections`].
    pub fn projections_backward(&self, mut grad_out: &[f64]) -> Result<Vec<CameraGradient>> {
        let mut all = Vec::new();
        for rig in &self.rigs {
            let numbers = grad_out.split_off(..BY_VIEW * rig.views.len() + BY_TOKEN * rig.positions.len());
            let numbers = numbers
                .ok_or_else(|| Error::shape("grad_out", "too few numbers", "as many as the projections have"))?;
            let (views, tokens) = numbers.split_at(BY_VIEW * rig.views.len());
            let (views, tokens) = (views.as_chunks::<BY_VIEW>().0, tokens.as_chunks::<BY_TOKEN>().0);
            let views = rig.views.iter().zip(views).map(|(view, by)| {
                let starts = tokens[view.tokens.clone()].iter().map(|by| DVec3::from_slice(&by[2..]));
                let by_product = DMat3::from_cols_slice(&by[3..]).transpose();
                ViewMatrices {
                    origin: DVec3::from_slice(by) + starts.sum::<DVec3>(),
                    rotation: view.matrices.to_patches.transpose() * by_product,
                    to_patches: by_product * view.matrices.rotation.transpose(),
                }
            });
            all.extend(rig.pull_back(&RigGradient {
                views: views.collect(),
                positions: tokens.iter().map(|by| DVec2::from_slice(by)).collect(),
                rays: tokens.iter().map(|by| DVec3::from_slice(&by[5..])).collect(),
            }));
        }
        Ok(all)
    }
}
