//! `geoattn info`, run as a user runs it.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

fn geoattn(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_geoattn"));
    command.args(arguments);
    command
}

fn info(path: &Path, options: &[&str]) -> Output {
    geoattn(&["info"]).arg(path).args(options).output().unwrap()
}

fn info_on(content: &str, options: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scan.csv");
    std::fs::write(&path, content).unwrap();
    info(&path, options)
}

fn report(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn assert_bad_input(output: &Output, message: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    assert!(output.stdout.is_empty());
    assert!(stderr.contains(message), "{stderr}");
}

const SCAN: &str = "x,y,z,intensity\n1,-2,3.5,7\nnan,0,0,99\n4,5,-6,inf\n";

#[test]
fn json_describes_the_finite_points() {
    let expected = json!({
        "format": "text", "points": 2, "dropped": 1, "min": [1.0, -2.0, -6.0], "max": [4.0, 5.0, 3.5],
        "attributes": { "intensity": { "min": [7.0], "max": [7.0] } },
    });
    assert_eq!(report(&info_on(SCAN, &["--json"])), expected);
}

#[test]
fn text_says_the_same() {
    let expected = "format     text\npoints     2\ndropped    1 (no finite position)\n\
                    x          1 to 4\ny          -2 to 5\nz          -6 to 3.5\nintensity  7 to 7\n";
    assert_eq!(String::from_utf8(info_on(SCAN, &[]).stdout).unwrap(), expected);
}

#[test]
fn the_room_is_the_default_and_options_go_on_either_side() {
    let before = report(&geoattn(&["--json", "--threads", "1", "info"]).output().unwrap());
    let after = report(&geoattn(&["info", "--json", "--threads", "2"]).output().unwrap());
    assert_eq!(before, after);
    assert_eq!((&before["format"], &before["points"]), (&json!("procedural"), &json!(100_000)));
}

#[test]
fn bad_input_exits_with_2() {
    assert_bad_input(&info_on("x,y,z\n1,2,3\n4,five,6\n", &["--json"]), "scan.csv: line 3: \"five\"");
    assert_bad_input(&info_on("", &[]), "empty");
    assert_bad_input(&info(Path::new("absent.ply"), &[]), "absent.ply");
    assert_bad_input(&info(Path::new("src"), &[]), "directory");
    assert_bad_input(&info(Path::new("Cargo.toml"), &[]), "unknown format");
    assert_bad_input(&info_on(SCAN, &["--threads", "0"]), "--threads");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = geoattn(&["info"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
