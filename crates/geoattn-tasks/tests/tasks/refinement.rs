//! The refinement of `stereo`, after stand-ins that know nothing.

use std::path::{Path, PathBuf};

use geoattn_data::{Split, color_image, find_pairs, random_pair, write_rectified};
use geoattn_tasks::recipe::{Model, Recipe};
use geoattn_tasks::split::FIRST_TEST_SEED;
use geoattn_tasks::stereo::{self, Stereo, Stereogram};
use geoattn_tasks::{Depth, Metrics, Overrides, Reading, Result, Task};
use ndarray::{Array2, Array3};

use crate::request;

/// A network that puts every pixel at one depth.
#[expect(clippy::ptr_arg, reason = "the type of the task's input")]
fn flat(windows: &Vec<Stereogram>) -> Result<Vec<Array2<f32>>> {
    Ok(windows.iter().map(|window| Array2::from_elem(window.truth.dim(), 0.3)).collect())
}

fn depth(pair: &geoattn_data::Pair, overrides: Overrides) -> Depth {
    let config = request(Task::Stereo, overrides).fresh_config().unwrap();
    stereo::depth(Model { config: &config, network: &flat }, pair, &Reading::default()).unwrap()
}

/// Even seeds are rectified and odd ones are not. At an `image_width` of 48, the refinement has three sizes.
#[test]
fn the_refinement_finds_the_depths_of_any_pair_from_any_size() {
    for (seed, image_width) in [(0, 512), (1, 512), (2, 48), (3, 48)] {
        let pair = random_pair(FIRST_TEST_SEED + seed);
        let truth = pair.depth().unwrap().unwrap();
        let [coarse, refined] = [false, true].map(|refine| {
            let found = depth(&pair, Overrides::default().set("image_width", image_width).set("refine", refine)).depth;
            let errors = found.iter().zip(&truth).map(|(found, truth)| f64::from(found / truth - 1.0).abs());
            geoattn::statistics::quantiles(errors, [0.5, 0.8])
        });
        assert!(coarse[0] > 0.15 && refined[0] < 0.012 && refined[1] < 0.045, "{seed}: {coarse:?} to {refined:?}");
    }
}

#[test]
fn the_refinement_gives_the_same_bits_on_any_number_of_threads() {
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| depth(&random_pair(FIRST_TEST_SEED + 1), Overrides::default()).depth)
    });
    assert_eq!(one, three);
}

#[test]
fn the_networks_depth_stands_where_the_images_show_nothing() {
    let folder = tempfile::tempdir().unwrap();
    write_rectified(folder.path(), &random_pair(0)).unwrap();
    for name in ["im0.png", "im1.png"] {
        std::fs::write(folder.path().join(name), color_image(Array3::from_elem((144, 192, 3), 90).view())).unwrap();
    }
    let pair = &find_pairs(folder.path(), Split::All, Reading::default().calibration()).unwrap()[0];
    let [coarse, refined] =
        [false, true].map(|refine| depth(pair, Overrides::default().set("refine", refine)).disparity);
    // Further left, some depths lie outside the second image.
    let moved = (coarse - refined).slice_move(ndarray::s![.., 70..]);
    let [moved] = geoattn::statistics::quantiles(moved.iter().map(|x| f64::from(x.abs())), [0.99]);
    assert!(moved < 0.5, "{moved}");
}

#[test]
fn the_networks_depth_stands_with_a_warning_where_the_images_do_not_match() {
    let mut pair = random_pair(0);
    assert_eq!(depth(&pair, Overrides::default()).warnings, [""; 0]);
    // The second image was taken a tenth of a unit from where its pose says, across the epipolar lines.
    let below = pair.frames[1].pose.column(1).to_owned();
    pair.frames[1].pose.column_mut(3).scaled_add(0.1, &below);
    let [coarse, refined] = [false, true].map(|refine| depth(&pair, Overrides::default().set("refine", refine)));
    assert!(coarse.depth == refined.depth && refined.warnings[0].contains("stay coarse"), "{:?}", refined.warnings);
}

/// The limits are the scores of OpenCV's semi-global matcher, which is better than its block matcher on both pairs.
#[test]
#[ignore = "needs ../shared"]
fn the_refinement_beats_opencv_on_photographs() {
    let config = request(Task::Stereo, Overrides::default()).fresh_config().unwrap();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/stereo/middlebury_v3");
    for (name, epe, bad2) in [("Motorcycle", 1.44, 8.8), ("Teddy", 1.04, 11.1)] {
        let (model, paths): (_, [PathBuf; 1]) = (Model { config: &config, network: &flat }, [folder.join(name)]);
        let Some(Metrics::Stereo(found)) = Stereo::score(model, &paths, &Reading::default(), &mut Vec::new()).unwrap()
        else {
            panic!("no scores")
        };
        assert!(found.epe < epe && found.bad2 < bad2, "{name}: {found:?}");
    }
}
