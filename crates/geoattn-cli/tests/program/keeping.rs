//! What no command may replace, mix up or misread.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use crate::train::with_villages;
use crate::*;

const TRAIN: &str = "train segment tiles --config small.toml --steps 1";

fn set_mode(folder: &Folder, name: &str, mode: u32) {
    fs::set_permissions(folder.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

fn mode(folder: &Folder, name: &str) -> u32 {
    fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_folder_takes_one_training_at_a_time() {
    let folder = with_villages();
    let mut child =
        folder.command(&TRAIN.replace("--steps 1", "--steps 9999999")).stderr(Stdio::null()).spawn().unwrap();
    while !folder.path("run/config.toml").exists() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let others = ["", " --resume", " --overwrite"].map(|flag| folder.run(&format!("{TRAIN}{flag}")));
    child.kill().and_then(|()| child.wait()).unwrap();
    for Output { status, stderr, .. } in others {
        assert!(status.code() == Some(2) && String::from_utf8_lossy(&stderr).contains("in use by another training"));
    }
    folder.text(&format!("{TRAIN} --overwrite"));
}

#[test]
fn outputs_spare_training_data_read_only_files_and_runs() {
    let folder = with_villages();
    fs::rename(folder.path("tiles/2.csv"), folder.path("linked.csv")).unwrap();
    symlink("../linked.csv", folder.path("tiles/2.csv")).unwrap();
    symlink("tiles", folder.path("alias")).unwrap();
    fs::write(folder.path("tiles/1.label"), [[2, 0, 0, 0], [6, 0, 0, 0]].concat().repeat(1250)).unwrap();
    fs::copy(folder.path("tiles/0.csv"), folder.path("new.csv")).unwrap();
    folder.text(TRAIN);
    for out in ["tiles/0.csv", "alias/0.csv", "absent/../tiles/0.csv", "linked.csv", "tiles/1.label"] {
        folder.refuses(&format!("predict run new.csv --out {out}"), "was trained on");
    }
    fs::write(folder.path("run/notes.txt"), "mine").unwrap();
    for flags in ["--out run/metrics.csv", "--out run/notes.txt", "--out a.ply --draw run/loss.png"] {
        folder.refuses(&format!("predict run new.csv {flags}"), "in a run's folder");
    }
    for name in ["old.ply", "attention.png"] {
        fs::write(folder.path(name), "mine").unwrap();
        set_mode(&folder, name, 0o444);
    }
    folder.refuses("predict run new.csv --out old.ply", "read-only");
    folder.refuses("attend new.csv", "read-only");
    set_mode(&folder, "old.ply", 0o640);
    folder.text("predict run new.csv --out old.ply");
    assert_eq!((mode(&folder, "old.ply"), &folder.report("info old.ply")["points"]), (0o640, &2500.into()));
}

#[test]
fn training_replaces_only_a_runs_files_and_keeps_their_modes() {
    let (folder, overwrite) = (with_villages(), &format!("{TRAIN} --overwrite"));
    folder.text(TRAIN);
    for name in ["run/loss.png", "run/metrics.csv"] {
        let written = fs::read(folder.path(name)).unwrap();
        fs::write(folder.path(name), geoattn_data::label_image(ndarray::array![[1]].view())).unwrap();
        folder.refuses(overwrite, "would be replaced");
        fs::write(folder.path(name), written).unwrap();
    }
    fs::copy(folder.path("run/loss.png"), folder.path("loss.png")).unwrap();
    folder.refuses(&format!("{TRAIN} --out ."), "loss.png is not a run's");
    let names = Vec::from_iter(folder.names("run").iter().map(|name| format!("run/{name}")));
    for name in &names {
        set_mode(&folder, name, 0o444);
        folder.refuses(overwrite, "read-only");
        set_mode(&folder, name, 0o600);
    }
    folder.text(&overwrite.replace("--steps 1", "--steps 2"));
    assert!(names.iter().all(|name| mode(&folder, name) == 0o600));

    let mut weights = fs::read(folder.path("run/weights.safetensors")).unwrap();
    let half = weights.len() / 2;
    weights[half..].fill(0);
    fs::write(folder.path("run/weights.safetensors"), weights).unwrap();
    folder.refuses("eval run tiles", "checksum");
}

#[test]
fn every_command_takes_the_width_of_a_sweep() {
    let folder = Folder::with("small.toml", crate::train::SMALL);
    let points = room(500);
    fs::write(folder.path("a.bin"), Vec::from_iter(points.iter().flatten().flat_map(|&x| (x as f32).to_le_bytes())))
        .unwrap();
    fs::write(folder.path("a.label"), [[2, 0, 0, 0], [6, 0, 0, 0]].concat().repeat(250)).unwrap();
    folder.refuses("info a.bin", "--floats-per-point");
    for line in [
        "attend a.bin --heads 1",
        "train segment a.bin --config small.toml --steps 1",
        "eval run a.bin",
        "predict run a.bin --out a.pcd",
    ] {
        folder.text(&format!("{line} --floats-per-point 3"));
    }
    folder.text("eval run");
    assert_eq!(
        ["info a.bin --floats-per-point 3", "info a.pcd"].map(|line| folder.report(line)["points"].clone()),
        [500; 2]
    );
}
