//! Labelled data sets, in the layouts that they come in.

mod frames;
pub(crate) mod nuscenes;
mod pairs;
mod rigs;
mod scans;
mod search;
pub(crate) mod semantickitti;
mod shapes;
mod split;
mod tiles;
mod view_lists;

pub use frames::{Calibration, DepthFrame, FrameFiles, find_frames};
pub(crate) use pairs::DepthSource;
pub use pairs::{FoundPairs, Pair, find_checked_pairs, find_pairs};
pub use rigs::{find_rigs, test_views_of};
pub use scans::{ScanFiles, find_scans, find_scans_of_any_official_part, keep_official_part};
pub use search::{LEDGER, holds_predictions};
pub use shapes::{Shape, find_shapes, read_shapes};
pub(crate) use split::SEPARATORS;
pub use split::{Part, Split};
pub use tiles::{FoundTiles, find_tiles, is_survey};
pub use view_lists::{ListedView, ListedViews, ViewList, scene_name};
