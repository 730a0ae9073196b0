//! Attention for tokens that have a place in space.
//!
//! - [`RelFlex`] is linear attention over point clouds under a relative-position [`Mask`], in near-linear time and to a
//!   stated tolerance. A [`PointIndex`] holds the positions.
//! - [`MaskedSoftmax`] is softmax attention under such a mask, or within a ball.
//! - [`URope`] is softmax attention across calibrated [`Cameras`], whose tokens are lifted to depth [`Anchors`].
//! - [`Rope`] and [`RopeAttention`] are rotary embeddings along any number of axes, and [`lift`] gives image tokens
//!   positions in 3D.
//! - [`mod@reference`] has the same operators in dense float64.
//!
//! ```
//! use geoattn::{Mask, PointIndex, RelFlex, ndarray::{Array2, Array3}};
//!
//! let positions = Array2::from_shape_fn((1000, 3), |(i, axis)| ((i * (axis + 2)) % 97) as f64 * 0.1);
//! let x = Array3::from_shape_fn((1000, 4, 16), |(i, h, d)| ((i + h + d) as f32).sin()); // [L, H, D]
//!
//! let index = PointIndex::new(positions.view())?;
//! let mask = Mask::gaussian([0.25, 0.5, 1.0, 2.0])?; // a scale for each head, in the cloud's units
//! let forward = RelFlex::new(&mask).tol(1e-3).attention([x.view(), x.view(), x.view()], &index)?;
//! assert_eq!(forward.out.dim(), (1000, 4, 16));
//! # Ok::<(), geoattn::Error>(())
//! ```

// Throughout the crate, `by_x` is the gradient of the loss by x, and `pull_back` takes gradients back through one step.

mod camera;
#[doc(hidden)]
pub mod dense;
mod error;
mod gradients;
mod head_gradients;
mod index;
mod mask;
mod masked;
mod matrix;
mod parallel;
mod random;
pub mod reference;
mod relflex;
mod rope;
mod rotation;
mod shapes;
mod sides;
mod simd;
mod softmax;
#[doc(hidden)]
pub mod statistics;
mod stored;
mod tensor;
mod tile;
mod tree;
mod urope;

pub use camera::{Axes, Camera, CameraGradient, Cameras, Lens, Pose, View};
pub use error::{Error, Result};
pub use gradients::{Gradients, Wanted};
pub use half;
pub use index::PointIndex;
#[doc(hidden)]
pub use mask::Fit;
pub use mask::{Mask, MaskGradient, Scale, Spectral};
pub use masked::{MaskedForward, MaskedSoftmax};
pub use ndarray;
pub use relflex::{Engine, Features, Forward, GridPlan, Plan, RelFlex};
pub use rope::{Rope, RopeAttention};
pub use sides::{Places, Rigs, Sides};
pub use simd::InstructionSet;
#[doc(hidden)]
pub use simd::reserve;
pub use softmax::SoftmaxForward;
pub use tensor::{Element, Layout};
pub use urope::{Anchors, LiftGradients, URope, lift, lift_backward, lift_to_depths, lift_to_depths_backward};
