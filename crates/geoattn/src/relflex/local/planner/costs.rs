//! What the planner takes each step to cost. A vector is sixteen channels.
//!
//! The unit is one vector multiply-add at the micro-kernel's full rate. The figures are rounded from timings of forced
//! plans on a driving scan. They depend on neither the thread count nor the instruction set, so a plan is the same
//! everywhere.

/// Spreading one vector of a point to one node, or gathering it from there.
pub const NODE: f64 = 1.0;

/// Forming or contracting one vector of a point.
pub const VECTOR: f64 = 18.0;

/// Sorting a point into its cell of a spline grid.
pub const POINT: f64 = 400.0;

/// Loading one vector of a node that an occupied cell touches.
pub const CELL: f64 = 4.0;

/// Copying one vector of a stored node into an FFT's tile and out again.
pub const COPY: f64 = 40.0;

/// Transforming one vector of a node of an FFT's tile, for each doubling of the tile's nodes.
pub const FFT: f64 = 5.0;

/// Sampling the kernel at one node of an FFT's tile, and transforming it.
pub const KERNEL: f64 = 250.0;

/// Sorting a point into an octree.
pub const ENTRY: f64 = 150.0;

/// Adding one vector of a point to one moment, or evaluating one term of a polynomial there.
pub const TERM: f64 = 1.7;

/// Finding one vector of a point on an octree, and forming or contracting it.
pub const MOMENT_VECTOR: f64 = 26.0;

/// Storing one vector of a cell's term, or loading it.
pub const CELL_TERM: f64 = 14.0;

/// Taking one vector of a cell's term to one node, or back. Its sums are short.
pub const FIRST_STEP: f64 = 4.5;

/// The same in a later step.
pub const TRANSLATION: f64 = 2.7;

/// The layers of a patch that a sheet of cells takes.
pub const LAYERS: f64 = 2.5;

/// Taking one vector of a term along one axis to a cell's parent, or back.
pub const SHIFT: f64 = 20.0;

/// Finding and visiting one cell of an octree.
pub const OCTREE_CELL: f64 = 3000.0;

/// Loading and storing a query's row for the pairs of a near part.
pub const NEAR: f64 = 400.0;

/// The factor by which a pair costs more where it adds to the gradient of a table.
pub const SCATTER: f64 = 2.0;

/// Finding the grid for that gradient, and the least that such a grid takes.
pub const ENTRIES_SEARCH: f64 = 2e8;

/// Guarding any sum that is not exact.
pub const GUARD: f64 = 1.2e5;

/// Laying any grid, or one more level of an octree.
pub const LEVEL: f64 = 5e5;

/// One channel of a product, or one operation of the mask, for one query and one key.
pub const PAIR_OPERATION: f64 = 1.7 / 16.0;

/// One vector of a point on an octree with a near part, which is the dearest grid that is usually picked.
pub const DEAR_GRID: f64 = 2000.0;
