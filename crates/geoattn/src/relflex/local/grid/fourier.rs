//! Convolution with any sampled kernel, by FFT over overlapping tiles of a sparse grid.

use ndarray::{Array3, Axis};
use rayon::prelude::*;

use super::blocks::{Blocks, EDGE, Key, Lattice};
use super::fft::{COMPLEX, Fft, fast_length, times};
use super::spline;
use crate::simd::*;

/// How a grid is cut up. Along each axis, a tile's field is right on its `core` nodes.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub lengths: [usize; 3],
    pub cores: [usize; 3],
    /// Of the kernel, in nodes, cropped to what the grid can use.
    radii: [usize; 3],
}

impl Tiling {
    /// For a grid of `extents` nodes and a kernel of `radius` nodes.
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

    /// In floats. One spare node in each line and layer keeps them from evicting each other from the cache.
    fn steps(&self) -> [usize; 3] {
        let line = self.lengths[2] | 1;
        [((self.lengths[1] * line) | 1) * COMPLEX, line * COMPLEX, COMPLEX]
    }

    fn floats(&self) -> usize {
        self.lengths[0] * self.steps()[0]
    }

    pub fn bytes(&self) -> usize {
        self.floats() * size_of::<f32>()
    }
}

/// A tile's blocks: each one's place in its grid, and its first node. Nodes wrap around the tile.
struct Tile {
    corner: [i32; 3],
    sources: Vec<(usize, [i32; 3])>,
    targets: Vec<(usize, [i32; 3])>,
}

pub(super) struct Fourier {
    isa: InstructionSet,
    tiling: Tiling,
    edges: [usize; 3],
    tiles: Vec<Tile>,
    ffts: [Fft; 3],
    /// `[y, z, x]`, divided by the number of nodes.
    spectrum: Vec<(f32, f32)>,
    /// How many tiles fit in memory at once.
    at_once: usize,
}

impl Fourier {
    /// `kernel` takes target − source, and is zero beyond `radius` nodes. `None` if a tile takes more than `memory`.
    pub fn new(
        isa: InstructionSet,
        lattice: &Lattice,
        (kernel, radius): (impl Fn([f64; 3]) -> f64 + Sync, usize),
        [sources, targets]: [&Blocks; 2],
        memory: usize,
    ) -> Option<Self> {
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
        let ffts = tiling.lengths.map(Fft::new);
        let mut fourier = Self { isa, tiling, edges, tiles, ffts, spectrum: vec![], at_once: memory / tiling.bytes() };
        fourier.spectrum = fourier.transform(&taps(lattice, kernel, radius, tiling.radii));
        Some(fourier)
    }

    /// Where a node, counted from a tile's corner, is in the tile.
    fn wrapped(&self, axis: usize, node: i32) -> usize {
        node.rem_euclid(self.tiling.lengths[axis] as i32) as usize
    }

    fn transform(&self, taps: &Array3<f64>) -> Vec<(f32, f32)> {
        let (steps, mut values) = (self.tiling.steps(), Buffer::new(self.tiling.floats()));
        for ((x, y, z), tap) in taps.indexed_iter() {
            let offset =
                |axis: usize| self.wrapped(axis, [x, y, z][axis] as i32 - self.tiling.radii[axis] as i32) * steps[axis];
            values[offset(0) + offset(1) + offset(2)] += (tap / self.tiling.nodes() as f64) as f32;
        }
        values.par_chunks_exact_mut(steps[0]).for_each(|layer| self.transform_layer(layer, Fft::forward));
        let mut spectrum = Vec::with_capacity(self.tiling.nodes());
        for start in self.columns() {
            self.ffts[0].forward(self.isa, &mut values[start..], steps[0]);
            spectrum.extend(values[start..].chunks(steps[0]).map(|node| (node[0], node[LANES])));
        }
        spectrum
    }

    /// Where each line along x starts.
    fn columns(&self) -> impl Iterator<Item = usize> {
        let ([_, ys, zs], steps) = (self.tiling.lengths, self.tiling.steps());
        (0..ys).flat_map(move |y| (0..zs).map(move |z| y * steps[1] + z * steps[2]))
    }

    fn transform_layer(&self, layer: &mut [f32], direction: fn(&Fft, InstructionSet, &mut [f32], usize)) {
        let ([_, ys, zs], steps) = (self.tiling.lengths, self.tiling.steps());
        (0..ys).for_each(|y| direction(&self.ffts[2], self.isa, &mut layer[y * steps[1]..], steps[2]));
        (0..zs).for_each(|z| direction(&self.ffts[1], self.isa, &mut layer[z * steps[2]..], steps[1]));
    }

    /// Calls `visit` with each node of a block that is within `margins` of the tile's core: its place in the block,
    /// its layer in the tile, and where it starts there.
    fn for_each_node(
        &self,
        tile: &Tile,
        first: [i32; 3],
        margins: [usize; 3],
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let [xs, ys, zs] = [0, 1, 2].map(|axis| {
            let window = -(margins[axis] as i32)..(self.tiling.cores[axis] + margins[axis]) as i32;
            let nodes = [0, 1, 2, 3].map(|within| (within, first[axis] + within as i32 - tile.corner[axis]));
            nodes.map(|(within, node)| {
                (within < self.edges[axis] && window.contains(&node)).then(|| (within, self.wrapped(axis, node)))
            })
        });
        let steps = self.tiling.steps();
        for (x, y) in xs.iter().flatten().flat_map(|x| ys.iter().flatten().map(move |y| (x, y))) {
            for z in zs.iter().flatten() {
                visit(
                    (x.0 * self.edges[1] + y.0) * self.edges[2] + z.0,
                    x.1,
                    x.1 * steps[0] + y.1 * steps[1] + z.1 * steps[2],
                );
            }
        }
    }

    /// Convolves `sources` into `field`, at `width` floats a node.
    pub fn convolve(&self, width: usize, sources: &[f32], field: &mut [f32]) {
        // A task takes two vectors of one tile. Each of its nodes gets the two vectors' own slice of `field`.
        let (nodes, pairs) = (self.edges.iter().product::<usize>(), width.div_ceil(COMPLEX));
        let mut blocks: Vec<_> = field.chunks_exact_mut(nodes * width).collect();
        let mut tasks = Vec::new();
        for tile in &self.tiles {
            let mut outputs: Vec<_> = (0..pairs).map(|_| Vec::with_capacity(tile.targets.len() * nodes)).collect();
            for node in
                tile.targets.iter().flat_map(|&(place, _)| std::mem::take(&mut blocks[place]).chunks_exact_mut(width))
            {
                outputs.iter_mut().zip(node.chunks_mut(COMPLEX)).for_each(|(output, pair)| output.push(pair));
            }
            tasks.extend(outputs.into_iter().enumerate().map(|(pair, output)| (tile, pair * COMPLEX, output)));
        }
        let share = tasks.len().div_ceil(self.at_once.min(rayon::current_num_threads()));
        tasks.par_chunks_mut(share).for_each(|tasks| {
            let mut values = Buffer::new(self.tiling.floats());
            for (tile, channel, output) in tasks {
                self.convolve_tile(tile, (&sources[*channel..], width), output, &mut values);
            }
        });
    }

    fn convolve_tile(
        &self,
        tile: &Tile,
        (sources, width): (&[f32], usize),
        output: &mut [&mut [f32]],
        values: &mut [f32],
    ) {
        // The kernel is real, so two real channels pass as one complex channel. Partners share their rounding, and
        // so they come from the two halves of one vector, which hold numbers of one size.
        const HALF: usize = LANES / 2;
        let halves = [(0, 0), (HALF, LANES), (LANES, HALF), (LANES + HALF, LANES + HALF)];
        let (halves, nodes) = (&halves[..output[0].len() / HALF], self.edges.iter().product::<usize>());
        let (steps, mut used) = (self.tiling.steps(), vec![[false; 2]; self.tiling.lengths[0]]);
        values.fill(0.0);
        for &(place, first) in &tile.sources {
            self.for_each_node(tile, first, self.tiling.radii, |node, layer, at| {
                let from = &sources[(place * nodes + node) * width..];
                halves
                    .iter()
                    .for_each(|&(own, part)| values[at + part..][..HALF].copy_from_slice(&from[own..][..HALF]));
                used[layer][0] = true;
            });
        }
        for (_, first) in &tile.targets {
            used[(first[0] - tile.corner[0]) as usize..][..self.edges[0]].iter_mut().for_each(|used| used[1] = true);
        }
        let transform_layers = |values: &mut [f32], side: usize, direction| {
            let layers = values.chunks_exact_mut(steps[0]).zip(&used).filter(|(_, used)| used[side]);
            layers.for_each(|(layer, _)| self.transform_layer(layer, direction));
        };
        transform_layers(values, 0, Fft::forward);
        for (start, spectrum) in self.columns().zip(self.spectrum.chunks_exact(self.tiling.lengths[0])) {
            let column = &mut values[start..];
            self.ffts[0].forward(self.isa, column, steps[0]);
            dispatch!(self.isa, simd => for (node, &factor) in column.chunks_mut(steps[0]).zip(spectrum) {
                let (real, imaginary) = times((load(simd, node), load(simd, &node[LANES..])), factor);
                store(real, node);
                store(imaginary, &mut node[LANES..]);
            });
            self.ffts[0].inverse(self.isa, column, steps[0]);
        }
        transform_layers(values, 1, Fft::inverse);
        for (&(_, first), output) in tile.targets.iter().zip(output.chunks_exact_mut(nodes)) {
            self.for_each_node(tile, first, [0; 3], |node, _, at| {
                halves
                    .iter()
                    .for_each(|&(own, part)| output[node][own..][..HALF].copy_from_slice(&values[at + part..][..HALF]));
            });
        }
    }
}

/// The kernel's samples, sharpened against the splines' blur, out to `radii` nodes.
fn taps(lattice: &Lattice, kernel: impl Fn([f64; 3]) -> f64 + Sync, radius: usize, radii: [usize; 3]) -> Array3<f64> {
    // Sharpening looks past the taps that are kept, so a kernel wider than the grid is sampled further out.
    let reach = [0, 1, 2].map(|axis| radius.min(radii[axis] + spline::sharpener(lattice.orders[axis]).len() - 1));
    let shape = reach.map(|reach| 2 * reach + 1);
    let sample = |at: usize| {
        let node = [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]];
        kernel([0, 1, 2].map(|axis| (node[axis] as f64 - reach[axis] as f64) * lattice.spacing))
    };
    let samples = (0..shape.iter().product::<usize>()).into_par_iter().map(sample).collect();
    lattice.active_axes().fold(Array3::from_shape_vec(shape, samples).expect("a sample a node"), |samples, axis| {
        let mut shape = samples.raw_dim();
        shape[axis] = 2 * radii[axis] + 1;
        let mut taps = Array3::zeros(shape);
        let lines: Vec<_> = taps.lanes_mut(Axis(axis)).into_iter().zip(samples.lanes(Axis(axis))).collect();
        lines.into_par_iter().filter(|(_, samples)| samples.iter().any(|&sample| sample != 0.0)).for_each(
            |(mut taps, samples)| {
                taps.assign(&ndarray::aview1(&spline::sharpen(lattice.orders[axis], &samples.to_vec(), radii[axis])));
            },
        );
        taps
    })
}
