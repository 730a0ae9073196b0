//! A network in the manner of PETR, and with memory of StreamPETR.
//!
//! ```text
//! images ─ embed ─ mix neighbours ─ tokens ───────────────────┐
//! fixed and carried queries ─ [place ─ among themselves ─ to the tokens ─ MLP ─ head ─ move to the box] ─ boxes
//! ```

use std::f64::consts::PI;

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Mask, PointIndex, Rope};
use geoattn_burn::{LayerNorm, Linear, Mlp, RelFlex};
use geoattn_data::Object;
use geoattn_tasks::Result;
use geoattn_tasks::config::Config;
use geoattn_tasks::detect::{self, Detect, Encoding, Memory, Observation, PreparedKeyframe, Sightline, Trace, place};
use geoattn_tasks::numbers::{ends, middles};
use geoattn_tasks::settings::Settings;
use glam::{DVec2, DVec3};
use ndarray::{Array2, Array3};
use rayon::prelude::*;

use super::boxes::{self, OUTPUTS, Query, guesses};
use crate::network::Network;
use crate::vision::{Attention, Feed, Geometry, Rows, floats, loss_with_slopes, matrix, unplaced};

/// The nearest depth, and the shortest and longest wavelength of the rotary embedding, as shares of the reach.
const NEAR_SHARE: f64 = 0.12;
const WAVELENGTHS: [f64; 2] = [0.25, 4.0];

/// The height at which fixed queries start, in metres.
const QUERY_HEIGHT: f64 = 0.8;

/// What the tokens' own guesses count for, beside a layer's.
const TOKEN_WEIGHT: f64 = 0.5;

/// The features of a point: its coordinates, and waves along x and y in four octaves.
const POINT_FEATURES: usize = 3 + 16;

/// A query's point, its distance and direction, and if it is carried a flag, its score, its velocity and its shift so far.
const QUERY_FEATURES: usize = POINT_FEATURES + 3 + 6;

/// The first bias of queries and keys; see [`Attention::focused`]. PETR does better without.
const FOCUS: f32 = 1.0;

#[derive(Module, Debug)]
pub(crate) struct Detector {
    embed: Mlp,
    narrow: Linear,
    mix: Mlp,
    /// PETR's embedding of the points along a token's ray.
    absolute: Option<Mlp>,
    token_norm: LayerNorm,
    /// Each token guesses at the object that it shows. That only trains the features.
    token_head: Linear,
    recall: Option<Linear>,
    locate: Mlp,
    among: Vec<Attention>,
    look: Vec<Attention>,
    feed: Vec<Feed>,
    norm: LayerNorm,
    head: Mlp,
    #[module(skip)]
    settings: Settings,
    #[module(skip)]
    encoding: Encoding,
    #[module(skip)]
    reach: f64,
}

/// One head's outputs for some keyframes.
struct Stage {
    outputs: Tensor<2>,
    /// For each keyframe, where each of its rows started from.
    queries: Vec<Vec<Query>>,
}

impl Stage {
    /// Calls `take` with each keyframe's place and guesses.
    fn read<T: Send>(&self, take: impl Fn(usize, &[boxes::Guess]) -> T + Sync) -> Result<Vec<T>> {
        let (outputs, ends) = (floats(&self.outputs)?, ends(self.queries.iter().map(Vec::len)));
        let of_keyframe = |(at, queries): (usize, &Vec<Query>)| {
            take(at, &guesses(queries, &outputs[(ends[at] - queries.len()) * OUTPUTS..]).collect::<Vec<_>>())
        };
        Ok(self.queries.par_iter().enumerate().map(of_keyframe).collect())
    }
}

/// A forward pass over one keyframe of each of some drives.
struct Pass {
    /// The tokens' guesses, and then each layer's.
    stages: Vec<Stage>,
    /// For each keyframe, each query's last box and state.
    traces: Vec<Vec<Trace>>,
}

impl Detector {
    fn distance(&self, share: f64) -> f64 {
        self.reach * (NEAR_SHARE + (1.0 - NEAR_SHARE) * share)
    }

    fn point(&self, point: DVec3) -> impl Iterator<Item = f32> + use<> {
        let scaled = (point / self.reach).as_vec3();
        let octaves = |x: f32| {
            std::iter::successors(Some(glam::Vec2::from_angle(x * PI as f32 / 2.0)), |turn| Some(turn.rotate(*turn)))
                .take(4)
        };
        (2.0 * scaled)
            .to_array()
            .into_iter()
            .chain(octaves(scaled.x).chain(octaves(scaled.y)).flat_map(|turn| turn.to_array()))
    }

    fn query(&self, query: &Query, trace: Option<&Trace>) -> impl Iterator<Item = f32> + use<> {
        let (outwards, distance) = (query.place.truncate().normalize_or(DVec2::X), query.place.truncate().length());
        let radial = |vector: DVec2| DVec2::new(outwards.dot(vector), outwards.perp_dot(vector));
        let carried = trace.map_or([0.0; 6], |Trace { object, .. }| {
            let [velocity, shift] = [query.velocity / 2.0, query.place.truncate() - place(object)].map(radial);
            [2.0, 4.0 * object.score, velocity.x, velocity.y, shift.x, shift.y]
        });
        let rest = [8.0 * distance / self.reach - 4.0, outwards.x, outwards.y].into_iter().chain(carried);
        self.point(query.place).chain(rest.map(|x| x as f32))
    }

    /// The tokens, their places for each head, and where their own guesses start from.
    fn tokens(
        &self,
        keyframes: &[&PreparedKeyframe],
        device: &Device,
    ) -> Result<(Tensor<2>, PointIndex, Vec<Vec<Query>>)> {
        let Settings { heads, anchors, patch, .. } = self.settings;
        let (features, lines): (Vec<_>, Vec<_>) =
            keyframes.par_iter().map(|keyframe| keyframe.tokens(&self.settings)).collect::<Result<_>>()?;
        let x = self.embed.forward(matrix(features.concat(), detect::inputs(&self.settings), device))?;
        let around = Rows::neighbours(
            keyframes.iter().flat_map(|keyframe| &keyframe.viewpoints).map(|viewpoint| viewpoint.grid(patch)),
        );
        let mut x = self.mix.fused(around.of(self.narrow.forward(x.clone())?)?, None, Some(x))?;
        let (all, depths) = (lines.concat(), middles(anchors).map(|share| self.distance(share)).collect::<Vec<_>>());
        if let Some(absolute) = &self.absolute {
            let points = all.iter().flat_map(|line| depths.iter().flat_map(|&depth| self.point(line.at(depth))));
            x = absolute.fused(matrix(points.collect(), anchors * POINT_FEATURES, device), None, Some(x))?;
        }
        let lifted = Array3::from_shape_fn((all.len(), heads, 3), |(at, head, axis)| {
            all[at].at(depths[head * anchors / heads])[axis]
        });
        let start = |Sightline { origin, step }: &Sightline| {
            let place = origin.truncate() + step.truncate().normalize_or(DVec2::X) * self.distance(0.5);
            Query { place: place.extend(QUERY_HEIGHT), velocity: DVec2::ZERO, is_carried: false }
        };
        let index = PointIndex::packed(lifted.view(), &ends(lines.iter().map(Vec::len)))?;
        Ok((self.token_norm.forward(x)?, index, lines.iter().map(|lines| lines.iter().map(start).collect()).collect()))
    }

    /// The geometries of the queries among themselves, and from them to the tokens.
    fn geometry(&self, queries: &[Vec<Query>], tokens: &PointIndex) -> Result<[Geometry; 2]> {
        let places = Array2::from(queries.iter().flatten().map(|query| query.place.to_array()).collect::<Vec<_>>());
        let index = PointIndex::packed(places.view(), &ends(queries.iter().map(Vec::len)))?;
        let rope = Rope::wavelengths(self.reach * WAVELENGTHS[0], self.reach * WAVELENGTHS[1])?;
        let among = Geometry::rotary(rope.clone(), true, [index.clone(), index.clone()]);
        let look = match self.encoding {
            Encoding::Petr => {
                Geometry::plain([unplaced(queries.iter().map(Vec::len))?, PointIndex::unplaced(tokens.offsets())?])
            }
            Encoding::Relflex => Geometry::Masked([index, tokens.clone()]),
            Encoding::Urope => Geometry::rotary(rope, true, [index, tokens.clone()]),
        };
        Ok([among, look])
    }

    /// Runs the network. `carried` has the queries that are carried into each of the keyframes.
    fn forward(&self, keyframes: &[&PreparedKeyframe], carried: &[Vec<Trace>]) -> Result<Pass> {
        let (Settings { queries: fixed, width, .. }, device) = (&self.settings, &self.narrow.weight.val().device());
        let origins: Vec<_> = carried
            .iter()
            .flat_map(|traces| std::iter::repeat_n(None, *fixed).chain(traces.iter().map(Some)))
            .collect();
        // The fixed ones lie on a sunflower's spiral.
        let spiral = middles(*fixed).zip(0..).map(|(share, at)| Query {
            place: (DVec2::from_angle(f64::from(at) * PI * (3.0 - 5.0_f64.sqrt())) * self.distance(share.powf(0.7)))
                .extend(QUERY_HEIGHT),
            velocity: DVec2::ZERO,
            is_carried: false,
        });
        let query_of = |Trace { object, .. }: &Trace| Query {
            place: object.centre.into(),
            velocity: object.velocity.into(),
            is_carried: true,
        };
        let mut queries: Vec<Vec<_>> =
            carried.iter().map(|traces| spiral.clone().chain(traces.iter().map(query_of)).collect()).collect();

        let (tokens, index, starts) = self.tokens(keyframes, device)?;
        let mut stages = vec![Stage { outputs: self.token_head.forward(tokens.clone())?, queries: starts }];
        let states = || {
            origins.iter().flat_map(|origin| origin.map_or(vec![0.0; *width], |trace| trace.state.clone())).collect()
        };
        let mut state =
            self.recall.as_ref().map(|recall| recall.forward(matrix(states(), *width, device))).transpose()?;
        let mut normed = None;
        for ((among, look), feed) in self.among.iter().zip(&self.look).zip(&self.feed) {
            let features =
                queries.iter().flatten().zip(&origins).flat_map(|(query, origin)| self.query(query, *origin));
            let x = self.locate.fused(matrix(features.collect(), QUERY_FEATURES, device), None, state.take())?;
            let [among_queries, to_tokens] = self.geometry(&queries, &index)?;
            let x = look.forward(x.clone(), look.norm.forward(x)?, tokens.clone(), &to_tokens)?;
            let x = state.insert(feed.forward(among.within(x, &among_queries)?)?);
            let stage =
                Stage { outputs: self.head.forward(normed.insert(self.norm.forward(x.clone())?).clone())?, queries };
            let limit = DVec3::splat(2.0 * self.reach);
            queries = stage.read(|_, guesses| {
                guesses
                    .iter()
                    .map(|guess| Query { place: guess.centre().clamp(-limit, limit), ..guess.query })
                    .collect()
            })?;
            stages.push(stage);
        }

        let states = floats(&normed.expect("there is a layer"))?;
        let mut rest = states.chunks_exact(*width).zip(origins);
        let found =
            stages[stages.len() - 1].read(|_, guesses| Vec::from_iter(guesses.iter().map(boxes::Guess::object)))?;
        let trace = |(mut object, (state, origin)): (Object, (&[f32], Option<&Trace>))| {
            object.track =
                origin.filter(|origin| origin.object.class == object.class).map_or(0, |origin| origin.object.track);
            Trace { object, state: state.to_vec() }
        };
        let traces = found.into_iter().map(|objects| objects.into_iter().zip(&mut rest).map(trace).collect()).collect();
        Ok(Pass { stages, traces })
    }
}

impl Network<Detect> for Detector {
    fn new(Config { settings, .. }: &Config, device: &Device) -> Result<Self> {
        let encoding = Encoding::of(settings)?;
        let (width, layers, reach) = (settings.width, 0..settings.layers, Config::recorded(settings.reach, "reach")?);
        let mask = (encoding == Encoding::Relflex)
            .then(|| Mask::gaussian(0.5 * reach / settings.anchors as f64))
            .transpose()?;
        let focus = if encoding == Encoding::Petr { 0.0 } else { FOCUS };
        let look = |_| {
            let mut layer = Attention::new(settings, focus, device);
            layer.mask = mask
                .as_ref()
                .map(|mask| RelFlex::new(mask, settings.heads, device).map(|operator| operator.tol(1e-2)))
                .transpose()?;
            Ok(layer)
        };
        Ok(Self {
            embed: Mlp::new([detect::inputs(settings), width, width], device),
            narrow: Linear::new(width, width / 4, device),
            mix: Mlp::new([9 * (width / 4), width, width], device),
            absolute: (encoding == Encoding::Petr)
                .then(|| Mlp::new([settings.anchors * POINT_FEATURES, width, width], device)),
            token_norm: LayerNorm::new(width, device),
            token_head: Linear::new(width, OUTPUTS, device),
            recall: settings.memory.then(|| Linear::new(width, width, device)),
            locate: Mlp::new([QUERY_FEATURES, width, width], device),
            among: layers.clone().map(|_| Attention::new(settings, focus, device)).collect(),
            look: layers.clone().map(look).collect::<Result<_>>()?,
            feed: layers.map(|_| Feed::new(settings, device)).collect(),
            norm: LayerNorm::new(width, device),
            head: Mlp::new([width, width, OUTPUTS], device),
            settings: settings.clone(),
            encoding,
            reach,
        })
    }

    /// The loss over clips of any lengths. No gradient passes from one keyframe to the next.
    fn loss(&self, _: &Config, clips: &Vec<Vec<PreparedKeyframe>>) -> Result<Tensor<1>> {
        let weight = 1.0 / clips.iter().flatten().map(|keyframe| keyframe.objects.len()).sum::<usize>().max(1) as f64;
        let (mut clips, mut losses) = (Vec::from_iter(clips), Vec::new());
        clips.sort_by_key(|clip| std::cmp::Reverse(clip.len()));
        let mut memories: Vec<_> = clips.iter().map(|_| Memory::default()).collect();
        for time in 0..clips[0].len() {
            let keyframes: Vec<_> = clips.iter().filter_map(|clip| clip.get(time)).collect();
            let shown =
                keyframes.iter().map(|keyframe| keyframe.shown(self.settings.patch)).collect::<Result<Vec<_>>>()?;
            let carried =
                memories.iter().zip(&keyframes).map(|(memory, keyframe)| memory.carried(keyframe, &self.settings));
            let Pass { stages, traces } = self.forward(&keyframes, &Vec::from_iter(carried))?;
            for ((memory, keyframe), traces) in memories.iter_mut().zip(&keyframes).zip(traces) {
                memory.update(keyframe, traces);
            }
            for (number, stage) in stages.into_iter().enumerate() {
                let loss = |at: usize, guesses: &[boxes::Guess]| match (number, &keyframes[at].objects) {
                    (0, objects) => boxes::loss(guesses, &shown[at], objects, TOKEN_WEIGHT * weight),
                    (_, objects) => boxes::loss(guesses, &boxes::matched(guesses, objects), objects, weight),
                };
                let (sums, slopes): (Vec<_>, Vec<_>) = stage.read(loss)?.into_iter().unzip();
                losses.push(loss_with_slopes(sums.iter().sum(), vec![(stage.outputs, slopes.concat())])?);
            }
        }
        Ok(losses.into_iter().reduce(|sum, loss| sum + loss).expect("there is a keyframe"))
    }

    fn predict(&self, Observation { keyframe, carried }: &Observation) -> Result<Vec<Trace>> {
        Ok(self.forward(&[keyframe], std::slice::from_ref(carried))?.traces.remove(0))
    }
}
