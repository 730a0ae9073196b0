//! Convolution with any sampled kernel, by FFT over overlapping tiles of a sparse grid.

use ndarray::Array3;
use rayon::prelude::*;

use super::fft::{COMPLEX, Fft, times};
use super::tiling::{Tile, Tiled};
use crate::simd::*;

pub(super) struct Fourier {
    isa: InstructionSet,
    tiled: Tiled,
    ffts: [Fft; 3],
    /// The kernel's transform, `[y, z, x]`, divided by the number of nodes.
    spectrum: Vec<(f32, f32)>,
    /// How many tiles fit in memory at once.
    at_once: usize,
}

impl Fourier {
    pub fn new(isa: InstructionSet, tiled: Tiled, taps: &Array3<f32>, memory: usize) -> Self {
        let (ffts, at_once) = (tiled.tiling.lengths.map(Fft::new), memory / tiled.tiling.bytes());
        let fourier = Self { isa, tiled, ffts, spectrum: Vec::new(), at_once };
        Self { spectrum: fourier.transform(taps), ..fourier }
    }

    fn transform(&self, taps: &Array3<f32>) -> Vec<(f32, f32)> {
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
    pub fn convolve(&self, width: usize, sources: &[f32], field: &mut [f32]) {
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
                self.convolve_tile(tile, &sources[*channel..], width, output, &mut values);
            }
        });
    }

    fn convolve_tile(&self, tile: &Tile, sources: &[f32], width: usize, output: &mut [&mut [f32]], values: &mut [f32]) {
        // The kernel is real, so two real channels pass as one complex channel. Partners share their rounding, and
        // so they come from the two halves of one vector, which hold numbers of one size.
        const HALF: usize = LANES / 2;
        let halves = [(0, 0), (HALF, LANES), (LANES, HALF), (LANES + HALF, LANES + HALF)];
        let (halves, nodes) = (&halves[..output[0].len() / HALF], self.tiled.edges.iter().product::<usize>());
        let (steps, mut used) = (self.tiled.tiling.steps(), vec![[false; 2]; self.tiled.tiling.lengths[0]]);
        values.fill(0.0);
        for &(place, first) in &tile.sources {
            self.tiled.for_each_node(tile, first, self.tiled.tiling.radii, |node, [layer, y, z]| {
                let at = layer * steps[0] + y * steps[1] + z * steps[2];
                let from = &sources[(place * nodes + node) * width..];
                halves
                    .iter()
                    .for_each(|&(channel, part)| values[at + part..][..HALF].copy_from_slice(&from[channel..][..HALF]));
                used[layer][0] = true;
            });
        }
        for (_, first) in &tile.targets {
            used[(first[0] - tile.corner[0]) as usize..][..self.tiled.edges[0]]
                .iter_mut()
                .for_each(|used| used[1] = true);
        }
        let transform_layers = |values: &mut [f32], side: usize, direction| {
            let layers = values.chunks_exact_mut(steps[0]).zip(&used).filter(|(_, used)| used[side]);
            layers.for_each(|(layer, _)| self.transform_layer(layer, direction));
        };
        transform_layers(values, 0, Fft::forward);
        for (start, spectrum) in self.columns().zip(self.spectrum.chunks_exact(self.tiled.tiling.lengths[0])) {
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
            self.tiled.for_each_node(tile, first, [0; 3], |node, [x, y, z]| {
                let at = x * steps[0] + y * steps[1] + z * steps[2];
                halves.iter().for_each(|&(channel, part)| {
                    output[node][channel..][..HALF].copy_from_slice(&values[at + part..][..HALF])
                });
            });
        }
    }
}
