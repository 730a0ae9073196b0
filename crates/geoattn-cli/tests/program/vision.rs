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
    assert!(report["predicted"] == 1 && pixels(&folder.path("new/0000_4.png")).dim() == (16, 16, 3));
    assert_drawn(&folder.path("new.png"));
    fs::remove_file(folder.path("rigs/val/0000/images/4.png")).unwrap();
    folder.text("predict run rigs/val/0000 --out unseen");
    let [seen, unseen] = ["new", "unseen"].map(|own| pixels(&folder.path(&format!("{own}/0000_4.png"))));
    assert!(geoattn_models::psnr(seen.view(), unseen.view()) > 40.0);

    let train = "train views rigs --config small.toml";
    let encodings = ["urope", "plucker", "rope6d", "prope", "gta"].map(|own| format!("--encoding {own}"));
    assert_variants_differ(&folder, train, &encodings.each_ref().map(String::as_str));
    folder.refuses(&format!("{train} --out no --encoding petr"), "views has urope, plucker");
    folder.refuses(&format!("{train} --out no --memory"), "not a setting of views");
    folder.refuses("eval run rigs --zoom 2", "procedural scenes");
    folder.refuses("predict run rigs/val/0000 --out one.png", "expected a folder");
    folder.refuses("generate views --out rigs", "it exists");
}

#[test]
fn stereo_learns_and_writes_depths_and_disparities() {
    let folder = small("layers = 1\nbatch = 2\nvalidation = 0");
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
    let own = folder.report("eval run pairs/val/0000");
    assert!(score(&own, "epe") < 1e-3 && score(&own, "abs_rel") < 1e-3, "{own}");

    let encodings = ["--encoding urope", "--encoding prope", "--encoding none"];
    assert_variants_differ(&folder, "train stereo pairs --config small.toml", &encodings);
    folder.refuses("predict run pairs/val --out one.pfm", "there are 3 pairs");
    folder.refuses("predict run pairs/val --out new --depth-range 5,2", "0 < near < far");
    folder.refuses("eval run --context 3", "expected views");
}

#[test]
fn detect_learns_and_writes_submissions() {
    let folder = small("layers = 2\nimage_width = 64\nqueries = 48\nbatch = 4\nvalidation = 0");
    folder.text("generate detect --out drives --train 1 --val 2");
    let held = folder.report("info drives");
    assert!(held["drives"] == 3 && held["keyframes"] == 36 && held["boxes"]["car"].is_u64(), "{held}");
    folder.text("train detect --config small.toml --steps 300 --memory");
    let scored = folder.report("eval run drives");
    assert!(score(&scored, "map") > 2.0 && scored["metrics"]["scored"] == 24, "{scored}");

    assert_eq!(folder.report("predict run drives --out found --draw found.png")["predicted"], 24);
    assert_drawn(&folder.path("found.png"));
    for (name, key) in [("detections", "detection_score"), ("tracks", "tracking_id")] {
        let all: Value =
            serde_json::from_slice(&fs::read(folder.path(&format!("found/{name}.json"))).unwrap()).unwrap();
        let results = all["results"].as_object().unwrap();
        assert_eq!(results.len(), 24);
        assert!(results.iter().all(|(token, own)| own[0]["sample_token"] == *token && !own[0][key].is_null()));
    }
    let encodings = ["--encoding urope", "--encoding petr", "--encoding relflex"];
    assert_variants_differ(&folder, "train detect drives --config small.toml", &encodings);
    folder.refuses("predict run found --out new", "no nuScenes tables");
}
