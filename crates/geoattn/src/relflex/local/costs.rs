//! What the planner takes each step to cost. A vector is sixteen channels.
//!
//! The unit is one vector multiply-add at the micro-kernel's full rate. The figures are rounded from timings of forced
//! plans on a driving scan. They depend on neither the thread count nor the instruction set, so a plan is the same
//! everywhere.

/// Spreading one vector of a point to one node, or gathering it from there.
pub const NODE: f64 = 1.0;

/// Forming or contracting one vector of a point.
pub const VECTOR: f64 = 18.0;

/// Sorting a point into its cell.
pub const POINT: f64 = 400.0;

/// Loading one vector of a node that an occupied cell touches.
pub const CELL: f64 = 4.0;

/// One tap of a filter, on one vector of a stored node.
pub const TAP: f64 = 2.0;

/// Moving one vector of a stored node through one stage of a filter.
pub const STAGE: f64 = 20.0;

/// Transforming one vector of a node of an FFT's tile, for each doubling of the tile's nodes.
pub const FFT: f64 = 5.0;

/// Sampling the kernel at one node of an FFT's tile, and transforming it.
pub const KERNEL: f64 = 250.0;

/// Laying any grid, or one more level of a pyramid.
pub const LEVEL: f64 = 5e5;

/// One channel of a product, or one operation of the mask, for one query and one key.
pub const PAIR_OPERATION: f64 = 1.9 / 16.0;

/// One vector of a point on a pyramid with a near part, which is the dearest grid that is usually picked.
pub const DEAR_GRID: f64 = 2000.0;
