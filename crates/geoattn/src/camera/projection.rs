//! URoPE's projection: where a lifted key lands in a query's view.
//!
//! ```text
//! g = K lens(R (X − o))        p′ = clamp(g_xy / max(|g_z|, δ))
//! ```
//!
//! K gives patches here, rather than pixels. A pinhole's lens(x) is x. The other lenses give a third coordinate of 1,
//! and have no δ.

use glam::{DMat3, DVec2, DVec3, Vec3Swizzles};

use super::lens::{LensModel, Model, with_model};
use super::linear::outer;
use crate::simd::{InstructionSet, dispatch};
use crate::tile::TILE;

/// How far a key may land outside the query's grid, in patches. Further off, its position would be mere noise.
const MARGIN: f64 = 64.0;

/// What the URoPE authors' code adds to the divisor, and the position that it clamps to whatever the grid.
const AUTHORS_DIVISOR: f64 = 1e-5;
const AUTHORS_HIGHEST: f64 = 96.0;

/// The o, R and K of one view, or their gradients.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ViewMatrices {
    pub origin: DVec3,
    pub rotation: DMat3,
    /// From the image plane to homogeneous patches.
    pub to_patches: DMat3,
}

impl ViewMatrices {
    pub const ZERO: Self = Self { origin: DVec3::ZERO, rotation: DMat3::ZERO, to_patches: DMat3::ZERO };
}

impl std::ops::AddAssign for ViewMatrices {
    fn add_assign(&mut self, other: Self) {
        self.origin += other.origin;
        self.rotation += other.rotation;
        self.to_patches += other.to_patches;
    }
}

/// One view's projection, from lifted points to patches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Projection {
    view: ViewMatrices,
    lens: Model,
    /// The divisor is max(|g_z|, `least`) + `added`.
    least: f64,
    added: f64,
    highest: DVec2,
}

impl Projection {
    /// For a view whose grid has so many `patches` along x and y.
    pub(super) fn new(view: ViewMatrices, lens: Model, patches: DVec2, nearest_anchor: f64) -> Self {
        Self { view, lens, least: lens.get().least_divisor(nearest_anchor), added: 0.0, highest: patches + MARGIN }
    }

    pub(super) fn like_the_authors(self) -> Self {
        Self { least: 0.0, added: AUTHORS_DIVISOR, highest: DVec2::splat(AUTHORS_HIGHEST), ..self }
    }

    /// g, and one over the divisor.
    #[inline(always)]
    fn homogeneous(&self, landing: DVec3) -> (DVec3, f64) {
        let g = self.view.to_patches * landing;
        (g, (g.z.abs().max(self.least) + self.added).recip())
    }

    #[inline(always)]
    fn through(&self, lens: &impl LensModel, point: DVec3) -> DVec2 {
        let (g, reciprocal) = self.homogeneous(lens.landing(self.view.rotation * (point - self.view.origin)));
        (g.xy() * reciprocal).max(DVec2::splat(-MARGIN)).min(self.highest)
    }

    /// A point's position in patches.
    pub fn apply(&self, point: DVec3) -> DVec2 {
        with_model!(&self.lens, lens => self.through(lens, point))
    }

    /// [`Self::apply`] on a tile of points, with a row for each axis.
    pub fn apply_to_tile(
        self,
        isa: InstructionSet,
        points: &[[f64; TILE]],
        to_x: &mut [f64; TILE],
        to_y: &mut [f64; TILE],
    ) {
        let [x, y, z] = [&points[0], &points[1], &points[2]];
        dispatch!(isa, _simd => with_model!(&self.lens, lens => for lane in 0..TILE {
            [to_x[lane], to_y[lane]] = self.through(lens, DVec3::new(x[lane], y[lane], z[lane])).to_array();
        }));
    }

    /// The gradient of a point, and the view's, from that of the point's position.
    #[inline(always)]
    fn back_through(&self, lens: &impl LensModel, point: DVec3, by_position: DVec2) -> (DVec3, ViewMatrices) {
        let offset = point - self.view.origin;
        let in_camera = self.view.rotation * offset;
        let landing = lens.landing(in_camera);
        let (g, reciprocal) = self.homogeneous(landing);
        let position = g.xy() * reciprocal;
        let is_free = position.cmpge(DVec2::splat(-MARGIN)) & position.cmple(self.highest);
        let by_xy = DVec2::select(is_free, by_position, DVec2::ZERO) * reciprocal;
        let by_g = by_xy.extend(if g.z.abs() > self.least { -by_xy.dot(position) * g.z.signum() } else { 0.0 });
        let by_in_camera = lens.pull_back_landing(in_camera, self.view.to_patches.transpose_mul_vec3(by_g));
        let by_point = self.view.rotation.transpose_mul_vec3(by_in_camera);
        let (rotation, to_patches) = (outer(by_in_camera, offset), outer(by_g, landing));
        (by_point, ViewMatrices { origin: -by_point, rotation, to_patches })
    }

    /// The point's gradient, from that of its position. The view's is added to `by_view`.
    pub fn pull_back(&self, point: DVec3, by_position: DVec2, by_view: &mut ViewMatrices) -> DVec3 {
        let (by_point, share) = with_model!(&self.lens, lens => self.back_through(lens, point, by_position));
        *by_view += share;
        by_point
    }

    /// [`Self::pull_back`] on a tile of points, without the view's gradient. That of the points is added to `sum`.
    pub fn pull_back_tile(
        self,
        isa: InstructionSet,
        points: &[[f64; TILE]],
        by_positions: &[[f64; TILE]],
        sum: &mut [[f64; TILE]],
    ) {
        let ([x, y, z], [by_x, by_y], [to_x, to_y, to_z]) = (points, by_positions, sum) else {
            unreachable!("points have three axes, and positions two")
        };
        dispatch!(isa, _simd => with_model!(&self.lens, lens => for lane in 0..TILE {
            let point = DVec3::new(x[lane], y[lane], z[lane]);
            let by_point = self.back_through(lens, point, DVec2::new(by_x[lane], by_y[lane])).0;
            to_x[lane] += by_point.x;
            to_y[lane] += by_point.y;
            to_z[lane] += by_point.z;
        }));
    }
}
