//! The operators as dense float64 sums, with analytic gradients.
//!
//! They take time in proportion to queries × keys, and memory in proportion to their sum. To check a few rows of a
//! large cloud, pass those rows as the queries of a cross attention.
//!
//! ```
//! use geoattn::{Mask, PointIndex, ndarray::array, reference};
//!
//! let index = PointIndex::new(array![[0.0], [1.0]].view())?;
//! let out = reference::fast_mult(array![[[1.0]], [[0.0]]].view(), &index, &Mask::poisson(1.0)?)?;
//! assert_eq!(out, array![[[1.0]], [[0.25]]]);
//! # Ok::<(), geoattn::Error>(())
//! ```

pub use crate::masked::reference::{softmax_attention, softmax_attention_backward};
pub use crate::relflex::reference::{
    Exact, fast_mult, fast_mult_backward, relflex_attention, relflex_attention_backward,
};
pub use crate::rope::reference::{rope, rope_attention, rope_attention_backward, rope_backward};
pub use crate::urope::reference::{urope_attention, urope_attention_backward};
