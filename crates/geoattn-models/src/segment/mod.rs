//! The network of `segment`, and how a run applies it.

use geoattn_data::Cloud;
use geoattn_tasks::points::Model;
use geoattn_tasks::segment::{self, Segment};
use geoattn_tasks::{LabelledCloud, Reading, Result};

use crate::network::Architecture;
use crate::points::PointNetwork;
use crate::run::Run;

impl Architecture for Segment {
    type Network = PointNetwork;
}

impl Run {
    /// The class of each point of a cloud, which messages call `name`.
    ///
    /// A point keeps a class that the run never learned, unless that is 0, 1 or negative, which mean none. A withheld point
    /// and a beam without a return keep any class, or get 0.
    pub fn segment(&self, cloud: Cloud, name: &str, reading: &Reading) -> Result<LabelledCloud> {
        self.segment_first(cloud, usize::MAX, None, name, reading)
    }

    /// As [`segment`](Self::segment), for the first `count` points alone. The others are their surroundings, such as a
    /// [margin](Self::margin) from the neighbouring tiles, and the result has no entries for them.
    ///
    /// `corner` is the least x and y of the whole survey, in the cloud's units. With it, the tiles of an airborne survey share
    /// their grids, and get nearly the labels that they would get as one cloud.
    pub fn segment_first(
        &self,
        cloud: Cloud,
        count: usize,
        corner: Option<[f64; 2]>,
        name: &str,
        reading: &Reading,
    ) -> Result<LabelledCloud> {
        self.apply::<Segment, _>(|model| segment::label(model, cloud, count, corner, name, reading))
    }

    /// Calls `apply` with the model of a run of `segment`.
    #[doc(hidden)]
    pub fn with_segmenter<R>(&self, apply: impl FnOnce(Model) -> Result<R>) -> Result<R> {
        self.apply::<Segment, _>(apply)
    }

    /// How far around some points a run of `segment` looks to label them, in metres.
    pub fn margin(&self) -> Result<f64> {
        self.apply::<Segment, _>(|model| segment::margin(model.config))
    }
}
