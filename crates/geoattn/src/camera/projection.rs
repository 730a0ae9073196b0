//! Where a lifted key lands in a query's view.
//!
//! ```text
//! g = K R (X − o)        p′ = clamp(g_xy / max(|g_z|, δ))
//! ```

use glam::{DMat3, DVec2, DVec3, Vec3Swizzles};

use super::outer;

/// One view's projection, from the frame of the lifted points to patches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Projection {
    pub origin: DVec3,
    pub to_patches: DMat3,
    /// The divisor is max(|g_z|, `least`) + `added`.
    pub least: f64,
    pub added: f64,
    pub low: DVec2,
    pub high: DVec2,
}

/// The gradient of a [`Projection`]'s camera.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProjectionGradient {
    pub origin: DVec3,
    pub to_patches: DMat3,
}

impl ProjectionGradient {
    pub const ZERO: Self = Self { origin: DVec3::ZERO, to_patches: DMat3::ZERO };
}

impl std::ops::AddAssign for ProjectionGradient {
    fn add_assign(&mut self, other: Self) {
        self.origin += other.origin;
        self.to_patches += other.to_patches;
    }
}

impl Projection {
    /// g, and one over the divisor.
    #[inline(always)]
    fn homogeneous(&self, point: DVec3) -> (DVec3, f64) {
        let g = self.to_patches * (point - self.origin);
        (g, (g.z.abs().max(self.least) + self.added).recip())
    }

    #[inline(always)]
    pub fn apply(&self, point: DVec3) -> DVec2 {
        let (g, reciprocal) = self.homogeneous(point);
        (g.xy() * reciprocal).max(self.low).min(self.high)
    }

    /// The point's gradient, from that of its position. The camera's is added to `own`.
    pub fn pull_back(&self, point: DVec3, by_position: DVec2, own: &mut ProjectionGradient) -> DVec3 {
        let (g, reciprocal) = self.homogeneous(point);
        let position = g.xy() * reciprocal;
        let is_free = position.cmpge(self.low) & position.cmple(self.high);
        let by_xy = DVec2::select(is_free, by_position, DVec2::ZERO) * reciprocal;
        let by_g = by_xy.extend(if g.z.abs() > self.least { -by_xy.dot(position) * g.z.signum() } else { 0.0 });
        let by_point = self.to_patches.transpose_mul_vec3(by_g);
        *own += ProjectionGradient { origin: -by_point, to_patches: outer(by_g, point - self.origin) };
        by_point
    }
}
