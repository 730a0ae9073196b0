//! Where a labelled scan comes from, and its labels.

use std::path::PathBuf;

use geoattn_data::{Cloud, Format, ScanFiles, Split, find_scans, random_room};

use crate::error::{Result, unsuitable};
use crate::settings::Settings;
use crate::task::{gather, seeds};

const ROOM_POINTS: usize = 12_000;

/// The attributes that hold labels, by preference. The second is ScanNet's, in Pointcept's folders.
const LABELS: [&str; 2] = ["classification", "segment20"];

pub(super) enum Source {
    Files(ScanFiles),
    Seed(u64),
}

impl Source {
    pub fn all(paths: &[PathBuf], split: Split) -> Result<Vec<Self>> {
        if paths.is_empty() {
            return Ok(seeds(split, if split == Split::Train { 60 } else { 10 }).map(Self::Seed).collect());
        }
        Ok(gather(paths, |path| find_scans(path, split))?.into_iter().map(Self::Files).collect())
    }

    pub fn path(&self) -> Option<PathBuf> {
        if let Self::Files(files) = self { Some(files.cloud.clone()) } else { None }
    }

    pub fn name(&self) -> String {
        self.path().map_or("a procedural room".into(), |path| path.display().to_string())
    }

    pub fn read(&self) -> Result<Cloud> {
        match self {
            Self::Files(files) => Ok(files.read()?),
            Self::Seed(seed) => Ok(random_room(ROOM_POINTS, *seed)),
        }
    }
}

fn label_names(settings: &Settings) -> Vec<&str> {
    settings.labels.as_deref().map_or(LABELS.to_vec(), |name| vec![name])
}

/// Each point's class, if the cloud has any. A missing value is −1.
pub(super) fn codes(cloud: &Cloud, name: &str, settings: &Settings) -> Result<Option<Vec<i64>>> {
    let Some(values) = label_names(settings).iter().find_map(|&own| cloud.attributes.get(own)) else { return Ok(None) };
    let code = |&value: &f64| match value {
        _ if value.is_nan() => Ok(-1),
        _ if value.fract() == 0.0 && value.abs() <= i32::MAX.into() => Ok(value as i64),
        _ => Err(unsuitable!("{name}: a point has the label {value}; expected whole numbers within ±2³¹")),
    };
    values.column(0).iter().map(code).collect::<Result<_>>().map(Some)
}

pub(super) fn required_codes(cloud: &Cloud, name: &str, settings: &Settings) -> Result<Vec<i64>> {
    // The reader leaves out a LAS field that is zero throughout.
    let zeros = || matches!(cloud.format, Format::Las | Format::Laz).then(|| vec![0; cloud.positions.nrows()]);
    codes(cloud, name, settings)?.or_else(|| zeros().filter(|_| settings.labels.is_none())).ok_or_else(|| {
        let (wanted, own) = (label_names(settings)[0], Vec::from_iter(cloud.attributes.keys()));
        unsuitable!("{name}: it has no labels: no `{wanted}` among its attributes {own:?}, and no label file beside it")
    })
}
