//! Attention layers with their projections. `qkv` holds q, then k, then v, each head after head.

mod extra_tokens;
mod favor;
mod heads;
mod relative;
mod relflex;
mod softmax;
mod urope;

pub use heads::HeadNorm;
pub use relflex::RelFlexAttention;
pub use softmax::SoftmaxAttention;
pub use urope::URopeAttention;
