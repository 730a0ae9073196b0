//! A batch of rigs as plain numbers.

use glam::DMat3;

use super::lens::Model;
use super::{Cameras, Lens, ViewMatrices};

// On a device, the Python package starts its search for the rays of distorted pixels from these.
#[doc(hidden)]
impl Cameras {
    /// For each rig: 26 numbers a view, then 8 a token.
    ///
    /// A view has its centre, the rows of the matrices before and after its lens, and a fisheye's k₁ to k₄ and widest
    /// angle. A pinhole has both matrices in the first. A token has its position in its own view, the start of its ray,
    /// and the ray's step for a unit of depth.
    pub fn projections(&self) -> Vec<f64> {
        let mut all = Vec::new();
        for (rig, given) in self.rigs.iter().zip(self.views()) {
            for (view, camera) in rig.views.iter().zip(given.iter().map(|view| view.camera())) {
                let ViewMatrices { origin, rotation, to_patches } = view.matrices;
                let matrices = match camera.lens() {
                    Lens::Pinhole => [to_patches * rotation, DMat3::IDENTITY],
                    Lens::Fisheye | Lens::Panorama => [rotation, to_patches],
                };
                all.extend(origin.to_array());
                all.extend(matrices.map(|matrix| matrix.transpose().to_cols_array()).as_flattened());
                all.extend(if let Model::Fisheye(lens) = camera.model { lens.numbers() } else { [0.0; 5] });
            }
            for (view, token) in rig.views.iter().flat_map(|view| view.tokens.clone().map(move |token| (view, token))) {
                all.extend(rig.positions[token].to_array());
                all.extend([view.start, rig.rays[token]].map(|vector| vector.to_array()).as_flattened());
            }
        }
        all
    }
}
