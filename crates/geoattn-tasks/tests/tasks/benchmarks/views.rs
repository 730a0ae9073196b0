//! The benchmarks of `views`. An image is all one grey, by which it is known in an example.

use std::sync::Mutex;

use geoattn_data::{color_image, random_rig, write_rig};
use geoattn_tasks::recipe::{Model, batch_of_step};
use geoattn_tasks::views::{Example, Views, study};
use geoattn_tasks::vision::level;
use geoattn_tasks::{Evaluation, Metrics, Study, ViewMetrics};
use glam::{DMat3, DVec3};
use ndarray::Array3;
use serde_json::{Value, json};

use super::*;

fn plain(grey: usize, [width, height]: [usize; 2]) -> Vec<u8> {
    color_image(Array3::from_elem((height, width, 3), grey as u8).view())
}

/// The greys of an example's context, in ascending order, and then its target's.
fn greys(example: &Example) -> Vec<u8> {
    let mut greys = Vec::from_iter(example.images.iter().map(|image| image[(8, 8, 0)]));
    greys[..example.context()].sort();
    greys
}

/// The scores of black images, their warnings, and the examples that they were asked for.
fn scored(config: &Config, paths: &[PathBuf], out: Option<&Path>) -> (ViewMetrics, Vec<String>, Vec<Example>) {
    let seen = Mutex::new(Vec::new());
    let network = |examples: &Vec<Example>| {
        let copy =
            |example: &Example| Example { viewpoints: example.viewpoints.clone(), images: example.images.clone() };
        seen.lock().unwrap().extend(examples.iter().map(copy));
        Ok(examples.iter().flat_map(|example| example.truth(4)).map(|_| level(0)).collect())
    };
    let evaluation = study(Model { config, network: &network }, paths, &Study::default(), out).unwrap();
    let Evaluation { metrics: Metrics::Views(metrics), warnings, .. } = evaluation else { panic!("no images") };
    (metrics, warnings, seen.into_inner().unwrap())
}

/// A clip of RealEstate10K, in which frame n has the grey n. Only the frames from `first` on have images.
fn clip(folder: &Path, name: &str, first: usize, count: usize) {
    let line = |at: usize| format!("\n{at} 0.5 1 0.5 0.5 0 0 1 0 0 {} 0 1 0 0 0 0 1 0", -0.1 * at as f64);
    put(folder.join(name).with_extension("txt"), format!("https://video{}", String::from_iter((0..count).map(line))));
    (first..count).for_each(|at| put(folder.join(name).join(format!("{at}.png")), plain(at, [48, 24])));
}

#[test]
fn realestate10k_scores_the_listed_views_and_learns_between_two_frames() {
    let root = tempfile::tempdir().unwrap();
    let data = [root.path().join("re10k"), root.path().join("evaluation_index_re10k.json")];
    for (split, name, first, count) in [
        ("train", "a", 0, 30),
        ("train", "short", 0, 9),
        ("test", "b", 2, 12),
        ("test", "c", 0, 3),
        ("test", "d", 5, 12),
    ] {
        clip(&data[0].join(split), name, first, count);
    }
    let views = json!({"context": [2, 10], "target": [4, 10, 7, 8]});
    put(&data[1], json!({"b": views, "c": null, "d": views, "gone": views}).to_string());
    let small = || under("realestate10k").set("image_width", 16).set("batch", 40);
    let (rigs, config, warnings) = survey::<Views>(&data, small()).unwrap();
    assert!(config.found.items == 1 && warnings[0].contains("too few images"), "{warnings:?}");
    for example in batch_of_step(&rigs, &config, 0).unwrap() {
        let [first, last, target] = greys(&example)[..] else { panic!("not three views") };
        assert!(last - first >= 25 && first < target && target < last);
    }

    let out = root.path().join("images");
    let (metrics, warnings, examples) = scored(&config, &[], Some(&out));
    assert_eq!(Vec::from_iter(examples.iter().map(greys)), [[2, 10, 4], [2, 10, 10], [2, 10, 7]]);
    assert!(warnings.len() == 1 && warnings[0].contains("only 1 of its 3 scenes"), "{warnings:?}");
    assert!((metrics.psnr - 10.0 * (255.0 * 255.0 * 3.0 / (16.0 + 100.0 + 49.0f64)).log10()).abs() < 1e-9);
    // The square in the middle is half of the image's width.
    let k = DMat3::from_cols_array(&[16.0, 0.0, 0.0, 0.0, 16.0, 0.0, 8.0, 8.0, 1.0]);
    assert!(examples[0].viewpoints.iter().all(|view| view.size == [16; 2] && view.k.abs_diff_eq(k, 1e-12)));
    for (kind, grey) in [("rendered", 0), ("true", 7)] {
        assert_eq!(std::fs::read(out.join(kind).join("00000_b_002_7.png")).unwrap(), plain(grey, [16; 2]));
    }
    assert_refused(survey::<Views>(&data[..1], small()), "name its JSON file");
}

#[test]
fn objaverse_follows_both_lists_and_scales_the_focal_lengths() {
    let root = tempfile::tempdir().unwrap();
    let data = ["views_release", "objaverse_train.json", "objaverse_test.json"].map(|name| root.path().join(name));
    for (object, name) in ["learned", "scored", "unlisted"].into_iter().enumerate() {
        for view in 0..4 {
            let eye = DMat3::from_rotation_z(view as f64) * DVec3::new(2.0, 0.0, 0.5);
            let (right, back) = (DVec3::Z.cross(eye).normalize(), eye.normalize());
            let pose = [right, back.cross(right), back].map(|axis| axis.extend(-axis.dot(eye)).as_vec4());
            let file = data[0].join(name).join(format!("{view:03}.npy"));
            put(&file, npy(&Array::from_shape_fn((3, 4), |(row, column)| pose[row][column])));
            put(file.with_extension("png"), plain(100 * object + 10 + view, [32; 2]));
        }
    }
    let views = json!({
        "context_views": ["003", "001"], "target_views": ["002", "000"],
        "context_views_scales": [1.0, 1.5], "target_views_scales": [0.5, 1.0],
    });
    put(&data[1], json!({"learned": views, "scored": views}).to_string());
    put(&data[2], json!({"scored": views}).to_string());
    let (rigs, config, _) = survey::<Views>(&data, under("objaverse").set("image_width", 16)).unwrap();
    let batch = batch_of_step(&rigs, &config, 0).unwrap();
    assert_eq!(BTreeSet::from_iter(batch.iter().map(greys)), [vec![11, 13, 10], vec![11, 13, 12]].into());
    assert!(batch.iter().any(|example| example.target().k != batch[0].target().k));

    let (_, warnings, examples) = scored(&config, &[], None);
    assert_eq!(
        (Vec::from_iter(examples.iter().map(greys)), warnings),
        (vec![vec![111, 113, 112], vec![111, 113, 110]], vec![])
    );
    let (target, image) = (examples[0].target(), &examples[0].images[2]);
    assert_eq!((target.k.x_axis.x, image[(3, 8, 0)], image[(4, 8, 0)]), (0.5 * 16.0 * 35.0 / 32.0, 0, 112));
    // All cameras look at one point, so the poses were read in the right axes.
    let aim = |at: usize| examples[0].viewpoints[at].pose.transform_point3(DVec3::Z * (4.25f64 / 0.7 / 2.6).sqrt());
    assert!(aim(0).distance(aim(2)) < 1e-5 && aim(1).distance(aim(2)) < 1e-5);
}

#[test]
fn a_rig_with_a_transforms_test_is_scored_on_those_views() {
    let root = tempfile::tempdir().unwrap();
    write_rig(root.path(), &random_rig(0, 1.0)).unwrap();
    let whole = root.path().join("transforms.json");
    let mut rig: Value = serde_json::from_slice(&std::fs::read(&whole).unwrap()).unwrap();
    let tested = rig["frames"].as_array_mut().unwrap().drain(1..3).collect::<Vec<_>>();
    put(root.path().join("transforms_train.json"), rig.to_string());
    put(root.path().join("transforms_test.json"), json!({"frames": tested}).to_string());
    std::fs::remove_file(whole).unwrap();
    let data = [root.path().to_owned()];
    let (_, config, _) =
        survey::<Views>(&data, Overrides::default().set("validation", 0).set("image_width", 16)).unwrap();
    let (_, warnings, examples) = scored(&config, &data, None);
    let frames = geoattn_data::read_rig(root.path().join("transforms_test.json")).unwrap().frames;
    let images = Vec::from_iter(frames.iter().map(|frame| frame.image(examples[0].target().size).unwrap().unwrap()));
    assert!(warnings.is_empty() && examples.iter().map(|example| &*example.images[2]).eq(&images), "{warnings:?}");
    assert!(examples.iter().flat_map(|example| &example.images[..2]).all(|context| !images.contains(context)));
}
