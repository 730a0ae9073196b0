//! The lists that say which views of each scene a benchmark renders, and from which.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::rigs::{find_rigs, is_found_rig};
use super::split::{Part, SEPARATORS, Split};
use crate::error::excerpt;
use crate::paths::{extension, stem};
use crate::{Error, Rig, load};

/// The bytes at the start of a file that show it to be a list.
const SIGNATURE_BYTES: usize = 1 << 18;

/// A view, by its place among a rig's frames or by its image's name.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a view is neither a whole number from 0 on nor a name")]
enum ViewKey {
    Place(usize),
    Name(String),
}

/// One scene's entry. The plain keys are pixelSplat's, and the others those of URoPE's lists for Objaverse.
#[derive(Clone, Debug, Deserialize)]
struct Entry {
    #[serde(alias = "context_views")]
    context: Vec<ViewKey>,
    #[serde(alias = "target_views")]
    target: Vec<ViewKey>,
    context_views_scales: Option<Vec<f64>>,
    target_views_scales: Option<Vec<f64>>,
}

/// A view that a list names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListedView {
    /// The view's place among its rig's frames.
    pub frame: usize,
    /// The factor on the view's focal length.
    pub zoom: f64,
}

/// The views that a list names for one rig. Neither kind is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedViews {
    /// The views to render from.
    pub context: Vec<ListedView>,
    /// The views to render.
    pub targets: Vec<ListedView>,
}

/// A JSON object with the context and the target views of each scene, by the scene's name.
#[derive(Clone, Debug)]
pub struct ViewList {
    /// The list's file.
    pub path: PathBuf,
    /// A scene without views is one that the list's makers left out.
    scenes: BTreeMap<String, Option<Entry>>,
}

/// The name by which lists know the rig at `path`: that of its folder, or of a clip's file without the extension.
pub fn scene_name(path: &Path) -> String {
    let path = &std::path::absolute(path).unwrap_or_default();
    let name = match path.is_dir() {
        true => path.file_name(),
        false if extension(path) == "json" => path.parent().and_then(Path::file_name),
        false => path.file_stem(),
    };
    name.unwrap_or_default().to_string_lossy().into_owned()
}

impl ViewList {
    /// Whether `path` is a list of views, and not a rig or a folder.
    pub fn is_at(path: &Path) -> bool {
        let has_keys = |head: &[u8]| {
            let text = load::decode(head);
            Ok(text.contains("\"context") && !text.contains("\"transform_matrix\""))
        };
        extension(path) == "json" && load::head(path, SIGNATURE_BYTES, has_keys).unwrap_or(false)
    }

    /// Whether the list at `path` is for training, which a word in its name shows. Any other is for scoring.
    pub fn is_for_training(path: &Path) -> bool {
        stem(path).split(SEPARATORS).any(|word| Part::named(word) == Some(Part::Train))
    }

    /// Reads the list at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self { scenes: load::long_text(path, load::json)?, path: path.to_owned() })
    }

    /// The number of scenes that the list has views for.
    pub fn count(&self) -> usize {
        self.scenes.values().flatten().count()
    }

    /// Whether the list names the scene of the rig at `path`, with views or without.
    pub fn names(&self, path: &Path) -> bool {
        self.scenes.contains_key(&scene_name(path))
    }

    /// Those of the rigs at or under `path` that the list has views for.
    pub fn find_rigs(&self, path: &Path, split: Split) -> Result<Vec<PathBuf>, Error> {
        // Objaverse has 800,000 folders, and a list names few of them.
        let mut rigs = Vec::from_iter(self.scenes.keys().map(|name| path.join(name)).filter(|rig| is_found_rig(rig)));
        if rigs.is_empty() {
            rigs = find_rigs(path, split)?;
        }
        rigs.retain(|rig| self.scenes.get(&scene_name(rig)).is_some_and(Option::is_some));
        Ok(rigs)
    }

    /// The views of a `rig` that [`find_rigs`](Self::find_rigs) found at `path`. `None` if the rig lacks one of them.
    pub fn views(&self, rig: &Rig, path: &Path) -> Result<Option<ListedViews>, Error> {
        let name = scene_name(path);
        let Some(Some(entry)) = self.scenes.get(&name) else { return Ok(None) };
        let place = |key: &ViewKey| match key {
            ViewKey::Place(at) => Some(*at).filter(|&at| at < rig.frames.len()),
            ViewKey::Name(name) => {
                rig.frames.iter().position(|frame| Path::new(&frame.name).file_stem() == Some(name.as_ref()))
            }
        };
        let views = |keys: &[ViewKey], zooms: &Option<Vec<f64>>| {
            let zooms = zooms.clone().unwrap_or(vec![1.0; keys.len()]);
            if keys.is_empty() || zooms.len() != keys.len() || zooms.iter().any(|zoom| !(0.1..=10.0).contains(zoom)) {
                let expected = "expected some views of each kind, and no scales or one from 0.1 to 10 for each";
                return Err(Error::unsuitable(&self.path, format!("scene {}: {expected}", excerpt(&name))));
            }
            let view =
                |(key, zoom)| Some(ListedView { frame: place(key).filter(|&at| rig.frames[at].has_image())?, zoom });
            Ok(keys.iter().zip(zooms).map(view).collect::<Option<Vec<_>>>())
        };
        let context = views(&entry.context, &entry.context_views_scales)?;
        let targets = views(&entry.target, &entry.target_views_scales)?;
        Ok(context.zip(targets).map(|(context, targets)| ListedViews { context, targets }))
    }
}
