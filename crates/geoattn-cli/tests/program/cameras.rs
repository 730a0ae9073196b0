//! `geoattn cameras`.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Folder, assert_drawn};

fn warnings(report: &Value) -> String {
    report["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap()).collect()
}

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

/// Eight views without images, on a circle of radius 4 and aimed at its centre.
fn ring(mut settings: Value) -> Folder {
    let frame = |at: i32| {
        let (sin, cos) = (0.7 * f64::from(at)).sin_cos();
        let matrix = [[cos, 0.0, sin, 4.0 * sin], [0.0, 1.0, 0.0, 0.0], [-sin, 0.0, cos, 4.0 * cos]];
        json!({ "file_path": format!("r_{at}"), "transform_matrix": matrix })
    };
    settings["frames"] = (0..8).map(frame).collect();
    Folder::with("transforms.json", &settings.to_string())
}

#[test]
fn the_procedural_rig_is_sound_and_a_misreading_is_caught() {
    let folder = Folder::new();
    let report = folder.report("cameras --out run");
    assert_eq!((&report["views"], warnings(&report)), (&json!(6), String::new()));
    assert!(numbers(&report["depths"]).iter().all(|depth| (1.5..7.0).contains(depth)), "{report}");
    assert!(numbers(&report["coverage"]).iter().all(|&share| share > 0.5), "{report}");
    assert_drawn(&folder.path("run/anchors.png"));
    for option in ["--axes opengl", "--pose camera_to_world"] {
        let report = folder.report(&format!("cameras {option}"));
        assert!(warnings(&report).contains("try --pose world_to_camera --axes opencv"), "{report}");
    }
    assert!(
        warnings(&folder.report("cameras --near 20 --far 80 --spacing log")).contains("at 20 to 56.6, miss the scene")
    );
}

/// A key at depth z moves by 100 · 1 / z pixels, of 200.
#[test]
fn coverage_is_the_share_that_lands_inside() {
    let k = "[100 0 99.5; 0 100 49.5; 0 0 1]";
    let folder = Folder::with("calib.txt", &format!("cam0={k}\ncam1={k}\nbaseline=1\nwidth=200\nheight=100"));
    let report = folder.report("cameras calib.txt --depths 0.4,1,2,1000 --view 1 --pixel 0,99");
    for (got, exact) in numbers(&report["coverage"]).into_iter().zip([0.0, 0.5, 0.75, 1.0]) {
        assert!((got - exact).abs() < 0.011, "{report}");
    }
    assert_eq!(warnings(&report), "hardly any key lands in another view from a depth of 0.4");
    assert_eq!((&report["view"], &report["missing_images"]), (&json!(1), &json!(["im0", "im1"])));
}

#[test]
fn a_rig_without_images_is_still_checked() {
    let folder = ring(json!({ "camera_angle_x": 0.7 }));
    folder.refuses("cameras .", "pass --size WxH");
    let report = folder.report("cameras . --size 24x16");
    assert_eq!(warnings(&report), "");
    assert!(numbers(&report["depths"])[0] < 4.0 && numbers(&report["depths"])[3] > 4.0, "{report}");
    assert_drawn(&folder.path("anchors.png"));
    for option in ["--axes opencv", "--pose world_to_camera"] {
        assert!(folder.text(&format!("cameras . --size 24x16 {option}")).contains("the rig looks flipped"), "{option}");
    }
    let normalised = ring(json!({ "fl_x": 1.2, "cx": 0.5, "cy": 0.5, "w": 64, "h": 8 }));
    assert!(warnings(&normalised.report("cameras .")).contains("K looks normalised"));
}

#[test]
fn bad_input_exits_with_2() {
    let folder = ring(json!({ "fl_x": 30, "w": 24, "h": 16 }));
    folder.refuses("cameras . --view 8", "--view is 8; expected one below 8");
    folder.refuses("cameras . --pixel 24,3", "inside the 24 × 16 image");
    folder.refuses("cameras . --depths 1,-2", "`depths` is -2.0 at [1]");
    folder.refuses("cameras . --near 3 --far 2", "`far` is 2.0");
    folder.refuses("cameras . --size 640", "such as 1280x720");
    std::fs::write(folder.path("r_3.png"), "not an image").unwrap();
    folder.refuses("cameras .", "r_3.png");
    ring(json!({ "fl_x": 30, "camera_model": "FISHEYE624" })).refuses("cameras .", "lens model \"FISHEYE624\"");
}

#[test]
fn a_mixed_rig_is_drawn_trained_on_and_refused_where_pinholes_are_needed() {
    let folder = Folder::with("small.toml", "steps = 2\nbatch = 2\nlayers = 1\nimage_width = 16\nvalidation = 0");
    folder.report("generate views --out rigs --train 1 --val 1 --lenses fisheye,panorama");
    let report = folder.report("cameras rigs/train/0000");
    assert_eq!((&report["lenses"], warnings(&report)), (&json!(["fisheye", "panorama"]), String::new()));
    assert_drawn(&folder.path("anchors.png"));
    folder.report("train views rigs --config small.toml --out run");
    assert!(folder.report("eval run rigs")["metrics"]["psnr"].as_f64().unwrap() > 5.0);
    folder
        .refuses("train views rigs --config small.toml --encoding prope --out other", "but prope takes only pinholes");
    std::fs::write(folder.path("mixed.toml"), "lenses = [\"pinhole\", \"panorama\"]").unwrap();
    folder.report("train views --config mixed.toml --steps 1 --batch 2 --out mixed");
    folder
        .refuses("train views --config mixed.toml --encoding prope --out other", "`lenses` has a panorama, but prope");
    folder.refuses("train views rigs --config mixed.toml --out other", "`lenses` is for procedural scenes");
    let stereo = Path::new(env!("CARGO_MANIFEST_DIR")).join("../geoattn-models/tests/models/runs/stereo");
    let matching = format!("predict {} rigs/val/0000 --out depths", stereo.display());
    folder.refuses(&matching, "but stereo takes only pinholes");
    folder.refuses("generate stereo --out more --lenses fisheye", "--lenses is for views");
    folder.refuses("generate views --out more --lenses wide", "expected pinhole, fisheye or panorama");
}

#[test]
#[ignore = "needs ../shared"]
fn real_rigs_pass_as_they_are_and_not_when_flipped() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    for (rig, missing, flip) in [
        ("multiview/fox/transforms_original.json", 17, "--axes opencv"),
        ("multiview/colmap_maupertuis/sparse_binary", 0, "--pose camera_to_world"),
        ("stereo/middlebury_v3/Motorcycle", 0, "--pose camera_to_world"),
        ("driving/kitti_object/calib/000001.txt", 3, ""),
        ("multiview/realestate10k/0bf152ef84195293.txt --size 1280x720", 16, ""),
    ] {
        let (folder, line) = (Folder::new(), format!("cameras {}", data.join(rig).display()));
        let report = folder.report(&line);
        assert_eq!(
            (report["missing_images"].as_array().unwrap().len(), warnings(&report)),
            (missing, String::new()),
            "{rig}"
        );
        assert!(
            flip.is_empty() || warnings(&folder.report(&format!("{line} {flip}"))).contains("looks flipped"),
            "{rig}"
        );
    }
}
