//! Separable filters between sparse grids: one short filter along each axis, over only the blocks that lie between
//! the input and the output.

use std::ops::RangeInclusive;

use rayon::prelude::*;

use super::blocks::{Blocks, EDGE, Key, Lattice, block_of};
use crate::simd::*;

/// out[n] = Σₘ taps[`out_step` · n − `in_step` · m + `centre`] · in[m].
#[derive(Clone)]
pub(super) struct Filter {
    pub taps: Vec<f64>,
    pub centre: i32,
    pub out_step: i32,
    pub in_step: i32,
}

impl Filter {
    pub fn convolution(taps: Vec<f64>) -> Self {
        Self { centre: taps.len() as i32 / 2, taps, out_step: 1, in_step: 1 }
    }

    /// The input nodes that reach an output block.
    fn inputs(&self, block: i32, edge: i32) -> RangeInclusive<i32> {
        let first = self.out_step * block * edge + self.centre - (self.taps.len() as i32 - 1);
        -(-first).div_euclid(self.in_step)
            ..=(self.out_step * (block * edge + edge - 1) + self.centre).div_euclid(self.in_step)
    }

    /// The output nodes that an input block reaches.
    fn outputs(&self, block: i32, edge: i32) -> RangeInclusive<i32> {
        let last = self.in_step * (block * edge + edge - 1) - self.centre + self.taps.len() as i32 - 1;
        -(self.centre - self.in_step * block * edge).div_euclid(self.out_step)..=last.div_euclid(self.out_step)
    }

    /// The taps times `factor`, with room for a block to hang over each end.
    fn padded(&self, taps: &[f64], factor: f64) -> Vec<f32> {
        let margin = vec![0.0; (self.out_step * (EDGE - 1)) as usize];
        margin.iter().chain(taps).chain(&margin).map(|tap| (tap * factor) as f32).collect()
    }
}

/// One filter for each axis. An axis with a single node has the identity.
pub(super) struct Filters {
    filters: [Filter; 3],
    edges: [usize; 3],
}

impl Filters {
    pub fn new(lattice: &Lattice, filter: &Filter) -> Self {
        let pick = |order: usize| if order > 1 { filter.clone() } else { Filter::convolution(vec![1.0]) };
        Self { filters: lattice.orders.map(pick), edges: lattice.edges() }
    }

    fn along(&self, axis: usize, blocks: &Blocks, nodes: fn(&Filter, i32, i32) -> RangeInclusive<i32>) -> Blocks {
        let around = |&key: &Key| {
            let nodes = nodes(&self.filters[axis], key.at()[axis], self.edges[axis] as i32);
            (block_of(*nodes.start())..=block_of(*nodes.end())).map(move |block| key.with(axis, block))
        };
        blocks.0.iter().flat_map(around).collect()
    }

    /// Every block that `from` reaches.
    pub fn image(&self, from: &Blocks) -> Blocks {
        (0..3).fold(from.clone(), |blocks, axis| self.along(axis, &blocks, Filter::outputs))
    }
}

/// The three stages from one set of blocks to another: along z, y, then x.
pub(super) struct SeparableFilter {
    stages: [Stage; 3],
}

struct Stage {
    axis: usize,
    edges: [usize; 3],
    filter: Filter,
    /// Where each output block's entries start in the two lists.
    starts: Vec<u32>,
    /// The first node of each layer of input that the block reads, and the padded tap that takes it to the block's
    /// first layer.
    nodes: Vec<u32>,
    taps: Vec<u32>,
    /// The output blocks, line by line along the axis. In that order, each finds most of its input in the cache.
    order: Vec<u32>,
}

/// How one run of a [`SeparableFilter`] departs from its plain filter.
#[derive(Clone, Copy)]
pub(super) struct FilterOptions<'a> {
    pub factor: f64,
    /// An axis along which it takes other taps, of the same length.
    pub replaced: Option<(usize, &'a [f64])>,
    /// Whether the output keeps what it had.
    pub adds: bool,
}

impl SeparableFilter {
    pub fn new(filters: &Filters, from: &Blocks, to: &Blocks) -> Self {
        let common = |reached: Blocks, needed: &Blocks| {
            Blocks(reached.0.into_iter().filter(|&key| needed.find(key).is_some()).collect())
        };
        let needed = filters.along(0, to, Filter::inputs);
        let first = common(filters.along(2, from, Filter::outputs), &filters.along(1, &needed, Filter::inputs));
        let second = common(filters.along(1, &first, Filter::outputs), &needed);
        let stages = [(2, from, &first), (1, &first, &second), (0, &second, to)];
        Self { stages: stages.map(|(axis, from, to)| Stage::new(filters, axis, from, to)) }
    }

    /// The blocks that each of the two scratch grids must hold.
    pub fn scratch_blocks(&self) -> [usize; 2] {
        [0, 1].map(|stage| self.stages[stage].starts.len() - 1)
    }

    /// Filters `from` into `to`, at `width` floats a node.
    pub fn run(
        &self,
        isa: InstructionSet,
        width: usize,
        options: FilterOptions,
        from: &[f32],
        scratch: &mut [Buffer; 2],
        to: &mut [f32],
    ) {
        let ([z, y, x], [first, second]) = (&self.stages, scratch);
        z.run(isa, width, &z.taps(options), from, first, false);
        y.run(isa, width, &y.taps(options), first, second, false);
        x.run(isa, width, &x.taps(options), second, to, options.adds);
    }
}

impl Stage {
    fn new(filters: &Filters, axis: usize, from: &Blocks, to: &Blocks) -> Self {
        let (filter, edges) = (filters.filters[axis].clone(), filters.edges);
        let (edge, layer_step) = (edges[axis] as i32, edges[axis + 1..].iter().product::<usize>());
        let (mut starts, mut nodes, mut taps) = (vec![0], Vec::new(), Vec::new());
        for key in &to.0 {
            let out_block = key.at()[axis];
            let inputs = filter.inputs(out_block, edge);
            for block in block_of(*inputs.start())..=block_of(*inputs.end()) {
                let Some(place) = from.find(key.with(axis, block)) else { continue };
                for node in (block * edge..(block + 1) * edge).filter(|node| inputs.contains(node)) {
                    nodes.push(
                        (place * edges.iter().product::<usize>() + (node - block * edge) as usize * layer_step) as u32,
                    );
                    taps.push(
                        (filter.out_step * (out_block * edge + EDGE - 1) - filter.in_step * node + filter.centre)
                            as u32,
                    );
                }
            }
            starts.push(nodes.len() as u32);
        }
        let mut order: Vec<_> = (0..to.len() as u32).collect();
        if axis < 2 {
            order.sort_by_cached_key(|&block| to.0[block as usize].with(axis, 0));
        }
        Self { axis, edges, filter, starts, nodes, taps, order }
    }

    /// The padded taps. The last stage takes the factor.
    fn taps(&self, FilterOptions { factor, replaced, .. }: FilterOptions) -> Vec<f32> {
        let replaced = replaced.filter(|&(axis, _)| axis == self.axis);
        let factor = if self.axis == 0 { factor } else { 1.0 };
        self.filter.padded(replaced.map_or(&self.filter.taps, |(_, taps)| taps), factor)
    }

    fn run(&self, isa: InstructionSet, width: usize, taps: &[f32], from: &[f32], to: &mut [f32], adds: bool) {
        // A block is [outer, edge, layer]: a product for each outer index, whose rows are whole layers.
        let (edge, layer) = (self.edges[self.axis], self.edges[self.axis + 1..].iter().product::<usize>() * width);
        let mut blocks: Vec<_> =
            to.chunks_exact_mut(self.edges.iter().product::<usize>() * width).take(self.order.len()).collect();
        let blocks: Vec<_> =
            self.order.iter().map(|&at| (at as usize, std::mem::take(&mut blocks[at as usize]))).collect();
        blocks.into_par_iter().with_min_len(8).for_each(|(at, block)| {
            let entries = self.starts[at] as usize..self.starts[at + 1] as usize;
            if entries.is_empty() {
                return if !adds {
                    block.fill(0.0)
                };
            }
            let shape = [edge, entries.len(), layer / LANES];
            let a = (taps, Step(self.filter.out_step as usize), Listed::new(&self.taps[entries.clone()], 1));
            for (outer, to) in block.chunks_exact_mut(edge * layer).enumerate() {
                let b = (&from[outer * edge * layer..], Listed::new(&self.nodes[entries.clone()], width));
                match adds {
                    true => isa.product(shape, a, b, (to, Step(layer)), Add),
                    false => isa.product(shape, a, b, (to, Step(layer)), Set),
                }
            }
        });
    }
}
