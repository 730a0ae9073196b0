//! A rig at the working size and in its own unit of length, and the examples that are cut from it.

use geoattn::{Anchors, Cameras, Lens};
use geoattn_data::{Frame, ListedViews, Rig};
use glam::{DAffine3, DMat3, DVec3};
use ndarray::{Array2, Array3};

use super::example::Example;
use super::framing::{square_image, square_viewpoint};
use crate::benchmarks::ViewRules;
use crate::config::Config;
use crate::error::{Result, unsuitable};
use crate::settings::Settings;
use crate::vision::{Cache, Viewpoint, fitted};

/// Every so many frames one is a target for scoring.
const TARGET_EVERY: usize = 8;

/// Which of a rig's frames are scored.
#[derive(Clone, Copy)]
pub(super) enum HeldOut {
    /// Frames 0, 8 and so on, as in LLFF, Mip-NeRF 360 and the work that compares with them.
    FromFirst,
    /// Frames 4, 12 and so on, or the middle one of fewer than eight.
    FromMiddle,
}

impl HeldOut {
    /// The frames that a run scores. One of format 1 may have been trained on frames 0, 8 and so on.
    pub fn of(config: &Config) -> Self {
        if config.format == 1 { Self::FromMiddle } else { Self::FromFirst }
    }

    /// Whether the frame `at` this place among `count` is held out.
    fn has(self, at: usize, count: usize) -> bool {
        at % TARGET_EVERY
            == match self {
                Self::FromFirst => 0,
                Self::FromMiddle => count.min(TARGET_EVERY) / 2,
            }
    }
}

/// The most cameras from which a rig's depth is estimated.
const SURVEYED: usize = 16;

pub(super) struct Scene {
    pub frames: Vec<Frame>,
    /// The frames' cameras, in a unit that makes the scene's median depth 1.
    pub viewpoints: Vec<Viewpoint>,
    held_out: HeldOut,
    /// What messages call the scene.
    pub name: String,
    /// The rules of the run's benchmark.
    pub rules: Option<&'static ViewRules>,
    /// The scene's unit, in that of its rig.
    unit: f64,
    targets: Targets,
}

/// Which of a scene's frames are rendered for its score.
enum Targets {
    /// Those that are [`HeldOut`], from the nearest of the others.
    HeldOut,
    /// The frames from `first` on, which a file of their own holds, from the nearest of the others.
    Tested { first: usize },
    /// The frames from `first` on, from all the others, as a list says. It gives each frame's focal length a factor too.
    Listed { first: usize, zooms: Vec<f64> },
}

/// Whose rules a scene follows.
#[derive(Clone, Copy)]
pub(super) enum Rules {
    Own,
    /// The scene is one of a benchmark's, whose depths are known.
    Benchmark(&'static ViewRules),
    /// The scene is any rig, for a run of this benchmark.
    ImagesOf(&'static ViewRules),
}

fn viewpoint(frame: &Frame, settings: &Settings, is_square: bool) -> Result<Viewpoint> {
    let (width, patch) = (Config::recorded(settings.image_width, "image_width")?, settings.patch);
    let is_cut = is_square && frame.lens == Lens::Panorama;
    let cut = is_cut.then(|| "a benchmark's run cuts a square from each image".to_owned());
    if let Some(obstacle) = super::lenses::obstacle(settings, frame.lens)?.or(cut) {
        return Err(unsuitable!("view {:?} is a {}, but {obstacle}", frame.name, frame.lens));
    }
    let size = fitted(frame, width, patch);
    if is_square { square_viewpoint(frame, size[0]) } else { Viewpoint::new(frame, size) }
}

/// The median depth of what some `viewpoints` see, from the scene's `points` or else from where they look.
fn median_depth(viewpoints: &[Viewpoint], points: &Array2<f64>, name: &dyn std::fmt::Display) -> Result<f64> {
    let views = viewpoints
        .iter()
        .step_by(viewpoints.len().div_ceil(SURVEYED))
        .map(|viewpoint| Ok(viewpoint.camera()?.patches([4, 4])));
    let cameras = Cameras::new(views.collect::<Result<Vec<_>>>()?)?;
    let depth = Anchors::propose(&cameras, (!points.is_empty()).then(|| points.view()), 1);
    Ok(depth.map_err(|cause| unsuitable!("{name}: its depth cannot be estimated: {cause}"))?.depths()[0])
}

/// Some of a scene's frames to render, and those that they may be rendered from.
pub(super) struct Frames {
    pub pool: Vec<usize>,
    pub targets: Vec<usize>,
}

impl Scene {
    /// Keeps every `stride`-th frame of a rig that has an image, and then those that have none.
    pub fn new(
        rig: Rig,
        name: &dyn std::fmt::Display,
        settings: &Settings,
        held_out: HeldOut,
        rules: Rules,
    ) -> Result<Self> {
        let (seen, unseen): (Vec<_>, Vec<_>) = rig.frames.into_iter().partition(Frame::has_image);
        let mut frames: Vec<_> = seen.into_iter().step_by(settings.stride).collect();
        if frames.len() + unseen.len().min(1) < 2 || frames.is_empty() {
            return Err(unsuitable!(
                "{name}: {} of its views have images, at this `stride`; expected at least 2",
                frames.len()
            ));
        }
        frames.extend(unseen);
        let (rules, known) = match rules {
            Rules::Own => (None, None),
            Rules::Benchmark(rules) => (Some(rules), Some((rules.depths[0] * rules.depths[1]).sqrt())),
            Rules::ImagesOf(rules) => (Some(rules), None),
        };
        let mut viewpoints =
            frames.iter().map(|frame| viewpoint(frame, settings, rules.is_some())).collect::<Result<Vec<_>>>()?;
        let unit = known.map_or_else(|| median_depth(&viewpoints, &rig.points, name), Ok)?;
        viewpoints.iter_mut().for_each(|viewpoint| viewpoint.pose.translation /= unit);
        Ok(Self { frames, viewpoints, held_out, name: name.to_string(), rules, unit, targets: Targets::HeldOut })
    }

    /// The scene with more `frames`, which are its targets. All frames must have images.
    pub fn with_test_views(mut self, frames: Vec<Frame>, settings: &Settings) -> Result<Self> {
        self.targets = Targets::Tested { first: self.frames.len() };
        for frame in frames {
            let mut viewpoint = viewpoint(&frame, settings, self.rules.is_some())?;
            viewpoint.pose.translation /= self.unit;
            self.viewpoints.push(viewpoint);
            self.frames.push(frame);
        }
        Ok(self)
    }

    /// The scene of a list's `views`. Its frames must be their context and then their targets.
    pub fn with_listed(self, views: &ListedViews) -> Self {
        let zooms = views.context.iter().chain(&views.targets).map(|view| view.zoom).collect();
        Self { targets: Targets::Listed { first: views.context.len(), zooms }, ..self }
    }

    fn parted_at(&self, first: usize) -> Frames {
        Frames { pool: (0..first).collect(), targets: (first..self.frames.len()).collect() }
    }

    /// The context and the targets that a list names, if one does.
    pub fn listed(&self) -> Option<Frames> {
        if let Targets::Listed { first, .. } = self.targets { Some(self.parted_at(first)) } else { None }
    }

    /// The factor on a frame's focal length when it is scored.
    pub fn zoom(&self, frame: usize) -> f64 {
        if let Targets::Listed { zooms, .. } = &self.targets { zooms[frame] } else { 1.0 }
    }

    /// The number of frames with images. Those come first.
    pub fn seen(&self) -> usize {
        self.frames.partition_point(Frame::has_image)
    }

    /// The frames with images, of which those that are tested are the targets.
    pub fn parts(&self) -> Frames {
        if let Targets::Tested { first } | Targets::Listed { first, .. } = self.targets {
            return self.parted_at(first);
        }
        let count = self.seen();
        let (pool, targets) = (0..count).partition(|&at| !self.held_out.has(at, count));
        Frames { pool, targets }
    }

    /// The frames that training learns from, and those that validate it as the targets.
    ///
    /// If they are `apart` from the test's, they lie halfway between those, and a rig that cannot spare them has none.
    pub fn training_parts(&self, apart: bool) -> Frames {
        let (tested, count) = (self.parts(), self.seen());
        if !apart {
            return tested;
        }
        let (pool, targets): (Vec<_>, _) = tested.pool.iter().partition(|&&at| !HeldOut::FromMiddle.has(at, count));
        if pool.len() < 2 { Frames { targets: Vec::new(), ..tested } } else { Frames { pool, targets } }
    }

    /// The others of the `pool`, by how far their cameras are from the target's, and what they face.
    pub fn nearest(&self, target: usize, pool: &[usize]) -> Vec<usize> {
        let pose = self.viewpoints[target].pose;
        let gap = |at: &usize| {
            let other = self.viewpoints[*at].pose;
            [DVec3::ZERO, DVec3::Z]
                .map(|point| pose.transform_point3(point).distance(other.transform_point3(point)))
                .iter()
                .sum::<f64>()
        };
        let mut others: Vec<_> = pool.iter().filter(|&&at| at != target).map(|at| (gap(at), *at)).collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0));
        others.into_iter().map(|other| other.1).collect()
    }

    /// The example of these frames, the last being the target. The world's frame is the mean of the others' cameras, as
    /// in LVSM.
    pub fn example(&self, frames: &[usize], cache: &Cache<Array3<u8>>, key: Option<usize>) -> Result<Example> {
        let context = frames[..frames.len() - 1].iter().map(|&at| self.viewpoints[at].pose);
        let mean = |of: fn(DAffine3) -> DVec3| context.clone().map(of).sum::<DVec3>() / context.len() as f64;
        let forward = mean(|pose| pose.z_axis).normalize_or(DVec3::Z);
        let right = mean(|pose| pose.y_axis).cross(forward).normalize_or(forward.any_orthonormal_vector());
        let turn = DMat3::from_cols(right, forward.cross(right), forward);
        let map = DAffine3::from_mat3_translation(turn, mean(|pose| pose.translation)).inverse();
        let image = |&at: &usize| {
            let (viewpoint, frame) = (&self.viewpoints[at], &self.frames[at]);
            let read =
                || if self.rules.is_some() { square_image(frame, viewpoint.size[0]) } else { viewpoint.image(frame) };
            cache.get(key.map(|key| [key, at]), Array3::len, read)
        };
        Ok(Example {
            viewpoints: frames.iter().map(|&at| self.viewpoints[at].moved(map)).collect(),
            images: frames.iter().filter(|&&at| self.frames[at].has_image()).map(image).collect::<Result<_>>()?,
        })
    }
}
