//! The benchmarks' rules, on small data sets that are written here in their layouts.

mod images;
mod scans;
mod views;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use geoattn_tasks::benchmarks::{NAMES, named};
use geoattn_tasks::config::Config;
use geoattn_tasks::recipe::Recipe;
use geoattn_tasks::run::Request;
use geoattn_tasks::{Overrides, Preset, Result, Task};
use ndarray::{Array, Dimension};

use crate::request;

fn put(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
}

fn npy<D: Dimension>(array: &Array<f32, D>) -> Vec<u8> {
    let shape = String::from_iter(array.shape().iter().map(|extent| format!("{extent}, ")));
    let header = format!("{:117}\n", format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape})}}"));
    let start = [b"\x93NUMPY\x01\x00v\x00", header.as_bytes()].concat();
    start.into_iter().chain(array.iter().flat_map(|value| value.to_le_bytes())).collect()
}

fn under(benchmark: &str) -> Overrides {
    Overrides::default().set("benchmark", benchmark)
}

fn task_named(name: &str) -> Task {
    Task::ALL.iter().map(|&(task, _)| task).find(|task| task.to_string() == name).unwrap()
}

/// The training data at `paths`, the config that it completes, and the warnings.
fn survey<T: Recipe>(paths: &[PathBuf], overrides: Overrides) -> Result<(T, Config, Vec<String>)> {
    let request = Request { data: paths.into(), ..request(task_named(T::PROFILE.name), overrides) };
    let (mut config, mut warnings) = (request.fresh_config()?, Vec::new());
    Ok((T::survey(&mut config, &mut warnings)?, config, warnings))
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, message: &str) {
    let error = result.err().expect(message).to_string();
    assert!(error.contains(message), "expected {message:?} in {error:?}");
}

#[test]
fn every_benchmark_has_its_classes_and_a_preset_within_the_limits() {
    let counts = NAMES.iter().map(|name| {
        let benchmark = named(name).unwrap();
        let request = request(task_named(&benchmark.task), under(name));
        let config =
            Request { data: vec!["data".into()], preset: Some(Preset::Paper), ..request }.fresh_config().unwrap();
        assert!(config.settings.steps >= 50_000 && config.settings.validation == 0.0, "{name}");
        let (codes, names): (BTreeSet<_>, BTreeSet<_>) = benchmark.classes().unzip();
        let submitted = benchmark.submission.as_ref().and_then(|rules| rules.codes.as_ref());
        assert!(codes.len() == names.len() && submitted.is_none_or(|written| written.len() == codes.len()), "{name}");
        codes.len()
    });
    assert_eq!(Vec::from_iter(counts), [16, 19, 20, 200, 100, 13, 40, 15, 40, 37, 0, 0, 0]);
}

#[test]
fn settings_that_break_a_benchmarks_rules_are_refused() {
    let config = |task, overrides| Request { data: vec!["data".into()], ..request(task, overrides) }.fresh_config();
    assert_refused(config(Task::Classify, under("scannet")), "classify has modelnet40, scanobjectnn");
    assert_refused(config(Task::Segment, under("scannet").set("classes", [0, 1])), "its own classes");
    assert_refused(config(Task::Segment, under("scannet").set("fold", 1)), "a benchmark with folds");
    assert_refused(config(Task::Segment, under("s3dis").set("fold", 7)), "expected 1 to 6");
    assert_refused(request(Task::Segment, under("s3dis")).fresh_config(), "no data is named");
}

#[test]
fn the_preset_of_views_is_the_authors_as_far_as_the_trainer_allows() {
    let paper = Request { preset: Some(Preset::Paper), ..request(Task::Views, Overrides::default()) };
    let settings = paper.fresh_config().unwrap().settings;
    assert_eq!((settings.hidden_width(), settings.batch, settings.qk_norm), (1024, 8, Some(true)));
    let without = Request { has_perceptual_loss: false, ..paper };
    assert_eq!([settings.perceptual, without.fresh_config().unwrap().settings.perceptual], [Some(0.5), None]);
    let overrides = Overrides::default().set("perceptual", 0.5);
    assert_refused(Request { overrides, ..without }.fresh_config(), "python -m geoattn.train");
}
