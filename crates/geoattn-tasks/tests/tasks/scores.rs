//! The scores, against what scikit-image and nuscenes-devkit gave for the same images and submissions.

use geoattn_data::{Drive, Object, random_drive};
use geoattn_tasks::{psnr, score_detections, ssim};
use ndarray::Array3;

#[test]
fn psnr_and_ssim_match_scikit_image() {
    let truth = Array3::from_shape_fn((19, 27, 3), |(y, x, c)| (x * x + 7 * y + 40 * c + x * y) as u8);
    let image =
        Array3::from_shape_fn(truth.dim(), |(y, x, c)| truth[(y, x, c)] / 2 + ((x * 31 + y * y * 17) % 97) as u8);
    // With `gaussian_weights=True, use_sample_covariance=False, channel_axis=2`.
    assert!((psnr(image.view(), truth.view()) - 14.530_489_898_274).abs() < 1e-9);
    assert!((ssim(image.view(), truth.view()) - 0.676_725_421_566).abs() < 1e-9);
    assert_eq!([psnr(truth.view(), truth.view()), ssim(truth.view(), truth.view())], [100.0, 1.0]);
}

/// The labels with errors of every kind: misses, ghosts, doubles, wrong classes and attributes, and switched tracks.
fn spoiled(drives: &[Drive]) -> Vec<Vec<Vec<Object>>> {
    let mut state = 1_u64;
    let mut noise = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1_u64 << 53) as f64
    };
    let mut copies = |time: usize, label: &Object| {
        let mut all = Vec::new();
        for (copy, chance) in [(0, 0.85), (100, 0.15)] {
            let (class, spread) =
                (if noise() < 0.05 { (label.class + 1) % 10 } else { label.class }, 5.0 * noise().powi(3));
            let centre = label.centre.map(|x| x + spread * (noise() - 0.5));
            let guess = Object::new(
                class,
                centre,
                label.size.map(|x| x * (0.8 + 0.4 * noise())),
                label.yaw + 4.0 * noise().powi(4),
            );
            let mut guess = guess.moving(label.velocity.map(|x| if x.is_nan() { 0.0 } else { x } + noise() - 0.5));
            let switched = if label.track.is_multiple_of(5) && time > 6 { 200 } else { 0 };
            (guess.track, guess.score) = (label.track + copy + switched + 1000 * class as u64, noise() * chance);
            all.extend((noise() < chance).then_some(guess));
        }
        all
    };
    let mut keyframe = |time: usize, labels: &[Object]| labels.iter().flat_map(|label| copies(time, label)).collect();
    drives
        .iter()
        .map(|drive| drive.keyframes.iter().enumerate().map(|(at, frame)| keyframe(at, &frame.objects)).collect())
        .collect()
}

#[test]
fn map_nds_and_amota_match_the_devkit() {
    let drives = [5, 6, 7, 8].map(random_drive);
    let found = score_detections(&drives, &spoiled(&drives)).unwrap();
    let scores = [46.250_019_459, 51.033_213_482, 61.465_983_951];
    let errors = [0.461_367_012, 0.318_452_717, 0.705_190_607, 0.450_546_132, 0.273_623_158];
    let exact = scores.into_iter().chain(errors);
    for (found, exact) in [found.map, found.nds, found.amota].into_iter().chain(found.errors).zip(exact) {
        assert!((found - exact).abs() < 1e-6, "{found}; expected {exact}");
    }
    assert!(score_detections(&[], &[]).is_none());

    let mut first = spoiled(&drives[..1]);
    let short = score_detections(&drives, &first).unwrap();
    first.resize(4, vec![Vec::new(); 12]);
    assert_eq!((short.scored, Some(short)), (48, score_detections(&drives, &first)));
}
