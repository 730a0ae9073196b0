//! The benchmarks of `segment`. The stand-in for a network takes bright points for one class, and dark ones for another.

use std::fs;

use geoattn_data::Part;
use geoattn_tasks::points::{Batch, Model};
use geoattn_tasks::recipe::evaluate;
use geoattn_tasks::segment::{Segment, submit};
use geoattn_tasks::{ClassMetrics, Evaluation, Metrics, Pooled, Reading, pool};
use ndarray::{Array1, Array2};
use serde_json::json;

use super::*;

const POINTS: usize = 120;

/// x, y, z and the intensity, which is high at every other point.
fn points() -> Array2<f32> {
    let value =
        |(at, column): (usize, usize)| [1 + at % 12, 1 + at / 12, at % 3, 1 + 2 * (at % 2)][column] as f32 / 4.0;
    Array2::from_shape_fn((POINTS, 4), value)
}

fn cycled<T: Copy>(values: &[T]) -> impl Iterator<Item = T> {
    values.iter().copied().cycle().take(POINTS)
}

/// Calls `apply` with a model that gives dark and bright points these `codes`.
fn with_model<R>(config: &Config, codes: [i64; 2], apply: impl FnOnce(Model) -> R) -> R {
    let network = |batch: &Batch| {
        // The last three features are the point's offset in its cell.
        let brightness = batch.features.column(batch.features.ncols() - 4);
        let logit = |(point, class): (usize, usize)| {
            f32::from(config.found.classes[class].code == codes[usize::from(brightness[point] > 0.0)])
        };
        Ok(Array2::from_shape_fn((brightness.len(), config.found.classes.len()), logit))
    };
    apply(Model { config, network: &network })
}

fn scored(config: &Config, codes: [i64; 2], paths: &[PathBuf]) -> (ClassMetrics, Vec<String>) {
    let evaluation = with_model(config, codes, |model| evaluate::<Segment>(model, paths, &Reading::default()));
    let Evaluation { metrics: Metrics::Classes(metrics), warnings, .. } = evaluation.unwrap() else {
        panic!("no classes")
    };
    (metrics, warnings)
}

fn submitted(config: &Config, codes: [i64; 2], root: &Path, part: Part, out: &Path) -> Result<usize> {
    with_model(config, codes, |model| Ok(submit(model, root, part, out, &Reading::default(), &mut |_, _| ())?.scans))
}

/// The code and the count of each class that has points.
fn counts(config: &Config) -> Vec<(i64, u64)> {
    config.found.classes.iter().filter(|class| class.count > 0).map(|class| (class.code, class.count)).collect()
}

/// SemanticKITTI with one sweep in each of four sequences. Only the validation sequence has a person.
fn semantickitti() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let sequences: [(_, &[u32]); 4] =
        [("00", &[40, 10, 60, 7 << 16 | 252]), ("10", &[40, 13, 52, 0]), ("08", &[60, 252, 99, 30]), ("11", &[])];
    for (name, labels) in sequences {
        let folder = root.path().join("dataset/sequences").join(name);
        put(folder.join("velodyne/000000.bin"), Vec::from_iter(points().iter().flat_map(|x| x.to_le_bytes())));
        put(folder.join("voxels/000000.bin"), [0; 8]);
        put(folder.join("voxels/000000.label"), [0; 8]);
        if !labels.is_empty() {
            put(folder.join("labels/000000.label"), Vec::from_iter(cycled(labels).flat_map(u32::to_le_bytes)));
        }
    }
    root
}

/// Adds a version of nuScenes, with one sweep in each of the `scenes`. The sweep's token is the scene's number.
fn nuscenes(root: &Path, version: &str, scenes: &[(&str, &[u8])]) {
    let mut tables: [Vec<_>; 4] = Default::default();
    for &(token, labels) in scenes {
        let (sweep, file) =
            (format!("samples/LIDAR_TOP/{token}.pcd.bin"), format!("lidarseg/{version}/{token}_lidarseg.bin"));
        let mut floats =
            Vec::from_iter(points().outer_iter().flat_map(|row| [row[0], row[1], row[2], 8.0 * row[3], 3.0]));
        if labels.is_empty() {
            floats[5] = f32::NAN;
        } else {
            put(root.join(&file), Vec::from_iter(cycled(labels)));
            tables[3].push(json!({"token": token, "sample_data_token": token, "filename": file}));
        }
        put(root.join(&sweep), Vec::from_iter(floats.iter().flat_map(|x| x.to_le_bytes())));
        tables[0].push(json!({"token": token, "name": format!("scene-{token}")}));
        tables[1].push(json!({"token": token, "scene_token": token}));
        tables[2].push(json!({"token": token, "sample_token": token, "is_key_frame": true, "filename": sweep}));
        tables[2].push(json!({"token": "between", "is_key_frame": false, "filename": "sweeps/LIDAR_TOP/a.pcd.bin"}));
    }
    for (name, rows) in ["scene", "sample", "sample_data", "lidarseg"].into_iter().zip(tables) {
        put(root.join(version).join(name).with_extension("json"), json!(rows).to_string());
    }
}

/// A scene as Pointcept prepares it.
fn pointcept(folder: &Path, labels: &[(&str, &[f32])]) {
    put(folder.join("coord.npy"), npy(&points().slice(ndarray::s![.., ..3]).to_owned()));
    put(folder.join("strength.npy"), npy(&points().column(3).to_owned()));
    for (name, codes) in labels {
        put(folder.join(name).with_extension("npy"), npy(&Array1::from_iter(cycled(codes))));
    }
}

#[test]
fn training_leaves_out_the_validation_sweeps_unless_it_is_told_or_began_otherwise() {
    let root = semantickitti();
    let (whole, sequences) = ([root.path().to_owned()], root.path().join("dataset/sequences"));
    let plain = || Overrides::default().set("validation", 0);
    for data in [&whole[..], &["00", "08", "10"].map(|name| sequences.join(name))] {
        let (_, config, _) = survey::<Segment>(data, plain()).unwrap();
        assert_eq!(config.settings.classes.as_deref(), Some(&[10, 13, 40, 52, 60, 252][..]));
        assert_eq!((config.found.items, config.settings.official_splits), (2, Some(true)));
        let (metrics, warnings) = scored(&config, [60, 252], data);
        assert_eq!((metrics.scored, metrics.accuracy, warnings), (60, 100.0, vec![]));
    }
    let (_, _, warnings) = survey::<Segment>(&[sequences.join("08")], plain()).unwrap();
    assert!(warnings[0].contains("is for validation in its data set"), "{warnings:?}");

    // A run from before the setting reads the same data again, and its scores come with a warning.
    let (_, mut config, _) = survey::<Segment>(&whole, plain().set("official_splits", false)).unwrap();
    config.settings.official_splits = None;
    let mut again = config.clone();
    Segment::survey(&mut again, &mut Vec::new()).unwrap();
    assert!(again == config && config.found.items == 3);
    assert!(scored(&config, [60, 252], &whole).1[0].contains("trained on"));
}

#[test]
fn semantickitti_has_its_19_classes_and_its_submission() {
    let root = semantickitti();
    let (_, config, warnings) = survey::<Segment>(&[root.path().into()], under("semantickitti")).unwrap();
    assert_eq!(counts(&config), [(10, 60), (20, 30), (40, 90)]);
    assert!(warnings[0].contains("lacks 16 of the 19 classes"), "{warnings:?}");
    // The road is right, and the person is taken for a car.
    let (metrics, warnings) = scored(&config, [40, 10], &[]);
    assert_eq!((metrics.miou, metrics.mean_accuracy), (150.0 / 19.0, 200.0 / 19.0));
    assert_eq!((metrics.scored, metrics.left_out), (90, 30));
    assert!(warnings.len() == 1 && warnings[0].contains("has 4071 scans, and the data has 1"), "{warnings:?}");

    let out = &root.path().join("new/submission");
    assert_eq!(submitted(&config, [40, 10], root.path(), Part::Test, out).unwrap(), 1);
    let expected = Vec::from_iter(cycled(&[40, 10]).flat_map(u32::to_le_bytes));
    assert_eq!(fs::read(out.join("sequences/11/predictions/000000.label")).unwrap(), expected);
    assert_refused(submitted(&config, [40, 10], root.path(), Part::Validation, out), "a new or an empty folder");

    // A sweep that cannot be read leaves no part of a submission.
    put(root.path().join("dataset/sequences/12/velodyne/000000.bin"), [1; 7]);
    assert_refused(submitted(&config, [40, 10], root.path(), Part::Test, &out.with_file_name("other")), "12");
    assert_eq!(fs::read_dir(root.path().join("new")).unwrap().count(), 1);
}

#[test]
fn nuscenes_has_its_16_classes_and_its_submission() {
    let folder = tempfile::tempdir().unwrap();
    let (root, validation) = (folder.path(), ("0553", &[24, 17, 31, 4][..]));
    // Scene 553 is for training in v1.0-mini, and for validation in v1.0-trainval.
    nuscenes(root, "v1.0-mini", &[validation]);
    nuscenes(root, "v1.0-trainval", &[("0001", &[24, 15, 0, 16]), validation]);
    nuscenes(root, "v1.0-test", &[("0077", &[])]);
    let (_, config, _) = survey::<Segment>(&[root.into()], Overrides::default()).unwrap();
    assert_eq!(config.settings.classes.as_deref(), Some(&[15, 16, 24][..]));
    let (_, config, _) = survey::<Segment>(&[root.into()], under("nuscenes")).unwrap();
    assert_eq!(counts(&config), [(3, 60), (11, 30)]);
    // The devkit leaves the absent classes out of its mean.
    assert_eq!(scored(&config, [11, 4], &[]).0.miou, (100.0 + 50.0 + 0.0) / 3.0);

    for (part, token) in [(Part::Validation, "0553"), (Part::Test, "0077")] {
        let out = root.join(format!("{part}-submission"));
        assert_eq!(submitted(&config, [11, 4], root, part, &out).unwrap(), 1);
        // The row without a position needs a class too.
        let mut expected = Vec::from_iter(cycled(&[11, 4]));
        expected[1] = if part == Part::Test { 1 } else { 4 };
        assert_eq!(fs::read(out.join(format!("lidarseg/{part}/{token}_lidarseg.bin"))).unwrap(), expected);
        assert!(
            fs::read_to_string(out.join(format!("{part}/submission.json"))).unwrap().contains(r#""use_lidar":true"#)
        );
    }
    put(root.join("lidarseg/v1.0-trainval/0001_lidarseg.bin"), [32; POINTS]);
    assert_refused(survey::<Segment>(&[root.into()], under("nuscenes")), "the label 32, which nuscenes does not have");
}

#[test]
fn scannet_takes_each_benchmarks_labels_and_submits_their_ids() {
    let root = tempfile::tempdir().unwrap();
    for split in ["train", "val"] {
        let labels: [(_, &[f32]); 2] =
            [("segment20", &[0.0, 19.0, -1.0, 19.0]), ("segment200", &[0.0, 199.0, 0.0, -1.0])];
        pointcept(&root.path().join(split).join("scene0000_00"), &labels);
    }
    pointcept(&root.path().join("test/scene0707_00"), &[]);
    for (benchmark, last, name, id) in [("scannet", 19, "otherfurniture", 39), ("scannet200", 199, "mattress", 1191)] {
        let (_, config, _) = survey::<Segment>(&[root.path().into()], under(benchmark)).unwrap();
        let (metrics, _) = scored(&config, [0, last], &[]);
        assert_eq!((metrics.accuracy, metrics.scored, metrics.miou), (100.0, 90, 200.0 / (last + 1) as f64));
        assert_eq!(metrics.classes[last as usize].class.name, name);
        let out = root.path().join(benchmark);
        submitted(&config, [0, last], root.path(), Part::Test, &out).unwrap();
        assert_eq!(fs::read_to_string(out.join("scene0707_00.txt")).unwrap(), format!("1\n{id}\n").repeat(POINTS / 2));
        fs::remove_dir_all(out).unwrap();
    }
}

#[test]
fn the_folds_of_s3dis_are_pooled_in_one_confusion_matrix() {
    let root = tempfile::tempdir().unwrap();
    let data = [root.path().join("s3dis")];
    for area in 1..=6 {
        let labels: &[f32] = if area == 5 { &[0.0, 1.0, 2.0, 2.0] } else { &[0.0, 1.0] };
        pointcept(&data[0].join(format!("Area_{area}/office_1")), &[("segment", labels)]);
    }
    let (_, config, _) = survey::<Segment>(&data, under("s3dis")).unwrap();
    assert_eq!(counts(&config), [(0, 300), (1, 300)]);
    let report = |fold: usize| {
        let (_, config, _) = survey::<Segment>(&data, under("s3dis").set("fold", fold)).unwrap();
        let (metrics, path) = (scored(&config, [0, 1], &[]).0, root.path().join(format!("{fold}.json")));
        assert_eq!(metrics.accuracy, if fold == 5 { 50.0 } else { 100.0 });
        put(&path, json!({"metrics": metrics, "warnings": []}).to_string());
        path
    };
    let reports = Vec::from_iter((1..=6).map(report));
    let Pooled { evaluation: Evaluation { metrics, warnings, .. }, means } = pool(&reports).unwrap();
    assert!((means[0] - (5.0 * 200.0 + 100.0) / 13.0 / 6.0).abs() < 1e-12, "{means:?}");
    let expected = [2.0 * 100.0 * 330.0 / 360.0 / 13.0, 200.0 / 13.0, 100.0 * 660.0 / 720.0];
    assert!(metrics.main().iter().zip(expected).all(|(found, exact)| (found - exact).abs() < 1e-12), "{metrics:?}");
    assert!(
        warnings.is_empty() && pool(&reports[1..]).unwrap().evaluation.warnings[0].contains("no report is of Area_1")
    );
    assert_refused(pool(&[reports[2].clone(), reports[2].clone()]), "both of fold 3");
    assert_refused(survey::<Segment>(&[data[0].join("Area_5")], under("s3dis")), "no scans outside Area_5");
}
