//! Image tokens as points in the world: o + z · ray.

use glam::DVec3;
use ndarray::{Array3, ArrayView2, ArrayView3, ArrayViewMut2, aview1, s};

use crate::camera::{Rig, RigGradient};
use crate::error::{Error, Result};
use crate::shapes::{check_count, span};
use crate::tensor::in_three_axes;
use crate::{Anchors, CameraGradient, Cameras};

/// Each token's position at each head's anchor, `[L, H, 3]`, in the cameras' world frame.
///
/// Under [`RopeAttention`](crate::RopeAttention) these positions give the paper's attention from 3D queries to images.
/// Under [`RelFlex`](crate::RelFlex) they give attention across any number of views, or between points and images, in
/// near-linear time. Plain heads have every token at the origin; put their queries there too.
///
/// ```
/// use geoattn::{Anchors, Camera, Cameras, PointIndex, lift, ndarray::{Array2, s}};
///
/// let cameras = Cameras::new([Camera::from_projection(Array2::eye(4).view(), [1, 1])?.patches([1, 1])])?;
/// let positions = lift(&cameras, &Anchors::new([2.0, 8.0])?, 2)?;
/// assert_eq!(positions.slice(s![0, 1, ..]).to_vec(), [4.0, 4.0, 8.0]);
/// let index = PointIndex::packed(positions.view(), cameras.offsets())?;
/// # Ok::<(), geoattn::Error>(())
/// ```
pub fn lift(cameras: &Cameras, anchors: &Anchors, heads: usize) -> Result<Array3<f64>> {
    check_count("heads", heads)?;
    let depths = anchors.by_head(heads)?;
    let mut positions = crate::simd::zeros(ndarray::Ix3(cameras.offsets().last().copied().unwrap_or(0), heads, 3));
    for (at, rig) in cameras.rigs.iter().enumerate() {
        for (head, &depth) in depths.iter().flatten().enumerate() {
            fill(rig, depth, DVec3::ZERO, positions.slice_mut(s![span(cameras.offsets(), at), head, ..]));
        }
    }
    Ok(positions)
}

/// The gradient of each view's matrices, through all rigs, given that of the positions from [`lift`].
pub fn lift_backward(cameras: &Cameras, anchors: &Anchors, grad_out: ArrayView3<f64>) -> Result<Vec<CameraGradient>> {
    let (tokens, (rows, heads, axes)) = (cameras.offsets().last().copied().unwrap_or(0), grad_out.dim());
    if (rows, axes) != (tokens, 3) {
        return Err(Error::dimensions(
            "grad_out",
            grad_out.shape(),
            format!("that of the positions, [{tokens}, H, 3]"),
        ));
    }
    let depths = anchors.by_head(heads)?;
    let one_rig = |(at, rig): (usize, &Rig)| {
        let mut sum = rig.zero_gradient();
        for (head, &depth) in depths.iter().flatten().enumerate() {
            pull_back(rig, depth, grad_out.slice(s![span(cameras.offsets(), at), head, ..]), &mut sum);
        }
        rig.pull_back(&sum)
    };
    Ok(cameras.rigs.iter().enumerate().flat_map(one_rig).collect())
}

/// Fills `points` with a rig's tokens at one depth, relative to `centre`.
pub(super) fn fill(rig: &Rig, depth: f64, centre: DVec3, mut points: ArrayViewMut2<f64>) {
    for view in &rig.views {
        for token in view.tokens.clone() {
            points.row_mut(token).assign(&aview1(&(view.start - centre + depth * rig.rays[token]).to_array()));
        }
    }
}

/// The gradient of [`fill`], added to `sum`.
pub(super) fn pull_back(rig: &Rig, depth: f64, by_points: ArrayView2<f64>, sum: &mut RigGradient) {
    for (view, by_view) in rig.views.iter().zip(&mut sum.views) {
        for token in view.tokens.clone() {
            let by_point = in_three_axes(by_points.row(token));
            by_view.origin += by_point;
            sum.rays[token] += depth * by_point;
        }
    }
}
