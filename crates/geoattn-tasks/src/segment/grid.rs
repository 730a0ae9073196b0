//! The grids that are laid over a scan.

/// The number of upright columns along a side of a crop.
pub(super) const COLUMNS: i64 = 6;

/// Where every grid starts, in its own cells. Files hold round coordinates, which a round start would put on the cells'
/// edges, where the last bit of a moved cloud would decide.
pub(super) const PHASE: f64 = 0.381_966_011_250_105;
