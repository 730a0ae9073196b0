//! What the planner takes each step to cost, on a CPU and on a GPU.

/// Only the ratios within one set matter. A vector is sixteen channels.
#[derive(Debug)]
pub(in crate::relflex) struct Costs {
    /// For each point, side and vector: a node that it meets, and forming or contracting the vector.
    pub node: f64,
    pub vector: f64,
    /// For each point and side: sorting it into its bin.
    pub point: f64,
    /// The side of a bin, in cells. A bin's points make one matrix product with all the nodes that any of them touches.
    pub bin_edge: usize,
    /// For each occupied bin, side and vector: a node of that product.
    pub bin: f64,
    /// For each stored node and vector: a filter's tap, and moving the node through one stage.
    pub tap: f64,
    pub stage: f64,
    /// For each node of an FFT's tile and vector, times the logarithm of their number.
    pub fft: f64,
    /// For each node of an FFT's tile: sampling the kernel and transforming it.
    pub kernel: f64,
    /// Laying any grid, or one more level of a pyramid.
    pub level: f64,
    /// For each query and key: a channel of their products, and an operation of the mask.
    pub pair_channel: f64,
    pub pair_operation: f64,
    /// Whether pairs take their sources in whole tiles, as they do their targets.
    pub whole_tiles: bool,
    /// For each point, side and vector: all of a pyramid with a near part, the dearest grid that is usually picked.
    pub dear_grid: f64,
}

impl Costs {
    /// In vector multiply-adds at the micro-kernel's full rate, rounded from timings of forced plans on a driving scan.
    /// They depend on neither the thread count nor the instruction set, so a plan is the same everywhere.
    pub const CPU: Self = Self {
        node: 1.0,
        vector: 18.0,
        point: 400.0,
        bin_edge: 1,
        bin: 4.0,
        tap: 2.0,
        stage: 20.0,
        fft: 5.0,
        kernel: 250.0,
        level: 5e5,
        pair_channel: 1.9 / 16.0,
        pair_operation: 1.9 / 16.0,
        whole_tiles: false,
        dear_grid: 2000.0,
    };

    /// In picoseconds. These are counted, not timed: 150 TFLOP/s in products, 25 T other operations a second,
    /// 2.5 TB/s of memory and 4 TB/s of cache. `point`, `kernel` and `level` are mostly a pass's share of the host's work.
    pub const GPU: Self = Self {
        node: 0.2,
        vector: 2.0,
        point: 1500.0,
        bin_edge: 4,
        bin: 6.4,
        tap: 4.0,
        stage: 50.0,
        fft: 25.0,
        kernel: 5000.0,
        level: 1e7,
        pair_channel: 0.013,
        pair_operation: 0.04,
        whole_tiles: true,
        dear_grid: 1000.0,
    };
}
