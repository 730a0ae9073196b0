//! A rendered view, and its files for other measures than those of a run.

use std::path::Path;

use geoattn_data::{WholeFolder, color_image, scene_name};
use ndarray::Array3;

use crate::error::Result;

/// One view that a run has made. Images are `[rows, columns, 3]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rendered {
    /// The name of the frame that was rendered.
    pub name: String,
    /// The rendering, at the run's working size.
    pub image: Array3<u8>,
    /// The images that the rendering was made from, the nearest first.
    pub context: Vec<Array3<u8>>,
    /// The frame's own image, if it has one.
    pub truth: Option<Array3<u8>>,
}

/// Adds `rendered/NAME.png` and `true/NAME.png` for each of the `views` of scene number `at`, which is called `scene`.
pub(super) fn save(folder: &WholeFolder, at: usize, scene: &str, views: &[Rendered]) -> Result<()> {
    for (place, view) in views.iter().enumerate() {
        let stem = Path::new(&view.name).file_stem().unwrap_or_default().to_string_lossy();
        let name = format!("{at:05}_{}_{place:03}_{stem}", scene_name(scene.as_ref()));
        let name = name.replace(|c: char| !c.is_alphanumeric() && c != '-', "_") + ".png";
        for (kind, image) in [("rendered", Some(&view.image)), ("true", view.truth.as_ref())] {
            image.map(|image| folder.put(&Path::new(kind).join(&name), &color_image(image.view()))).transpose()?;
        }
    }
    Ok(())
}
