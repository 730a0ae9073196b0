//! The queries' side of a batch of rigs as plain numbers.

use glam::{DMat3, DVec2, DVec3};

use super::{CameraGradient, Cameras, RigGradient};
use crate::error::{Error, Result};

/// For the Python package to project with, where it does not run this crate's kernel.
#[doc(hidden)]
impl Cameras {
    /// For each rig: 12 numbers a view (its centre, and the rows of its matrix from directions to patches), then 2 a
    /// token (its position in its own view).
    pub fn projections(&self) -> Vec<f64> {
        let mut all = Vec::new();
        for rig in &self.rigs {
            for view in &rig.views {
                all.extend(view.origin.to_array().into_iter().chain(view.to_patches.transpose().to_cols_array()));
            }
            all.extend(rig.own.iter().flat_map(DVec2::to_array));
        }
        all
    }

    /// The gradient of each view's matrices, given that of [`Self::projections`].
    pub fn projections_backward(&self, mut grad_out: &[f64]) -> Result<Vec<CameraGradient>> {
        let mut all = Vec::new();
        for rig in &self.rigs {
            let own = grad_out.split_off(..12 * rig.views.len() + 2 * rig.own.len());
            let own =
                own.ok_or_else(|| Error::shape("grad_out", "too few numbers", "as many as the projections have"))?;
            let (views, tokens) = own.split_at(12 * rig.views.len());
            all.extend(rig.pull_back(&RigGradient {
                origins: views.chunks(12).map(DVec3::from_slice).collect(),
                to_patches: views.chunks(12).map(|by| DMat3::from_cols_slice(&by[3..]).transpose()).collect(),
                own: tokens.chunks(2).map(DVec2::from_slice).collect(),
                ..rig.zero_gradient()
            }));
        }
        Ok(all)
    }
}
