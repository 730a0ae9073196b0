//! `generate`, `train`, `eval` and `predict` on posed images, with small models.

use std::fs;

use crate::*;

fn small(settings: &str) -> Folder {
    Folder::with("small.toml", &format!("width = 32\nheads = 2\nanchors = 2\nlearning_rate = 0.015\n{settings}"))
}

fn score(report: &Value, name: &str) -> f64 {
    report["metrics"][name].as_f64().unwrap_or_else(|| panic!("{report}"))
}

/// Each takes a step with its own gradients, and gives other scores than the rest.
fn assert_variants_differ(folder: &Folder, train: &str, variants: &[&str]) {
    let loss =
        |flags: &&str| folder.report(&format!("{train} --steps 2 --out other --overwrite {flags}"))["loss"].to_string();
    let losses: std::collections::BTreeSet<_> = variants.iter().map(loss).collect();
    assert_eq!(losses.len(), variants.len(), "{losses:?}");
}

#[test]
fn views_learns_and_renders_frames_that_have_no_image() {
    let folder = small("layers = 2\nimage_width = 16\nbatch = 8");
    let trained = folder.report("train views --config small.toml --steps 150");
    assert!(score(&trained, "psnr") > score(&trained, "mean_psnr") + 0.5, "{trained}");
    assert_drawn(&folder.path("run/loss.png"));

    folder.text("generate views --out rigs --train 1 --val 1");
    let psnr = |flags: &str| score(&folder.report(&format!("eval run rigs{flags}")), "psnr");
    assert!((psnr(" --move-world") - psnr("")).abs() < 0.02 && psnr(" --context 1") != psnr(""));
    let report = folder.report("predict run rigs/val/0000 --out new --draw new.png");
    assert!(report["predicted"] == 1 && pixels(&folder.path("new/0000_0.png")).dim() == (16, 16, 3));
    assert_drawn(&folder.path("new.png"));
    fs::remove_file(folder.path("rigs/val/0000/images/0.png")).unwrap();
    folder.text("predict run rigs/val/0000 --out unseen");
    let [seen, unseen] = ["new", "unseen"].map(|out| pixels(&folder.path(&format!("{out}/0000_0.png"))));
    assert!(geoattn_models::psnr(seen.view(), unseen.view()) > 40.0);

    let train = "train views rigs --config small.toml";
    let encodings = ["urope", "plucker", "rope6d", "prope", "gta", "rayrope", "urope-learned"]
        .map(|name| format!("--encoding {name}"));
    assert_variants_differ(&folder, train, &encodings.each_ref().map(String::as_str));
    folder.refuses(&format!("{train} --out no --encoding petr"), "views has urope, plucker");
    folder.refuses(&format!("{train} --out no --memory"), "not a setting of views");
    folder.refuses("eval run rigs --zoom 2", "procedural scenes");
    folder.refuses("predict run rigs/val/0000 --out one.png", "expected a folder");
    folder.refuses("generate views --out rigs", "it exists");
}

/// A rectified pair as RGB-D frames, through a lens with this `k1`. Their calibration has the `stated` one, and no unit.
fn write_depth_frames(folder: &Path, k1: f64, stated: f64, units_per_metre: f32) {
    let mut pair = geoattn_data::random_pair((1 << 32) + 2);
    let (size @ [width, height], mut poses) = (pair.frames[0].size.unwrap(), String::new());
    for name in ["0", "1"] {
        let (depth, mut frame) = (pair.depth().unwrap().unwrap(), pair.frames[0].clone());
        let (pinhole, image) = (frame.camera(size).unwrap(), frame.image(size.map(|side| 3 * side)).unwrap().unwrap());
        frame.distortion[0] = k1;
        let lens = frame.camera(size).unwrap();
        let source = |row: usize, column: usize| {
            let point = lens.lift([column as f64 + 0.5, row as f64 + 0.5], 1.0).ok()?;
            pinhole.project(point).filter(|_| pinhole.sees(point))
        };
        let sources = ndarray::Array2::from_shape_fn((height, width), |(row, column)| source(row, column));
        let color = ndarray::Array3::from_shape_fn((height, width, 3), |(row, column, channel)| {
            sources[(row, column)].map_or(0, |[x, y]| image[((3.0 * y) as usize, (3.0 * x) as usize, channel)])
        });
        let depth =
            sources.mapv(|at| at.map_or(0.0, |[x, y]| depth[(y as usize, x as usize)] * units_per_metre / 1000.0));
        for (role, bytes) in
            [("color", geoattn_data::color_image(color.view())), ("depth", geoattn_data::depth_image(depth.view()))]
        {
            fs::create_dir_all(folder.join(role)).unwrap();
            fs::write(folder.join(format!("{role}/{name}.png")), bytes).unwrap();
        }
        poses.extend(frame.camera_to_world().unwrap().iter().map(|entry| format!("{entry} ")).chain(["\n".into()]));
        pair.frames.swap(0, 1);
    }
    let k = pair.frames[0].intrinsics(size);
    let calibration = serde_json::json!({"fx": k[(0, 0)], "fy": k[(1, 1)], "cx": k[(0, 2)] - 0.5, "cy": k[(1, 2)] - 0.5, "k1": stated});
    fs::write(folder.join("intrinsics.json"), calibration.to_string()).unwrap();
    fs::write(folder.join("pose.txt"), poses).unwrap();
}

#[test]
fn stereo_learns_and_writes_depths_and_disparities() {
    let folder = small("layers = 1\nbatch = 2\nvalidation = 0\nrefine = false");
    folder.text("generate stereo --out pairs --train 1 --val 3");
    let error = |steps: usize| {
        folder.text(&format!("train stereo --config small.toml --steps {steps} --overwrite"));
        score(&folder.report("eval run pairs"), "epe")
    };
    let [before, after] = [1, 150].map(error);
    assert!(after < 0.6 * before, "{before} to {after}");

    assert_eq!(folder.report("predict run pairs/val --out found --draw found.png")["predicted"], 3);
    assert_eq!(folder.names("found").len(), 6);
    assert_drawn(&folder.path("found.png"));
    // With its own disparities for the truth, it has no error.
    folder.refuses("predict run pairs/val/0000 --out pairs/val/0000/disp0GT.pfm", "is an input");
    fs::copy(folder.path("found/0000.pfm"), folder.path("pairs/val/0000/disp0GT.pfm")).unwrap();
    let exact = folder.report("eval run pairs/val/0000");
    assert!(score(&exact, "epe") < 1e-3 && score(&exact, "abs_rel") < 1e-3, "{exact}");

    let error = |line: &str| score(&folder.report(&format!("eval run {line}")), "epe");
    let (whole, narrow) = (error("pairs/val/0002"), folder.report("eval run pairs/val/0002 --depth-range 2.9,3.1"));
    assert!(score(&narrow, "epe") > whole && narrow["warnings"].to_string().contains("outside the range"), "{narrow}");

    let lenses = [("pinhole", 0.0, 0.0), ("stated", 1.0, 1.0), ("unstated", 1.0, 0.0)];
    let [pinhole, stated, unstated] = lenses.map(|(name, k1, stated)| {
        write_depth_frames(&folder.path(name), k1, stated, 1000.0);
        score(&folder.report(&format!("eval run {name} --depth-range 1.2,10 --depth-units-per-metre 1000")), "abs_rel")
    });
    assert!(stated < 1.2 * pinhole && stated < 0.8 * unstated, "{pinhole}, {stated}, {unstated}");
    let config = fs::read_to_string(folder.path("run/config.toml")).unwrap();
    fs::write(folder.path("run/config.toml"), config.replace("refine = false", "refine = true")).unwrap();
    let refined = score(&folder.report("eval run stated --depth-range 1.2,10 --depth-units-per-metre 1000"), "abs_rel");
    assert!(refined < 0.7 * stated && error("pairs/val/0002") < 0.6 * whole, "{stated} to {refined}");
    write_depth_frames(&folder.path("fifths"), 0.0, 0.0, 5000.0);
    folder.refuses("eval run fifths", "--depth-units-per-metre");

    let encodings = ["--encoding urope", "--encoding prope", "--encoding none"];
    assert_variants_differ(&folder, "train stereo pairs --config small.toml", &encodings);
    folder.refuses("predict run pairs/val --out one.pfm", "there are 3 pairs");
    folder.refuses("predict run pairs/val --out new --depth-range 5,2", "0 < near < far");
    folder.refuses("eval run --context 3", "expected views");
}

#[test]
fn every_command_refuses_flipped_poses_until_a_flag_reads_them() {
    let folder = small("layers = 1\nimage_width = 16\nbatch = 2\nsteps = 2");
    folder.text("generate views --out rigs --train 1 --val 1");
    let mut rig: Value =
        serde_json::from_slice(&fs::read(folder.path("rigs/train/0000/transforms.json")).unwrap()).unwrap();
    for row in rig["frames"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .flat_map(|frame| frame["transform_matrix"].as_array_mut().unwrap())
    {
        (1..3).for_each(|axis| row[axis] = (-row[axis].as_f64().unwrap()).into());
    }
    let (right, flipped) = ("rigs/train/0000", "rigs/train/0000/flipped.json");
    fs::write(folder.path(flipped), rig.to_string()).unwrap();
    let train = |data: &str| folder.report(&format!("train views {data} --config small.toml --overwrite"));
    let trained = train(right);
    assert_eq!(train(&format!("{flipped} --axes opencv"))["metrics"], trained["metrics"]);
    assert_eq!(folder.report("eval run")["metrics"], trained["metrics"]);
    let tested = folder.report(&format!("eval run {right}"));
    assert_eq!(folder.report(&format!("eval run {flipped} --axes opencv --context 2"))["metrics"], tested["metrics"]);
    for line in ["train views --out new", "eval run", "predict run --out new"] {
        folder.refuses(&format!("{line} {flipped}"), "try --pose camera_to_world --axes opencv");
    }
    assert!(folder.text(&format!("info {flipped}")).contains("the rig looks flipped"));
    folder.refuses("eval run --axes opengl", "none is named");
    folder.refuses("train views --axes opencv --out new", "none is named");
}

#[test]
fn a_run_of_format_1_keeps_the_frames_that_it_held_out() {
    let (folder, stored) =
        (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../geoattn-models/tests/models/runs/views"));
    folder.text("generate views --out rigs --train 1 --val 1");
    let predict = folder.command("predict --out new --json").args([stored, "rigs/val/0000"]).output().unwrap();
    assert!(predict.status.success() && folder.names("new") == ["0000_4.png"], "{predict:?}");
}

#[test]
fn detect_finds_and_tracks_the_boxes_of_a_drive_that_it_has_learned() {
    let folder = small("layers = 2\nimage_width = 64\nqueries = 48\nbatch = 4\nvalidation = 0\naugment = false");
    folder.text("generate detect --out drive --train 0 --val 1");
    fs::remove_file(folder.path("drive/v1.0-synthetic/splits.json")).unwrap();
    folder.text("train detect drive --config small.toml --steps 300 --memory");
    // Over six seeds the mAP is 43 to 48, of the 70 that the drive's seven classes allow, and the AMOTA 45 to 67.
    let scored = folder.report("eval run drive");
    assert!(score(&scored, "map") > 40.0 && score(&scored, "amota") > 38.0, "{scored}");
}

#[test]
fn detect_learns_and_writes_submissions() {
    let folder = small("layers = 2\nimage_width = 64\nqueries = 48\nbatch = 4\nvalidation = 0");
    folder.text("generate detect --out drives --train 1 --val 2");
    let held = folder.report("info drives");
    assert!(held["drives"] == 3 && held["keyframes"] == 36 && held["boxes"]["car"].is_u64(), "{held}");
    // Over five seeds the loss is 4.8 to 5.2, and the mAP on these new drives 4.3 to 8.4.
    let trained = folder.report("train detect --config small.toml --steps 300 --memory");
    assert!(trained["loss"].as_f64().unwrap() < 5.5, "{trained}");
    let scored = folder.report("eval run drives");
    assert!(score(&scored, "map") > 3.5 && scored["metrics"]["scored"] == 24, "{scored}");

    assert_eq!(folder.report("predict run drives --out found --draw found.png")["predicted"], 24);
    assert_drawn(&folder.path("found.png"));
    for (name, key) in [("detections", "detection_score"), ("tracks", "tracking_id")] {
        let all: Value =
            serde_json::from_slice(&fs::read(folder.path(&format!("found/{name}.json"))).unwrap()).unwrap();
        let results = all["results"].as_object().unwrap();
        assert_eq!(results.len(), 24);
        assert!(results.iter().all(|(token, boxes)| boxes[0]["sample_token"] == *token && !boxes[0][key].is_null()));
    }
    let encodings = ["--encoding urope", "--encoding petr", "--encoding petr --memory", "--encoding relflex"];
    assert_variants_differ(&folder, "train detect drives --config small.toml", &encodings);
    folder.refuses("predict run found --out new", "no nuScenes tables");
}
