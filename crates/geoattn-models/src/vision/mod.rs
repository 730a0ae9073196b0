//! What the networks on posed images share.

mod attention;
mod geometry;
mod operators;
mod projective;
mod rayrope;

pub(crate) use attention::{Attention, Feed};
pub(crate) use geometry::{Geometry, unplaced};
pub(crate) use operators::{Rows, floats, loss_with_slopes, matrix, softmax};
pub(crate) use projective::Projective;
pub(crate) use rayrope::RayRope;
