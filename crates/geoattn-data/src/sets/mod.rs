//! Labelled data sets, in the layouts that they come in.

mod frames;
mod pairs;
mod rigs;
mod scans;
mod search;
mod shapes;
mod split;
mod tiles;

pub use frames::{Calibration, DepthFrame, FrameFiles, find_frames};
pub(crate) use pairs::DepthSource;
pub use pairs::{FoundPairs, Pair, find_checked_pairs, find_pairs};
pub use rigs::find_rigs;
pub use scans::{ScanFiles, find_scans};
pub use search::{LEDGER, holds_predictions};
pub use shapes::{Shape, find_shapes, read_shapes};
pub use split::Split;
pub(crate) use split::{Part, SEPARATORS};
pub use tiles::{FoundTiles, find_tiles, is_survey};
