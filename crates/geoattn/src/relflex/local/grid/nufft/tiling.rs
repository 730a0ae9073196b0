//! Cuts a sparse grid into overlapping dense tiles, for convolution by FFT.

use glam::DVec3;
use ndarray::{Array3, Axis};
use rayon::prelude::*;

use super::blocks::{Blocks, EDGE, Key, Lattice};
use super::fft::{COMPLEX, fast_length};
use super::spline;

/// How a grid is cut up. Along each axis, a tile's field is right on its `core` nodes.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub lengths: [usize; 3],
    pub cores: [usize; 3],
    /// The kernel's radius along each axis, in nodes, cropped to what the grid can use.
    pub radii: [usize; 3],
}

impl Tiling {
    /// The tiling for a grid of `extents` nodes and a kernel of `radius` nodes.
    pub fn new(extents: [usize; 3], radius: usize) -> Self {
        let edge = EDGE as usize;
        let radii = extents.map(|extent| radius.min(extent - 1));
        let along = |axis: usize| {
            // One tile for a whole axis needs padding on one side only. Several need a margin on both, and a core
            // about as wide as the two margins balances their waste against the cache.
            let whole = fast_length(extents[axis] + radii[axis]);
            let part = fast_length(2 * radius + (2 * radius).clamp(24, 48));
            let core = (part - 2 * radius) / edge * edge;
            if whole <= 96.max(part) && whole <= extents[axis].div_ceil(core) * part {
                (whole, extents[axis])
            } else {
                (part, core)
            }
        };
        let tiles = [0, 1, 2].map(along);
        Self { lengths: tiles.map(|tile| tile.0), cores: tiles.map(|tile| tile.1), radii }
    }

    pub fn nodes(&self) -> usize {
        self.lengths.iter().product()
    }

    /// The strides along x, y and z, in floats. A spare node in each line and layer keeps them from evicting each other
    /// from the cache.
    pub fn steps(&self) -> [usize; 3] {
        let line = self.lengths[2] | 1;
        [((self.lengths[1] * line) | 1) * COMPLEX, line * COMPLEX, COMPLEX]
    }

    pub fn floats(&self) -> usize {
        self.lengths[0] * self.steps()[0]
    }

    pub fn bytes(&self) -> usize {
        self.floats() * size_of::<f32>()
    }
}

/// A block's place in its grid, and its first node.
pub(super) type PlacedBlock = (usize, [i32; 3]);

/// A tile's blocks. Nodes wrap around the tile.
pub(super) struct Tile {
    pub corner: [i32; 3],
    pub sources: Vec<PlacedBlock>,
    pub targets: Vec<PlacedBlock>,
}

/// A tiling, laid over the blocks of the sources and the targets.
pub(super) struct Tiled {
    pub tiling: Tiling,
    pub edges: [usize; 3],
    pub tiles: Vec<Tile>,
}

impl Tiled {
    /// Lays tiles for a kernel that is zero beyond `radius` nodes. `None` if a tile takes more than `memory`.
    pub fn new(lattice: &Lattice, radius: usize, sources: &Blocks, targets: &Blocks, memory: usize) -> Option<Self> {
        let edges = lattice.edges();
        let corner = |key: &Key| [0, 1, 2].map(|axis| key.at()[axis] * edges[axis] as i32);
        let ends =
            sources.0.iter().chain(&targets.0).map(corner).fold([0; 3], |a, b| [0, 1, 2].map(|i| a[i].max(b[i])));
        let tiling = Tiling::new([0, 1, 2].map(|axis| ends[axis] as usize + edges[axis]), radius);
        if tiling.bytes() > memory {
            return None;
        }
        let cores = tiling.cores.map(|core| core as i32);
        let tile_of = |key: &Key| Key::new([0, 1, 2].map(|axis| corner(key)[axis] / cores[axis]));
        let keys: Blocks = targets.0.iter().map(tile_of).collect();
        let empty =
            |key: &Key| Tile { corner: [0, 1, 2].map(|a| key.at()[a] * cores[a]), sources: vec![], targets: vec![] };
        let mut tiles: Vec<_> = keys.0.iter().map(empty).collect();
        for (place, key) in targets.0.iter().enumerate() {
            tiles[keys.find(tile_of(key)).expect("a listed tile")].targets.push((place, corner(key)));
        }
        for (place, first) in sources.0.iter().map(corner).enumerate() {
            let [xs, ys, zs] = [0, 1, 2].map(|axis| {
                let radius = tiling.radii[axis] as i32;
                (first[axis] - radius).max(0) / cores[axis]
                    ..=(first[axis] + edges[axis] as i32 - 1 + radius) / cores[axis]
            });
            let near =
                xs.flat_map(|x| ys.clone().map(move |y| (x, y))).flat_map(|(x, y)| zs.clone().map(move |z| [x, y, z]));
            near.filter_map(|tile| keys.find(Key::new(tile))).for_each(|tile| tiles[tile].sources.push((place, first)));
        }
        Some(Self { tiling, edges, tiles })
    }

    /// Where a node, counted from a tile's corner, is in the tile.
    fn wrapped(&self, axis: usize, node: i32) -> usize {
        node.rem_euclid(self.tiling.lengths[axis] as i32) as usize
    }

    /// Calls `visit` with each node of a block that is within `margins` of the tile's core: its place in the block,
    /// and where it is in the tile.
    #[inline]
    pub fn for_each_node(
        &self,
        tile: &Tile,
        first: [i32; 3],
        margins: [usize; 3],
        mut visit: impl FnMut(usize, [usize; 3]),
    ) {
        let [xs, ys, zs] = [0, 1, 2].map(|axis| {
            let window = -(margins[axis] as i32)..(self.tiling.cores[axis] + margins[axis]) as i32;
            let nodes = [0, 1, 2, 3].map(|within| (within, first[axis] + within as i32 - tile.corner[axis]));
            nodes.map(|(within, node)| {
                (within < self.edges[axis] && window.contains(&node)).then(|| (within, self.wrapped(axis, node)))
            })
        });
        for (x, y) in xs.iter().flatten().flat_map(|x| ys.iter().flatten().map(move |y| (x, y))) {
            for z in zs.iter().flatten() {
                visit((x.0 * self.edges[1] + y.0) * self.edges[2] + z.0, [x.1, y.1, z.1]);
            }
        }
    }

    /// A tile that holds the taps of `kernel`, which takes target − source, wrapped around its corner.
    pub fn taps(&self, lattice: &Lattice, kernel: impl Fn(DVec3) -> f64 + Sync, radius: usize) -> Array3<f32> {
        let reach = self.sampled(lattice, radius);
        let shape = reach.map(|reach| 2 * reach + 1);
        let sample = |at: usize| {
            kernel(offset(lattice, reach, [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]]))
        };
        let samples = (0..shape.iter().product::<usize>()).into_par_iter().map(sample).collect();
        let samples = Array3::from_shape_vec(shape, samples).expect("a sample a node");
        let mut tile = Array3::zeros(self.tiling.lengths);
        for (at, tap) in deconvolved(lattice, samples, self.tiling.radii).indexed_iter() {
            tile[self.place_of_tap(at)] += *tap as f32;
        }
        tile
    }

    /// The adjoint of [`Self::taps`]: each offset at which the kernel is sampled, with the gradient of that sample.
    pub fn pull_back(&self, lattice: &Lattice, by_tap: &Array3<f32>, radius: usize) -> Vec<(DVec3, f64)> {
        let (shape, reach) = (self.tiling.radii.map(|radius| 2 * radius + 1), self.sampled(lattice, radius));
        let by_sample =
            deconvolved(lattice, Array3::from_shape_fn(shape, |at| by_tap[self.place_of_tap(at)].into()), reach);
        by_sample.indexed_iter().map(|((x, y, z), &gradient)| (offset(lattice, reach, [x, y, z]), gradient)).collect()
    }

    /// Where a tap is in a tile.
    fn place_of_tap(&self, (x, y, z): (usize, usize, usize)) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.wrapped(axis, [x, y, z][axis] as i32 - self.tiling.radii[axis] as i32))
    }

    /// The nodes on each side at which a kernel is sampled. Deconvolving looks past the taps that are kept, so one that
    /// is wider than the grid is sampled further out.
    fn sampled(&self, lattice: &Lattice, radius: usize) -> [usize; 3] {
        let margins =
            lattice.orders.map(|order| spline::deconvolution_filter(order, spline::TABLE_PRECISION).len() - 1);
        [0, 1, 2].map(|axis| radius.min(self.tiling.radii[axis] + margins[axis]))
    }
}

/// The offset of a node among those within `reach` of the centre.
fn offset(lattice: &Lattice, reach: [usize; 3], node: [usize; 3]) -> DVec3 {
    [0, 1, 2].map(|axis| (node[axis] as f64 - reach[axis] as f64) * lattice.spacing).into()
}

/// Centred `samples`, deconvolved against the splines' blur, out to `radii` nodes.
fn deconvolved(lattice: &Lattice, samples: Array3<f64>, radii: [usize; 3]) -> Array3<f64> {
    lattice.active_axes().fold(samples, |samples, axis| {
        let mut shape = samples.raw_dim();
        shape[axis] = 2 * radii[axis] + 1;
        let mut taps = Array3::zeros(shape);
        let lines: Vec<_> = taps.lanes_mut(Axis(axis)).into_iter().zip(samples.lanes(Axis(axis))).collect();
        lines.into_par_iter().filter(|(_, samples)| samples.iter().any(|&sample| sample != 0.0)).for_each(
            |(mut taps, samples)| {
                let line =
                    spline::deconvolve(lattice.orders[axis], &samples.to_vec(), radii[axis], spline::TABLE_PRECISION);
                taps.assign(&ndarray::aview1(&line));
            },
        );
        taps
    })
}
