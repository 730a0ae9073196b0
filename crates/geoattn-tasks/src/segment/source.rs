//! Where a labelled scan comes from, and its labels.

use std::path::PathBuf;

use geoattn_data::{Cloud, Part, ScanFiles, Split, find_scans_of_any_official_part, keep_official_part, random_room};
use ndarray::Array2;

use super::asprs::{HIGH_NOISE, LOW_NOISE};
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::settings::{Reading, Settings};
use crate::split::{gather, seeds};

const ROOM_POINTS: usize = 12_000;

/// The attributes that hold labels, by preference. The second is ScanNet's, in Pointcept's folders.
const LABELS: [&str; 2] = ["classification", "segment20"];

pub(super) enum Source {
    Files(ScanFiles),
    Seed(u64),
}

impl Source {
    /// The scans of a split under `paths`, by the rules of the run with this `config`.
    pub fn all(paths: &[PathBuf], split: Split, config: &Config) -> Result<Vec<Self>> {
        if paths.is_empty() {
            return Ok(seeds(split, if split == Split::Train { 60 } else { 10 }).map(Self::Seed).collect());
        }
        let mut scans = gather(paths, |path| find_scans_of_any_official_part(path, split))?;
        // A new run has no classes yet. One that began without the setting has learned from the validation sweeps.
        if split != Split::Train || config.settings.official_splits.unwrap_or(config.found.classes.is_empty()) {
            keep_official_part(&mut scans, split);
        }
        if let Some((benchmark, fold)) = config.benchmark().zip(config.settings.fold) {
            let folds = scans.iter().map(|scan| benchmark.fold_of(&scan.cloud)).collect::<Result<Vec<_>>>()?;
            let mut folds = folds.into_iter();
            scans.retain(|_| (folds.next() == Some(fold)) == (split != Split::Train));
            if scans.is_empty() {
                let (side, name) =
                    (if split == Split::Train { "outside" } else { "in" }, &benchmark.folds[fold - 1].name);
                return Err(unsuitable!(
                    "{}: it has no scans {side} {name}, which the run is scored on",
                    paths[0].display()
                ));
            }
        }
        Ok(scans.into_iter().map(Self::Files).collect())
    }

    /// The part of its driving data set that the scan belongs to.
    pub fn official_part(&self) -> Option<Part> {
        if let Self::Files(files) = self { files.official } else { None }
    }

    pub fn path(&self) -> Option<PathBuf> {
        if let Self::Files(files) = self { Some(files.cloud.clone()) } else { None }
    }

    pub fn name(&self) -> String {
        self.path().map_or("a procedural room".into(), |path| path.display().to_string())
    }

    /// Reads or makes the cloud. `None` if its file has no points.
    pub fn read(&self, reading: &Reading) -> Result<Option<Cloud>> {
        match self {
            Self::Files(files) => match reading.clouds().scan(files) {
                Err(geoattn_data::Error::Empty { .. }) => Ok(None),
                cloud => Ok(Some(cloud?)),
            },
            Self::Seed(seed) => Ok(Some(random_room(ROOM_POINTS, *seed))),
        }
    }
}

/// Counts the `empty` ones among `count` scans in a warning, or refuses the data if there are no others.
pub(super) fn pass_over(empty: &[String], count: usize) -> Result<Option<String>> {
    match empty {
        [] => Ok(None),
        [first, ..] if empty.len() == count => {
            Err(unsuitable!("{first}: it has no points to use, and no other scan has"))
        }
        [only] => Ok(Some(format!("1 empty scan is passed over: {only}"))),
        [first, ..] => Ok(Some(format!("{} empty scans are passed over, such as {first}", empty.len()))),
    }
}

/// The attribute that a run means by `name`.
pub(super) fn column_named<'a>(cloud: &'a Cloud, name: &str, config: &Config) -> Option<&'a Array2<f64>> {
    if config.format == 1 { cloud.attribute_by_order(name) } else { cloud.attribute(name) }
}

/// Whether a cloud's `classification` is the field of LAS, whose codes the ASPRS defines. Where that is empty, the reader puts
/// a copy of another field in its place.
fn has_las_field(cloud: &Cloud) -> bool {
    let bits = |name: &str| cloud.attributes.get(name).into_iter().flatten().map(|value| value.to_bits());
    cloud.format.is_las() && cloud.attributes.keys().all(|name| name == LABELS[0] || bits(name).ne(bits(LABELS[0])))
}

/// Whether the labels that a run takes from a cloud are the ASPRS codes.
pub(super) fn has_las_codes(cloud: &Cloud, config: &Config) -> bool {
    label_names(&config.settings)[0] == LABELS[0] && has_las_field(cloud)
}

/// The codes by which a cloud's `classification` marks noise, but for those that a run learns.
pub(super) fn noise_codes(cloud: &Cloud, run: Option<&Config>) -> Vec<i64> {
    let learned = run.filter(|config| has_las_codes(cloud, config)).and_then(|config| config.settings.classes.as_ref());
    let is_noise = |code: &i64| has_las_field(cloud) && learned.is_none_or(|codes| !codes.contains(code));
    [LOW_NOISE, HIGH_NOISE].into_iter().filter(is_noise).collect()
}

fn label_names(settings: &Settings) -> Vec<&str> {
    settings.labels.as_deref().map_or(LABELS.to_vec(), |name| vec![name])
}

/// Each point's class, if the cloud has any. A missing value is −1.
pub(super) fn codes(cloud: &Cloud, name: &str, config: &Config) -> Result<Option<Vec<i64>>> {
    let labels = |labels| Some((labels, column_named(cloud, labels, config)?));
    let Some((labels, values)) = label_names(&config.settings).into_iter().find_map(labels) else { return Ok(None) };
    if values.ncols() != 1 {
        return Err(unsuitable!("{name}: its `{labels}` has {} columns; expected one class a point", values.ncols()));
    }
    let code = |&value: &f64| match value {
        _ if value.is_nan() => Ok(-1),
        _ if value.fract() == 0.0 && value.abs() <= i32::MAX.into() => Ok(value as i64),
        _ => Err(unsuitable!("{name}: a point has the label {value}; expected whole numbers within ±2³¹")),
    };
    values.column(0).iter().map(code).collect::<Result<_>>().map(Some)
}

/// Each point's class, in the codes of the run's benchmark if it has one.
pub(super) fn required_codes(cloud: &Cloud, name: &str, config: &Config) -> Result<Vec<i64>> {
    // The reader leaves out a LAS field that is zero throughout.
    let zeros =
        || (cloud.format.is_las() && config.settings.labels.is_none()).then(|| vec![0; cloud.positions.nrows()]);
    let labels = codes(cloud, name, config)?.or_else(zeros).ok_or_else(|| {
        let (wanted, present) = (label_names(&config.settings)[0], Vec::from_iter(cloud.attributes.keys()));
        unsuitable!(
            "{name}: it has no labels: no `{wanted}` among its attributes {present:?}, and no label file beside it; if one of those holds them, set `labels`"
        )
    })?;
    let Some(benchmark) = config.benchmark() else { return Ok(labels) };
    labels.into_iter().map(|label| benchmark.code_of(label, &name)).collect()
}
