//! From cameras and anchors to the softmax kernel's scenes, and from their gradients back to the cameras.

use std::{collections::HashMap, sync::Arc};

use glam::{DVec2, DVec3};
use ndarray::{Array2, ArrayView, ArrayView2, Axis};

use super::depths::Depths;
use super::{URope, lift};
use crate::error::{Error, Result};
use crate::parallel::accumulate;
use crate::rotation::Rotation;
use crate::sides::PerSide;
use crate::softmax::{Backward, Call, HeadGeometry, QueryView, Scene};
use crate::tensor::Layout;
use crate::{Cameras, Gradients, Rigs, Rope, Wanted};

impl URope<'_> {
    /// Makes the checks of [`Self::attention`], which only read the shapes.
    #[doc(hidden)]
    pub fn check_shapes<T, D: Layout>(&self, [q, k, v]: [ArrayView<T, D>; 3], rigs: Rigs) -> Result<()> {
        self.checked([q.view(), k.view(), v.view()], rigs, |_, _| Ok(Vec::new()))?;
        (0..rigs.keys.rigs.len()).try_for_each(|at| self.mask_of(rigs, at).map(drop))
    }

    pub(super) fn call<'c, T, D: Layout>(
        &'c self,
        qkv: [ArrayView<'c, T, D>; 3],
        rigs: Rigs<'c>,
    ) -> Result<Call<'c, T, D>> {
        self.checked(qkv, rigs, |depths, rotation| {
            let scene = |at: usize| {
                let scene = self.scene(rigs, at, depths, &rotation);
                Ok(Scene { view_mask: self.mask_of(rigs, at)?, ..scene })
            };
            (0..rigs.keys.rigs.len()).map(scene).collect()
        })
    }

    /// Checks a call's arguments. `scenes` is given the keys' depths, and the rotation.
    fn checked<'c, T, D: Layout>(
        &'c self,
        qkv: [ArrayView<'c, T, D>; 3],
        rigs @ Rigs { queries, keys, .. }: Rigs<'c>,
        scenes: impl FnOnce(&Depths, Arc<Rotation>) -> Result<Vec<Scene<'c>>>,
    ) -> Result<Call<'c, T, D>> {
        if keys.rigs.len() != queries.rigs.len() {
            let expected = format!("{}, as the queries have", queries.rigs.len());
            return Err(Error::shape("key_cameras", format!("{} rigs", keys.rigs.len()), expected));
        }
        Call::new(self.options, qkv, rigs.map(Cameras::offsets), |heads, size| {
            let depths = Depths::new(self.anchors, self.depths, keys, heads)?;
            let rope = &Rope::base(self.base)?.rotations("q", heads, size, 2)?[0];
            scenes(&depths, Arc::new(Rotation { pairs: rope.pairs.clone(), frequencies: -&rope.frequencies }))
        })
    }

    fn scene<'c>(&self, rigs: Rigs, rig: usize, depths: &Depths, rotation: &Arc<Rotation>) -> Scene<'c> {
        let PerSide { queries, keys } = rigs.map(|cameras| &cameras.rigs[rig]);
        let centre = keys.views.first().map_or(DVec3::ZERO, |view| view.matrices.origin);
        let nearest = self.anchors.depths().iter().copied().fold(f64::MAX, f64::min);
        let mut by_period = HashMap::new();
        let mut seamless = |period: usize| {
            Arc::clone(by_period.entry(period).or_insert_with(|| Arc::new(rotation.periodic(period as f64))))
        };
        let views = queries.views.iter().enumerate().map(|(at, view)| QueryView {
            tokens: view.tokens.clone(),
            projection: Some(queries.projection(at, centre, nearest)),
            rotation: queries.period(at).map(&mut seamless),
        });
        let positions = &queries.positions;
        let positions =
            Array2::from_shape_fn((positions.len(), 2), |(token, axis)| positions[token][axis]).into_shared();
        let placement = |depths| {
            let mut points = Array2::zeros((keys.rays.len(), 3));
            lift::fill(keys, depths, centre, points.view_mut());
            HeadGeometry {
                rotation: rotation.clone(),
                positions: PerSide { queries: positions.clone(), keys: points.into_shared() },
            }
        };
        let mut heads = Vec::<HeadGeometry>::new();
        for head in 0..depths.anchors.len() {
            let repeated = heads.last().filter(|_| depths.repeats(head)).cloned();
            heads.push(repeated.or_else(|| depths.of(rig, head).map(placement)).unwrap_or_default());
        }
        let key_views = keys.views.iter().map(|view| view.tokens.clone()).collect();
        Scene { views: views.collect(), key_views, view_mask: None, attn_mask: None, heads }
    }

    fn mask_of(&self, rigs: Rigs, at: usize) -> Result<Option<ArrayView2<'_, bool>>> {
        let Some(mask) = &self.view_mask else { return Ok(None) };
        let most = |cameras: &Cameras| cameras.rigs.iter().map(|rig| rig.views.len()).max().unwrap_or(0);
        let shape = [rigs.keys.rigs.len(), most(rigs.queries), most(rigs.keys)];
        let of_rig = match mask.shape() {
            given if given == shape => mask.index_axis(Axis(0), at),
            given if *given == shape[1..] => mask.view(),
            given => {
                let expected = format!("{:?}, the queries' views by the keys', or {shape:?}", &shape[1..]);
                return Err(Error::dimensions("view_mask", given, expected));
            }
        };
        Ok(Some(of_rig.into_dimensionality().expect("two axes")))
    }

    /// Runs a backward pass, and takes its heads' gradients on to the cameras and the depths.
    pub(super) fn backward<T, D: Layout>(
        &self,
        rigs: Rigs,
        wanted: Wanted,
        pass: impl FnOnce() -> Result<Backward<T, D>>,
    ) -> Result<Gradients<T, D>> {
        wanted.check(Wanted::CAMERAS | Wanted::DEPTHS.when(self.depths.is_some()))?;
        let (mut gradients, shares) = pass()?;
        gradients.cameras = wanted.has(Wanted::CAMERAS).then(Vec::new);
        gradients.key_cameras = gradients.cameras.clone().filter(|_| rigs.cross);
        gradients.depths = self.depths.filter(|_| wanted.has(Wanted::DEPTHS)).map(|depths| Array2::zeros(depths.dim()));
        let Some(heads) = shares.first().map(Vec::len) else { return Ok(gradients) };
        let depths = Depths::new(self.anchors, self.depths, rigs.keys, heads)?;
        for (rig, shares) in shares.iter().enumerate() {
            let PerSide { queries, keys } = rigs.map(|cameras| &cameras.rigs[rig]);
            let lifted = || shares.iter().zip((0..heads).map_while(|head| depths.of(rig, head)));
            if let Some(sum) = &mut gradients.depths {
                for (head, (share, of_head)) in lifted().enumerate() {
                    lift::pull_back_depths(keys, of_head, share.positions.keys.view(), depths.part_of(sum, rig, head));
                }
            }
            let Some(cameras) = &mut gradients.cameras else { continue };
            let (mut by_queries, mut by_keys) = (queries.zero_gradient(), rigs.cross.then(|| keys.zero_gradient()));
            for (share, of_head) in lifted() {
                for (sum, by_position) in by_queries.positions.iter_mut().zip(share.positions.queries.outer_iter()) {
                    *sum += DVec2::new(by_position[0], by_position[1]);
                }
                accumulate(&mut by_queries.views, &share.projections);
                lift::pull_back(
                    keys,
                    of_head,
                    share.positions.keys.view(),
                    by_keys.as_mut().unwrap_or(&mut by_queries),
                );
            }
            cameras.extend(queries.pull_back(&by_queries));
            if let Some((key_cameras, by_keys)) = gradients.key_cameras.as_mut().zip(by_keys) {
                key_cameras.extend(keys.pull_back(&by_keys));
            }
        }
        Ok(gradients)
    }
}
