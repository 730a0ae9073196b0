//! A full disk, a cap on memory, and an interrupt.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::train::{TRAIN, with_villages};
use crate::*;

/// Asserts that a command exits with `code` and `message` under a `ulimit`.
fn assert_fails_under(folder: &Folder, limit: &str, line: &str, (code, message): (i32, &str)) {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit} && exec \"$0\" {line}"), env!("CARGO_BIN_EXE_geoattn")]);
    let output = shell.current_dir(&folder.0).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && stderr.contains(message), "{line}: {:?}, {stderr}", output.status);
}

#[test]
fn a_failed_write_leaves_all_as_it_was() {
    let folder = with_villages();
    let train = TRAIN.replace("60", "2");
    folder.text(&train);
    let files =
        || Vec::from_iter(folder.names("run").iter().map(|name| fs::read(folder.path("run").join(name)).unwrap()));
    let before = (folder.names("."), files());
    for line in [
        &format!("{train} --overwrite --seed 1"),
        "predict run tiles/0.csv --out new.ply",
        "attend tiles/0.csv --heads 1",
        "generate stereo --out pairs --train 0 --val 1",
    ] {
        assert_fails_under(&folder, "-f 16", line, (1, "cannot write"));
        assert!(before == (folder.names("."), files()), "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn features_and_models_that_do_not_fit_in_memory_are_refused() {
    let line = "attend --heads 64 --head-size 256 --threads 2";
    assert_fails_under(&Folder::new(), "-v 2000000", line, (2, "need 26,214 MB"));
    let folder = Folder::with("a.toml", "width = 2048\nlayers = 14");
    assert_fails_under(&folder, "-v 2000000", "train views --config a.toml", (2, "needs over 9395 MB"));
}

#[test]
fn a_run_that_fails_before_its_first_checkpoint_is_in_no_ones_way() {
    let folder = Folder::new();
    assert_eq!(folder.run("train stereo --depth-range 5,2").status.code(), Some(2));
    assert_eq!(folder.names("run"), [""; 0]);
}

#[test]
fn an_interrupted_generate_leaves_nothing() {
    let folder = Folder::new();
    let mut child = folder.command("generate views --out rigs --train 10000").stderr(Stdio::null()).spawn().unwrap();
    while !folder.names(".").iter().any(|name| folder.path(name).join("scenes/train").exists()) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!((child.wait().unwrap().signal(), folder.names(".")), (Some(2), vec![]));
}
