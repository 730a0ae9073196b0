//! The depths that pixels are lifted to, and which head takes which.

use ndarray::ArrayView2;

use super::proposal;
use crate::Cameras;
use crate::error::{Error, Result, check_entries};
use crate::shapes::check_count;

/// Depth anchors, in the world's units: along a pinhole's optical axis, and along each ray of another [lens](crate::Lens).
/// Consecutive heads share one, so the heads must divide evenly among them.
///
/// The spaced constructors start at `near` and stop one step short of `far`, as the paper's do.
///
/// ```
/// use geoattn::Anchors;
///
/// assert_eq!(Anchors::uniform(2.0, 20.0, 4)?.depths(), [2.0, 6.5, 11.0, 15.5]);
/// # Ok::<(), geoattn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Anchors {
    depths: Vec<f64>,
    plain_heads: usize,
}

impl Anchors {
    /// Anchors at the given depths, in the order of the heads.
    pub fn new(depths: impl Into<Vec<f64>>) -> Result<Self> {
        let depths = depths.into();
        check_count("depths", depths.len())?;
        let is_depth = |depth: f64| (1e-100..=1e100).contains(&depth);
        check_entries(
            "depths",
            ndarray::aview1(&depths).into_dyn(),
            "positive numbers, from 1e-100 to 1e100",
            is_depth,
        )?;
        Ok(Self { depths, plain_heads: 0 })
    }

    /// Anchors at even steps in depth.
    pub fn uniform(near: f64, far: f64, count: usize) -> Result<Self> {
        Self::spaced(near, far, count, |share| near + share * (far - near))
    }

    /// Anchors at even steps in the logarithm of depth.
    pub fn log(near: f64, far: f64, count: usize) -> Result<Self> {
        Self::spaced(near, far, count, |share| near * (far / near).powf(share))
    }

    /// Anchors at even steps in inverse depth, which are even steps along an epipolar line. `far` may be infinite.
    pub fn inverse(near: f64, far: f64, count: usize) -> Result<Self> {
        Self::spaced(near, far.clamp(f64::MIN, f64::MAX), count, |share| near / (1.0 - share + share * near / far))
    }

    fn spaced(near: f64, far: f64, count: usize, at: impl Fn(f64) -> f64) -> Result<Self> {
        check_entries("near", ndarray::aview0(&near).into_dyn(), "a positive depth", |near| near > 0.0)?;
        let expected = format!("a finite depth, no nearer than {near:?}");
        check_entries("far", ndarray::aview0(&far).into_dyn(), &expected, |far| far >= near)?;
        check_count("count", count)?;
        Self::new((0..count).map(|anchor| at(anchor as f64 / count as f64)).collect::<Vec<_>>())
    }

    /// Depths that split the scene into even shares: of the `points`, `[N, 3]`, that the views see, if there are any;
    /// otherwise of the parallax between the views where they overlap.
    pub fn propose(cameras: &Cameras, points: Option<ArrayView2<f64>>, count: usize) -> Result<Self> {
        check_count("count", count)?;
        Self::new(proposal::depths(cameras, points, count)?)
    }

    /// Leaves the last `count` heads without any encoding.
    pub fn plain_heads(self, count: usize) -> Self {
        Self { plain_heads: count, ..self }
    }

    /// The anchors' depths, in the order of the heads.
    pub fn depths(&self) -> &[f64] {
        &self.depths
    }

    /// Each head's depth, or `None` for a plain one.
    pub(super) fn by_head(&self, heads: usize) -> Result<Vec<Option<f64>>> {
        let (count, plain) = (self.depths.len(), self.plain_heads);
        let Some(lifted) = heads.checked_sub(plain).filter(|lifted| *lifted > 0 && lifted % count == 0) else {
            let found = format!("{count} depths and {plain} plain heads");
            return Err(Error::shape(
                "anchors",
                found,
                format!("depths that evenly divide the rest of the {heads} heads"),
            ));
        };
        Ok((0..heads).map(|head| self.depths.get(head / (lifted / count)).copied()).collect())
    }
}
