//! RoPE, URoPE and the softmax kernel under them.

mod bad_input;
mod cameras;
#[path = "../common/mod.rs"]
mod common;
mod depths;
mod heads_and_masks;
mod invariance;
mod kernel;
mod lenses;
mod properties;
mod rigs;
mod rope;
mod urope;
mod vectors;
