//! A run as the segmenter of files and of folders of tiles.

use geoattn_data::Cloud;
use geoattn_tasks::config::Config;
use geoattn_tasks::tiles::Segmenter;
use geoattn_tasks::{LabelledCloud, Reading, Result};

use crate::run::Run;

#[doc(hidden)]
impl Segmenter for Run {
    fn config(&self) -> &Config {
        &self.config
    }

    fn checksum(&self) -> u32 {
        self.checksum
    }

    fn label(
        &self,
        cloud: Cloud,
        count: usize,
        corner: Option<[f64; 2]>,
        name: &str,
        reading: &Reading,
    ) -> Result<LabelledCloud> {
        self.segment_first(cloud, count, corner, name, reading)
    }
}
