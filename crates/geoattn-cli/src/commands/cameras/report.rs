//! What `geoattn cameras` prints.

use std::fmt;

use geoattn_data::{Convention, PoseFits};
use serde::Serialize;

use crate::numbers::{counted, grouped, listed, percent, short};
use crate::report::table;

#[derive(Serialize)]
pub struct Report {
    pub format: String,
    /// The numbers of views in the file, and in the attention.
    pub views: usize,
    pub attended_views: usize,
    pub tokens: usize,
    /// The distinct lenses of the views.
    pub lenses: Vec<String>,
    pub missing_images: Vec<String>,
    #[serde(flatten)]
    pub convention: Convention,
    pub fits: PoseFits,
    /// The anchors' depths. The two coverages have an entry for each.
    pub depths: Vec<f64>,
    pub coverage: Vec<f64>,
    pub pair_coverage: Vec<f64>,
    pub proposed_depths: Option<Vec<f64>>,
    /// The depths that 5%, 50% and 95% of the scene's points are within.
    pub scene_depths: Option<[f64; 3]>,
    pub seconds: f64,
    pub warnings: Vec<String>,
    /// The patch that the picture shows.
    pub view: usize,
    pub pixel: [f64; 2],
    pub files: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![("views", format!("{} ({})", grouped(self.views), self.format))];
        if !self.missing_images.is_empty() {
            lines.push(("no image", format!("{}: {}", self.missing_images.len(), listed(&self.missing_images))));
        }
        lines.push(("lens", self.lenses.join(", ")));
        lines.push(("poses", self.convention.to_string()));
        let best_other = self.fits.readings[1..].iter().map(|fit| fit.share).fold(0.0, f64::max);
        let (stated, counts) = (self.fits.readings[0].share, self.fits.evidence.counts());
        let fit = format!("{} {counts}; in any other convention, at most {}", percent(stated), percent(best_other));
        lines.push(("fit", if stated + best_other > 0.0 { fit } else { "nothing here can confirm them".to_owned() }));
        if let Some([low, middle, high]) = self.scene_depths.map(|depths| depths.map(short)) {
            lines.push(("scene", format!("90% of its points lie at depths of {low} to {high}, around {middle}")));
        }
        if let Some(depths) = &self.proposed_depths {
            let source = if self.scene_depths.is_some() { "the scene's points" } else { "the views' overlap" };
            let depths: Vec<_> = depths.iter().map(|&depth| short(depth)).collect();
            lines.push(("proposed", format!("--depths {} (from {source})", depths.join(","))));
        }
        for ((&depth, &any), &each) in self.depths.iter().zip(&self.coverage).zip(&self.pair_coverage) {
            let [any, each] = [any, each].map(percent);
            lines.push((
                "anchor",
                format!("{:8} {any:>4} of keys land in another view, {each:>4} in a given one", short(depth)),
            ));
        }
        let (tokens, views) = (counted(self.tokens, "token"), counted(self.attended_views, "view"));
        lines.push(("time", format!("{} s for {tokens} in {views}", short(self.seconds))));
        lines.push(("patch", format!("view {}, pixel {:.0},{:.0}", self.view, self.pixel[0], self.pixel[1])));
        lines.extend(self.files.iter().map(|file| ("wrote", file.clone())));
        lines.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        table(f, &lines)
    }
}
