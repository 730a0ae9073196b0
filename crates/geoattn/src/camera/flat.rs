//! A batch of rigs as plain numbers.

use super::{Cameras, ViewMatrices};

// On a device, the Python package starts its search for undistorted rays from these. They describe pinholes.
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
}
