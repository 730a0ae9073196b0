//! The network of `views`, and how a run applies it.

mod renderer;

use std::path::{Path, PathBuf};

use geoattn_data::Rig;
use geoattn_tasks::views::{self, Views};
use geoattn_tasks::{Evaluation, Rendered, Result, Study};

use crate::network::Architecture;
use crate::run::Run;

impl Architecture for Views {
    type Network = renderer::Renderer;
}

impl Run {
    /// [`Run::evaluate`] for a run of `views`, under other conditions than it was trained in.
    pub fn study(&self, data: &[PathBuf], conditions: &Study) -> Result<Evaluation> {
        self.study_and_save(data, conditions, None)
    }

    /// As [`study`](Self::study). The images that are scored go into `rendered` and `true` in the new folder `out`.
    pub fn study_and_save(&self, data: &[PathBuf], conditions: &Study, out: Option<&Path>) -> Result<Evaluation> {
        self.apply::<Views, _>(|model| views::study(model, data, conditions, out))
    }

    /// Renders the views of a rig that have no image. If all have one, it renders every eighth from the others.
    ///
    /// Messages call the rig `name`. Without a number of `context` views, it takes as many as training did. The rig is taken
    /// as it is, so read it with [`geoattn_data::read_checked_rig`].
    pub fn render(&self, rig: Rig, name: &str, context: Option<usize>) -> Result<Vec<Rendered>> {
        self.apply::<Views, _>(|model| views::render(model, rig, name, context))
    }
}
