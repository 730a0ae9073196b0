//! Finds the rigs of a split, under any lists of views among the data, and reads them as scenes.

use std::path::{Path, PathBuf};

use geoattn_data::{CheckLevel, Frame, Rig, Split, ViewList, find_rigs, read_rig, test_views_of};

use super::scene::{HeldOut, Rules, Scene};
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::settings::{Reading, Settings};
use crate::split::{gather, stream};

/// The most warnings about single rigs that are passed on.
const MOST_WARNINGS: usize = 8;

/// The rigs of a split.
pub(super) struct Rigs {
    pub paths: Vec<PathBuf>,
    split: Split,
    /// The list that names the views of each rig.
    list: Option<ViewList>,
}

/// The one of the `lists` that is for training, or for scoring.
fn list_for(lists: &[PathBuf], is_for_training: bool) -> Result<Option<ViewList>> {
    match Vec::from_iter(lists.iter().filter(|path| ViewList::is_for_training(path) == is_for_training))[..] {
        [] => Ok(None),
        [path] => Ok(Some(ViewList::read(path)?)),
        [one, other, ..] => Err(unsuitable!(
            "{} and {} are lists of views for the same split; name one",
            one.display(),
            other.display()
        )),
    }
}

impl Rigs {
    /// The rigs of a split in the `data`. Training takes none that a list for scoring names.
    pub fn find(data: &[PathBuf], split: Split, config: &Config) -> Result<Self> {
        let (lists, places): (Vec<_>, Vec<_>) = data.iter().cloned().partition(|path| ViewList::is_at(path));
        let scored = list_for(&lists, false)?;
        if let Some(benchmark) = config.benchmark().filter(|_| scored.is_none()) {
            return Err(unsuitable!("{} scores a list of views; name its JSON file beside the rigs", benchmark.name));
        }
        let (list, barred) = if split == Split::Train { (list_for(&lists, true)?, scored) } else { (scored, None) };
        let mut paths = gather(&places, |path| match &list {
            Some(list) => list.find_rigs(path, split),
            None => find_rigs(path, split),
        })?;
        paths.retain(|path| barred.as_ref().is_none_or(|list| !list.names(path)));
        match (&list, &barred) {
            (Some(list), _) if paths.is_empty() => {
                Err(unsuitable!("{}: none of its scenes is in the data; name their folder too", list.path.display()))
            }
            (_, Some(list)) if paths.is_empty() => {
                Err(unsuitable!("{}: the data has no rig to train on that it does not score", list.path.display()))
            }
            _ => Ok(Self { paths, split, list }),
        }
    }

    /// The rigs that are scored on views which training would have learned from.
    pub fn without_test_views(&self) -> Vec<PathBuf> {
        self.paths.iter().filter(|path| self.list.is_some() || test_views_of(path).is_none()).cloned().collect()
    }

    /// The scene of rig `at`. `None` if it lacks images that its list or its benchmark needs.
    pub fn scene(
        &self,
        at: usize,
        config: &Config,
        reading: &Reading,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Scene>> {
        let (path, level) = (&self.paths[at], CheckLevel::in_set(at, self.paths.len()));
        let mut read = |path: &Path| -> Result<Rig> {
            let mut rig = read_rig(path)?.checked(path, &reading.rigs(), level)?;
            warnings.extend(rig.warnings.drain(..).map(|words| format!("{}: {words}", path.display())));
            Ok(rig)
        };
        let (mut rig, rules) = (read(path)?, config.benchmark().and_then(|benchmark| benchmark.views.as_ref()));
        let scene = |rig, settings: &Settings| {
            Scene::new(rig, &path.display(), settings, HeldOut::of(config), rules.map_or(Rules::Own, Rules::Benchmark))
        };
        if let Some(list) = &self.list {
            let Some(mut views) = list.views(&rig, path)? else { return Ok(None) };
            if self.split != Split::Train {
                views.targets.truncate(rules.and_then(|rules| rules.targets).unwrap_or(usize::MAX));
            }
            if rules.is_none() && views.context.iter().chain(&views.targets).any(|view| view.zoom != 1.0) {
                return Err(unsuitable!("{}: its scales are for a run of --benchmark objaverse", list.path.display()));
            }
            rig.frames =
                views.context.iter().chain(&views.targets).map(|view| rig.frames[view.frame].clone()).collect();
            return Ok(Some(scene(rig, &Settings { stride: 1, ..config.settings.clone() })?.with_listed(&views)));
        }
        let tested = test_views_of(path).filter(|_| self.split == Split::Test).map(|file| read(&file)).transpose()?;
        let views = rig.frames.len();
        rig.frames.retain(Frame::has_image);
        let (kept, missing) = (rig.frames.len(), views - rig.frames.len());
        if rules
            .and_then(|rules| rules.gap)
            .is_some_and(|[least, _]| kept.div_ceil(config.settings.stride) <= least + 1)
        {
            return Ok(None);
        }
        if missing > 0 {
            warnings
                .push(format!("{}: {missing} of its {views} views have no image, and are left out", path.display()));
        }
        let scene = scene(rig, &config.settings)?;
        let tested = tested.map(|rig| Vec::from_iter(rig.frames.into_iter().filter(Frame::has_image)));
        Ok(Some(match tested.filter(|frames| !frames.is_empty()) {
            Some(frames) => scene.with_test_views(frames, &config.settings)?,
            None => scene,
        }))
    }

    /// Reads the rigs, and passes over those that lack images which their list or their benchmark needs.
    pub fn read(&self, config: &Config, reading: &Reading, warnings: &mut Vec<String>) -> Result<Vec<Scene>> {
        let mut scenes = Vec::new();
        let keep = |_, scene| {
            scenes.push(scene);
            Ok(())
        };
        self.read_each(config, reading, warnings, keep)?;
        Ok(scenes)
    }

    /// As [`read`](Self::read), a few at a time: `take` is given each rig's place and scene. Returns those places.
    pub fn read_each(
        &self,
        config: &Config,
        reading: &Reading,
        warnings: &mut Vec<String>,
        mut take: impl FnMut(usize, Scene) -> Result<()>,
    ) -> Result<Vec<usize>> {
        let one = |&at: &usize| {
            let mut found = Vec::new();
            self.scene(at, config, reading, &mut found).map(|scene| (at, scene, found))
        };
        let (mut scenes, mut lacking, mut warned) = (Vec::new(), None, 0);
        stream(&Vec::from_iter(0..self.paths.len()), one, |(at, scene, found)| {
            warnings.extend(found.iter().take(MOST_WARNINGS.saturating_sub(warned)).cloned());
            warned += found.len();
            let Some(scene) = scene else {
                lacking.get_or_insert(self.paths[at].display());
                return Ok(());
            };
            scenes.push(at);
            take(at, scene)
        })?;
        let more = warned.saturating_sub(MOST_WARNINGS);
        warnings.extend((more > 0).then(|| format!("other rigs have {more} more warnings")));

        match (lacking, &self.list) {
            (Some(first), _) if scenes.is_empty() => {
                return Err(unsuitable!("{first}: it lacks images that its examples need, as do all other rigs"));
            }
            (_, Some(list)) if scenes.len() < list.count() => {
                let (path, kept, count) = (list.path.display(), scenes.len(), list.count());
                warnings
                    .push(format!("{path}: only {kept} of its {count} scenes are in the data with all their views"));
            }
            (Some(first), _) => {
                let count = self.paths.len() - scenes.len();
                warnings.push(format!("{count} rigs have too few images, and are left out, such as {first}"));
            }
            _ => {}
        }
        Ok(scenes)
    }
}
