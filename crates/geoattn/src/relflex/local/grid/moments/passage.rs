//! The three steps between the expansions of a patch of cells and a Gaussian's nodes.
//!
//! The steps count in the patch's own order of axes, along which blocks are called a, b and c. The first takes the cells
//! of a row to a block a. The second takes the rows of a layer to a stop (a, b), and the last takes the stops of all layers
//! to the nodes of the block (a, b, c).

use std::ops::Range;

use super::nodes::{Filling, Nodes};
use super::octree::Cell;
use super::patch::{Layer, Patch, Row};
use super::translate::{Link, Rows, Translation};
use super::windows::{Map, Window, union};
use crate::simd::*;

/// A patch in one slice of the channels.
#[derive(Clone, Copy)]
pub(super) struct PatchSlice<'a> {
    pub isa: InstructionSet,
    pub scratch: &'a Pool,
    pub patch: &'a Patch,
    /// The patch's cells.
    pub cells: &'a [Cell],
    /// The floats of one term, or of one node.
    pub width: usize,
    /// The floats from one cell's expansion to the next.
    pub stride: usize,
}

/// The way between a patch and the nodes.
pub(super) struct Passage<'a> {
    nodes: &'a Nodes,
    slice: PatchSlice<'a>,
    /// For each step, the window of each coordinate that the patch spans.
    windows: [Vec<&'a Window>; 3],
    /// The floats of what each step leaves on the way to the nodes: a row, a stop and a block.
    floats: [usize; 3],
    /// Where each line of nodes along the last axis starts, in a stop and in a block.
    columns: Vec<[usize; 2]>,
    /// The floats between the nodes of such a line.
    column_stride: usize,
}

/// The cells of one row that meet a block a.
struct RowPart<'a> {
    /// The row's window along the second axis.
    window: &'a Window,
    cells: Range<usize>,
}

/// What a passage from the nodes gives.
pub(super) struct Arrivals<'a> {
    /// The cells' polynomials, which it adds to.
    pub polynomials: Option<&'a mut [f32]>,
    /// The cells' own moments, and the gradient of the logarithm of each axis's scale, which it adds their share to.
    pub scales: Option<(&'a [f32], &'a mut [f64; 3])>,
}

impl<'a> Passage<'a> {
    pub fn new(nodes: &'a Nodes, slice: PatchSlice<'a>) -> Self {
        let (PatchSlice { patch, width, .. }, edge) = (slice, |axis: usize| nodes.windows.edge(axis));
        let spanned =
            |axis: usize| (patch.spans[axis][0]..=patch.spans[axis][1]).map(|at| nodes.windows.of(axis, at)).collect();
        let edges = patch.axes.map(edge);
        let lines = |step: usize| nodes.basis.lines_at_step(patch.axes, step, nodes.degree).len();
        let floats = [0, 1, 2].map(|step| lines(step) * edges[..=step].iter().product::<usize>() * width);
        let strides = patch.axes.map(|axis| (axis + 1..3).map(edge).product::<usize>() * width);
        let column = |at: usize| [at * width, at % edges[0] * strides[0] + at / edges[0] * strides[1]];
        let columns = (0..edges[0] * edges[1]).map(column).collect();
        Self { nodes, slice, windows: patch.axes.map(spanned), floats, columns, column_stride: strides[2] }
    }

    /// Adds the patch's `moments` to the nodes.
    pub fn spread(&self, moments: &[f32], Filling { first, values, is_started }: &mut Filling) {
        let ([row_floats, stop_floats, block_floats], layers) = (self.floats, &self.slice.patch.layers);
        let rows_floats = self.windows[1].len() * row_floats;
        self.slice.scratch.with(rows_floats + layers.len() * self.blocks(1).len() * stop_floats, |held| {
            let ((held_rows, held_stops), ahead) = (held.split_at_mut(rows_floats), &mut Lookahead::default());
            for a in self.blocks(0) {
                let mut stops = Vec::new();
                for layer in layers {
                    let (window, mut rows) = (self.window(2, layer.at), self.rows(layer, a));
                    let wanted = self.stops(a, &rows, window);
                    rows.retain(|row| wanted.iter().any(|b| row.window.blocks.contains(b)));
                    self.cells_to_rows(Map::Spread, a, &rows, moments, held_rows, ahead);
                    for b in wanted {
                        self.rows_to_stop(b, &rows, held_rows, &mut held_stops[stops.len() * stop_floats..]);
                        stops.push((b, window, stops.len()));
                    }
                }
                stops.sort_by_key(|&(b, ..)| b);
                let place = |b: i32, c: i32| Some(self.place([a, b, c])? - *first);
                let blocks = stops.chunk_by(|one, other| one.0 == other.0).flat_map(|column| {
                    union(column.iter().map(|stop| stop.1))
                        .filter_map(move |c| Some((column, c, place(column[0].0, c)?)))
                });
                let mut blocks = blocks.peekable();
                while let Some((column, c, place)) = blocks.next() {
                    blocks.peek().inspect(|&&(.., next)| ahead.push(&values[next * block_floats..][..block_floats]));
                    let links = column
                        .iter()
                        .filter_map(|&(_, window, at)| window.link(Map::Spread, c, &held_stops[at * stop_floats..]));
                    let step = self.step(2, Map::Spread, std::mem::replace(&mut is_started[place], true));
                    step.run(&links.collect::<Vec<_>>(), &mut values[place * block_floats..], ahead);
                }
            }
        });
    }

    /// Takes the nodes' `values` to the patch.
    ///
    /// The gradient of a scale is the product of the cells' moments with their polynomials under that axis's derivative.
    /// The moments go out to meet those halfway, where both have passed that axis and no other step need be repeated.
    pub fn gather(&self, values: &[f32], Arrivals { mut polynomials, mut scales }: Arrivals) {
        let ([row_floats, stop_floats, block_floats], PatchSlice { isa, patch, stride, .. }) =
            (self.floats, self.slice);
        let outgoing = if scales.is_some() { self.windows[1].len() * row_floats } else { 0 };
        let sizes = [row_floats, self.blocks(1).len() * stop_floats, outgoing, outgoing, stop_floats, stop_floats];
        let product = |a: &[f32], b: &[f32]| f64::from(dispatch!(isa, simd => dot(simd, a, &b[..a.len()])));
        self.slice.scratch.with(sizes.iter().sum(), |mut held| {
            let [row, stops, rows_out, rows_out_by_scale, stop_out, stop_by_scale] =
                sizes.map(|size| held.split_off_mut(..size).expect("room for each part"));
            let ahead = &mut Lookahead::default();
            for (a, layer) in self.blocks(0).flat_map(|a| patch.layers.iter().map(move |layer| (a, layer))) {
                let (window, mut rows) = (self.window(2, layer.at), self.rows(layer, a));
                let wanted = self.stops(a, &rows, window);
                rows.retain(|row| wanted.iter().any(|b| row.window.blocks.contains(b)));
                if let Some((moments, _)) = scales {
                    self.cells_to_rows(Map::Spread, a, &rows, moments, rows_out, ahead);
                    self.cells_to_rows(Map::SpreadByScale, a, &rows, moments, rows_out_by_scale, ahead);
                }
                let blocks = |b: i32| {
                    let stored =
                        move |c: i32| Some((c, &values[self.place([a, b, c])? * block_floats..][..block_floats]));
                    window.blocks.clone().filter_map(stored)
                };
                for (at, (&b, stop)) in wanted.iter().zip(stops.chunks_exact_mut(stop_floats)).enumerate() {
                    // The layers below have brought all but the last block into the cache.
                    let fresh = if std::ptr::eq(layer, &patch.layers[0]) { usize::MAX } else { 1 };
                    wanted
                        .get(at + 1)
                        .into_iter()
                        .flat_map(|&b| blocks(b).rev().take(fresh))
                        .for_each(|(_, next)| ahead.push(next));
                    let mut from_nodes = |map: Map, to: &mut [f32]| {
                        let links: Vec<_> = blocks(b).filter_map(|(c, block)| window.link(map, c, block)).collect();
                        self.step(2, map, false).run(&links, to, ahead);
                    };
                    from_nodes(Map::Gather, stop);
                    if let Some((_, by_log_scale)) = &mut scales {
                        from_nodes(Map::GatherByScale, stop_by_scale);
                        self.rows_to_stop(b, &rows, rows_out, stop_out);
                        by_log_scale[patch.axes[2]] += product(stop_by_scale, stop_out);
                    }
                }
                for (at, RowPart { window, cells }) in rows.iter().enumerate() {
                    polynomials.iter().for_each(|all| ahead.push(&all[cells.start * stride..cells.end * stride]));
                    let mut from_stops = |map: Map, to: &mut [f32]| {
                        let held = wanted.iter().zip(stops.chunks_exact(stop_floats));
                        let links: Vec<_> = held.filter_map(|(&b, stop)| window.link(map, b, stop)).collect();
                        self.step(1, map, false).run(&links, to, ahead);
                    };
                    if let Some((_, by_log_scale)) = &mut scales {
                        from_stops(Map::GatherByScale, row);
                        by_log_scale[patch.axes[1]] += product(row, &rows_out[at * row_floats..]);
                    }
                    from_stops(Map::Gather, row);
                    if let Some((_, by_log_scale)) = &mut scales {
                        by_log_scale[patch.axes[0]] += product(row, &rows_out_by_scale[at * row_floats..]);
                    }
                    let Some(polynomials) = &mut polynomials else { continue };
                    let step = self.step(0, Map::Gather, true);
                    for cell in cells.clone() {
                        let link = self.window_of(cell).link(Map::Gather, a, row);
                        step.run(link.as_slice(), &mut polynomials[cell * stride..], ahead);
                    }
                }
            }
        });
    }

    /// Overwrites `to` with each of the `rows`, one after another, as its cells' `moments` add up at the block a.
    fn cells_to_rows(
        &self,
        map: Map,
        a: i32,
        rows: &[RowPart],
        moments: &[f32],
        to: &mut [f32],
        ahead: &mut Lookahead,
    ) {
        let (step, stride, mut links) = (self.step(0, map, false), self.slice.stride, Vec::new());
        for (at, (row, to)) in rows.iter().zip(to.chunks_exact_mut(self.floats[0])).enumerate() {
            rows.get(at + 1).inspect(|next| ahead.push(&moments[next.cells.start * stride..next.cells.end * stride]));
            links.clear();
            links.extend(
                row.cells.clone().filter_map(|cell| self.window_of(cell).link(map, a, &moments[cell * stride..])),
            );
            step.run(&links, to, ahead);
        }
    }

    /// Overwrites `to` with what the `rows`, whose values are `held`, add up to at the block b.
    fn rows_to_stop(&self, b: i32, rows: &[RowPart], held: &[f32], to: &mut [f32]) {
        let held = rows.iter().zip(held.chunks_exact(self.floats[0]));
        let links: Vec<Link> = held.filter_map(|(row, held)| row.window.link(Map::Spread, b, held)).collect();
        self.step(1, Map::Spread, false).run(&links, to, &mut Lookahead::default());
    }

    fn window(&self, step: usize, at: i32) -> &'a Window {
        self.windows[step][(at - self.slice.patch.spans[self.slice.patch.axes[step]][0]) as usize]
    }

    /// A cell's window along the first axis.
    fn window_of(&self, cell: usize) -> &'a Window {
        self.window(0, self.slice.cells[cell].at[self.slice.patch.axes[0]])
    }

    /// The blocks that the patch spans along a step's axis.
    fn blocks(&self, step: usize) -> Range<i32> {
        self.windows[step][0].blocks.start..self.windows[step][self.windows[step].len() - 1].blocks.end
    }

    /// The place of the block (a, b, c), if it is stored.
    fn place(&self, block: [i32; 3]) -> Option<usize> {
        let mut at = [0; 3];
        (0..3).for_each(|step| at[self.slice.patch.axes[step]] = block[step]);
        self.nodes.place(at)
    }

    /// The parts of a layer's rows that meet the block a.
    fn rows(&self, layer: &Layer, a: i32) -> Vec<RowPart<'a>> {
        let part = |row: &Row| {
            let mut cells = row.cells.clone().filter(|&cell| self.window_of(cell).blocks.contains(&a));
            let first = cells.next()?;
            Some(RowPart { window: self.window(1, row.at), cells: first..cells.next_back().unwrap_or(first) + 1 })
        };
        layer.rows.iter().filter_map(part).collect()
    }

    /// The blocks b at which a layer's `rows` meet any stored block through that layer's `window`.
    fn stops(&self, a: i32, rows: &[RowPart], window: &Window) -> Vec<i32> {
        let leads_to_nodes = |&b: &i32| window.blocks.clone().any(|c| self.place([a, b, c]).is_some());
        union(rows.iter().map(|row| row.window)).filter(leads_to_nodes).collect()
    }

    /// One of the three steps, in the direction of a map.
    fn step(&self, step: usize, map: Map, adds: bool) -> Translation<'_> {
        let (PatchSlice { isa, patch, width, .. }, Nodes { degree, basis, windows, .. }) = (self.slice, self.nodes);
        let row = width * patch.axes[..step].iter().map(|&axis| windows.edge(axis)).product::<usize>();
        // Only the last step meets a block, whose layout does not follow the patch's order of axes.
        let (columns, width, stride) =
            if step == 2 { (&self.columns[..], width, self.column_stride) } else { (&[[0; 2]][..], row, row) };
        let terms = Rows::Terms { degree: *degree, stride: row };
        let nodes = Rows::Nodes { edge: windows.edge(patch.axes[step]), stride };
        let (from, to) = if matches!(map, Map::Spread | Map::SpreadByScale) { (terms, nodes) } else { (nodes, terms) };
        Translation { isa, lines: basis.lines_at_step(patch.axes, step, *degree), columns, width, from, to, adds }
    }
}
