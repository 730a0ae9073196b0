//! The built-in run, on a made-up landscape and on real scans.

use std::path::Path;

use geoattn_data::{Cloud, read_cloud};
use geoattn_models::{Metrics, Reading, Run};

/// A hall of 60 × 50 m and some trees on 140 m of a hillside with this `slope`, at two points a square metre, with their codes.
fn hillside(slope: f64) -> Vec<([f64; 3], i64)> {
    let point = |at: u32| {
        let [x, y, depth] = [0.754_877_666, 0.569_840_291, 0.414_213_562].map(|step| (f64::from(at) * step).fract());
        let (x, y, scatter) = (140.0 * x, 140.0 * y, (f64::from(at).sin() * 43_758.5).rem_euclid(1.0));
        let crown = 25.0 - (x % 20.0 - 10.0).powi(2) - (y - 115.0).powi(2);
        let (height, code) = match (x, y) {
            (40.0..100.0, 30.0..80.0) => (9.0, 6),
            _ if crown > 0.0 && depth > 0.25 => (6.0 + 1.6 * crown.sqrt() * scatter.sqrt(), 5),
            _ => (0.04 * scatter, 2),
        };
        ([x, y, slope * x + height], code)
    };
    (0..40_000).map(point).collect()
}

fn cloud(points: &[([f64; 3], i64)]) -> Cloud {
    let folder = tempfile::tempdir().unwrap();
    let rows = points.iter().map(|([x, y, z], _)| format!("{x:.3} {y:.3} {z:.3}\n"));
    std::fs::write(folder.path().join("scan.xyz"), String::from_iter(rows)).unwrap();
    read_cloud(folder.path().join("scan.xyz")).unwrap()
}

#[test]
fn a_hall_and_trees_are_found_on_a_plain_and_on_a_slope_of_30_degrees() {
    let run = Run::open("airborne").unwrap();
    for slope in [0.0, 0.577] {
        let points = hillside(slope);
        let labelled = run.segment(cloud(&points), "hillside", &Reading::default()).unwrap();
        assert!(labelled.confidence.iter().all(|confidence| (0.0..1.0).contains(confidence)));
        for code in [2, 5, 6] {
            let found = points.iter().zip(&labelled.codes).filter(|((_, truth), _)| *truth == code);
            let (right, all) = (found.clone().filter(|(_, guess)| **guess == code).count(), found.count());
            assert!(right as f64 > 0.95 * all as f64, "slope {slope}, class {code}: {right} of {all}");
        }
    }
}

#[test]
fn noise_is_called_so_in_any_format() {
    let mut points = hillside(0.1)[..10_000].to_vec();
    points.extend([([20.0, 20.0, -25.0], 7), ([120.0, 20.0, 400.0], 18)]);
    let labelled = Run::open("airborne").unwrap().segment(cloud(&points), "noisy", &Reading::default()).unwrap();
    assert_eq!(labelled.codes[10_000..], [7, 18]);
}

#[test]
fn a_tile_with_its_margin_gets_the_labels_of_the_whole() {
    let (run, mut points) = (Run::open("airborne").unwrap(), hillside(0.2));
    points.sort_by(|(a, _), (b, _)| b[0].total_cmp(&a[0]));
    let whole = run.segment(cloud(&points), "whole", &Reading::default()).unwrap();
    let [own, seen] =
        [0.0, run.margin().unwrap()].map(|margin| points.partition_point(|([x, ..], _)| *x > 70.0 - margin));
    let tile = run.segment_first(cloud(&points[..seen]), own, Some([0.0; 2]), "tile", &Reading::default()).unwrap();
    assert_eq!((tile.codes.len(), tile.confidence.len()), (own, own));
    let differing = tile.codes.iter().zip(&whole.codes).filter(|(tile, whole)| tile != whole).count();
    assert!(differing < own / 500, "{differing} of {own}");
}

#[test]
fn clouds_without_any_terrain_are_labelled() {
    let (run, mut in_metres) = (Run::open("airborne").unwrap(), Reading::default());
    in_metres.unit = Some(1.0);
    let shapes: [fn(f64) -> [f64; 3]; 4] =
        [|_| [1.0; 3], |at| [5.0, 5.0, at], |at| [at, 7.0, 1.0], |at| [1e4 * at, 3e3 * at.sin(), 1e3 * at.cos()]];
    for (shape, count) in shapes.into_iter().flat_map(|shape| [(shape, 1), (shape, 60)]) {
        let points = Vec::from_iter((1..=count).map(|at| (shape(at.into()), 0)));
        let labelled = run.segment(cloud(&points), "odd", &in_metres).unwrap();
        assert!(labelled.codes.len() == points.len() && !labelled.codes.contains(&0));
    }
}

/// The run was trained on this tile, so its scores show only that the features still are what they were then.
#[test]
#[ignore = "needs ../shared"]
fn a_real_tile_is_labelled_as_in_training() {
    let tile =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/segmentation/ign_lidarhd/77060_627755.laz");
    let found = Run::open("airborne").unwrap().evaluate(&[tile], &Reading::default()).unwrap();
    let Metrics::Classes(scores) = found.metrics else { panic!("{found:?}") };
    assert!(scores.accuracy > 88.0, "{scores:?}");
}
