//! What the tasks with classes share: batches of points in ever coarser cells, and classes from a network's logits.

mod batch;
mod ground;
mod prediction;
mod tally;

pub use batch::{Batch, Level, Sample, WINDOW};
pub use ground::{GROUND_FEATURES, over_ground, over_likely_ground};
pub use prediction::{Layout, Model, PointTask, class_weights, definite_targets, mask_seeds};
pub(crate) use prediction::{likeliest, probabilities};
pub(crate) use tally::{Counts, Tally};
