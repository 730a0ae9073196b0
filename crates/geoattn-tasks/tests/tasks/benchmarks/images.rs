//! The benchmarks of `classify`, `rgbd` and `stereo`.

use geoattn_data::{Split, color_image, find_frames, find_pairs, label_image};
use geoattn_tasks::classify::Classify;
use geoattn_tasks::points::Batch;
use geoattn_tasks::recipe::{Model, evaluate};
use geoattn_tasks::rgbd::{self, Rgbd};
use geoattn_tasks::stereo::{Stereo, Stereogram};
use geoattn_tasks::{Metrics, Reading};
use ndarray::{Array2, Array3};

use super::*;

#[test]
fn modelnet_keeps_its_codes_whether_shapes_come_by_name_or_by_number() {
    let root = tempfile::tempdir().unwrap();
    for (at, name) in ["xbox/train/a", "bed/train/b", "2/train/c", "bed/test/d"].into_iter().enumerate() {
        put(root.path().join(name).with_extension("npy"), npy(&geoattn_data::random_shape(32, at as u64).points));
    }
    let (_, config, _) = survey::<Classify>(&[root.path().into()], under("modelnet40")).unwrap();
    let present = config.found.classes.iter().filter(|class| class.count > 0);
    assert!(present.map(|class| (class.code, &class.name[..], class.count)).eq([(2, "bed", 2), (39, "xbox", 1)]));
    assert_refused(survey::<Classify>(&[root.path().into()], under("scanobjectnn")), "\"xbox\", which scanobjectnn");
}

#[test]
fn dformers_folders_have_relative_depth_and_40_or_37_classes() {
    let root = tempfile::tempdir().unwrap();
    let grey = Array3::from_shape_fn((12, 16, 3), |(_, column, _)| 17 * column as u8);
    for (name, labels) in [("0", [0, 1, 40, 40]), ("1", [0, 1, 1, 2])] {
        put(root.path().join(format!("RGB/{name}.jpg")), color_image(grey.view()));
        put(root.path().join(format!("Depth/{name}.png")), color_image(grey.view()));
        let labels = Array2::from_shape_fn((12, 16), |(row, _)| labels[row % 4]);
        put(root.path().join(format!("Label/{name}.png")), label_image(labels.view()));
    }
    put(root.path().join("train.txt"), "RGB/0.jpg\tLabel/0.png\n");
    put(root.path().join("test.txt"), "RGB/1.jpg\tLabel/1.png\n");
    let (data, reading) = ([root.path().to_owned()], Reading::default());
    let (_, config, _) = survey::<Rgbd>(&data, under("nyuv2").set("image_width", 16)).unwrap();
    assert_eq!((&config.found.classes[39].name[..], config.found.classes[39].count), ("otherprop", 96));
    let frame = find_frames(&root, Split::Test, rgbd::calibration(&config, &reading)).unwrap()[0].read().unwrap();
    assert!(frame.depth.row(3).iter().zip(0..).all(|(depth, at)| (depth - 1.0 - at as f32 * 4.0 / 15.0).abs() < 1e-5));

    // All is taken for wall, which two thirds of the labelled pixels are.
    let network = |batch: &Batch| Ok(Array2::zeros((16 * batch.features.nrows(), 40)));
    let evaluation = evaluate::<Rgbd>(Model { config: &config, network: &network }, &[], &reading).unwrap();
    assert_eq!(evaluation.metrics.main(), [200.0 / 3.0 / 40.0, 100.0 / 40.0, 200.0 / 3.0]);
    assert_refused(survey::<Rgbd>(&data, under("sunrgbd")), "the label 40, which sunrgbd does not have");
    assert_refused(survey::<Rgbd>(&data, Overrides::default()), "not 16-bit grey");
}

/// A scene of DeMoN, with a view for each row of `depths`. A row's values repeat across its depth image, whereas
/// the photographs show a wall at 2 m.
fn demon(folder: &Path, depths: &[[f32; 4]]) {
    put(folder.join("cam.txt"), "6.0e+01 0 3.15e+01\n0 6.0e+01 2.35e+01\n0 0 1\n");
    put(
        folder.join("poses.txt"),
        String::from_iter((0..depths.len()).map(|at| format!("1 0 0 -0.{at} 0 1 0 0 0 0 1 0\n"))),
    );
    for (at, row) in depths.iter().enumerate() {
        let shade = |(y, x, _): (usize, usize, usize)| ((x + 3 * at + 7).pow(2) * (y + 5).pow(2) % 251) as u8;
        put(folder.join(format!("{at:04}.jpg")), color_image(Array3::from_shape_fn((48, 64, 3), shade).view()));
        put(folder.join(format!("{at:04}.npy")), npy(&Array2::from_shape_fn((48, 64), |(_, column)| row[column % 4])));
    }
}

#[test]
fn demon_has_the_pairs_and_the_scores_of_unimatch() {
    let root = tempfile::tempdir().unwrap();
    demon(&root.path().join("train/sun3d_train_0.1m_to_0.2m_00000"), &[[1.0; 4]; 3]);
    demon(&root.path().join("test/rgbd_test_00000"), &[[1.0, 4.0, 0.5, f32::NAN], [2.0, 2.0, 10.0, 0.0]]);
    demon(&root.path().join("test/scenes11_test_00000"), &[[1.0; 4], [f32::INFINITY; 4]]);
    let pairs = find_pairs(&root, Split::Train, Default::default()).unwrap();
    let names = pairs.iter().map(|pair| pair.frames.each_ref().map(|frame| &frame.name[..]));
    assert!(names.eq([["0000", "0001"], ["0001", "0000"], ["0002", "0001"]]));
    assert_eq!(pairs[1].frames[0].camera([64, 48]).unwrap().project([0.1, 0.0, 1.0]), Some([32.0, 24.0]));

    // The network finds 2 m everywhere.
    let (_, config, _) = survey::<Stereo>(&[root.path().into()], under("demon")).unwrap();
    let flat = |window: &Stereogram| Array2::from_elem((window.size(0)[1], window.size(0)[0]), window.sweep.share(2.0));
    let network = |windows: &Vec<Stereogram>| Ok(windows.iter().map(flat).collect());
    let evaluation = evaluate::<Stereo>(Model { config: &config, network: &network }, &[], &Reading::default());
    let Metrics::Stereo(scores) = evaluation.unwrap().metrics else { panic!("no depths") };
    // Each data set's second pair adds no error: one is right, and one has no true depth.
    for (name, first) in [("rgbd", [0.75, 1.0, 2.5f64.sqrt(), 2f64.ln()]), ("scenes11", [1.0, 1.0, 1.0, 2f64.ln()])] {
        let found = &scores.subsets[name];
        let four = [found.abs_rel, found.sq_rel, found.rmse, found.rmse_log];
        assert!(four.iter().zip(first).all(|(found, first)| (found - first / 2.0).abs() < 1e-5), "{name}: {four:?}");
    }
    assert_eq!((scores.scored, scores.subsets.len()), (4, 2));
}
