//! A network that knows the answer must get full marks, so all that lies around it must agree on frames, orders and units.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use geoattn_data::{Object, random_drive, random_pair, random_rig, read_rig, write_rig};
use geoattn_tasks::config::Config;
use geoattn_tasks::detect::{self, Detect, Observation, PreparedKeyframe, Trace};
use geoattn_tasks::points::{Batch, PointTask};
use geoattn_tasks::recipe::{Model, Recipe, batch_of_step};
use geoattn_tasks::split::FIRST_TEST_SEED;
use geoattn_tasks::stereo::{self, Stereo, Stereogram};
use geoattn_tasks::views::{Example, Views};
use geoattn_tasks::vision::level;
use geoattn_tasks::{Metrics, Overrides, Reading, Task, classify, rgbd, score_detections};
use ndarray::{Array2, Array3, Axis};

use crate::request;

fn surveyed<T: Recipe>(task: Task, overrides: Overrides) -> (T, Config) {
    let mut config = request(task, overrides).fresh_config().unwrap();
    (T::survey(&mut config, &mut Vec::new()).unwrap(), config)
}

#[test]
fn classify_gives_each_shape_of_a_batch_its_own_row() {
    let (shapes, config) = surveyed::<classify::Classify>(Task::Classify, Overrides::default().set("points", 16));
    let classes = classify::Classify::layout(&config).unwrap().classes;
    let batch = batch_of_step(&shapes, &config, 0).unwrap();
    assert_eq!((batch.targets.len(), batch.clouds.len()), (16, 16));
    // A shape's number of points tells its class.
    let by_count = |batch: &Batch| {
        let logit =
            |(shape, class): (usize, usize)| if batch.orders[shape].len() % classes == class { 20.0 } else { 0.0 };
        Ok(Array2::from_shape_fn((batch.orders.len(), classes), logit))
    };
    let shapes = Vec::from_iter((16..60).map(|points| geoattn_data::random_shape(points, 0)));
    let guesses = classify::classify(Model { config: &config, network: &by_count }, &shapes).unwrap();
    assert!(guesses.iter().map(|guess| guess.class.code as usize).eq((16..60).map(|points| points % classes)));
    assert!(guesses.iter().all(|guess| guess.probability > 0.999));
}

#[test]
fn rgbd_puts_each_pixels_logits_back_in_its_place() {
    let mut config = request(Task::Rgbd, Overrides::default()).fresh_config().unwrap();
    let classes = "[{code = 3, name = 'dark', count = 1}, {code = 8, name = 'bright', count = 1}]";
    config.found =
        toml::from_str(&format!("items = 1\ndigest = ''\nspacing = 0.1\ndepth = 3.0\nclasses = {classes}")).unwrap();
    // A pixel has five features, and the first is its red, which is 0 at 128.
    let by_red = |batch: &Batch| {
        let reds = batch.features.outer_iter().flat_map(|patch| (0..16).map(move |pixel| patch[5 * pixel]));
        Ok(Array2::from(Vec::from_iter(reds.map(|red| [0.0, red + 0.004]))))
    };
    let frame = geoattn_data::random_frame(0);
    let codes = rgbd::label(Model { config: &config, network: &by_red }, &frame).unwrap().codes;
    let expected = frame.color.index_axis(Axis(2), 0).mapv(|red| if red < 128 { 3 } else { 8 });
    assert!(codes == expected && [3, 8].iter().all(|code| expected.iter().any(|found| found == code)));
}

#[test]
fn views_scores_the_truth_as_perfect() {
    let (rigs, config) = surveyed::<Views>(Task::Views, Overrides::default().set("image_width", 16));
    // An error of under half a byte's step is rounded away.
    let truth = |examples: &Vec<Example>| {
        let levels = examples.iter().flat_map(|example| example.truth(config.settings.patch));
        Ok(levels.map(|value| value - 0.4 * (level(1) - level(0))).collect())
    };
    let Some(Metrics::Views(scores)) = rigs.validate(Model { config: &config, network: &truth }).unwrap() else {
        panic!("no scores")
    };
    assert_eq!((scores.psnr, scores.ssim, scores.scored), (100.0, 1.0, 64));
}

#[test]
fn views_learns_validates_and_tests_on_different_frames_of_one_rig() {
    let (folder, mut rig) = (tempfile::tempdir().unwrap(), random_rig(0, 1.0));
    write_rig(&folder.path().join("eight"), &rig).unwrap();
    rig.frames.truncate(3);
    write_rig(&folder.path().join("three"), &rig).unwrap();
    // The frames that training sees, those that validation renders and those that a test does. A frame is known by its image.
    let parts = |name: &str, overrides: Overrides| {
        let mut request = request(Task::Views, overrides.set("image_width", 16).set("augment", false).set("batch", 64));
        request.data = vec![folder.path().join(name)];
        let mut config = request.fresh_config().unwrap();
        let rigs = Views::survey(&mut config, &mut Vec::new()).unwrap();
        let images = Vec::from_iter(
            read_rig(&config.data[0]).unwrap().frames.iter().map(|frame| frame.image([16; 2]).unwrap().unwrap()),
        );
        let number = |image: &Arc<Array3<u8>>| images.iter().position(|known| *known == **image).unwrap();
        let learned = BTreeSet::from_iter(
            batch_of_step(&rigs, &config, 0).unwrap().iter().flat_map(|example| &example.images).map(number),
        );
        let rendered = Mutex::new(Vec::new());
        let network = |examples: &Vec<Example>| {
            rendered.lock().unwrap().extend(examples.iter().map(|example| number(&example.images[example.context()])));
            Ok(examples.iter().flat_map(|example| example.truth(config.settings.patch)).collect())
        };
        let model = Model { config: &config, network: &network };
        rigs.validate(model).unwrap();
        let validated = std::mem::take(&mut *rendered.lock().unwrap());
        Views::score(model, &config.data, &Reading::default(), &mut Vec::new()).unwrap();
        [Vec::from_iter(learned), validated, rendered.into_inner().unwrap()]
    };
    assert_eq!(parts("eight", Overrides::default()), [&[1, 2, 3, 5, 6, 7][..], &[4], &[0]]);
    assert_eq!(
        parts("eight", Overrides::default().set("validate_apart", false)),
        [&[1, 2, 3, 4, 5, 6, 7][..], &[0], &[0]]
    );
    assert_eq!(parts("three", Overrides::default()), [&[1, 2][..], &[], &[0]]);
}

#[test]
fn stereo_joins_its_windows_into_the_depths_that_they_state() {
    let (_, config) = surveyed::<Stereo>(Task::Stereo, Overrides::default().set("validation", 0).set("refine", false));
    let (pair, reading) = (random_pair(FIRST_TEST_SEED), Reading::default());
    let truth = pair.depth().unwrap().unwrap();
    let whole = Stereogram::new(&pair, Some(&truth), &config.settings, &reading).unwrap();
    // The oracle knows a window by its first image.
    let [right, bottom] = [0, 1].map(|axis| whole.size(0)[axis] - whole.window([0, 0]).size(0)[axis]);
    assert!(right > 0 && bottom > 0, "one window holds the pair");
    let answer = |window: &Stereogram| {
        let corners = (0..=bottom).flat_map(|top| (0..=right).map(move |left| [left, top]));
        let is_it = |known: &Stereogram| known.images[0] == window.images[0];
        corners.map(|corner| whole.window(corner)).find(is_it).unwrap().truth.mapv(|s| if s.is_nan() { 0.0 } else { s })
    };
    let network = |windows: &Vec<Stereogram>| Ok(windows.iter().map(answer).collect());
    let found = stereo::depth(Model { config: &config, network: &network }, &pair, &reading).unwrap().depth;
    let errors =
        found.iter().zip(&truth).filter(|(_, truth)| **truth > 0.0).map(|(found, truth)| (found / truth - 1.0).abs());
    let [error] = geoattn::statistics::quantiles(errors.map(f64::from), [0.99]);
    assert!(error < 1e-6, "{error}");
}

#[test]
fn detect_keeps_true_boxes_and_links_them_into_their_tracks() {
    let (_, config) =
        surveyed::<Detect>(Task::Detect, Overrides::default().set("validation", 0).set("image_width", 16));
    let labels = |seen: &Observation| {
        let trace = |label: &Object| {
            let mut object = label.moving(label.velocity.map(|speed| if speed.is_nan() { 0.0 } else { speed }));
            (object.track, object.score) = (0, 0.9);
            Trace { object, state: Vec::new() }
        };
        Ok(seen.keyframe.objects.iter().map(trace).collect())
    };
    let drives = Vec::from_iter((0..10).map(random_drive));
    let found = detect::detect(Model { config: &config, network: &labels }, &drives).unwrap();
    let scores = score_detections(&drives, &found).unwrap();
    assert!(
        scores.map > 99.9 && scores.amota > 96.0 && scores.errors[..4].iter().all(|&error| error < 1e-9),
        "{scores:?}"
    );
}

#[test]
fn a_turned_keyframes_cameras_see_its_boxes_where_the_real_ones_do() {
    let config = request(Task::Detect, Overrides::default().set("image_width", 16)).fresh_config().unwrap();
    let real = &random_drive(5).keyframes[7];
    let prepared = PreparedKeyframe::new(real, &config.settings).unwrap().turned(0.3);
    assert!(!prepared.objects.is_empty());
    for (viewpoint, frame) in prepared.viewpoints.iter().zip(&real.frames) {
        let (camera, real_camera) = (viewpoint.camera().unwrap(), frame.camera(viewpoint.size).unwrap());
        for object in &prepared.objects {
            let label = real.objects.iter().find(|label| label.track == object.track).unwrap();
            for (corner, real_corner) in object.corners().into_iter().zip(label.corners()) {
                assert!((camera.depth(corner) - real_camera.depth(real_corner)).abs() < 1e-9, "{}", frame.name);
            }
        }
    }
}
