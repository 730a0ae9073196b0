//! `geoattn info`.

use std::process::Command;

use serde_json::json;

use crate::Folder;

const SCAN: &str = "x,y,z,intensity\n1,-2,3.5,7\nnan,0,0,99\n4,5,-6,inf\n";

#[test]
fn it_describes_the_finite_points() {
    let folder = Folder::with("scan.txt", SCAN);
    let expected = json!({
        "format": "text", "points": 2, "dropped": 1, "min": [1.0, -2.0, -6.0], "max": [4.0, 5.0, 3.5],
        "attributes": { "intensity": { "min": [7.0], "max": [7.0] } },
    });
    assert_eq!(folder.report("info scan.txt"), expected);
    let expected = "format     text\npoints     2\ndropped    1 (no finite position)\n\
                    x          1 to 4\ny          -2 to 5\nz          -6 to 3.5\nintensity  7 to 7\n";
    assert_eq!(folder.text("info scan.txt"), expected);
}

#[test]
fn it_describes_a_rig() {
    let folder = Folder::with("calib.txt", "cam0=[9 0 4; 0 9 3; 0 0 1]\ncam1=[9 0 4; 0 9 3; 0 0 1]\nbaseline=80\n");
    let expected = json!({
        "format": "middlebury", "views": 2, "missing_images": ["im0", "im1"], "sizes": [], "pose": "world_to_camera",
        "axes": "opencv", "lenses": ["pinhole"], "distorted": false, "scene_points": 0, "centres": { "min": [0.0, 0.0, 0.0], "max": [80.0, 0.0, 0.0] },
        "warnings": [],
    });
    assert_eq!(folder.report("info calib.txt"), expected);
    assert!(folder.text("info .").contains("world-to-camera in OpenCV axes"));
}

#[test]
fn the_room_is_the_default_and_options_go_on_either_side() {
    let folder = Folder::new();
    assert_eq!(folder.text("--json --threads 1 info"), folder.text("info --json --threads 2"));
    let report = folder.report("info");
    assert_eq!((&report["format"], &report["points"]), (&json!("procedural"), &json!(100_000)));
}

#[test]
fn bad_input_exits_with_2() {
    Folder::with("scan.csv", "x,y,z\n1,2,3\n4,five,6\n").refuses("info scan.csv --json", "scan.csv: line 3: \"five\"");
    Folder::with("scan.csv", "").refuses("info scan.csv", "empty");
    let folder = Folder::with("notes.md", SCAN);
    folder.refuses("info absent.ply", "absent.ply");
    folder.refuses("info a\x1b[2J.ply", r"a\u{1b}[2J.ply");
    folder.refuses("info .", "no cameras");
    folder.refuses("info notes.md", "unknown format");
    folder.refuses("info --threads 0", "--threads");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Command::new(env!("CARGO_BIN_EXE_geoattn")).arg("info").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn info_shows_the_unit_that_a_file_states() {
    let folder = Folder::new();
    std::fs::write(folder.path("scan.laz"), crate::manual::laz()).unwrap();
    assert_eq!(folder.report("info scan.laz")["unit"], json!({"xy": 0.3048, "z": 0.3048, "degrees": false}));
    assert!(folder.text("info scan.laz").contains("x and y: 0.3048 m; z: 0.3048 m"));
}
