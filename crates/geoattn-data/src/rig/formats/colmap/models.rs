//! Where a COLMAP project keeps its models. It has a numbered folder for each set of views that COLMAP could join.

use std::path::{Path, PathBuf};

use crate::paths::{entries, first_file};

/// A folder of a project that holds one model, or numbered ones.
enum Layout {
    Model(&'static str),
    Numbered(&'static str),
}

/// The layouts that are tried, in order.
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
pub(super) fn models_in(project: &Path) -> Vec<PathBuf> {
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
