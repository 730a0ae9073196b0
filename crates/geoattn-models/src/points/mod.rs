//! The network of the tasks with classes.

mod block;
mod network;

pub(crate) use network::PointNetwork;
