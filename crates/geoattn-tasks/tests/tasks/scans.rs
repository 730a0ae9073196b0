//! `segment` on untidy scans: strays, withheld points, other scales of intensity, and coordinates that are not metres.

use std::fs;
use std::path::PathBuf;

use geoattn_data::{Cloud, Units, read_cloud};
use geoattn_tasks::config::Config;
use geoattn_tasks::points::{Batch, Model};
use geoattn_tasks::recipe::{Recipe, batch_of_step, evaluate};
use geoattn_tasks::run::Request;
use geoattn_tasks::segment::{self, Segment};
use geoattn_tasks::{LabelledCloud, Overrides, Reading, Result, Task};
use ndarray::Array2;
use tempfile::TempDir;

use crate::request;

#[derive(Clone, Copy)]
struct Point {
    position: [f64; 3],
    intensity: f64,
    class: u8,
    is_withheld: bool,
}

const CORNER: [f64; 3] = [770_000.0, 6_277_000.0, 50.0];

/// Ground, a roof and a tree on 100 m, in map coordinates.
fn village() -> Vec<Point> {
    let point = |at: u32| {
        let [x, y, z] = [0.754_877_666, 0.569_840_291, 0.414_213_562].map(|step| (f64::from(at) * step).fract());
        let (class, z) = match (x, y) {
            (0.1..0.5, 0.1..0.4) => (6, 12.0),
            (0.4..0.8, 0.5..0.85) if at.is_multiple_of(2) => (5, 3.0 + 9.0 * z),
            _ => (2, 0.0),
        };
        let position =
            [CORNER[0] + 100.0 * x, CORNER[1] + 100.0 * y, CORNER[2] + z].map(|x| (x * 100.0).round() / 100.0);
        Point { position, intensity: f64::from(at % 50 + 3 * u32::from(class)), class, is_withheld: false }
    };
    (0..3000).map(point).collect()
}

/// Copies of some of the village's points, each changed.
fn copies(count: usize, change: impl Fn(&mut Point, f64)) -> Vec<Point> {
    let mut points = village()[..count].to_vec();
    points.iter_mut().zip(0..).for_each(|(point, at)| change(point, f64::from(at)));
    points
}

/// Noise below, above and far off, then withheld points, then beams without a return.
fn untidy() -> Vec<Point> {
    let low = copies(10, |point, at| (point.position[2], point.class) = (30.0 - 3.0 * at, 1));
    let high = copies(10, |point, at| (point.position, point.class) = ([CORNER[0] - 1.0, CORNER[1] + at, 900.0], 1));
    let far = copies(1, |point, _| (point.position[0], point.class) = (760_000.0, 1));
    let withheld = copies(200, |point, _| {
        (point.position[0], point.intensity, point.is_withheld) = (point.position[0] - 3.3, 5000.0, true);
    });
    let no_returns = copies(3000, |point, _| (point.position, point.intensity) = ([0.0; 3], 0.0));
    [village(), low, high, far, withheld, no_returns].concat()
}

fn scaled(points: &[Point], gain: f64) -> Vec<Point> {
    points.iter().map(|&point| Point { intensity: gain * point.intensity, ..point }).collect()
}

fn csv(folder: &TempDir, name: &str, points: &[Point]) -> PathBuf {
    let line = |&Point { position: [x, y, z], intensity, class, is_withheld }: &Point| {
        format!("{x},{y},{z},0,0,1,{intensity},{class},{}\n", u8::from(is_withheld))
    };
    let (path, header) = (folder.path().join(name), "x,y,z,nx,ny,nz,intensity,class,withheld\n");
    fs::write(&path, header.to_owned() + &String::from_iter(points.iter().map(line))).unwrap();
    path
}

/// LAS 1.2 of point format 0, in centimetres.
fn las(folder: &TempDir, name: &str, points: &[Point]) -> PathBuf {
    let mut bytes = vec![0; 227];
    let count = (points.len() as u32).to_le_bytes();
    let scales = [0.01f64; 3].map(f64::to_le_bytes);
    let fields: [(usize, &[u8]); 6] =
        [(0, b"LASF"), (24, &[1, 2]), (94, &[227, 0, 227]), (105, &[20]), (107, &count), (131, scales.as_flattened())];
    fields.into_iter().for_each(|(at, field)| bytes[at..at + field.len()].copy_from_slice(field));
    for point in points {
        bytes.extend(point.position.iter().flat_map(|x| ((x * 100.0).round() as i32).to_le_bytes()));
        bytes.extend((point.intensity as u16).to_le_bytes());
        bytes.extend([0, point.class | u8::from(point.is_withheld) << 7, 0, 0, 0, 0]);
    }
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn cloud(points: &[Point]) -> Cloud {
    read_cloud(csv(&tempfile::tempdir().unwrap(), "cloud.csv", points)).unwrap()
}

fn in_unit(unit: Option<f64>) -> Reading {
    let mut reading = Reading::default();
    reading.unit = unit;
    reading
}

/// What training makes of some scans, short of a network.
struct Surveyed {
    config: Config,
    scans: Segment,
    warnings: Vec<String>,
}

fn survey(data: &[PathBuf], overrides: Overrides, unit: Option<f64>) -> Result<Surveyed> {
    let request = Request { data: data.into(), reading: in_unit(unit), ..request(Task::Segment, overrides) };
    let (mut config, mut warnings) = (request.fresh_config()?, Vec::new());
    Ok(Surveyed { scans: Segment::survey(&mut config, &mut warnings)?, config, warnings })
}

/// Settings under which the village's attributes count, whether or not it is taken to be airborne.
fn with_attributes(is_airborne: bool) -> Overrides {
    Overrides::default().set("airborne", is_airborne).set("attributes", ["normal", "intensity"])
}

fn surveyed_village(overrides: Overrides) -> Surveyed {
    survey(&[csv(&tempfile::tempdir().unwrap(), "village.csv", &village())], overrides, None).unwrap()
}

/// Logits for three classes that change with every feature of a point, its offset from its neighbours among them.
fn sensitive_network(batch: &Batch) -> Result<Array2<f32>> {
    let shape = (batch.features.ncols(), 3);
    let weights = Array2::from_shape_fn(shape, |(feature, class)| ((3 * feature + class).pow(2) as f32).sin());
    Ok((5.0 * batch.features.dot(&weights)).sin())
}

impl Surveyed {
    fn model(&self) -> Model<'_> {
        Model { config: &self.config, network: &sensitive_network }
    }

    fn segment(&self, cloud: Cloud, reading: &Reading) -> Result<LabelledCloud> {
        segment::label(self.model(), cloud, usize::MAX, None, "new", reading)
    }

    /// The features and the targets of the first two steps.
    fn batches(&self) -> [(Array2<f32>, Vec<Option<u16>>); 2] {
        let batches = [0, 1].map(|step| batch_of_step(&self.scans, &self.config, step).unwrap());
        batches.map(|batch| (batch.features, batch.targets))
    }
}

fn label(run: &Surveyed, points: &[Point]) -> LabelledCloud {
    run.segment(cloud(points), &Reading::default()).unwrap()
}

#[test]
fn an_untidy_scan_is_labelled_as_the_clean_one_is() {
    [false, true]
        .into_iter()
        .for_each(|is_airborne| compare_untidy_with_clean(surveyed_village(with_attributes(is_airborne))));
}

fn compare_untidy_with_clean(run: Surveyed) {
    let untidy = untidy();
    let clean = label(&run, &village());
    assert!(clean.set_aside.is_empty() && [2, 5, 6].iter().all(|code| clean.codes.contains(code)));
    for gain in [1.0, 1.0 / 255.0, 977.0] {
        let found = label(&run, &scaled(&untidy, gain));
        assert!(found.codes[..3000] == clean.codes && found.warnings == clean.warnings);
        assert_eq!((found.kept, found.set_aside), (3200, Vec::from_iter(3000..untidy.len())));
        assert!(untidy.iter().zip(&found.codes).skip(3021).all(|(point, &code)| code == i64::from(point.class)));
    }
    let folder = tempfile::tempdir().unwrap();
    let scores =
        |paths: &[PathBuf]| evaluate::<Segment>(run.model(), paths, &Reading::default()).unwrap().metrics.main();
    let paths =
        [csv(&folder, "clean.csv", &village()), csv(&folder, "untidy.csv", &untidy), las(&folder, "empty.las", &[])];
    assert_eq!(scores(&paths[..1]), scores(&paths[1..]));
}

#[test]
fn untidy_scans_of_mixed_scales_give_the_batches_that_clean_ones_do() {
    let folder = tempfile::tempdir().unwrap();
    let clean = las(&folder, "clean.las", &village());
    let labelled_noise = copies(40, |point, at| {
        (point.position[2], point.class) = (point.position[2] - 0.5, if at < 20.0 { 7 } else { 18 });
    });
    let data = [
        las(&folder, "empty.las", &[]),
        las(&folder, "untidy.las", &[untidy(), labelled_noise].concat()),
        las(&folder, "withheld.las", &copies(99, |point, _| point.is_withheld = true)),
        las(&folder, "bright.las", &scaled(&village(), 256.0)),
    ];
    for is_airborne in [false, true] {
        let overrides = || with_attributes(is_airborne).set("attributes", ["intensity"]);
        let found = survey(&data, overrides(), None).unwrap();
        assert!(found.batches() == survey(&[clean.clone(), clean.clone()], overrides(), None).unwrap().batches());
        assert!(found.warnings[0].starts_with("2 empty scans"), "{:?}", found.warnings);
    }
    assert!(survey(&data[..1], Overrides::default(), None).is_err_and(|error| error.to_string().contains("no points")));
}

#[test]
fn noise_and_overlap_in_las_are_learned_only_on_request() {
    let folder = tempfile::tempdir().unwrap();
    let low = copies(10, |point, at| (point.position[2], point.class) = (30.0 - 3.0 * at, 7));
    let overlap = copies(300, |point, _| (point.position[1], point.class) = (point.position[1] + 0.5, 12));
    let points = [low, overlap, village()].concat();
    let codes = |run: &Surveyed| Vec::from_iter(run.config.found.classes.iter().map(|class| class.code));
    let data = [las(&folder, "tile.las", &points)];
    assert_eq!(codes(&survey(&data, Overrides::default(), None).unwrap()), [2, 5, 6]);
    assert_eq!(
        codes(&survey(&[csv(&folder, "tile.csv", &points)], Overrides::default(), None).unwrap()),
        [2, 5, 6, 12]
    );
    let run = survey(&data, Overrides::default().set("classes", [2, 7, 12]), None).unwrap();
    assert_eq!(run.segment(read_cloud(&data[0]).unwrap(), &Reading::default()).unwrap().codes[..10], [7; 10]);
}

#[test]
fn a_unit_that_training_needed_is_needed_again() {
    let folder = tempfile::tempdir().unwrap();
    let run = survey(&[csv(&folder, "feet.csv", &village())], Overrides::default(), Some(0.3048)).unwrap();
    let mut cloud = cloud(&village());
    let error = run.segment(cloud.clone(), &Reading::default()).unwrap_err().to_string();
    assert!(error.contains("--unit 0.3048"), "{error}");
    let given = run.segment(cloud.clone(), &in_unit(Some(0.3048))).unwrap();
    cloud.units = Units::Metres([0.3048; 2]);
    assert_eq!(run.segment(cloud, &Reading::default()).unwrap().codes, given.codes);
}

#[test]
fn degrees_and_geocentric_coordinates_are_refused_and_their_lookalikes_are_not() {
    let run = surveyed_village(Overrides::default());
    let refusal = |map: &dyn Fn([f64; 3]) -> [f64; 3], units, unit| {
        let mut cloud = cloud(&copies(300, |point, _| {
            point.position = map([0, 1, 2].map(|axis| point.position[axis] - CORNER[axis]));
        }));
        cloud.units = units;
        run.segment(cloud, &in_unit(unit)).err().map(|error| error.to_string()).unwrap_or_default()
    };
    let degrees = |[x, y, z]: [f64; 3]| [3.9 + x / 8e4, 43.6 + y / 1e5, z];
    let flat_degrees = |[x, y, _]: [f64; 3]| [43.6 + y / 1e5, -122.0 + x / 8e4, 0.0];
    let geocentric = |[x, y, z]: [f64; 3]| [4.6e6 + 0.7 * (z - y), 3.1e5 + x, 4.4e6 + 0.7 * (z + y)];
    let equator = |[x, y, z]: [f64; 3]| [x, 6_378_200.0 + z, y];
    let map = |[x, y, z]: [f64; 3]| [5e5 + x, 6_358_600.0 + y, z];
    let small = |point: [f64; 3]| point.map(|x| 1.0 + x / 200.0);

    for units in [Units::Unstated, Units::Metres([1.0; 2])] {
        assert!(
            refusal(&degrees, units, None).contains("longitude")
                && refusal(&flat_degrees, units, None).contains("longitude")
        );
        assert!(
            refusal(&geocentric, units, None).contains("geocentric")
                && refusal(&equator, units, None).contains("geocentric")
        );
        assert_eq!([refusal(&map, units, None), refusal(&small, units, None)], ["", ""]);
        assert_eq!([refusal(&degrees, units, Some(1.0)), refusal(&geocentric, units, Some(1.0))], ["", ""]);
    }
    for unit in [None, Some(1.0)] {
        assert!(refusal(&degrees, Units::Degrees, unit).contains("project them"));
        assert!(refusal(&geocentric, Units::Geocentric, unit).contains("geocentric"));
    }
    let wrong = refusal(&map, Units::Degrees, None);
    assert!(wrong.contains("header is wrong") && wrong.contains("--unit") && !wrong.contains("project"), "{wrong}");
    assert_eq!(refusal(&map, Units::Degrees, Some(1.0)), "");
    assert!(refusal(&|point| point.map(|x| x * 1000.0), Units::Unstated, None).contains("--unit"));
}

#[test]
fn the_data_decides_the_settings_that_the_user_has_not() {
    let settings = surveyed_village(Overrides::default().set("batch", 3)).config.settings;
    assert_eq!(
        (settings.airborne, settings.batch, settings.widths[1], settings.attributes),
        (Some(true), 3, 48, Some(vec![]))
    );
    let folder = tempfile::tempdir().unwrap();
    // As around a scanner on the ground, half of the points are within a few metres.
    let crowded = copies(3000, |point, _| {
        point.position = [0, 1, 2].map(|axis| 0.95 * CORNER[axis] + 0.05 * point.position[axis])
    });
    let run =
        survey(&[csv(&folder, "tripod.csv", &[village(), crowded].concat())], Overrides::default(), None).unwrap();
    assert_eq!((run.config.settings.airborne, run.config.settings.widths[1]), (Some(false), 64));
}

#[test]
fn a_label_teaches_what_its_maker_means_by_it() {
    let folder = tempfile::tempdir().unwrap();
    let vague = copies(3000, |point, _| point.class = if point.class == 2 { 2 } else { 1 });
    let data = [las(&folder, "exact.las", &village()), las(&folder, "vague.las", &vague)];
    let meanings = toml::toml! { vague = { 1 = [5, 6], 2 = [] } };
    let run =
        survey(&data, Overrides::default().set("meanings", meanings).set("augment", false).set("batch", 12), None)
            .unwrap();
    assert_eq!(run.config.settings.classes, Some(vec![2, 5, 6]));
    assert_eq!(run.config.choices(), [vec![0], vec![1], vec![2], vec![1, 2]]);
    let targets = std::collections::BTreeSet::from_iter(run.batches().into_iter().flat_map(|(_, targets)| targets));
    assert_eq!(Vec::from_iter(targets), [None, Some(0), Some(1), Some(2), Some(3)]);
}
