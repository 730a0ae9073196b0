//! Convolution with any sampled kernel, and the gradient of that kernel, by FFT over overlapping tiles of a sparse grid.

use ndarray::Array3;
use rayon::prelude::*;

use super::fft::{COMPLEX, Fft, times};
use super::tiling::{PlacedBlock, Tile, Tiled};
use crate::simd::*;

pub(super) struct Fourier {
    isa: InstructionSet,
    pub tiled: Tiled,
    ffts: [Fft; 3],
    /// How many tiles fit in memory at once.
    at_once: usize,
}

/// A kernel's transform, `[y, z, x]`, divided by the number of nodes.
pub(super) type Spectrum = Vec<(f32, f32)>;

/// Where each half of two vectors goes in a complex one. Partners share their rounding, and so they come from the two halves
/// of one vector, which hold numbers of one size.
const HALVES: [(usize, usize); 4] = [(0, 0), (HALF, LANES), (LANES, HALF), (LANES + HALF, LANES + HALF)];
const HALF: usize = LANES / 2;

impl Fourier {
    pub fn new(isa: InstructionSet, tiled: Tiled, memory: usize) -> Self {
        Self { isa, ffts: tiled.tiling.lengths.map(Fft::new), at_once: memory / tiled.tiling.bytes(), tiled }
    }

    pub fn transform(&self, taps: &Array3<f32>) -> Spectrum {
        let (steps, mut values) = (self.tiled.tiling.steps(), Buffer::new(self.tiled.tiling.floats()));
        for ((x, y, z), tap) in taps.indexed_iter() {
            values[x * steps[0] + y * steps[1] + z * steps[2]] = tap / taps.len() as f32;
        }
        values.par_chunks_exact_mut(steps[0]).for_each(|layer| self.transform_layer(layer, Fft::forward));
        let mut spectrum = Vec::with_capacity(self.tiled.tiling.nodes());
        for start in self.columns() {
            self.ffts[0].forward(self.isa, &mut values[start..], steps[0]);
            spectrum.extend(values[start..].chunks(steps[0]).map(|node| (node[0], node[LANES])));
        }
        spectrum
    }

    /// Where each line along x starts.
    fn columns(&self) -> impl Iterator<Item = usize> {
        let ([_, ys, zs], steps) = (self.tiled.tiling.lengths, self.tiled.tiling.steps());
        (0..ys).flat_map(move |y| (0..zs).map(move |z| y * steps[1] + z * steps[2]))
    }

    fn transform_layer(&self, layer: &mut [f32], direction: fn(&Fft, InstructionSet, &mut [f32], usize)) {
        let ([_, ys, zs], steps) = (self.tiled.tiling.lengths, self.tiled.tiling.steps());
        (0..ys).for_each(|y| direction(&self.ffts[2], self.isa, &mut layer[y * steps[1]..], steps[2]));
        (0..zs).for_each(|z| direction(&self.ffts[1], self.isa, &mut layer[z * steps[2]..], steps[1]));
    }

    /// Convolves `sources` into `field`, at `width` floats a node.
    pub fn convolve(&self, spectrum: &Spectrum, width: usize, sources: &[f32], field: &mut [f32]) {
        // A task takes two vectors of one tile. Each of its nodes gets the two vectors' own slice of `field`.
        let (nodes, pairs) = (self.tiled.edges.iter().product::<usize>(), width.div_ceil(COMPLEX));
        let mut blocks: Vec<_> = field.chunks_exact_mut(nodes * width).collect();
        let mut tasks = Vec::new();
        for tile in &self.tiled.tiles {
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
            let mut values = Buffer::new(self.tiled.tiling.floats());
            for (tile, channel, output) in tasks {
                self.convolve_tile(tile, spectrum, (&sources[*channel..], width), output, &mut values);
            }
        });
    }

    /// Overwrites `values` with two vectors of some `blocks` of a grid, as far as they are within `margins` of the tile's core,
    /// and transforms them along y and z. The kernel is real, so two real channels pass as one complex channel.
    fn load(
        &self,
        tile: &Tile,
        (blocks, margins): (&[PlacedBlock], [usize; 3]),
        (grid, width): (&[f32], usize),
        channels: usize,
        values: &mut [f32],
    ) {
        let (halves, nodes) = (&HALVES[..channels / HALF], self.tiled.edges.iter().product::<usize>());
        let (steps, mut used) = (self.tiled.tiling.steps(), vec![false; self.tiled.tiling.lengths[0]]);
        values.fill(0.0);
        for &(place, first) in blocks {
            self.tiled.for_each_node(tile, first, margins, |node, [layer, y, z]| {
                let at = layer * steps[0] + y * steps[1] + z * steps[2];
                let from = &grid[(place * nodes + node) * width..];
                for &(channel, part) in halves {
                    values[at + part..][..HALF].copy_from_slice(&from[channel..][..HALF]);
                }
                used[layer] = true;
            });
        }
        self.transform_layers(values, &used, Fft::forward);
    }

    fn transform_layers(
        &self,
        values: &mut [f32],
        used: &[bool],
        direction: fn(&Fft, InstructionSet, &mut [f32], usize),
    ) {
        let layers = values.chunks_exact_mut(self.tiled.tiling.steps()[0]).zip(used).filter(|(_, used)| **used);
        layers.for_each(|(layer, _)| self.transform_layer(layer, direction));
    }

    /// Adds to `spectrum` the transform of Σ target · source over all channels, by the nodes from source to target.
    pub fn correlate(&self, width: usize, [targets, sources]: [&[f32]; 2], spectrum: &mut [[f64; 2]]) {
        let (tiling, steps) = (&self.tiled.tiling, self.tiled.tiling.steps());
        let [mut of_targets, mut of_sources] = [(); 2].map(|()| Buffer::dirty(tiling.floats()));
        for (tile, channel) in
            self.tiled.tiles.iter().flat_map(|tile| (0..width).step_by(COMPLEX).map(move |at| (tile, at)))
        {
            let transform = |blocks: &[PlacedBlock], margins: [usize; 3], grid: &[f32], values: &mut [f32]| {
                self.load(tile, (blocks, margins), (&grid[channel..], width), COMPLEX.min(width - channel), values);
                self.columns().for_each(|start| self.ffts[0].forward(self.isa, &mut values[start..], steps[0]));
            };
            rayon::join(
                || transform(&tile.targets, [0; 3], targets, &mut of_targets),
                || transform(&tile.sources, tiling.radii, sources, &mut of_sources),
            );
            let columns: Vec<_> = self.columns().collect();
            spectrum.par_chunks_exact_mut(tiling.lengths[0]).zip(columns).for_each(|(sums, start)| {
                dispatch!(self.isa, simd => for (sum, at) in sums.iter_mut().zip((start..).step_by(steps[0])) {
                    let (a, b) = (load(simd, &of_targets[at..]), load(simd, &of_targets[at + LANES..]));
                    let (c, d) = (load(simd, &of_sources[at..]), load(simd, &of_sources[at + LANES..]));
                    sum[0] += f64::from((a * c + b * d).reduce_sum());
                    sum[1] += f64::from((b * c - a * d).reduce_sum());
                });
            });
        }
    }

    /// The tile whose transform [`Self::correlate`] has summed.
    pub fn invert(&self, spectrum: &[[f64; 2]]) -> Array3<f32> {
        let (tiling, steps) = (&self.tiled.tiling, self.tiled.tiling.steps());
        let mut values = Buffer::new(tiling.floats());
        for (start, sums) in self.columns().zip(spectrum.chunks_exact(tiling.lengths[0])) {
            for (node, sum) in values[start..].chunks_mut(steps[0]).zip(sums) {
                [node[0], node[LANES]] = sum.map(|part| (part / tiling.nodes() as f64) as f32);
            }
            self.ffts[0].inverse(self.isa, &mut values[start..], steps[0]);
        }
        values.par_chunks_exact_mut(steps[0]).for_each(|layer| self.transform_layer(layer, Fft::inverse));
        Array3::from_shape_fn(tiling.lengths, |(x, y, z)| values[x * steps[0] + y * steps[1] + z * steps[2]])
    }

    fn convolve_tile(
        &self,
        tile: &Tile,
        spectrum: &Spectrum,
        sources: (&[f32], usize),
        output: &mut [&mut [f32]],
        values: &mut [f32],
    ) {
        let (halves, nodes) = (&HALVES[..output[0].len() / HALF], self.tiled.edges.iter().product::<usize>());
        let (steps, mut used) = (self.tiled.tiling.steps(), vec![false; self.tiled.tiling.lengths[0]]);
        self.load(tile, (&tile.sources, self.tiled.tiling.radii), sources, output[0].len(), values);
        for (_, first) in &tile.targets {
            used[(first[0] - tile.corner[0]) as usize..][..self.tiled.edges[0]].fill(true);
        }
        for (start, spectrum) in self.columns().zip(spectrum.chunks_exact(self.tiled.tiling.lengths[0])) {
            let column = &mut values[start..];
            self.ffts[0].forward(self.isa, column, steps[0]);
            dispatch!(self.isa, simd => for (node, &factor) in column.chunks_mut(steps[0]).zip(spectrum) {
                let (real, imaginary) = times((load(simd, node), load(simd, &node[LANES..])), factor);
                store(real, node);
                store(imaginary, &mut node[LANES..]);
            });
            self.ffts[0].inverse(self.isa, column, steps[0]);
        }
        self.transform_layers(values, &used, Fft::inverse);
        for (&(_, first), output) in tile.targets.iter().zip(output.chunks_exact_mut(nodes)) {
            self.tiled.for_each_node(tile, first, [0; 3], |node, [x, y, z]| {
                let at = x * steps[0] + y * steps[1] + z * steps[2];
                halves.iter().for_each(|&(channel, part)| {
                    output[node][channel..][..HALF].copy_from_slice(&values[at + part..][..HALF])
                });
            });
        }
    }
}
