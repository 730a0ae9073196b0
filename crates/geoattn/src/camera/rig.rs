//! A batch of rigs, with every token's ray worked out once.

use std::ops::Range;

use glam::{DMat3, DVec2, DVec3, Vec3Swizzles};

use super::linear::outer;
use super::{CameraGradient, Lens, Projection, View, ViewMatrices};
use crate::error::{Error, Result};
use crate::index::MOST_POINTS;

/// The most views in one rig.
const MOST_VIEWS: usize = 1 << 16;

/// The views of a batch. Tokens run rig, view, row, column. Make it once and pass it to every layer.
///
/// ```
/// use geoattn::{Camera, Cameras, ndarray::array};
///
/// let at = |x: f64| array![[100.0, 0.0, 32.0, -100.0 * x], [0.0, 100.0, 32.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
/// let left = Camera::from_projection(at(0.0).view(), [64, 64])?.patches([8, 8]).extra_tokens(1);
/// let right = Camera::from_projection(at(0.5).view(), [64, 32])?.patches([8, 4]);
/// assert_eq!(Cameras::new([left, right])?.offsets(), [65 + 32]);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cameras {
    pub(crate) rigs: Vec<Rig>,
    ends: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rig {
    given: Vec<View>,
    pub views: Vec<RigView>,
    /// For each token, the step in the world for a unit of depth.
    pub rays: Vec<DVec3>,
    /// For each token, its ray's projection into its own view, in patches.
    pub positions: Vec<DVec2>,
    /// Whether it follows the URoPE authors' code where that departs from the definition.
    pub as_authors: bool,
}

/// A view as the operators see it.
#[derive(Clone, Debug)]
pub(crate) struct RigView {
    pub tokens: Range<usize>,
    pub matrices: ViewMatrices,
    /// Where its rays start. That is the camera's centre, but for the rounding that the authors' transposed pose leaves.
    pub start: DVec3,
}

/// The gradient of a [`Rig`]'s fields.
pub(crate) struct RigGradient {
    pub views: Vec<ViewMatrices>,
    pub rays: Vec<DVec3>,
    pub positions: Vec<DVec2>,
}

impl Cameras {
    /// A batch of one rig.
    pub fn new(views: impl IntoIterator<Item = View>) -> Result<Self> {
        Self::batch([views])
    }

    /// A batch with one rig for each item. Under packed tensors they may differ in their views and tokens.
    pub fn batch(rigs: impl IntoIterator<Item = impl IntoIterator<Item = View>>) -> Result<Self> {
        let rigs = rigs.into_iter().map(|views| Rig::new(views.into_iter().take(MOST_VIEWS + 1).collect(), false));
        let rigs: Vec<_> = rigs.collect::<Result<_>>()?;
        let add = |end: &mut usize, rig: &Rig| {
            *end += rig.rays.len();
            Some(*end)
        };
        Ok(Self { ends: rigs.iter().scan(0, add).collect(), rigs })
    }

    /// Follows the URoPE authors' code, for models that were trained with it: lifting ignores skew and transposes the pose,
    /// the projection divides by |z| + 1e-5, and positions are clamped to [−64, 96] whatever the grid.
    #[doc(hidden)]
    pub fn like_the_authors(self) -> Result<Self> {
        if self.views().flatten().any(|view| view.camera.intrinsics.is_none()) {
            return Err(Error::unsupported("cameras", "the authors' lifting of a projection matrix", "give poses"));
        }
        if let Some(lens) = self.views().flatten().map(|view| view.camera.lens()).find(|&lens| lens != Lens::Pinhole) {
            return Err(Error::unsupported("cameras", format!("the authors' lifting of a {lens}"), "give pinholes"));
        }
        Ok(Self { rigs: self.rigs.into_iter().map(|rig| Rig::new(rig.given, true)).collect::<Result<_>>()?, ..self })
    }

    /// The cumulative end of each rig's tokens.
    pub fn offsets(&self) -> &[usize] {
        &self.ends
    }

    /// Each rig's views.
    pub fn views(&self) -> impl Iterator<Item = &[View]> {
        self.rigs.iter().map(|rig| &rig.given[..])
    }
}

impl Rig {
    fn new(given: Vec<View>, as_authors: bool) -> Result<Self> {
        if given.len() > MOST_VIEWS {
            let found = format!("over {MOST_VIEWS} views in one rig");
            return Err(Error::shape("cameras", found, "at most that many"));
        }
        if let Some(view) = given.iter().find(|view| view.patches.contains(&0)) {
            return Err(Error::value("patches", format!("{:?}", view.patches), "at least one column and one row"));
        }
        let tokens = given.iter().map(View::tokens).fold(0, usize::saturating_add);
        if tokens > MOST_POINTS {
            return Err(Error::shape(
                "patches",
                format!("{tokens} tokens"),
                format!("at most {MOST_POINTS} in one rig"),
            ));
        }
        let (mut views, mut rays, mut positions) = (Vec::new(), Vec::with_capacity(tokens), Vec::with_capacity(tokens));
        for view in &given {
            let (camera, lens, gain, first) = (&view.camera, view.camera.model.get(), view.gain(), rays.len());
            let unproject = unprojection(view, as_authors);
            let to_world = if as_authors { camera.rotation.transpose() } else { camera.rotation.inverse() };
            for pixel in view.token_pixels() {
                let ray = camera.ray(unproject, pixel)?;
                let landing = camera.k * lens.landing(ray);
                rays.push(to_world * ray);
                positions.push(gain * if lens.lands_on_pixel() { pixel } else { landing.xy() / landing.z });
            }
            let to_patches = DMat3::from_diagonal(gain.extend(1.0)) * camera.k;
            views.push(RigView {
                tokens: first..rays.len(),
                matrices: ViewMatrices { origin: camera.origin, rotation: camera.rotation, to_patches },
                start: if as_authors { to_world * (camera.rotation * camera.origin) } else { camera.origin },
            });
        }
        Ok(Self { given, views, rays, positions, as_authors })
    }

    /// How one view sees lifted points that are given relative to `centre`.
    pub fn projection(&self, at: usize, centre: DVec3, nearest_anchor: f64) -> Projection {
        let (view, matrices) = (&self.given[at], self.views[at].matrices);
        let matrices = ViewMatrices { origin: matrices.origin - centre, ..matrices };
        let patches = view.patches.map(|count| count as f64).into();
        let projection = Projection::new(matrices, view.camera.model, patches, nearest_anchor);
        if self.as_authors { projection.like_the_authors() } else { projection }
    }

    /// The columns of patches after which a view's image repeats itself, if it is a panorama.
    pub fn period(&self, at: usize) -> Option<usize> {
        (self.given[at].camera.lens() == Lens::Panorama).then_some(self.given[at].patches[0])
    }

    pub fn zero_gradient(&self) -> RigGradient {
        RigGradient {
            views: vec![ViewMatrices::ZERO; self.views.len()],
            rays: vec![DVec3::ZERO; self.rays.len()],
            positions: vec![DVec2::ZERO; self.rays.len()],
        }
    }

    /// The gradient of each view's matrices.
    pub fn pull_back(&self, gradient: &RigGradient) -> Vec<CameraGradient> {
        (0..self.views.len()).map(|view| self.pull_back_view(view, gradient)).collect()
    }

    fn pull_back_view(&self, at: usize, gradient: &RigGradient) -> CameraGradient {
        let (view, camera) = (&self.given[at], &self.given[at].camera);
        let (unproject, back) = (unprojection(view, self.as_authors), camera.rotation.inverse().transpose());
        let (lens, by_view) = (camera.model.get(), gradient.views[at]);
        let mut by_k = DMat3::from_diagonal(view.gain().extend(1.0)) * by_view.to_patches;
        let (mut by_rotation, mut by_unprojection) = (by_view.rotation, DMat3::ZERO);
        for (token, pixel) in self.views[at].tokens.clone().zip(view.token_pixels()) {
            let (ray, mut by_ray) = (camera.rotation * self.rays[token], back * gradient.rays[token]);
            by_rotation -= outer(by_ray, self.rays[token]);
            if !lens.lands_on_pixel() {
                let (landing, by_position) = (lens.landing(ray), gradient.positions[token]);
                let by_pixel = (by_position * view.gain()).extend(-by_position.dot(self.positions[token]))
                    / (camera.k * landing).z;
                by_k += outer(by_pixel, landing);
                by_ray += lens.pull_back_landing(ray, camera.k.transpose() * by_pixel);
            }
            let pixel = pixel.extend(1.0);
            by_unprojection += outer(lens.pull_back_ray(unproject * pixel, ray, by_ray), pixel);
        }
        let mut by_lifting = -(unproject.transpose() * by_unprojection * unproject.transpose());
        if self.as_authors {
            by_lifting.y_axis.x = 0.0;
        }
        camera.pull_back(by_k + by_lifting, by_rotation, by_view.origin)
    }
}

/// A view's K⁻¹.
fn unprojection(view: &View, without_skew: bool) -> DMat3 {
    let mut k = view.camera.k;
    if without_skew {
        k.y_axis.x = 0.0;
    }
    k.inverse()
}
