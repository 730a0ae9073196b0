//! Solid textures: sums of waves, which a pixel averages in closed form.

use glam::Vec3;
use rand::Rng;

const WAVES: usize = 12;

#[derive(Clone, Debug)]
pub(crate) struct Texture {
    pub base: Vec3,
    /// Each wave's frequency along each axis, in turns a metre.
    frequencies: [[f32; WAVES]; 3],
    phases: [f32; WAVES],
    /// Each wave's amplitude in red, green and blue.
    amplitudes: [[f32; WAVES]; 3],
}

/// A random point, uniform in the cube from −1 to 1.
pub(crate) fn in_unit_cube(random: &mut impl Rng) -> Vec3 {
    Vec3::from([(); 3].map(|()| random.random_range(-1.0..1.0)))
}

/// An approximation of sin(2π · `turns`) that compiles to vector code.
#[inline]
fn wave(turns: f32) -> f32 {
    const ROUNDER: f32 = 12_582_912.0;
    let part = turns - ((turns + ROUNDER) - ROUNDER);
    8.0 * part * (1.0 - 2.0 * part.abs())
}

impl Texture {
    /// A random texture, with wavelengths spread evenly in their logarithm and a standard deviation of about
    /// `contrast`.
    pub fn new(base: Vec3, [shortest, longest]: [f32; 2], contrast: f32, random: &mut impl Rng) -> Self {
        let mut texture =
            Self { base, frequencies: [[0.0; WAVES]; 3], phases: [0.0; WAVES], amplitudes: [[0.0; WAVES]; 3] };
        for at in 0..WAVES {
            let wavelength = shortest * (longest / shortest).powf((at as f32 + random.random::<f32>()) / WAVES as f32);
            let frequency = in_unit_cube(random).normalize_or(Vec3::X) / wavelength;
            let amplitude =
                (in_unit_cube(random) + random.random_range(0.0..1.5)) * contrast * (2.0 / WAVES as f32).sqrt();
            texture.phases[at] = random.random();
            for axis in 0..3 {
                (texture.frequencies[axis][at], texture.amplitudes[axis][at]) = (frequency[axis], amplitude[axis]);
            }
        }
        texture
    }

    /// The mean colour over a pixel whose sides on the surface are `across` and `down`.
    pub fn color(&self, point: Vec3, across: Vec3, down: Vec3) -> Vec3 {
        let [x, y, z] = &self.frequencies;
        let mut values = [0.0; WAVES];
        for (at, value) in values.iter_mut().enumerate() {
            let along = |step: Vec3| x[at] * step.x + y[at] * step.y + z[at] * step.z;
            let kept = (1.0 - 1.2 * (along(across).powi(2) + along(down).powi(2))).max(0.0);
            *value = kept * kept * wave(along(point) + self.phases[at]);
        }
        let sum = |amplitudes: &[f32; WAVES]| {
            let parts = amplitudes.as_chunks::<4>().0.iter().zip(values.as_chunks::<4>().0);
            parts.map(|(&a, &b)| glam::Vec4::from(a) * glam::Vec4::from(b)).sum::<glam::Vec4>().element_sum()
        };
        self.base + Vec3::from(self.amplitudes.each_ref().map(sum))
    }
}
