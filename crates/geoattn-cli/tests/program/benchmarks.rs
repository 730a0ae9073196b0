//! A benchmark from training to its score, on rooms that are written here. `geoattn-tasks` tests each one's rules.

use std::fs;

use crate::*;

const POINTS: usize = 300;

/// A folder with a labelled room in each of the files with these `names`, and the settings of a small model.
fn with_rooms(names: &[&str]) -> Folder {
    let folder = Folder::with("small.toml", "widths = [16]\nblocks = [1]\nbatch = 1\nsteps = 2");
    let row = |[x, y, z]: [f64; 3]| format!("{x},{y},{z},{}\n", u8::from(z > 0.5));
    for path in names.iter().map(|name| folder.path(name)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "x,y,z,class\n".to_owned() + &String::from_iter(room(POINTS).into_iter().map(row))).unwrap();
    }
    folder
}

/// Writes SemanticKITTI's `sequences` into `root`, with one sweep in each. Those before 11 have labels.
pub fn add_semantickitti(root: &Path, sequences: &[&str]) {
    let floats = room(POINTS).into_iter().flat_map(|[x, y, z]| [x, y, z, 0.5]);
    let sweep = Vec::from_iter(floats.flat_map(|x| (x as f32).to_le_bytes()));
    for &sequence in sequences {
        let folder = root.join(sequence).join("velodyne");
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("0.bin"), &sweep)).unwrap();
        if sequence < "11" {
            fs::write(folder.join("0.label"), [[10, 0, 0, 0, 40, 0, 0, 0]; POINTS / 2].concat()).unwrap();
        }
    }
}

#[test]
fn a_training_ends_with_its_folds_scores_and_the_folds_pool() {
    let folder = with_rooms(&["s3dis/Area_1_office.csv", "s3dis/Area_2_office.csv"]);
    let train =
        |fold| format!("train segment s3dis --benchmark s3dis --fold {fold} --config small.toml --out area{fold}");
    let first = folder.report(&train(1));
    assert_eq!(first["metrics"], folder.report("eval area1")["metrics"]);
    assert!(first["metrics"]["fold"] == 1 && first["metrics"]["scored"] == POINTS);
    assert!(folder.text(&train(2)).contains("On s3dis:"));
    fs::write(folder.path("1.json"), first.to_string()).unwrap();
    fs::write(folder.path("2.json"), folder.text("eval area2 --json")).unwrap();
    assert_eq!(folder.report("pool 1.json 2.json")["metrics"]["scored"], 2 * POINTS);
    assert_eq!(folder.report("pool 1.json")["mean_of_folds"]["accuracy"], first["metrics"]["accuracy"]);
    folder.refuses("pool small.toml", "expected what `train --json`");
    folder.refuses("submit area1 s3dis --out submission", "the run has no submission");

    // Without the area to score, the run is still saved.
    let unscored = folder.report(&train(3));
    assert!(unscored["metrics"].is_null() && unscored["warnings"].to_string().contains("no scans in Area_3"));
    folder.text("predict area3 s3dis/Area_1_office.csv --out labelled.ply");
}

#[test]
fn submit_writes_a_file_for_each_sweep() {
    let folder = with_rooms(&[]);
    add_semantickitti(&folder.path("kitti"), &["00", "11", "21"]);
    folder.text("train segment kitti --benchmark semantickitti --config small.toml");
    assert_eq!(folder.report("submit run kitti --out submission")["predicted"], 2 * POINTS);
    assert_eq!(folder.names("submission/sequences"), ["11", "21"]);
    assert_eq!(fs::read(folder.path("submission/sequences/21/predictions/0.label")).unwrap().len(), 4 * POINTS);
    folder.refuses("submit run kitti --out kitti", "a new or an empty folder");
    folder.refuses("submit run kitti --split val --out other", "no scans of the split val");
}

#[test]
fn the_papers_renderer_trains_without_its_perceptual_loss_and_eval_saves_its_images() {
    let small =
        "width = 16\nheads = 1\nanchors = 1\nlayers = 1\nimage_width = 16\nbatch = 1\nsteps = 1\nvalidation = 0";
    let folder = Folder::with("small.toml", small);
    assert!(
        folder.report("train views --preset paper --config small.toml")["warnings"].to_string().contains("perceptual")
    );
    folder.text("generate views --out rigs --train 0 --val 1");
    let scored = &folder.report("eval run rigs --save images")["metrics"]["scored"];
    assert!(
        *scored == folder.names("images/true").len() && folder.names("images/true") == folder.names("images/rendered")
    );
}
