//! COLMAP writes a numbered folder for each set of views that it could join, and the largest need not be the first.

use std::path::{Path, PathBuf};

use crate::Error;
use crate::paths::{entries, first_file};

/// Where a project keeps one model, or its numbered ones, in the order of preference.
enum Layout {
    Model(&'static str),
    Numbered(&'static str),
}

const LAYOUTS: [Layout; 7] = [
    Layout::Model(""),
    Layout::Numbered("sparse"),
    Layout::Model("sparse"),
    Layout::Numbered(""),
    Layout::Numbered("colmap/sparse"),
    Layout::Model("sparse_binary"),
    Layout::Model("sparse_text"),
];

fn cameras_in(model: &Path) -> Option<PathBuf> {
    first_file(["cameras.bin", "cameras.txt"].map(|name| model.join(name)))
}

fn number_of(model: &Path) -> Option<u32> {
    let name = model.file_name()?.to_str()?;
    name.parse().ok().filter(|number: &u32| number.to_string() == name)
}

/// The `cameras` file of each of a project's models, in the order of their numbers.
pub(in crate::rig) fn models_in(project: &Path) -> Vec<PathBuf> {
    let models = |layout: &Layout| match layout {
        Layout::Model(inner) => Vec::from_iter(cameras_in(&project.join(inner))),
        Layout::Numbered(inner) => {
            let mut folders = entries(&project.join(inner)).unwrap_or_default();
            folders.retain(|folder| number_of(folder).is_some());
            folders.sort_by_key(|folder| number_of(folder));
            let files: Vec<_> = folders.iter().filter_map(|folder| cameras_in(folder)).collect();
            // Numbered folders that each have their images are scenes, and not models of one.
            let are_scenes = files.len() > 1 && files.iter().all(|file| file.with_file_name("images").is_dir());
            if are_scenes { Vec::new() } else { files }
        }
    };
    LAYOUTS.iter().map(models).find(|files| !files.is_empty()).unwrap_or_default()
}

/// The model that is read, among several.
pub(in crate::rig) struct Choice {
    /// Its `cameras` file.
    pub file: PathBuf,
    /// Names the models that are passed over.
    pub warning: String,
}

/// The model with the most views, and of equal ones the first. `None` unless there are several.
pub(in crate::rig) fn largest(project: &Path) -> Result<Option<Choice>, Error> {
    let files = models_in(project);
    if files.len() < 2 {
        return Ok(None);
    }
    let counted = files.into_iter().map(|file| Ok((super::listed_images(&file)?.len(), file)));
    let mut models = counted.collect::<Result<Vec<_>, Error>>()?;
    models.sort_by_key(|(views, _)| std::cmp::Reverse(*views));
    let name = |(views, file): &(usize, PathBuf)| {
        let folder = crate::paths::folder_of(file);
        let noun = if *views == 1 { "view" } else { "views" };
        format!("{} ({views} {noun})", folder.strip_prefix(project).unwrap_or(folder).display())
    };
    let others = models[1..].iter().map(name).collect::<Vec<_>>().join(", ");
    let warning = format!(
        "its largest model is read, {}, and not {others}; name a model's folder to read that one",
        name(&models[0])
    );
    Ok(Some(Choice { file: models.swap_remove(0).1, warning }))
}
