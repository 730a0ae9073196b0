//! An arctangent without branches or calls, so that the compiler can put a loop over keys into vector registers.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

/// A Chebyshev fit of atan(t) / t, in t², over |t| ≤ tan(π/8). The highest power comes first.
const COEFFICIENTS: [f64; 11] = [
    0.021135373157693246,
    -0.04348052215716462,
    0.056883492268090106,
    -0.06640233930429408,
    0.07689953496306857,
    -0.09090773074808414,
    0.11111106180455946,
    -0.14285714180976467,
    0.1999999999885511,
    -0.3333333333332844,
    1.0,
];

/// The angle of the point (x, y), from −π to π, to a relative 1e-15. It is 0 at the origin.
#[inline(always)]
pub(super) fn atan2(y: f64, x: f64) -> f64 {
    let is_steep = y.abs() > x.abs();
    let (small, large) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Past π/8, the angle is measured from the diagonal.
    let is_far = small > (SQRT_2 - 1.0) * large;
    let (above, below, start) = if is_far { (small - large, small + large, FRAC_PI_4) } else { (small, large, 0.0) };
    let tangent = above / if below == 0.0 { 1.0 } else { below };
    let mut ratio = COEFFICIENTS[0];
    for coefficient in &COEFFICIENTS[1..] {
        ratio = ratio * (tangent * tangent) + coefficient;
    }
    let in_octant = start + tangent * ratio;
    let in_quadrant = if is_steep { FRAC_PI_2 - in_octant } else { in_octant };
    (if x < 0.0 { PI - in_quadrant } else { in_quadrant }).copysign(y)
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_matches_the_standard_library() {
        for (step, length) in (-4000..=4000).zip([1e-90, 1.0, 3e7].into_iter().cycle()) {
            let (sin, cos) = (f64::from(step) * std::f64::consts::PI / 4000.0).sin_cos();
            let (found, exact) = (super::atan2(sin * length, cos * length), (sin * length).atan2(cos * length));
            assert!((found - exact).abs() <= 1e-15 * exact.abs(), "{found}, not {exact}");
        }
        assert_eq!([super::atan2(0.0, 0.0), super::atan2(1e-30, 1.0)], [0.0, 1e-30]);
    }
}
