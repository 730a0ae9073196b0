//! The networks on posed images, with fixed weights that are large enough for every part to matter.

use geoattn_burn::Weights;
use geoattn_tasks::detect::Detect;
use geoattn_tasks::recipe::batch_of_step;
use geoattn_tasks::run::Request;
use geoattn_tasks::stereo::Stereo;
use geoattn_tasks::views::{Example, Views};
use geoattn_tasks::{Overrides, Task};
use glam::{DAffine3, DQuat, DVec3};

use super::*;

/// A small network, and the first batch of its training.
struct Fixture<T: Architecture> {
    config: Config,
    network: T::Network,
    batch: T::Batch,
}

impl<T: Architecture> Fixture<T> {
    fn new(task: Task, overrides: Overrides) -> Self {
        let overrides =
            overrides.set("width", 32).set("heads", 2).set("anchors", 2).set("batch", 2).set("validation", 0);
        let mut config = Request { overrides, ..Request::new(task, "".into()) }.fresh_config().unwrap();
        let batch = batch_of_step(&T::survey(&mut config, &mut Vec::new()).unwrap(), &config, 0).unwrap();
        let network = T::Network::new(&config, &Device::flex().autodiff()).unwrap();
        let mut weights = Weights::of(&network);
        for (at, weight) in weights.0.values_mut().filter(|weight| weight.ndim() == 2).flatten().enumerate() {
            *weight = 0.15 * ((at * at) as f64).sin() as f32;
        }
        Self { network: weights.load(network).unwrap(), config, batch }
    }

    fn gradients(&self) -> Weights {
        Weights::gradients(&self.network, &self.network.loss(&self.config, &self.batch).unwrap().backward())
    }

    /// Asserts that each matrix's gradient is as long as the loss is steep along it, by central differences.
    fn assert_gradients(&self) {
        let (weights, gradients) = (Weights::of(&self.network), self.gradients());
        for name in weights.0.iter().filter(|(_, weight)| weight.ndim() == 2).map(|(name, _)| name) {
            let length = gradients.0[name].pow2().sum().sqrt();
            let loss = |step: f32| {
                let mut moved = weights.clone();
                moved.0.get_mut(name).unwrap().scaled_add(step / length, &gradients.0[name]);
                moved.load(self.network.clone()).unwrap().loss(&self.config, &self.batch).unwrap().into_scalar::<f32>()
            };
            let (slope, encoding) = ((loss(0.01) - loss(-0.01)) / 0.02, &self.config.settings.encoding);
            assert!((slope - length).abs() < 3e-3 * length + 1e-4, "{encoding}, {name}: {length}; expected {slope}");
        }
    }

    /// Asserts the loss, and the length of the gradient by the queries' weights, which depends most on the encoding.
    fn assert_pinned(&self, pinned: [f32; 2]) {
        let loss = self.network.loss(&self.config, &self.batch).unwrap().into_scalar::<f32>();
        let by_queries = self.gradients().0.into_iter().filter(|(name, _)| name.ends_with(".q.weight"));
        let found = [loss, by_queries.map(|(_, gradient)| gradient.pow2().sum()).sum::<f32>().sqrt()];
        let is_close = found.iter().zip(pinned).all(|(found, pinned)| (found / pinned - 1.0).abs() < 1e-3);
        assert!(is_close, "{}: {found:?}; expected {pinned:?}", self.config.settings.encoding);
    }
}

fn renderer(encoding: &str, anchors_by: &str) -> Fixture<Views> {
    let overrides = Overrides::default().set("layers", 2).set("image_width", 16);
    Fixture::new(Task::Views, overrides.set("encoding", encoding).set("anchors_by", anchors_by))
}

fn matcher(encoding: &str) -> Fixture<Stereo> {
    Fixture::new(Task::Stereo, Overrides::default().set("layers", 1).set("encoding", encoding))
}

/// Each encoding of `views`, how it shares the anchors out, and whether it sees only the cameras' relative poses.
const VIEW_ENCODINGS: [(&str, &str, bool); 8] = [
    ("urope", "head", true),
    ("urope", "channel", true),
    ("prope", "head", true),
    ("gta", "head", true),
    ("plucker", "head", false),
    ("rope6d", "head", false),
    ("rayrope", "head", true),
    ("urope-learned", "head", true),
];

/// This covers the slopes that are worked out by hand: the correlation's, the readout's and those of chosen rows.
#[test]
fn the_matchers_gradient_is_the_slope_of_its_loss() {
    matcher("urope").assert_gradients();
}

#[test]
fn the_renderers_gradient_is_the_slope_of_its_loss_under_every_encoding() {
    for (encoding, anchors_by, _) in VIEW_ENCODINGS {
        let mut fixture = renderer(encoding, anchors_by);
        // RayRoPE's first spans end on its limit for depths, where the loss has a kink.
        let mut weights = Weights::of(&fixture.network);
        weights.0.iter_mut().filter(|(name, _)| name.ends_with("depth.bias")).for_each(|(_, bias)| bias.fill(0.0));
        fixture.network = weights.load(fixture.network).unwrap();
        fixture.assert_gradients();
    }
}

#[test]
fn qk_norm_undoes_the_scale_of_queries_and_keys_and_has_gradients() {
    let overrides = Overrides::default().set("layers", 2).set("image_width", 16).set("mlp_width", 24);
    let fixture = Fixture::<Views>::new(Task::Views, overrides.set("qk_norm", true));
    fixture.assert_gradients();
    let loss_with_twice = |start: &str| {
        let mut weights = Weights::of(&fixture.network);
        weights.0.iter_mut().filter(|(name, _)| name.starts_with(start)).for_each(|(_, weight)| *weight *= 2.0);
        weights
            .load(fixture.network.clone())
            .unwrap()
            .loss(&fixture.config, &fixture.batch)
            .unwrap()
            .into_scalar::<f32>()
    };
    let [still, queries, keys, gain] =
        ["none", "attention.0.q.", "attention.1.k.", "attention.0.q_gain"].map(loss_with_twice);
    assert!((queries - still).abs().max((keys - still).abs()) < 1e-5 && (gain - still).abs() > 1e-4, "{gain}, {still}");
    let gradients = fixture.gradients().0;
    assert!(gradients["attention.1.k_gain"].pow2().sum() > 0.0 && gradients["feed.0.mlp.fc1.bias"].len() == 24);
}

#[test]
fn every_encoding_heeds_the_cameras_and_the_relative_ones_ignore_the_worlds_frame() {
    let motion = DAffine3::from_rotation_translation(DQuat::from_rotation_y(0.4), DVec3::new(0.3, -0.2, 0.1));
    for (encoding, anchors_by, is_relative) in VIEW_ENCODINGS {
        let Fixture { network, batch, .. } = renderer(encoding, anchors_by);
        let pixels_after_moving = |cameras: usize| {
            let mut example = Example { viewpoints: batch[0].viewpoints.clone(), images: batch[0].images.clone() };
            example.viewpoints[..cameras].iter_mut().for_each(|viewpoint| *viewpoint = viewpoint.moved(motion));
            ndarray::Array1::from(network.predict(&vec![example]).unwrap())
        };
        let still = pixels_after_moving(0);
        let [one, all] = [1, 3].map(|cameras| (pixels_after_moving(cameras) - &still).std(0.0) / still.std(0.0));
        assert!(one > 0.04 && if is_relative { all < 5e-6 } else { all > 0.1 }, "{encoding}: {one}, {all}");
    }
}

#[test]
fn learned_depths_start_from_the_anchors() {
    let (fixed, mut learned) = (renderer("urope", "head"), renderer("urope-learned", "head"));
    let mut weights = Weights::of(&learned.network);
    weights.0.values_mut().for_each(|weight| weight.fill(0.0));
    weights.0.extend(Weights::of(&fixed.network).0);
    learned.network = weights.load(learned.network).unwrap();
    let [fixed, learned] =
        [fixed, learned].map(|each| ndarray::Array1::from(each.network.predict(&each.batch).unwrap()));
    assert!((&fixed - &learned).std(0.0) < 1e-5 * fixed.std(0.0));
}

/// Stored weights suit an encoding as it is, so a change to a network that moves these numbers needs a new format of runs.
#[test]
fn every_encoding_gives_the_loss_and_the_gradient_that_it_gave() {
    let pinned = [
        [9.0322, 0.053_338],
        [9.0355, 0.047_654],
        [9.0484, 0.056_38],
        [9.0451, 0.058_301],
        [9.0283, 0.049_184],
        [9.0074, 0.088_51],
        [9.1176, 0.052_997],
        [9.1220, 0.041_028],
    ];
    for ((encoding, anchors_by, _), pinned) in VIEW_ENCODINGS.into_iter().zip(pinned) {
        renderer(encoding, anchors_by).assert_pinned(pinned);
    }
    for (encoding, pinned) in
        [("urope", [5.3022, 0.084_514]), ("prope", [5.4101, 0.081_906]), ("none", [5.3298, 0.085_415])]
    {
        matcher(encoding).assert_pinned(pinned);
    }
    for (encoding, pinned) in
        [("urope", [10.4955, 0.1725]), ("petr", [10.6308, 0.159_76]), ("relflex", [10.4536, 0.137_78])]
    {
        let overrides =
            Overrides::default().set("layers", 2).set("image_width", 32).set("queries", 16).set("reach", 20);
        Fixture::<Detect>::new(Task::Detect, overrides.set("encoding", encoding)).assert_pinned(pinned);
    }
}
