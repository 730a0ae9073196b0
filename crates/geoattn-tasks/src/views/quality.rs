//! How close two images are.

use ndarray::{Array2, ArrayView2, ArrayView3, Axis, Zip};

/// The peak signal-to-noise ratio of two images of one shape, in dB. It is at most 100.
///
/// # Panics
/// If the shapes differ.
pub fn psnr(image: ArrayView3<u8>, truth: ArrayView3<u8>) -> f64 {
    let sum = Zip::from(image).and(truth).fold(0.0, |sum, &a, &b| sum + (f64::from(a) - f64::from(b)).powi(2));
    -10.0 * (sum / (image.len() as f64 * 255.0 * 255.0)).max(1e-10).log10()
}

/// The PSNR of several images of one size taken together, from that of each.
pub(super) fn joint_psnr(each: impl Iterator<Item = f64> + Clone) -> f64 {
    -10.0 * crate::numbers::mean(each.map(|psnr| 10f64.powf(-psnr / 10.0))).log10()
}

/// The structural similarity of two `[rows, columns, channels]` of one shape, as Wang et al. define it.
///
/// The window is a Gaussian of σ = 1.5 on 11 × 11 pixels, and lies wholly inside the image. A smaller image gives NaN.
///
/// # Panics
/// If the shapes differ.
pub fn ssim(image: ArrayView3<u8>, truth: ArrayView3<u8>) -> f64 {
    const FLOORS: [f64; 2] = [2.55 * 2.55, 7.65 * 7.65];
    assert_eq!(image.dim(), truth.dim(), "the images' shapes differ");
    let bell = ndarray::Array1::from_shape_fn(11, |at| (-(at as f64 - 5.0).powi(2) / 4.5).exp());
    let bell = &bell / bell.sum();
    let across = |x: ArrayView2<f64>| {
        let shape = (x.ncols().saturating_sub(10), x.nrows());
        Array2::from_shape_fn(shape, |(column, row)| (0..11).map(|at| bell[at] * x[(row, column + at)]).sum())
    };
    let blurred = |x: Array2<f64>| across(across(x.view()).view());
    let channel = |(a, b): (ArrayView2<u8>, ArrayView2<u8>)| {
        let (a, b) = (a.mapv(f64::from), b.mapv(f64::from));
        let [squares, product, a, b] = [&a * &a + &b * &b, &a * &b, a, b].map(blurred);
        let (both, each) = (&a * &b, &a * &a + &b * &b);
        let map = (2.0 * &both + FLOORS[0]) * (2.0 * (product - both) + FLOORS[1])
            / (&each + FLOORS[0])
            / (squares - each + FLOORS[1]);
        map.mean().unwrap_or(f64::NAN)
    };
    image.axis_iter(Axis(2)).zip(truth.axis_iter(Axis(2))).map(channel).sum::<f64>() / image.dim().2 as f64
}
