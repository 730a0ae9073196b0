//! A network in the manner of UniMatch.
//!
//! ```text
//! both images ─ embed ─ [within each view ─ across the views ─ MLP] ─ correlation ─ pool ─ scores ─┐
//!                                                                  └─────────────────────── blend ─ s for each pixel
//! ```

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use geoattn::{Anchors, Rope};
use geoattn_burn::{LayerNorm, Linear, Mlp};
use geoattn_tasks::Result;
use geoattn_tasks::config::Config;
use geoattn_tasks::numbers::{ends, middles};
use geoattn_tasks::settings::Settings;
use geoattn_tasks::stereo::{Encoding, INPUTS, Stereo, Stereogram};
use glam::DMat4;
use ndarray::Array2;
use rayon::prelude::*;

use super::correlation::correlation;
use super::readout::{BLEND, Readout};
use crate::network::Network;
use crate::vision::{Attention, Feed, Geometry, Projective, Rows, floats, loss_with_slopes, matrix, unplaced};

/// The number of channels that are correlated.
const MATCHED: usize = 32;

/// The base of the rotary embeddings across views.
const BASE: f64 = 100.0;

/// The first bias of queries and keys; see [`Attention::focused`].
const FOCUS: f32 = 2.0;

#[derive(Module, Debug)]
pub(crate) struct Matcher {
    embed: Mlp,
    within: Vec<Attention>,
    across: Vec<Attention>,
    feed: Vec<Feed>,
    norm: LayerNorm,
    matched: Linear,
    /// The queries and keys by which tokens that look alike pool their costs.
    pool: Vec<Linear>,
    /// The embeddings of the costs, and of the pooled costs.
    costs: Vec<Linear>,
    scores: Mlp,
    blend: Mlp,
    #[module(skip)]
    settings: Settings,
    #[module(skip)]
    encoding: Encoding,
}

/// The logits for each token of the windows' first views.
struct Outputs {
    /// A logit for each candidate.
    scores: Tensor<2>,
    /// The [`BLEND`] logits of the token's pixels.
    blends: Tensor<2>,
}

impl Matcher {
    /// The geometry across views. Each side lists the window and the view of each sequence.
    fn geometry(&self, sides: [&[(&Stereogram, usize)]; 2]) -> Result<Geometry> {
        let grids = sides.map(|views| views.iter().map(|(window, view)| window.grid(*view)).collect::<Vec<_>>());
        Ok(match self.encoding {
            Encoding::Urope => {
                let anchors =
                    Anchors::new(middles(self.settings.anchors).map(|share| 1.0 / (2.0 - share)).collect::<Vec<_>>())?;
                let rig = |&(window, view): &(&Stereogram, usize)| Ok(vec![(window.camera(view)?, window.grid(view))]);
                let [queries, keys] = sides.map(|views| views.iter().map(rig).collect::<Result<Vec<_>>>());
                Geometry::by_head(anchors, BASE, [&queries?, &keys?])?
            }
            Encoding::Prope => {
                let view = |&(window, view): &(&Stereogram, usize)| {
                    let unit = |view: usize| DMat4::from_mat3(Projective::unit_image(window.size(view)));
                    (unit(view) * window.sweep.projections()[view] * unit(0).inverse(), window.grid(view))
                };
                let maps = sides.map(|views| {
                    Projective::new(views.iter().map(view), self.settings.width / self.settings.heads, BASE)
                });
                let [queries, keys] = grids.map(|grids| unplaced(grids.iter().map(|grid| grid[0] * grid[1])));
                Geometry::Projective(maps, [queries?, keys?])
            }
            Encoding::None => Geometry::rotary(
                Rope::base(BASE)?,
                true,
                [Geometry::patch_index(&grids[0])?, Geometry::patch_index(&grids[1])?],
            ),
        })
    }

    /// Runs the network on some windows.
    fn forward(&self, windows: &[Stereogram]) -> Result<Outputs> {
        let inputs = windows.par_iter().map(Stereogram::features).collect::<Vec<_>>().concat();
        let mut x = self.embed.forward(matrix(inputs, INPUTS, &self.matched.weight.val().device()))?;
        let views =
            |order: [usize; 2]| windows.iter().flat_map(|window| order.map(|view| (window, view))).collect::<Vec<_>>();
        let grids: Vec<_> = views([0, 1]).iter().map(|(window, view)| window.grid(*view)).collect();
        let ends = ends(grids.iter().map(|grid| grid[0] * grid[1]));
        let tokens = |at: usize| ends[at] - grids[at][0] * grids[at][1]..ends[at];
        let (others, firsts) = (
            Rows::new((0..grids.len()).flat_map(|at| tokens(at ^ 1))),
            Rows::new((0..grids.len()).step_by(2).flat_map(tokens)),
        );
        let local = |grids: &[[usize; 2]]| {
            Geometry::patch_index(grids).map(|index| Geometry::rotary(Rope::default(), false, [index.clone(), index]))
        };
        let (in_view, crossed) = (local(&grids)?, self.geometry([&views([0, 1]), &views([1, 0])])?);
        for ((within, across), feed) in self.within.iter().zip(&self.across).zip(&self.feed) {
            x = within.within(x, &in_view)?;
            let normed = across.norm.forward(x.clone())?;
            x = feed.forward(across.forward(x, normed.clone(), others.of(normed)?, &crossed)?)?;
        }
        let x = self.norm.forward(x)?;
        let (costs, x) =
            (correlation(self.matched.forward(x.clone())?, windows, self.settings.candidates)?, firsts.of(x)?);
        let qkv = [self.pool[0].forward(x.clone())?, self.pool[1].forward(x.clone())?, costs.clone()]
            .map(|x| x.unsqueeze_dim(1));
        let pooled = local(&Vec::from_iter(grids.iter().step_by(2).copied()))?.attend(qkv, None)?.reshape(costs.dims());
        let x = self.costs[1].fused(pooled.clone(), None, Some(self.costs[0].fused(costs, None, Some(x))?))?;
        Ok(Outputs { scores: self.scores.fused(x.clone(), None, Some(pooled))?, blends: self.blend.forward(x)? })
    }

    fn read<T: Send>(
        &self,
        windows: &[Stereogram],
        out: &Outputs,
        take: impl Fn(Readout) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (scores, blends) = (floats(&out.scores)?, floats(&out.blends)?);
        let count = |window: &Stereogram| window.grid(0).iter().product::<usize>();
        let one = |(window, end): (&Stereogram, usize)| {
            let rows = |width: usize| (end - count(window)) * width..end * width;
            take(Readout::new(window, &scores[rows(self.settings.candidates)], &blends[rows(BLEND)]))
        };
        Ok(windows.par_iter().zip(ends(windows.iter().map(count))).map(one).collect())
    }
}

impl Network<Stereo> for Matcher {
    fn new(Config { settings, .. }: &Config, device: &Device) -> Result<Self> {
        let (width, candidates, layers) = (settings.width, settings.candidates, 0..settings.layers);
        Ok(Self {
            embed: Mlp::new([INPUTS, settings.expansion * width, width], device),
            within: layers.clone().map(|_| Attention::new(settings, FOCUS, device)).collect(),
            across: layers.clone().map(|_| Attention::new(settings, FOCUS, device)).collect(),
            feed: layers.map(|_| Feed::new(settings, device)).collect(),
            norm: LayerNorm::new(width, device),
            matched: Linear::new(width, MATCHED, device),
            pool: (0..2).map(|_| Attention::focused(width, candidates, FOCUS, device)).collect(),
            costs: (0..2).map(|_| Linear::new(candidates, width, device)).collect(),
            scores: Mlp::new([width, settings.expansion * width, candidates], device),
            blend: Mlp::new([width, width, BLEND], device),
            settings: settings.clone(),
            encoding: Encoding::of(settings)?,
        })
    }

    fn loss(&self, _: &Config, windows: &Vec<Stereogram>) -> Result<Tensor<1>> {
        let known = windows.iter().flat_map(|window| &window.truth).filter(|s| !s.is_nan()).count();
        let out = self.forward(windows)?;
        let all = self.read(windows, &out, |readout| readout.loss(1.0 / known.max(1) as f32))?;
        let by_score = all.iter().flat_map(|window| &window.by_score).copied().collect();
        let by_blend = all.iter().flat_map(|window| &window.by_blend).copied().collect();
        loss_with_slopes(
            all.iter().map(|window| window.sum).sum(),
            vec![(out.scores, by_score), (out.blends, by_blend)],
        )
    }

    fn predict(&self, windows: &Vec<Stereogram>) -> Result<Vec<Array2<f32>>> {
        self.read(windows, &self.forward(windows)?, |readout| readout.shares())
    }
}
