//! Where queries and keys are, in the terms of each encoding, and the attention that follows from it.

use burn::tensor::Tensor;
use geoattn::{Anchors, Camera, Cameras, PointIndex, Rope};
use geoattn_burn::{Linear, RelFlex, Rotary, URope};
use geoattn_tasks::Result;
use geoattn_tasks::numbers::ends;
use geoattn_tasks::vision::patch_centres;
use ndarray::Array2;

use super::operators::moved_anchors;
use super::projective::Role;
use super::{Projective, RayRope, Rows};

/// Where the tokens of an attention are, in the terms of its encoding. Each array has the queries' side, and then the
/// keys'.
pub(crate) enum Geometry {
    /// A rotary embedding. Over [`unplaced`] tokens it is plain attention.
    Rotary(Box<Rotary>, [PointIndex; 2]),
    URope(URope, Anchors, [Cameras; 2]),
    Projective([Projective; 2], [PointIndex; 2]),
    Ray(RayRope),
    /// Another geometry, for which these rows of the keys are repeated first.
    Repeated(Rows, Box<Geometry>),
    /// Linear attention under the layer's own mask.
    Masked([PointIndex; 2]),
}

/// An index of sequences with these lengths, whose tokens have no positions.
pub(crate) fn unplaced(counts: impl IntoIterator<Item = usize>) -> Result<PointIndex> {
    Ok(PointIndex::unplaced(&ends(counts))?)
}

/// A camera, and its columns and rows of patches.
type Gridded = (Camera, [usize; 2]);

impl Geometry {
    pub fn rotary(rope: Rope, rotates_values: bool, sides: [PointIndex; 2]) -> Self {
        Self::Rotary(Box::new(Rotary::new(rope).rotate_values(rotates_values)), sides)
    }

    pub fn plain(sides: [PointIndex; 2]) -> Self {
        Self::rotary(Rope::default(), false, sides)
    }

    /// The column and row of each patch, for grids that are each a sequence of their own.
    pub fn patch_index(grids: &[[usize; 2]]) -> Result<PointIndex> {
        let patches = |&[columns, rows]: &[usize; 2]| {
            (0..columns * rows).map(move |at| [at % columns, at / columns].map(|x| x as f64))
        };
        let places = Array2::from(grids.iter().flat_map(patches).collect::<Vec<_>>());
        Ok(PointIndex::packed(places.view(), &ends(grids.iter().map(|grid| grid[0] * grid[1])))?)
    }

    /// URoPE with each head at one anchor. Each side has a list of views for each sequence.
    pub fn by_head(anchors: Anchors, base: f64, sides: [&[Vec<Gridded>]; 2]) -> Result<Self> {
        let cameras = |rigs: &[Vec<Gridded>]| {
            Cameras::batch(rigs.iter().map(|rig| rig.iter().map(|(camera, grid)| camera.patches(*grid))))
        };
        Ok(Self::URope(URope::new(anchors.clone()).base(base), anchors, [cameras(sides[0])?, cameras(sides[1])?]))
    }

    /// URoPE with all anchors in every head, each in its share of the channels.
    ///
    /// Keys have other positions for each view of the queries, so each such view becomes a sequence with its own copy.
    pub fn by_channel(anchors: &Anchors, base: f64, [queries, keys]: [&[Vec<Gridded>]; 2]) -> Result<Self> {
        /// Where a point is put that the queries' camera has behind it, in patches.
        const AWAY: f64 = 1e3;
        let centres = |(camera, grid): &Gridded| patch_centres(*grid, camera.size()[0] as f64 / grid[0] as f64);
        let (depths, mut places, mut counts, mut rows, mut first) =
            (anchors.depths(), [vec![], vec![]], [vec![], vec![]], vec![], 0);
        for (queries, keys) in queries.iter().zip(keys) {
            let lifted = keys.iter().flat_map(|view| {
                centres(view).flat_map(move |pixel| depths.iter().map(move |&depth| view.0.lift(pixel, depth)))
            });
            let lifted = lifted.collect::<geoattn::Result<Vec<_>>>()?;
            let count = lifted.len() / depths.len();
            for view @ (camera, grid) in queries {
                let side = camera.size()[0] as f64 / grid[0] as f64;
                places[0].extend(centres(view).flat_map(|pixel| pixel.map(|x| x / side).repeat(depths.len())));
                places[1].extend(lifted.iter().flat_map(|&point| {
                    camera.project(point).map_or([AWAY; 2], |pixel| pixel.map(|x| (x / side).clamp(-AWAY, AWAY)))
                }));
                counts[0].push(grid[0] * grid[1]);
                counts[1].push(count);
                rows.extend(first..first + count);
            }
            first += count;
        }
        let index = |side: usize| {
            let places = ndarray::ArrayView2::from_shape(
                (places[side].len() / (2 * depths.len()), 2 * depths.len()),
                &places[side],
            );
            PointIndex::packed(places.expect("a pair for each anchor"), &ends(counts[side].iter().copied()))
        };
        Ok(Self::Repeated(Rows::new(rows), Box::new(Self::rotary(Rope::base(base)?, true, [index(0)?, index(1)?]))))
    }

    /// Attention on `[L, H, D]`, where a `layer` reads from the tokens how deep they lie.
    pub fn attend_at_depths(
        &self,
        qkv: [Tensor<3>; 3],
        layer: &Linear,
        [queries, keys]: [Tensor<2>; 2],
    ) -> Result<Tensor<3>> {
        match self {
            Self::Ray(rays) => rays.attend(qkv, [layer.forward(queries)?, layer.forward(keys)?]),
            Self::URope(operator, anchors, [query_cameras, key_cameras]) => {
                let depths = moved_anchors(layer.forward(keys)?, anchors.depths(), qkv[0].dims()[1])?;
                Ok(operator.clone().depths(depths).attention(qkv, (query_cameras, key_cameras))?)
            }
            _ => unreachable!("no other geometry takes depths"),
        }
    }

    /// Attention under this geometry, on `[L, H, D]`.
    pub fn attend(&self, [q, k, v]: [Tensor<3>; 3], mask: Option<&RelFlex>) -> Result<Tensor<3>> {
        Ok(match self {
            Self::Rotary(rotary, [queries, keys]) => rotary.attention([q, k, v], (queries, keys))?,
            Self::URope(operator, _, [queries, keys]) => operator.attention([q, k, v], (queries, keys))?,
            Self::Masked([queries, keys]) => {
                mask.expect("the layer has a mask").attention([q, k, v], (queries, keys))?
            }
            Self::Projective([queries, keys], sides) => {
                let mapped =
                    [queries.map(q, Role::Query)?, keys.map(k, Role::KeyOrValue)?, keys.map(v, Role::KeyOrValue)?];
                queries.map(Self::plain(sides.clone()).attend(mapped, None)?, Role::Output)?
            }
            Self::Ray(_) => unreachable!("the layer reads depths"),
            Self::Repeated(rows, inner) => {
                let repeated = |x: Tensor<3>| -> Result<Tensor<3>> {
                    let [count, heads, size] = x.dims();
                    Ok(rows.of(x.reshape([count, heads * size]))?.reshape([rows.all().len(), heads, size]))
                };
                inner.attend([q, repeated(k)?, repeated(v)?], mask)?
            }
        })
    }
}
