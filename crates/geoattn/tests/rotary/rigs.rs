//! Cameras as plain matrices, so that tests can move them and work with them apart from the library.

use std::f64::consts::{PI, TAU};

use geoattn::{Anchors, Axes, Camera, Cameras, Lens, Pose, URope, View};
use ndarray::prelude::*;

use crate::common::*;

/// A view as plain matrices. Its pose is world to camera, in OpenCV's axes.
#[derive(Clone)]
pub struct Plain {
    pub k: Array2<f64>,
    pub pose: Array2<f64>,
    pub size: [usize; 2],
    pub patches: [usize; 2],
    pub extra: usize,
    pub lens: Lens,
    /// A fisheye's k₁ to k₄.
    pub coefficients: [f64; 4],
}

/// A 4 × 4 motion: turns about x, y and z, then a shift.
pub fn motion(angles: [f64; 3], shift: [f64; 3]) -> Array2<f64> {
    let mut all = Array2::<f64>::eye(4);
    for (axis, angle) in angles.into_iter().enumerate() {
        let (mut turn, [a, b], (sin, cos)) = (Array2::<f64>::eye(4), [(axis + 1) % 3, (axis + 2) % 3], angle.sin_cos());
        (turn[(a, a)], turn[(a, b)], turn[(b, a)], turn[(b, b)]) = (cos, -sin, sin, cos);
        all = turn.dot(&all);
    }
    all.slice_mut(s![..3, 3]).assign(&aview1(&shift));
    all
}

pub fn inverse(motion: &Array2<f64>) -> Array2<f64> {
    let (mut back, turn) = (Array2::<f64>::eye(4), motion.slice(s![..3, ..3]).reversed_axes());
    back.slice_mut(s![..3, ..3]).assign(&turn);
    let shift: ArrayView1<f64> = motion.slice(s![..3, 3]);
    back.slice_mut(s![..3, 3]).scaled_add(-1.0, &turn.dot(&shift));
    back
}

/// The matrix from OpenCV's axes to OpenGL's.
pub fn flip() -> Array2<f64> {
    Array2::from_diag(&array![1.0, -1.0, -1.0, 1.0])
}

/// Views that look roughly one way. They differ in all else: one is mirrored, and all have skew.
pub fn rig(grids: &[[usize; 2]], seed: u64) -> Vec<Plain> {
    let numbers = normal((grids.len(), 10), seed);
    let view = |(at, (&patches, x)): (usize, (&[usize; 2], ArrayView1<f64>))| {
        let size = [patches[0] * 14, patches[1] * (12 + at)];
        let [width, height] = size.map(|side| side as f64);
        let focal = width * (1.0 + 0.1 * x[6]) * if at == 1 { -1.0 } else { 1.0 };
        let k =
            array![[focal, 3.0 * x[7], width / 2.0 + x[8]], [0.0, 1.1 * width, height / 2.0 + x[9]], [0.0, 0.0, 1.0]];
        let pose = motion([0, 1, 2].map(|axis| 0.15 * x[axis]), [3, 4, 5].map(|axis| 0.3 * x[axis]));
        Plain { k, pose, size, patches, extra: at % 3, lens: Lens::Pinhole, coefficients: [0.0; 4] }
    };
    grids.iter().zip(numbers.outer_iter()).enumerate().map(view).collect()
}

/// A pinhole, a fisheye of about 200°, a panorama, and a fisheye whose corners lie past its fold, over and over.
pub fn mixed_rig(grids: &[[usize; 2]], seed: u64) -> Vec<Plain> {
    let mut rig = rig(grids, seed);
    for (at, view) in rig.iter_mut().enumerate() {
        (view.lens, view.coefficients) = [
            (Lens::Pinhole, [0.0; 4]),
            (Lens::Fisheye, [-0.03, 0.01, -0.001, 0.0001]),
            (Lens::Panorama, [0.0; 4]),
            (Lens::Fisheye, [-1.0 / 12.0, 0.0, 0.0, 0.0]),
        ][at % 4];
        if view.lens == Lens::Fisheye {
            view.k.slice_mut(s![..2, ..2]).mapv_inplace(|x| x / 3.7);
            view.pose = motion([0.0, at as f64, 0.0], [0.0; 3]).dot(&view.pose);
        }
    }
    rig
}

impl Plain {
    pub fn camera(&self) -> Camera {
        let pose = Pose::world_to_camera(self.pose.view(), Axes::OpenCv).unwrap();
        Camera::new(self.k.view(), pose, self.size).unwrap().with_lens(self.lens, &self.coefficients).unwrap()
    }

    pub fn cut(&self, camera: Camera) -> View {
        camera.patches(self.patches).extra_tokens(self.extra)
    }

    pub fn projection(&self) -> Array2<f64> {
        self.k.dot(&self.pose.slice(s![..3, ..]))
    }

    /// Each token's pixel.
    pub fn pixels(&self) -> Vec<[f64; 2]> {
        let [columns, rows] = self.patches;
        let centre = |axis: usize, at: usize| (at as f64 + 0.5) * self.size[axis] as f64 / self.patches[axis] as f64;
        let patches = (0..columns * rows).map(|at| [centre(0, at % columns), centre(1, at / columns)]);
        vec![self.size.map(|side| side as f64 / 2.0); self.extra].into_iter().chain(patches).collect()
    }

    /// The world point that a pixel sees at a depth, in homogeneous coordinates.
    pub fn lift(&self, [u, v]: [f64; 2], depth: f64) -> Array1<f64> {
        let y = (v - self.k[(1, 2)]) / self.k[(1, 1)];
        let x = (u - self.k[(0, 2)] - self.k[(0, 1)] * y) / self.k[(0, 0)];
        let ray = match self.lens {
            Lens::Pinhole => [x, y, 1.0],
            Lens::Fisheye => {
                let (mut low, mut high) = (0.0, self.widest());
                for _ in 0..70 {
                    let middle = (low + high) / 2.0;
                    *if self.radius(middle) < x.hypot(y) { &mut low } else { &mut high } = middle;
                }
                [low.sin() * y.atan2(x).cos(), low.sin() * y.atan2(x).sin(), low.cos()]
            }
            Lens::Panorama => {
                let (around, down) = (TAU * (u / self.size[0] as f64 - 0.5), PI * (v / self.size[1] as f64 - 0.5));
                [around.sin() * down.cos(), down.sin(), around.cos() * down.cos()]
            }
        };
        inverse(&self.pose).dot(&array![ray[0] * depth, ray[1] * depth, ray[2] * depth, 1.0])
    }

    /// Where URoPE takes a homogeneous world point to land, in patches. `least` is δ.
    pub fn landing(&self, point: &Array1<f64>, least: f64) -> [f64; 2] {
        let [x, y, z] = [0, 1, 2].map(|axis| self.pose.dot(point)[axis]);
        let pixel = match self.lens {
            Lens::Pinhole => self.projection().dot(point) / z.abs().max(least),
            Lens::Fisheye => {
                let (radius, around) = (self.radius(x.hypot(y).atan2(z).min(self.widest())), y.atan2(x));
                self.k.dot(&array![radius * around.cos(), radius * around.sin(), 1.0])
            }
            Lens::Panorama => {
                let down = (y / x.hypot(y).hypot(z)).asin();
                array![self.size[0] as f64 * (0.5 + x.atan2(z) / TAU), self.size[1] as f64 * (0.5 + down / PI)]
            }
        };
        let patches = self.patches.map(|count| count as f64);
        [0, 1].map(|axis| (pixel[axis] * patches[axis] / self.size[axis] as f64).clamp(-64.0, patches[axis] + 64.0))
    }

    /// A fisheye's ρ.
    fn radius(&self, angle: f64) -> f64 {
        angle + self.coefficients.iter().zip([3, 5, 7, 9]).map(|(k, power)| k * angle.powi(power)).sum::<f64>()
    }

    /// A fisheye's widest θ. Of the lenses in these tests, only those with k₁ alone have a fold.
    fn widest(&self) -> f64 {
        if let [k1 @ ..0.0, 0.0, 0.0, 0.0] = self.coefficients { (-3.0 * k1).sqrt().recip() } else { PI }
    }
}

pub fn views_of(rig: &[Plain]) -> Vec<View> {
    rig.iter().map(|view| view.cut(view.camera())).collect()
}

pub fn cameras(rig: &[Plain]) -> Cameras {
    Cameras::new(views_of(rig)).unwrap()
}

pub fn tokens(cameras: &Cameras) -> usize {
    *cameras.offsets().last().unwrap()
}

/// The fast path's output on four heads of 20 channels, in the paper's setting.
pub fn attend(cameras: &Cameras, anchors: &Anchors) -> Array3<f64> {
    let qkv = qkv([tokens(cameras); 2], 4, [20, 20]).map(|x| single(&x));
    double(&URope::new(anchors).attention(views(&qkv), cameras).unwrap().out)
}

#[track_caller]
pub fn assert_close<D: Dimension>(got: &Array<f64, D>, exact: &Array<f64, D>, within: f64, case: &str) {
    let error = relative(got, exact);
    println!("{case}: {error:.2e}");
    assert!(error <= within, "{case}: off by {error:.2e}, not {within:e}");
}

/// Checks a gradient against central differences of `loss`, which is given a step to add to the input.
#[track_caller]
pub fn assert_slope<D: Dimension>(gradient: &Array<f64, D>, loss: impl Fn(&Array<f64, D>) -> f64, case: &str) {
    for seed in 20..23 {
        let step = normal(gradient.raw_dim(), seed) * 1e-6;
        let (measured, claimed) = ((loss(&step) - loss(&-&step)) / 2.0, (gradient * &step).sum());
        assert!(norm(gradient) > 0.0, "{case}: no gradient");
        assert!((measured - claimed).abs() <= 1e-11 * norm(gradient) + 1e-13, "{case}: {claimed:e}, not {measured:e}");
    }
}

/// Softmax attention for one query, from keys and values that are turned already.
pub fn softmax_row(q: &Array1<f64>, keys: &[[Array1<f64>; 2]], scale: f64) -> Array1<f64> {
    let weights: Vec<f64> = keys.iter().map(|[k, _]| (k.dot(q) * scale).exp()).collect();
    let sum =
        keys.iter().zip(&weights).fold(Array1::zeros(keys[0][1].len()), |sum, ([_, v], &weight)| sum + v * weight);
    sum / weights.iter().sum::<f64>()
}

/// n-axis RoPE as its definition has it, with ωⱼ from `frequency(j, Q)`.
pub fn turned(x: ArrayView1<f64>, position: &[f64], frequency: impl Fn(f64, f64) -> f64) -> Array1<f64> {
    let (mut out, half) = (x.to_owned(), x.len() / (2 * position.len()));
    for (axis, j) in ndarray::indices((position.len(), half)) {
        let (sin, cos) = (frequency(j as f64, half as f64) * position[axis]).sin_cos();
        let (a, b) = (2 * half * axis + j, 2 * half * axis + half + j);
        (out[a], out[b]) = (x[a] * cos - x[b] * sin, x[a] * sin + x[b] * cos);
    }
    out
}
