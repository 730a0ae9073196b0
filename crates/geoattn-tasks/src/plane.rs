//! Planes z = h + s · (x, y), fitted to weighted points by least squares.

use glam::{Vec2, Vec3, Vec3Swizzles};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plane {
    /// The plane's z at the origin.
    pub height: f32,
    pub slope: Vec2,
}

impl Plane {
    /// The plane's z at a `spot`.
    pub fn at(self, spot: Vec2) -> f32 {
        self.height + self.slope.dot(spot)
    }

    /// How far a `point` is above the plane, along z.
    pub fn height_of(self, point: Vec3) -> f32 {
        point.z - self.at(point.xy())
    }
}

/// The weighted sums that a fit needs. The points should lie near the origin.
#[derive(Clone, Copy, Default)]
pub(crate) struct PlaneSums {
    pub weight: f32,
    sum: Vec3,
    /// The sums of x (x, y, z) and of y (x, y, z).
    by_x: Vec3,
    by_y: Vec3,
}

impl PlaneSums {
    pub fn add(&mut self, point: Vec3, weight: f32) {
        let weighted = weight * point;
        self.weight += weight;
        self.sum += weighted;
        self.by_x += weighted.x * point;
        self.by_y += weighted.y * point;
    }

    /// Adds the points of `other`, each moved by `shift` and with its weight times `factor`.
    pub fn join(&mut self, other: &Self, shift: Vec3, factor: f32) {
        let sum = other.sum + other.weight * shift;
        self.weight += factor * other.weight;
        self.sum += factor * sum;
        self.by_x += factor * (other.by_x + other.sum.x * shift + shift.x * sum);
        self.by_y += factor * (other.by_y + other.sum.y * shift + shift.y * sum);
    }

    /// The sums of the same points, with their heights over a `plane` as z.
    pub fn over(mut self, plane: Plane) -> Self {
        self.by_x.z -= plane.height * self.sum.x + plane.slope.dot(self.by_x.xy());
        self.by_y.z -= plane.height * self.sum.y + plane.slope.dot(self.by_y.xy());
        self.sum.z -= plane.height * self.weight + plane.slope.dot(self.sum.xy());
        self
    }

    /// The best plane. It is drawn to z = 0 as by points of the weight `prior`, which must be above 0, and kept level as if
    /// the points had this much more `variance` along x and y.
    pub fn fit(&self, prior: f32, variance: f32) -> Plane {
        let weight = self.weight + prior;
        let (mean, ridge) = (self.sum / weight, variance * self.weight + prior);
        let (by_x, by_y) = (self.by_x - self.sum.x * mean, self.by_y - self.sum.y * mean);
        let (xx, xy, yy) = (by_x.x + ridge, by_x.y, by_y.y + ridge);
        let slope = Vec2::new(yy * by_x.z - xy * by_y.z, xx * by_y.z - xy * by_x.z) / (xx * yy - xy * xy);
        let slope = if slope.is_finite() { slope } else { Vec2::ZERO };
        Plane { height: mean.z - slope.dot(mean.xy()), slope }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moved_sums_over_one_plane_fit_the_rest_of_another() {
        let (mut sums, mut moved) = (PlaneSums::default(), PlaneSums::default());
        for spot in [Vec2::ZERO, Vec2::X, Vec2::Y, Vec2::new(2.0, -1.0)] {
            sums.add(spot.extend(1.0 + spot.dot(Vec2::new(0.5, -2.0))), 1.0 + spot.x);
        }
        moved.join(&sums, Vec3::new(1.0, 2.0, 3.0), 0.5);
        let found = moved.over(Plane { height: 1.0, slope: Vec2::X }).fit(1e-7, 0.0);
        assert!((found.height - 6.5).abs() < 1e-3 && found.slope.abs_diff_eq(Vec2::new(-0.5, -2.0), 1e-3), "{found:?}");
    }
}
