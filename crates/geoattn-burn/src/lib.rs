//! geoattn's operators and layers for Burn models, in float32 on its CPU backend, Flex.
//!
//! Tokens are packed: `[L, channels]` for layers, and `[L, H, D]` for operators. A stacked batch reshapes to that, with
//! a [`PointIndex`](geoattn::PointIndex) or [`Cameras`](geoattn::Cameras) that say where each entry ends. Geometry stays
//! in those float64 types, so it has no gradient here. [`URope::depths`] are a tensor, and have one.
//!
//! | Layers, with the weights of `geoattn.nn` | Operators |
//! | --- | --- |
//! | [`RelFlexAttention`], [`URopeAttention`], [`SoftmaxAttention`] | [`RelFlex`], [`URope`], [`Rotary`] |
//! | [`Linear`], [`LayerNorm`], [`HeadNorm`], [`Mlp`] | [`max_pool`], [`unpool`], [`cross_entropy`] |
//!
//! ```
//! use burn::tensor::{Device, Distribution, Tensor};
//! use geoattn::{Mask, PointIndex, ndarray::Array2};
//! use geoattn_burn::{RelFlex, RelFlexAttention, Weights};
//!
//! #[global_allocator]
//! static ALLOCATOR: geoattn_burn::Allocator = geoattn_burn::Allocator;
//!
//! let device = Device::flex().autodiff();
//! let mask = RelFlex::new(&Mask::gaussian([1.0, 4.0])?, 2, &device)?;
//! let layer = RelFlexAttention::new(32, mask, &device)?;
//!
//! let index = PointIndex::new(Array2::from_shape_fn((500, 3), |(i, axis)| (i * axis % 31) as f64).view())?;
//! let x = Tensor::random([500, 32], Distribution::Default, &device);
//! let gradients = layer.forward(x, &index)?.square().mean().backward();
//! assert_eq!(Weights::gradients(&layer, &gradients).0["mask.log_scale"].shape(), [2]);
//! # Ok::<(), geoattn::Error>(())
//! ```

mod accumulate;
mod attention;
#[doc(hidden)]
pub mod bridge;
mod cayley;
mod dense;
mod layers;
mod loss;
mod pool;
mod relflex;
mod rotary;
#[doc(hidden)]
pub mod stored;
mod urope;
mod weights;

pub use dense::{LayerNorm, Linear, Mlp};
pub use geoattn::Sides;
pub use layers::{HeadNorm, RelFlexAttention, SoftmaxAttention, URopeAttention};
pub use loss::cross_entropy;
/// Keeps freed pages for a while. With the system's allocator, each step faults its tensors' memory in anew.
pub use mimalloc::MiMalloc as Allocator;
pub use pool::{max_pool, unpool};
pub use relflex::RelFlex;
pub use rotary::Rotary;
pub use urope::URope;
pub use weights::Weights;
