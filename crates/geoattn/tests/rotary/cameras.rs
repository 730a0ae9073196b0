//! Lenses and anchors.

use geoattn::{Anchors, Cameras, Lens, lift};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;

fn plain(pose: Array2<f64>) -> Plain {
    let k = array![[400.0, 0.0, 320.0], [0.0, 420.0, 240.0], [0.0, 0.0, 1.0]];
    Plain { k, pose, size: [640, 480], patches: [8, 6], extra: 1, lens: Lens::Pinhole, coefficients: [0.0; 4] }
}

#[test]
fn a_lens_follows_opencv_and_lifting_undoes_it() {
    let view = plain(Array2::eye(4));
    let camera = view.camera().distortion(&[-0.2, 0.05, 0.01, -0.02, 0.004]).unwrap();
    // At (0.3, −0.4), r² = 0.25 and the radial factor is 0.9531875.
    let expected = [320.0 + 400.0 * (0.28595625 - 0.0024 - 0.0086), 240.0 + 420.0 * (-0.381275 + 0.0057 + 0.0048)];
    assert_close(
        &camera.project([0.6, -0.8, 2.0]).unwrap().into_iter().collect(),
        &arr1(&expected),
        1e-14,
        "projected",
    );

    let points = lift(&Cameras::new([view.cut(camera)]).unwrap(), &Anchors::new([3.0]).unwrap(), 1).unwrap();
    for (point, pixel) in points.rows().into_iter().zip(view.pixels()) {
        let point = [point[0], point[1], point[2]];
        assert_close(&arr1(&camera.project(point).unwrap()), &arr1(&pixel), 1e-12, "lifted");
        assert!((camera.depth(point) - 3.0).abs() < 1e-14);
    }
    let folding = view.camera().distortion(&[-0.3, 0.0, 0.0, 0.0]).unwrap();
    assert!(!folding.sees([1.8, 0.0, 1.0]), "the polynomial would bring this point back into the image");
    refused(Cameras::new([view.cut(folding)]), "a lens that brings no ray to pixel");
}

#[test]
fn anchors_are_spaced_as_named() {
    let depths = |anchors: geoattn::Result<Anchors>| arr1(anchors.unwrap().depths());
    assert_close(&depths(Anchors::log(1.0, 16.0, 4)), &array![1.0, 2.0, 4.0, 8.0], 1e-15, "log");
    assert_close(&depths(Anchors::inverse(1.0, 4.0, 3)), &array![1.0, 4.0 / 3.0, 2.0], 1e-15, "inverse");
    assert_close(&depths(Anchors::inverse(3.0, f64::INFINITY, 3)), &array![3.0, 4.5, 9.0], 1e-15, "to infinity");
}

#[test]
fn proposed_anchors_find_the_scene() {
    // Eight views on a circle of radius 10, aimed at its centre.
    let ring: Vec<_> = (0..8).map(|at| plain(motion([0.0, 0.4 * f64::from(at), 0.0], [0.0, 0.0, 10.0]))).collect();
    let points = uniform((500, 3), 2.0, 1) - 1.0;
    let from_points = Anchors::propose(&cameras(&ring), Some(points.view()), 4).unwrap();
    assert!(from_points.depths().is_sorted() && from_points.depths().iter().all(|depth| (depth - 10.0).abs() < 1.0));
    let &[near, _, _, far] = Anchors::propose(&cameras(&ring), None, 4).unwrap().depths() else { panic!() };
    assert!((3.0..10.0).contains(&near) && (10.0..25.0).contains(&far), "{near} to {far}");

    refused(Anchors::propose(&cameras(&ring[..1]), None, 4), "a rig without parallax");
    refused(
        Anchors::propose(&cameras(&ring), Some((points * 0.1 + array![0.0, 99.0, 0.0]).view()), 4),
        "outside every view",
    );
}
