//! Image tokens as points in the world: o + z · ray.

use glam::DVec3;
use ndarray::{Array2, Array3, ArrayView2, ArrayView3, ArrayViewMut1, ArrayViewMut2, s};

use super::depths::{Depths, HeadDepths};
use crate::camera::{Rig, RigGradient};
use crate::error::{Error, Result};
use crate::shapes::{check_count, span};
use crate::tensor::in_three_axes;
use crate::{Anchors, CameraGradient, Cameras};

/// The gradients of [`lift_to_depths`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LiftGradients {
    /// The gradient of each view's matrices, through all rigs.
    pub cameras: Vec<CameraGradient>,
    /// The gradient of the depths, if any were given. It is zero at their holes.
    pub depths: Option<Array2<f64>>,
}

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
    lift_to_depths(cameras, anchors, heads, None)
}

/// [`lift`], with any known `depths` of the tokens in place of the anchors, as in
/// [`URope::depths`](crate::URope::depths).
pub fn lift_to_depths(
    cameras: &Cameras,
    anchors: &Anchors,
    heads: usize,
    depths: Option<ArrayView2<f64>>,
) -> Result<Array3<f64>> {
    check_count("heads", heads)?;
    let depths = Depths::new(anchors, depths.as_ref().map(|depths| depths.view()), cameras, heads)?;
    let mut positions = crate::simd::zeros(ndarray::Ix3(cameras.offsets().last().copied().unwrap_or(0), heads, 3));
    for (at, rig) in cameras.rigs.iter().enumerate() {
        for (head, depths) in (0..heads).map_while(|head| depths.of(at, head)).enumerate() {
            fill(rig, depths, DVec3::ZERO, positions.slice_mut(s![span(cameras.offsets(), at), head, ..]));
        }
    }
    Ok(positions)
}

/// The gradient of each view's matrices, through all rigs, given that of the positions from [`lift`].
pub fn lift_backward(cameras: &Cameras, anchors: &Anchors, grad_out: ArrayView3<f64>) -> Result<Vec<CameraGradient>> {
    Ok(lift_to_depths_backward(cameras, anchors, None, grad_out)?.cameras)
}

/// The gradients of [`lift_to_depths`], given that of its positions.
pub fn lift_to_depths_backward(
    cameras: &Cameras,
    anchors: &Anchors,
    depths: Option<ArrayView2<f64>>,
    grad_out: ArrayView3<f64>,
) -> Result<LiftGradients> {
    let (tokens, (rows, heads, axes)) = (cameras.offsets().last().copied().unwrap_or(0), grad_out.dim());
    if (rows, axes) != (tokens, 3) {
        return Err(Error::dimensions(
            "grad_out",
            grad_out.shape(),
            format!("that of the positions, [{tokens}, H, 3]"),
        ));
    }
    let depths = Depths::new(anchors, depths.as_ref().map(|depths| depths.view()), cameras, heads)?;
    let mut gradients = LiftGradients { cameras: Vec::new(), depths: depths.zero_gradient() };
    for (at, rig) in cameras.rigs.iter().enumerate() {
        let mut sum = rig.zero_gradient();
        for (head, of_head) in (0..heads).map_while(|head| depths.of(at, head)).enumerate() {
            let by_points = grad_out.slice(s![span(cameras.offsets(), at), head, ..]);
            pull_back(rig, of_head, by_points, &mut sum);
            if let Some(by_depths) = &mut gradients.depths {
                pull_back_depths(rig, of_head, by_points, depths.part_of(by_depths, at, head));
            }
        }
        gradients.cameras.extend(rig.pull_back(&sum));
    }
    Ok(gradients)
}

/// Fills `points` with a rig's tokens at their depths, relative to `centre`.
pub(super) fn fill(rig: &Rig, depths: HeadDepths, centre: DVec3, mut points: ArrayViewMut2<f64>) {
    for view in &rig.views {
        for token in view.tokens.clone() {
            let point = view.start - centre + depths.at(token) * rig.rays[token];
            (0..3).for_each(|axis| points[(token, axis)] = point[axis]);
        }
    }
}

/// The gradient of [`fill`] by the rig, added to `sum`.
pub(super) fn pull_back(rig: &Rig, depths: HeadDepths, by_points: ArrayView2<f64>, sum: &mut RigGradient) {
    for (view, by_view) in rig.views.iter().zip(&mut sum.views) {
        for token in view.tokens.clone() {
            let by_point = in_three_axes(by_points.row(token));
            by_view.origin += by_point;
            sum.rays[token] += depths.at(token) * by_point;
        }
    }
}

/// The gradient of [`fill`] by the known depths, added to `sum`.
pub(super) fn pull_back_depths(rig: &Rig, depths: HeadDepths, by_points: ArrayView2<f64>, mut sum: ArrayViewMut1<f64>) {
    for (token, ray) in rig.rays.iter().enumerate().filter(|(token, _)| depths.known(*token).is_some()) {
        sum[token] += ray.dot([0, 1, 2].map(|axis| by_points[(token, axis)]).into());
    }
}
