//! `geoattn attend` on features that it makes itself.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Folder, assert_drawn, pixels, room};

fn assert_within(report: &Value, tol: f64) {
    assert!(report["error"].as_f64().is_some_and(|error| error <= tol), "{report}");
}

#[test]
fn the_room_needs_no_arguments() {
    let folder = Folder::new();
    let report = folder.report("attend");
    assert_eq!((&report["points"], &report["mask"]), (&json!(100_000), &json!("gaussian")));
    assert_eq!(report["attributes"], json!(["color", "normal", "height"]));
    assert_eq!((&report["scale_proposed"], &report["scale"]), (&json!(true), &json!([0.25, 0.25, 0.25, 0.25])));
    assert_eq!(report["engines"].as_array().unwrap().len(), 4);
    assert_within(&report, 1e-3);
    assert_eq!(folder.names("."), ["attention.png"]);
    assert_drawn(&folder.path("attention.png"));
}

#[test]
fn every_mask_engine_and_feature_map_meets_its_tolerance() {
    let folder = Folder::with_cloud(room(1500));
    for (options, engine) in [
        ("--mask gaussian --engine grid", "grid"),
        ("--mask laplace --engine pairs --features elu", "pairs"),
        ("--mask poisson --engine grid --up -y --view -90,90", "grid"),
        ("--mask gaussian --softmax", "pairs"),
        ("--mask ball", "pairs"),
        ("--mask spectral --seed 3", "spectral"),
        ("--mask uniform --features favor", "spectral"),
    ] {
        let report =
            folder.report(&format!("attend cloud.csv --scale 0.7,1.5 --tol 1e-4 --head 1 --out a/b {options}"));
        assert_eq!(report["engines"], json!([engine, engine]), "{options}");
        assert_within(&report, 1e-4);
        assert_eq!(folder.names("a/b"), ["attention.png"]);
        assert_drawn(&folder.path("a/b/attention.png"));
    }
}

#[test]
fn hard_clouds_are_computed_and_drawn() {
    let steps = || (0..400).map(f64::from);
    for points in [
        vec![[1.0, 2.0, 3.0]],
        vec![[1.0, 2.0, 3.0]; 50],
        steps().map(|i| [0.0, 0.0, i]).collect(),
        steps().map(|i| [i % 20.0, (i / 20.0).floor(), 0.0]).collect(),
        [room(400), vec![[1e4; 3]]].concat(),
        room(400).into_iter().map(|[x, y, z]| [x + 7e5, y + 6e6, z]).collect(),
        room(400).into_iter().map(|point| point.map(|x| x * 1e-9)).collect(),
    ] {
        let folder = Folder::with_cloud(points.iter().copied());
        let report = folder.report("attend cloud.csv");
        assert_eq!(report["points"], points.len());
        assert_within(&report, 1e-3);
        assert_drawn(&folder.path("attention.png"));
    }
}

#[test]
fn constant_and_missing_attributes_do_no_harm() {
    let folder = Folder::new();
    std::fs::write(folder.path("a.csv"), "x,y,z,intensity,nir\n0,0,5,1,7\n1,0,5,nan,7\n0,1,5,inf,7\n1,1,5,4,7\n")
        .unwrap();
    let report = folder.report("attend a.csv");
    assert_eq!(report["attributes"], json!(["intensity"]));
    assert_within(&report, 1e-3);
}

#[test]
fn the_picture_depends_on_the_seed_and_not_on_the_threads() {
    let folder = Folder::with_cloud(room(800));
    let picture = |options: &str| {
        let text = folder.text(&format!("attend cloud.csv --query 17 {options}"));
        assert!(text.contains("proposed from the spacing") && text.contains("row 17, head 0"), "{text}");
        pixels(&folder.path("attention.png"))
    };
    let first = picture("--threads 1");
    assert!(first == picture("--threads 3"));
    assert!(first != picture("--seed 1"));
}

#[test]
fn bad_options_exit_with_2() {
    let folder = Folder::with_cloud([[0.0; 3], [f64::NAN; 3], [1.0; 3]]);
    for (options, message) in [
        ("--scale 0", "above 0"),
        ("--scale -1", "above 0"),
        ("--scale 1,nan", "above 0"),
        ("--scale 1,2 --heads 3", "--scale has 2 values"),
        ("--tol 0.5", "1e-5 to 1e-2"),
        ("--mask cone", "gaussian"),
        ("--mask performer --engine grid", "engine"),
        ("--head 4", "below 4"),
        ("--query 3", "below 3"),
        ("--query 1", "without a finite position"),
        ("--view 30", "two angles"),
    ] {
        folder.refuses(&format!("attend cloud.csv --out new {options}"), message);
    }
    folder.refuses("attend absent.ply --out new", "absent.ply");
    folder.refuses("attend cloud.csv --out cloud.csv", "cannot write to this folder");
    std::fs::create_dir(folder.path("attention.png")).unwrap();
    folder.refuses("attend cloud.csv", "is a folder");
}

#[test]
#[ignore = "needs ../shared"]
fn real_scans_meet_the_tolerance() {
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/segmentation");
    for (source, name, scale, points) in [
        ("semantickitti/sequences/00/velodyne/000000.bin", "scan.bin", 0.3, 124_668),
        ("ign_lidarhd/77050_627755.laz", "tile.laz", 3.0, 84_524),
    ] {
        let folder = Folder::new();
        std::fs::copy(shared.join(source), folder.path(name)).unwrap();
        let report = folder.report(&format!("attend {name} --scale {scale} --heads 1"));
        assert_eq!(report["points"], points);
        assert_within(&report, 1e-3);
        assert_drawn(&folder.path("attention.png"));
    }
}

#[test]
fn noise_and_rows_at_the_origin_change_neither_the_scale_nor_the_query() {
    let clean: Vec<_> = room(1500).into_iter().map(|[x, y, z]| [x + 7e5, y + 6e6, z + 300.0]).collect();
    let noise = clean[..10].iter().zip(1..).map(|(&[x, y, _], depth)| [x, y, f64::from(290 - depth)]).collect();
    let [clean, untidy] = [clean.clone(), [clean, noise, vec![[0.0; 3]; 2000]].concat()].map(|points| {
        let folder = Folder::with_cloud(points);
        (folder.report("attend cloud.csv --heads 1"), pixels(&folder.path("attention.png")).dim())
    });
    assert_eq!((&clean.0["set_aside"], &untidy.0["set_aside"]), (&json!(0), &json!(2010)));
    assert_eq!((&untidy.0["scale"], &untidy.0["query"], untidy.1), (&clean.0["scale"], &clean.0["query"], clean.1));
}
