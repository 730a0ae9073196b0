//! `train` and `eval`, on small models.

use std::fs;
use std::process::Stdio;

use crate::*;

pub const SMALL: &str = "widths = [16, 32]\nblocks = [1, 1]\nlearning_rate = 0.01\n";

/// Flat ground (2), a roof (6) and a tree (5), in a place that `seed` picks, with a pond (9) if it `has_water`.
pub fn village(seed: usize, shift: [f64; 3], unit: f64, has_water: bool) -> String {
    let line = |at: usize| {
        let noise = |step: f64| (at as f64 * step + seed as f64 * 0.3).fract();
        let [x, y] = [noise(0.754_877_666), noise(0.569_840_291)].map(|share| (share * 3000.0).round() / 100.0);
        let (class, z) = match (x - 8.0 - 3.0 * seed as f64, y) {
            (-4.0..4.0, 4.0..12.0) => (6, 4.0),
            (east, north) if east.hypot(north - 21.0) < 5.0 => {
                (5, 2.0 + (600.0 * noise(0.414_213_562)).round() / 100.0)
            }
            _ => (if has_water && x > 27.0 { 9 } else { 2 }, 0.0),
        };
        format!("{},{},{},{},7,{class}\n", x / unit + shift[0], y / unit + shift[1], z / unit + shift[2], 100 + at % 50)
    };
    "x,y,z,intensity,nir,class\n".to_owned() + &(0..2500).map(line).collect::<String>()
}

pub fn with_villages() -> Folder {
    let folder = Folder::with("small.toml", &format!("{SMALL}batch = 2\n"));
    fs::create_dir(folder.path("tiles")).unwrap();
    (0..3).for_each(|seed| {
        fs::write(folder.path(&format!("tiles/{seed}.csv")), village(seed, [0.0; 3], 1.0, false)).unwrap()
    });
    folder
}

pub const TRAIN: &str = "train segment tiles --config small.toml --steps 60";

#[test]
fn each_task_learns_procedural_rooms() {
    // Guessing the commonest class gives an mIoU under 6 in each.
    for (task, settings, steps, least) in [
        ("segment", "batch = 1\ncrop = 3.0", 100, 20.0),
        ("classify", "points = 128", 80, 60.0),
        ("rgbd", "image_width = 64\nbatch = 4", 100, 15.0),
    ] {
        let folder = Folder::with("small.toml", &format!("{SMALL}{settings}"));
        let trained = folder.report(&format!("train {task} --config small.toml --steps {steps}"));
        let scored = folder.report("eval run");
        assert!(
            [&trained, &scored].iter().all(|report| report["metrics"]["miou"].as_f64().unwrap() > least),
            "{task}: {scored}"
        );
        assert_eq!(folder.names("run"), ["config.toml", "loss.png", "metrics.csv", "weights.safetensors"]);
        assert_eq!(fs::read_to_string(folder.path("run/metrics.csv")).unwrap().lines().count(), steps + 1);
        assert_drawn(&folder.path("run/loss.png"));
    }
}

#[test]
fn a_killed_run_resumes_to_the_same_weights_on_any_threads() {
    let folder = with_villages();
    folder.text(&format!("{TRAIN} --out whole --threads 2"));
    let mut child = folder.command(TRAIN).stderr(Stdio::null()).spawn().unwrap();
    while !folder.path("run/checkpoint.safetensors").exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before a checkpoint was seen");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();

    folder.refuses(TRAIN, "unfinished run");
    folder.refuses("eval run", "has not finished");
    folder.refuses("train segment --resume --steps 61", "its `steps` is 60");
    folder.refuses("train segment tiles/0.csv --resume", "not what the run was started on");
    folder.text("train segment --resume --threads 1");
    for name in ["weights.safetensors", "metrics.csv", "config.toml"] {
        assert!(
            fs::read(folder.path("run").join(name)).unwrap() == fs::read(folder.path("whole").join(name)).unwrap(),
            "{name}"
        );
    }
    folder.refuses(TRAIN, "finished run");
    folder.refuses(&format!("{TRAIN} --resume"), "finished run");
    folder.refuses("train segment absent --overwrite", "absent");
    assert!(folder.report("eval run")["warnings"][0].as_str().unwrap().contains("validation data"));
    assert!(folder.report("eval run tiles/1.csv")["warnings"][0].as_str().unwrap().contains("was trained on"));
    folder.text(
        "train segment tiles --config whole/config.toml --steps 1 --overwrite --attention softmax --rotary string",
    );
    assert!(fs::read_to_string(folder.path("run/config.toml")).unwrap().contains("rotary = \"string\""));
}

#[test]
fn bad_settings_and_data_are_refused() {
    let folder = with_villages();
    for (settings, message) in [
        ("widths = [20]", "`widths` is [20]"),
        ("points = 100", "not a setting of segment"),
        ("classes = [2, 4]", "`classes` has 4"),
        ("attributes = [\"color\"]", "no `color`"),
        ("attributes = [\"classification\"]", "holds the labels"),
        ("labels = \"kind\"", "no `kind`"),
        ("meanings.a.ground = [2]", "as in 1 = [1, 3, 4, 5]"),
        ("from = 'airborne'", "which fine-tuning cannot change"),
        ("from = 'tiles'", "not a run"),
        ("voxel = 50", "`crop` is"),
    ] {
        fs::write(folder.path("bad.toml"), format!("{settings}\ncrop = 20")).unwrap();
        folder.refuses("train segment tiles --config bad.toml", message);
    }
    folder.refuses("train classify tiles", "1 classes");
    folder.refuses("train rgbd tiles", "no frames");
    folder.refuses("eval tiles", "not a run");
    fs::write(folder.path("tiles/config.toml"), "format = 4").unwrap();
    folder.refuses("eval tiles", "`format` is 4");
}

#[test]
fn what_training_would_pass_over_is_said() {
    let folder = with_villages();
    fs::write(folder.path("tiles/feet.csv"), village(3, [0.0; 3], 0.3048, false)).unwrap();
    fs::write(folder.path("tiles/0.csv"), village(0, [0.0; 3], 1.0, true) + "31,0,0,100,7,9\n").unwrap();
    fs::write(folder.path("own.toml"), format!("{SMALL}attributes = [\"intensity\", \"nir\"]")).unwrap();
    let train = "train segment tiles --config own.toml --steps 1";
    let report = folder.report(train);
    let warnings = report["warnings"].to_string();
    assert!(warnings.contains("feet.csv: its points are") && warnings.contains("{9} are not learned"), "{warnings}");
    assert!(report["metrics"]["left_out"].as_u64().unwrap() > 200);

    fs::remove_file(folder.path("run/weights.safetensors")).unwrap();
    folder.text(&format!("{train} --resume"));
    let config = fs::read_to_string(folder.path("run/config.toml")).unwrap();
    fs::write(folder.path("run/config.toml"), config.replace("classes = [2, 5, 6]", "classes = [2, 5]")).unwrap();
    folder.refuses("eval run", "was it edited?");
    fs::write(folder.path("metrics.csv"), "mine").unwrap();
    folder.refuses(&format!("{train} --out . --overwrite"), "is not a run");
}

#[test]
fn the_built_in_run_is_fine_tuned_to_other_classes() {
    let folder = with_villages();
    folder.refuses("eval airborne", "name labelled files");
    let recoded = |seed| village(seed, [0.0; 3], 1.0, false).replace(",2\n", ",40\n").replace(",6\n", ",41\n");
    [("patch.csv", 0), ("other.csv", 3)]
        .into_iter()
        .for_each(|(name, seed)| fs::write(folder.path(name), recoded(seed)).unwrap());
    fs::write(folder.path("quick.toml"), "batch = 1\nvalidation = 0\nlearning_rate = 0.01").unwrap();
    folder.text("train segment patch.csv --from airborne --config quick.toml --steps 25");
    let config = fs::read_to_string(folder.path("run/config.toml")).unwrap();
    assert!(
        ["classes = [5, 40, 41]", "ground = 40", "from = \"airborne\""].iter().all(|line| config.contains(line)),
        "{config}"
    );
    let scores = folder.report("eval run other.csv");
    assert!(scores["metrics"]["miou"].as_f64().unwrap() > 90.0, "{scores}");

    // A child of that run starts from its weights, whatever the order of the classes.
    folder.text("train segment patch.csv --from run --classes 41,5,40 --steps 1 --out child");
    assert!(folder.report("eval child other.csv")["metrics"]["miou"].as_f64().unwrap() > 90.0);
    folder.refuses("train classify --from run --out shapes", "not a setting of classify");
}
