//! `predict` on a folder of tiles.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor};
use std::process::Stdio;
use std::sync::LazyLock;

use geoattn_data::read_cloud;
use serde_json::json;

use crate::train::{SMALL, TRAIN, village, with_villages};
use crate::*;

const PREDICT: &str = "predict run survey --out out";

/// The files of a run on the villages, which is trained once.
static RUN: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let folder = with_villages();
    folder.text(TRAIN);
    let file = |name: String| (fs::read(folder.path("run").join(&name)).unwrap(), name);
    folder.names("run").into_iter().map(file).map(|(bytes, name)| (format!("run/{name}"), bytes)).collect()
});

/// A village in map coordinates, as the points of a LAS file.
fn points(seed: usize) -> Vec<las::Point> {
    let point = |line: &str| {
        let values = Vec::from_iter(line.split(',').map(|value| value.parse::<f64>().unwrap()));
        let classification = las::point::Classification::new(values[5] as u8).unwrap();
        let [x, y, z] = [values[0], values[1], values[2]];
        las::Point { x, y, z, intensity: values[3] as u16, classification, gps_time: Some(0.0), ..Default::default() }
    };
    village(seed, [500_000.0, 900_000.0, 40.0], 1.0, true).lines().skip(1).map(point).collect()
}

/// A LAZ file in the system of this EPSG `code`. 2263 is in feet, and 0 states nothing.
fn laz(points: impl IntoIterator<Item = las::Point>, code: u32) -> Vec<u8> {
    let mut builder = las::Builder::from((1, 4));
    builder.point_format = las::point::Format { is_compressed: true, ..las::point::Format::new(6).unwrap() };
    let mut header = builder.into_header().unwrap();
    if code > 0 {
        header.set_wkt_crs(format!(r#"PROJCS["a",AUTHORITY["EPSG","{code}"]]"#).into()).unwrap();
    }
    let mut writer = las::Writer::new(Cursor::new(Vec::new()), header).unwrap();
    points.into_iter().for_each(|point| writer.write_point(point).unwrap());
    writer.into_inner().unwrap().into_inner()
}

/// The points of village 0 between two eastings. Its roof lies across 8.
fn strip(from: f64, to: f64) -> Vec<las::Point> {
    points(0).into_iter().filter(|point| (from..to).contains(&(point.x - 500_000.0))).collect()
}

impl Folder {
    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// A folder with a run, and with a survey of two tiles that cut a roof in two.
    fn with_survey() -> Self {
        let folder = Self::new();
        RUN.iter().for_each(|(name, bytes)| folder.put(name, bytes));
        folder.put("survey/a.laz", laz(strip(0.0, 8.0), 2154));
        folder.put("survey/east/b.LAZ", laz(strip(8.0, 31.0), 2154));
        folder
    }

    fn attribute(&self, file: &str, name: &str) -> Vec<f64> {
        read_cloud(self.path(file)).unwrap().attributes[name].iter().copied().collect()
    }

    /// The outputs that a command writes, and what it says on the way.
    fn labels(&self, line: &str) -> (Value, String) {
        let Output { status, stdout, stderr } = self.run(&format!("{line} --json"));
        let said = String::from_utf8(stderr).unwrap();
        assert!(status.success(), "{line}: {said}");
        (serde_json::from_slice::<Value>(&stdout).unwrap()["files"].clone(), said)
    }

    /// The report of a command that fails for some tiles.
    fn partial_report(&self, line: &str) -> Value {
        let Output { status, stdout, stderr } = self.run(&format!("{line} --json"));
        assert_eq!(status.code(), Some(2), "{}", String::from_utf8_lossy(&stderr));
        serde_json::from_slice(&stdout).unwrap()
    }
}

#[test]
fn tiles_get_the_labels_of_the_whole_with_buffers_or_without() {
    let folder = Folder::with_survey();
    folder.put("whole.laz", laz([strip(0.0, 8.0), strip(8.0, 31.0)].concat(), 2154));
    folder.text("predict run whole.laz --out labelled.laz --confidence");
    folder.text("predict run survey/a.laz --out alone.laz --confidence");
    let report = folder.report(&format!("{PREDICT} --confidence"));
    assert_eq!((&report["predicted"], &report["warnings"]), (&2500.into(), &json!([])));
    let whole = folder.attribute("labelled.laz", "confidence");
    let gap = |file: &str| {
        let part = folder.attribute(file, "confidence");
        part.iter().zip(&whole).map(|(part, whole)| (part - whole).abs()).sum::<f64>() / part.len() as f64
    };
    assert!(gap("out/a.laz") < 0.1 * gap("alone.laz"), "{} against {}", gap("out/a.laz"), gap("alone.laz"));

    // With buffers or a copy there is no more to borrow, and the tile sees the same points.
    let output = fs::read(folder.path("out/a.laz")).unwrap();
    folder.put("survey/east/b.LAZ", laz([strip(8.0, 31.0), strip(5.0, 8.0)].concat(), 2154));
    folder.put("survey/east/copy.laz", laz(strip(0.0, 31.0), 2154));
    assert_eq!(folder.labels(&format!("{PREDICT} --confidence")).0[0], "out/a.laz");
    assert!(fs::read(folder.path("out/a.laz")).unwrap() == output);

    fs::remove_file(folder.path("survey/east/copy.laz")).unwrap();
    folder.put("survey/east/b.LAZ", laz(strip(8.0, 31.0), 25832));
    let report = folder.report(&format!("{PREDICT} --confidence"));
    assert!(
        report["tiles"]["borrowed"] == 0 && report["warnings"][0].to_string().contains("another coordinate system")
    );
    assert!(fs::read(folder.path("out/a.laz")).unwrap() == fs::read(folder.path("alone.laz")).unwrap());

    folder.put("survey/a.laz", laz(strip(0.0, 8.0), 0));
    folder.put("survey/east/b.LAZ", laz(strip(8.0, 31.0), 2263));
    assert!(folder.partial_report(PREDICT)["tiles"]["failed"][0].to_string().contains("whose unit is 0.3048 m"));
}

#[test]
fn other_formats_borrow_too_but_scans_in_their_own_frames_do_not() {
    let folder = Folder::with_survey();
    assert_eq!(folder.report("predict run survey/a.laz --out one/")["files"], json!(["one/a.laz"]));
    folder.refuses("predict run survey/a.laz --out survey", "is an input");
    folder.refuses("predict run surveys/ --out out", "surveys/: ");
    for (name, shift) in [("scans/0.csv", 0.0), ("scans/1.csv", 3.0), ("map/0.csv", 0.0), ("map/1.tsv", 30.0)] {
        folder.put(name, village(0, [shift, 0.0, 0.0], 1.0, false));
    }
    assert_eq!(folder.report("predict run scans --out out")["tiles"]["borrowed"], 0);
    folder.put("mine/0.csv", "a list\nof mine");
    assert!(folder.partial_report("predict run scans --out mine")["tiles"].to_string().contains("no record"));
    let report = folder.report("predict run map --out map/out");
    assert!(report["tiles"]["borrowed"].as_u64().unwrap() > 1000);
    assert_eq!(report["files"], json!(["map/out/0.csv", "map/out/1.tsv.ply"]));
    let (files, said) = folder.labels("predict run map --out map/out");
    assert!(files == json!([]) && said.contains("found 2 tiles"), "{said}");
}

#[test]
fn an_output_counts_as_done_only_while_all_that_made_it_is_the_same() {
    let (folder, both) = (Folder::with_survey(), json!(["out/a.laz", "out/east/b.LAZ"]));
    let expect = |line: &str, files: &Value, reason: &str| {
        let (written, said) = folder.labels(line);
        assert!(written == *files && said.contains(reason), "{line}: {written}, {said}");
    };
    expect(PREDICT, &both, "[2/2]");
    folder.put("survey/a.laz", fs::read(folder.path("survey/a.laz")).unwrap());
    expect(PREDICT, &json!([]), "found 2 tiles");
    expect(&format!("{PREDICT} --keep 9,2"), &both, "other flags");
    expect(&format!("{PREDICT} --keep 2,9"), &json!([]), "");
    expect(PREDICT, &both, "other flags");

    folder.put("survey/a.laz", laz(strip(1.0, 8.0), 2154));
    expect(PREDICT, &both, "neighbours have changed");
    folder.put("out/a.laz", &fs::read(folder.path("out/a.laz")).unwrap()[..900]);
    expect(PREDICT, &json!(["out/a.laz"]), "damaged");

    folder.put("small.toml", SMALL);
    folder.text("train segment survey --config small.toml --steps 1 --overwrite");
    expect(PREDICT, &both, "another run");

    // An output that someone has corrected, and one of another folder's tile.
    let edited = laz(strip(0.0, 4.0), 2154);
    folder.put("out/a.laz", &edited);
    assert!(folder.partial_report(PREDICT)["tiles"]["failed"][0]["error"].to_string().contains("has been changed"));
    assert_eq!(fs::read(folder.path("out/a.laz")).unwrap(), edited);
    expect(&format!("{PREDICT} --overwrite"), &json!(["out/a.laz"]), "--overwrite");
    folder.put("north/a.laz", &edited);
    assert!(folder.partial_report("predict run north --out out")["tiles"].to_string().contains("from another tile"));
}

#[test]
fn a_bad_tile_stops_no_other_and_the_input_is_spared() {
    let folder = Folder::with_survey();
    let whole = laz(strip(8.0, 31.0), 2154);
    for (name, bytes) in
        [("0.laz", &b"text"[..]), ("east/b.LAZ", &whole[..2000]), ("index.csv", b"a"), ("._a.laz", b"")]
    {
        folder.put(&format!("survey/{name}"), bytes);
    }
    folder.put("survey/empty.laz", laz([], 2154));
    folder.put(
        "survey/not.copc.laz",
        laz(points(1).into_iter().map(|point| las::Point { y: point.y + 900.0, ..point }), 2154),
    );
    let report = folder.partial_report(PREDICT);
    let failed = Vec::from_iter(report["tiles"]["failed"].as_array().unwrap().iter().map(|failure| &failure["input"]));
    assert_eq!(failed, ["survey/0.laz", "survey/east/b.LAZ"]);
    assert_eq!(folder.names("out"), [".geoattn", "a.laz", "empty.laz", "not.copc.laz"]);
    for warning in ["not taken for tiles: survey/index.csv", "b.LAZ cannot be read", "no sound COPC index"] {
        assert!(report["warnings"].to_string().contains(warning), "{}", report["warnings"]);
    }
    fs::remove_file(folder.path("survey/0.laz")).unwrap();
    folder.put("survey/east/b.LAZ", whole);
    assert_eq!(folder.labels(PREDICT).0, json!(["out/a.laz", "out/east/b.LAZ"]));

    for (flags, message) in [
        ("--out survey", "it is the input"),
        ("--out new/../survey", "an input"),
        ("--out survey/east", "holds tiles of its own"),
        ("--out one.laz", "expected a folder"),
        ("--out new --draw a.png", "--draw is for one cloud"),
    ] {
        folder.refuses(&format!("predict run survey {flags}"), message);
    }
    folder.put("survey/survey/a.laz", laz([], 2154));
    folder.refuses("predict run survey --out . --overwrite", "inside the input");
}

#[test]
fn jobs_share_the_tiles_and_one_takes_over_from_a_job_that_died() {
    let folder = Folder::with_survey();
    for east in 1..7 {
        let moved = points(east % 3).into_iter().map(|point| las::Point { x: point.x + 30.0 * east as f64, ..point });
        folder.put(&format!("survey/{east}.laz"), laz(moved, 2154));
    }
    folder.text("predict run survey --out alone");

    // The test stands in for a job that has the first tile, and is half-way through writing it.
    folder.put("out/.geoattn/1.laz.d/unfinished/.tmp", "half");
    folder.put("out/.geoattn/1.laz.d/lock", ".");
    let lock = File::options().append(true).open(folder.path("out/.geoattn/1.laz.d/lock")).unwrap();
    lock.lock().unwrap();
    let start =
        || folder.command(&format!("{PREDICT} --json")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut jobs = [(); 3].map(|()| start());
    for job in &mut jobs {
        let mut lines = BufReader::new(job.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().starts_with("waiting for")));
    }
    assert!(!folder.path("out/1.laz").exists());
    lock.unlock().unwrap();
    let mut written = Vec::new();
    for Output { status, stdout, .. } in jobs.map(|job| job.wait_with_output().unwrap()) {
        assert!(status.success());
        written.extend(serde_json::from_slice::<Value>(&stdout).unwrap()["files"].as_array().unwrap().clone());
    }
    assert!(written.len() == 8 && !folder.path("out/.geoattn/1.laz.d/unfinished").exists(), "{written:?}");

    let mut killed = folder.command("predict run survey --out resumed").stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(killed.stderr.as_mut().unwrap()).lines().any(|line| line.unwrap().starts_with("[2/8]")));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(folder.report("predict run survey --out resumed")["tiles"]["up_to_date"].as_u64().unwrap() >= 2);
    for name in written.iter().map(|file| file.as_str().unwrap().strip_prefix("out/").unwrap()) {
        let [alone, shared, resumed] =
            ["alone", "out", "resumed"].map(|out| fs::read(folder.path(out).join(name)).unwrap());
        assert!(alone == shared && alone == resumed, "{name}");
    }
}

#[test]
fn kept_classes_stay_and_only_they_are_certain() {
    let folder = Folder::with_survey();
    let ground = las::point::Classification::Ground;
    // The delivery calls the roof ground, and leaves the rest but for water unclassified.
    let delivered = points(0).into_iter().map(|point| match u8::from(point.classification) {
        6 => las::Point { classification: ground, ..point },
        9 => point,
        _ => las::Point { classification: las::point::Classification::Unclassified, ..point },
    });
    folder.put("new.laz", laz(delivered, 2154));
    let report = folder.report("predict run new.laz --out kept.laz --keep 2,9 --confidence");
    folder.text("predict run new.laz --out free.laz");
    let [before, kept, free] = ["new.laz", "kept.laz", "free.laz"].map(|file| folder.attribute(file, "classification"));
    let confidence = folder.attribute("kept.laz", "confidence");
    for (point, &code) in before.iter().enumerate() {
        assert_eq!(kept[point], if code == 1.0 { free[point] } else { code });
        assert!((0.0..=1.0).contains(&confidence[point]) && (confidence[point] == 1.0) == (code != 1.0));
    }
    assert!(kept != free && report["kept"] == before.iter().filter(|&&code| code != 1.0).count());
    folder.refuses("predict run new.laz --out a.label --confidence", "classes alone");
    folder.put("bare.csv", "x,y,z,intensity\n1,2,3,4\n");
    assert!(folder.report("predict run bare.csv --out a.csv --keep 2")["warnings"].to_string().contains("kept none"));
}
