//! Run folders that every release must open, apply and resume. Never train them again.
//!
//! There is one of format 1 for each task, and one of each later format for each task that it treats differently. Some also
//! have a checkpoint from the middle of their training. The paths in their configs were made relative.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use geoattn_burn::Weights;
use geoattn_data::{random_drive, random_frame, random_pair, random_rig, random_shape, read_cloud, write_rig};
use geoattn_models::{Metrics, Reading, Run, Start, Task, Training, psnr};
use ndarray::ArrayD;
use tempfile::TempDir;

const UNSEEN: u64 = 1 << 32;
const CHECKPOINT: &str = "checkpoint.safetensors";
const WEIGHTS: &str = "weights.safetensors";
const HEADER: &str = "x,y,z,nx,ny,nz,intensity,class\n";
const SEGMENT_2: &str = "format-2/segment";
const VIEWS_2: &str = "format-2/views";

/// The folder of a stored run. Those of format 1 go by their task.
fn saved(run: impl Display) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/runs").join(run.to_string())
}

/// A copy of the config, and of one more file.
fn copy(run: impl Display, name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.toml", name] {
        fs::copy(saved(&run).join(name), folder.path().join(name)).unwrap();
    }
    folder
}

fn weights(path: PathBuf) -> Weights {
    Weights::from_safetensors(&fs::read(path).unwrap()).unwrap()
}

/// Ground, a roof and a tree, in whole numbers so that its digest is the same everywhere. Training had tile 0.
fn tile(folder: &TempDir, seed: usize) -> PathBuf {
    let line = |at: usize| {
        let (x, y) = (at * 37 % 101, at * 53 % 89);
        let (class, z, normal) = match ((x + 30 * seed) % 101, y) {
            (10..50, 10..40) => (6, 12, "0,0,1"),
            (40..80, 50..85) => (5, 3 + at % 17, "1,0,0"),
            _ => (2, 0, "0,0,1"),
        };
        format!("{x},{y},{z},{normal},{},{class}\n", at % 50 + 3 * class)
    };
    let path = folder.path().join("tile.csv");
    fs::write(&path, HEADER.to_owned() + &String::from_iter((0..1500).map(line))).unwrap();
    path
}

#[track_caller]
fn assert_close(found: &[f64], pinned: &[f64]) {
    let is_close = |(found, pinned): (&f64, &f64)| (found - pinned).abs() <= 3e-3 * pinned.abs();
    assert!(found.len() == pinned.len() && found.iter().zip(pinned).all(is_close), "{found:.4?}; expected {pinned:?}");
}

/// Some numbers that every weight and every input has a part in.
fn results(run: &Run) -> Vec<f64> {
    let reading = &Reading::default();
    match run.task() {
        Task::Segment => {
            let folder = tempfile::tempdir().unwrap();
            run.evaluate(&[tile(&folder, 1)], reading).unwrap().metrics.main()
        }
        Task::Classify => {
            let guesses = run.classify(&[0, 1, 2].map(|at| random_shape(32, UNSEEN + at))).unwrap();
            guesses.iter().flat_map(|guess| [guess.class.code as f64, guess.probability.into()]).collect()
        }
        Task::Rgbd => {
            let mean = |at| run.label_frame(&random_frame(UNSEEN + at)).unwrap().codes.mapv(f64::from).mean().unwrap();
            (0..3).map(mean).collect()
        }
        Task::Views => {
            let view = &run.render(random_rig(UNSEEN, 1.0), "rig", None).unwrap()[0];
            let against = [view.truth.as_ref().unwrap(), &view.context[0], &view.context[1]];
            against.map(|other| psnr(view.image.view(), other.view())).into()
        }
        Task::Stereo => {
            let found = run.depth(&random_pair(UNSEEN + 1), reading).unwrap();
            [found.depth[(20, 30)], found.disparity[(40, 10)], found.disparity.std(0.0)].map(f64::from).into()
        }
        Task::Detect => {
            let mut drive = random_drive(UNSEEN);
            drive.keyframes.truncate(2);
            let best = Vec::from_iter(run.detect(&[drive]).unwrap()[0].iter().map(|boxes| boxes[0]));
            vec![best[0].score, best[1].score, best[1].size[0], best[1].centre[0] - best[0].centre[0]]
        }
    }
}

#[test]
fn each_task_gives_what_it_gave() {
    let all: [(Task, &[f64]); 6] = [
        (Task::Segment, &[50.2361, 67.7918, 84.7333]),
        (Task::Classify, &[1.0, 0.9292, 3.0, 0.9257, 1.0, 0.5031]),
        (Task::Rgbd, &[1.9469, 2.0399, 1.9283]),
        (Task::Views, &[17.8644, 18.052, 13.2112]),
        (Task::Stereo, &[2.1229, -18.8241, 3.3938]),
        (Task::Detect, &[0.2612, 0.2607, 1.6057, 0.6264]),
    ];
    all.into_iter().for_each(|(task, pinned)| assert_close(&results(&Run::open(saved(task)).unwrap()), pinned));
}

/// The run was trained on tile 0 as a LAS file in feet, with 256 times the intensity.
#[test]
fn segment_of_format_2_takes_the_best_named_fields_and_knows_the_unit_of_its_scans() {
    let (run, folder) = (Run::open(saved(SEGMENT_2)).unwrap(), tempfile::tempdir().unwrap());
    let path = tile(&folder, 1);
    let mut in_feet = read_cloud(&path).unwrap();
    in_feet.positions /= 0.3048;
    assert_refused(run.segment(in_feet, "feet", &Reading::default()), "whose scans had a unit of 0.3048 m");

    // Format 1 would take these first fields for the intensity and the classes.
    let text = fs::read_to_string(&path).unwrap();
    let rivals = std::iter::once("i,label".to_owned()).chain((0..).map(|at| format!("{},{}", at % 7, at % 3)));
    fs::write(&path, String::from_iter(rivals.zip(text.lines()).map(|(first, rest)| format!("{first},{rest}\n"))))
        .unwrap();
    assert_close(&run.evaluate(&[path], &Reading::default()).unwrap().metrics.main(), &[96.9811, 98.3787, 99.3333]);
}

#[test]
fn an_airborne_run_of_format_3_gives_what_it_gave() {
    let (run, folder) = (Run::open(saved("format-3/segment")).unwrap(), tempfile::tempdir().unwrap());
    assert_close(&results(&run), &[100.0; 3]);
    let found = run.segment(read_cloud(tile(&folder, 1)).unwrap(), "tile", &Reading::default()).unwrap();
    let doubt = |code| {
        let of_class = found.codes.iter().zip(&found.confidence).filter(|(given, _)| **given == code);
        of_class.clone().map(|(_, confidence)| f64::from(1.0 - confidence)).sum::<f64>() / of_class.count() as f64
    };
    assert_close(&[2, 5, 6].map(doubt), &[0.01736, 0.05491, 0.05893]);
}

#[test]
fn views_of_format_2_scores_the_first_frame() {
    let folder = tempfile::tempdir().unwrap();
    write_rig(folder.path(), &random_rig(UNSEEN, 1.0)).unwrap();
    let found = Run::open(saved(VIEWS_2)).unwrap().evaluate(&[folder.path().into()], &Reading::default()).unwrap();
    let Metrics::Views(scores) = found.metrics else { panic!("{found:?}") };
    assert_close(&[scores.psnr, scores.ssim, scores.nearest_psnr], &[16.1265, 0.3847, 19.13]);
}

#[test]
fn weights_of_format_2_need_their_checksum() {
    let (folder, mut bytes) = (copy(VIEWS_2, WEIGHTS), fs::read(saved(VIEWS_2).join(WEIGHTS)).unwrap());
    let last_value = bytes.len() - 4;
    bytes[last_value] ^= 1;
    let rewritten = weights(saved(VIEWS_2).join(WEIGHTS)).to_safetensors();
    for (bytes, message) in [(bytes, "do not match its checksum"), (rewritten, "it has no checksum")] {
        fs::write(folder.path().join(WEIGHTS), bytes).unwrap();
        assert_refused(Run::open(folder.path()), message);
    }
}

#[test]
fn a_much_denser_scan_is_labelled_as_well_as_a_usual_one() {
    let (run, folder) = (Run::open(saved(Task::Segment)).unwrap(), tempfile::tempdir().unwrap());
    let mut in_metres = Reading::default();
    in_metres.unit = Some(1.0);
    let line = |at: u32| {
        let [x, y, z] = [0.754_877_666, 0.569_840_291, 0.414_213_562].map(|step| (f64::from(at) * step).fract());
        let (class, z) = match (x, y) {
            (0.1..0.5, 0.1..0.4) => (6, 12.0),
            (0.4..0.8, 0.5..0.85) if at.is_multiple_of(2) => (5, 3.0 + 9.0 * z),
            _ => (2, 0.0),
        };
        format!("{:.2},{:.2},{z:.2},0,0,1,{},{class}\n", 100.0 * x, 100.0 * y, at % 50 + 3 * class)
    };
    let [usual, dense] = [3000, 40_000].map(|count| {
        let path = folder.path().join("scan.csv");
        fs::write(&path, HEADER.to_owned() + &String::from_iter((0..count).map(line))).unwrap();
        let found = run.evaluate(&[path], &in_metres).unwrap();
        assert_eq!(found.warnings, [""; 0]);
        found.metrics.main()[2]
    });
    assert!(dense > usual - 3.0, "{dense}% against {usual}%");
}

#[test]
fn checkpoints_of_both_optimisers_lead_to_the_weights_that_they_led_to() {
    for (task, run) in [(Task::Segment, "segment"), (Task::Views, "views"), (Task::Views, VIEWS_2)] {
        let folder = copy(run, CHECKPOINT);
        let data = (task == Task::Segment).then(|| tile(&folder, 0));
        let trained = Training::new(task, folder.path()).data(data).start(Start::Resume).run(|_| ()).unwrap();
        let (checkpoint, exact) = (weights(saved(run).join(CHECKPOINT)), weights(saved(run).join(WEIGHTS)));
        assert!(trained.history.losses.starts_with(checkpoint.0["losses"].as_slice().unwrap()));
        assert_eq!(matches!(trained.metrics, Some(Metrics::Classes(_))), task == Task::Segment);
        let distance =
            |found: Weights| exact.0.iter().map(|(name, x)| (x - &found.0[name]).pow2().sum()).sum::<f32>().sqrt();
        let [before, after] = [checkpoint.under("weights"), weights(folder.path().join(WEIGHTS))].map(distance);
        assert!(after < 0.05 * before, "{run}: {before} to {after}");
    }
}

/// A checkpoint has one layout for all tasks, so theirs are made here, one step before the end.
#[test]
fn the_other_tasks_resume() {
    for task in [Task::Classify, Task::Rgbd, Task::Stereo, Task::Detect] {
        let (folder, mut all) = (copy(task, "config.toml"), Weights::default());
        for (name, x) in weights(saved(task).join(WEIGHTS)).0 {
            all.0.extend(["means", "squares"].map(|part| (format!("{part}.{name}"), &x * 0.0)));
            all.0.insert(format!("weights.{name}"), x);
        }
        all.0.extend([("losses", 299), ("scores", 0)].map(|(name, count)| (name.into(), ArrayD::ones(vec![count]))));
        fs::write(folder.path().join(CHECKPOINT), all.to_safetensors()).unwrap();
        let losses = Training::new(task, folder.path()).start(Start::Resume).run(|_| ()).unwrap().history.losses;
        assert!(losses.len() == 300 && losses[298] == 1.0 && losses[299] != 1.0, "{task}");
        assert_eq!(Run::open(folder.path()).unwrap().task(), task);
    }
}

fn edit(folder: &TempDir, old: &str, new: &str) {
    let path = folder.path().join("config.toml");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(old), "{old}");
    fs::write(path, text.replace(old, new)).unwrap();
}

#[track_caller]
fn assert_refused<T>(result: geoattn_models::Result<T>, message: &str) {
    let error = result.err().map(|error| error.to_string());
    assert!(error.as_ref().is_some_and(|error| error.contains(message)), "{error:?}; expected {message}");
}

#[test]
fn an_edited_config_is_read_as_meant_or_refused() {
    let folder = copy(Task::Classify, WEIGHTS);
    edit(&folder, "\n", " # à voir\r\n");
    edit(&folder, "validation = 0.0", "validation = 0");
    edit(&folder, "data = []", "\u{feff}data = []");
    assert_eq!(results(&Run::open(folder.path()).unwrap()), results(&Run::open(saved(Task::Classify)).unwrap()));
    for (old, new, message) in [
        ("format = 1", "format = 4\nlater = true", "`format` is 4, and this release reads up to 3"),
        ("format = 1", "", "`format` is missing"),
        ("format = 1", "format = 1\nsteps = 5", "unknown field `steps`"),
        ("[reading]", "[reading]\nunits = 0.3048", "unknown field `units`"),
        ("[settings]", "[settings]\nwidth = 32", "`width` is not a setting of classify"),
        ("rotary = \"pointrope\"", "", "lack `rotary`"),
        ("widths = [16, 16]", "widths = [16, 1024]", "too few weights"),
        ("widths = [16, 16]", "widths = [32, 16]", "expected one of shape"),
    ] {
        let folder = copy(Task::Classify, WEIGHTS);
        edit(&folder, old, new);
        assert_refused(Run::open(folder.path()), message);
    }
}

#[test]
fn damaged_weights_and_checkpoints_are_refused() {
    let resume = |folder: &TempDir| Training::new(Task::Views, folder.path()).start(Start::Resume).run(|_| ());
    for name in [WEIGHTS, CHECKPOINT] {
        let folder = copy(Task::Views, name);
        let whole = fs::read(folder.path().join(name)).unwrap();
        let cut = &whole[..whole.len() - 4];
        for (bytes, message) in
            [(cut, "its header declares"), (&[255; 64], "not a safetensors"), (&[cut, &[255; 4]].concat(), "finite")]
        {
            fs::write(folder.path().join(name), bytes).unwrap();
            let result =
                || if name == WEIGHTS { Run::open(folder.path()).map(drop) } else { resume(&folder).map(drop) };
            [name, message].into_iter().for_each(|part| assert_refused(result(), part));
        }
    }
    let folder = copy(Task::Views, CHECKPOINT);
    edit(&folder, "steps = 100", "steps = 10");
    assert_refused(resume(&folder), "the run's `steps` is 10");
    for (old, new, message) in
        [("expansion = 1", "expansion = 2", "of shape [32"), ("layers = 2", "layers = 1", "network lacks")]
    {
        let folder = copy(Task::Views, CHECKPOINT);
        edit(&folder, old, new);
        assert_refused(resume(&folder), message);
    }
}
