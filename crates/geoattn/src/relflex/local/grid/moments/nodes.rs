//! One Gaussian's nodes, and the three steps between them and the expansions of a patch of cells.

use std::cell::RefCell;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::basis::Basis;
use super::ladder::Term;
use super::octree::{Cell, Cells};
use super::patch::{Layer, Patch};
use super::translate::{Link, Rows, Translation};
use super::windows::{Map, Window, Windows};
use crate::simd::*;

/// The blocks of nodes that both the sources and the targets of a level meet. A block's values are stored at its place, as `[x, y, z, channel]`.
pub(super) struct Nodes {
    degree: usize,
    basis: &'static Basis,
    windows: Windows,
    /// The blocks in order, and the place of each.
    blocks: Vec<[i32; 3]>,
    places: FxHashMap<[i32; 3], usize>,
}

/// The expansions of a patch's cells on their way to or from the nodes, in one slice of the channels.
#[derive(Clone, Copy)]
pub(super) struct Passage<'a> {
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

/// The blocks that any of some windows meets, given those in order.
fn union<'a>(windows: impl Iterator<Item = &'a Window>) -> impl Iterator<Item = i32> {
    let fresh =
        |end: &mut i32, window: &Window| Some(std::mem::replace(end, window.blocks.end).max(window.blocks.start)..*end);
    windows.scan(i32::MIN, fresh).flatten()
}

/// The blocks that the windows of a level's cells meet.
fn blocks_met(level: &Cells, windows: &Windows) -> FxHashSet<[i32; 3]> {
    let mut blocks = FxHashSet::default();
    for patch in &level.patches {
        let ([first, second, last], cells, mut at) = (patch.axes, &level.cells[patch.cells.clone()], [0; 3]);
        for layer in &patch.layers {
            let mut stops = Vec::new();
            for row in &layer.rows {
                let along = union(cells[row.cells.clone()].iter().map(|cell| windows.of(first, cell.at[first])));
                stops.extend(along.flat_map(|a| windows.of(second, row.at).blocks.clone().map(move |b| (a, b))));
            }
            stops.sort_unstable();
            stops.dedup();
            for (&(a, b), c) in
                stops.iter().flat_map(|stop| windows.of(last, layer.at).blocks.clone().map(move |c| (stop, c)))
            {
                (at[first], at[second], at[last]) = (a, b, c);
                blocks.insert(at);
            }
        }
    }
    blocks
}

impl Nodes {
    /// The nodes between `sources` and `targets`, in cells of a `side`.
    pub fn new(term: &Term, side: f64, axes: usize, sources: &Cells, targets: &Cells) -> Self {
        let spans = sources.patches.iter().chain(&targets.patches).flat_map(|patch| &patch.spans[..axes]);
        let windows = Windows::new(term, side, axes, spans.flat_map(|&[low, high]| low..=high));
        let mut blocks = Vec::from_iter(blocks_met(sources, &windows));
        if !std::ptr::eq(sources, targets) {
            let wanted = blocks_met(targets, &windows);
            blocks.retain(|block| wanted.contains(block));
        }
        blocks.sort_unstable();
        let places = blocks.iter().copied().zip(0..).collect();
        Self { degree: term.degree, basis: Basis::of(axes), windows, blocks, places }
    }

    /// The nodes of one block.
    pub fn block_nodes(&self) -> usize {
        (0..3).map(|axis| self.windows.edge(axis)).product()
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.blocks.len() * self.block_nodes()
    }

    /// The places of the blocks that cells from one x to another may meet.
    pub fn between(&self, [low, high]: [i32; 2]) -> Range<usize> {
        let place = |block: i32| self.blocks.partition_point(|at| at[0] < block);
        place(self.windows.of(0, low).blocks.start)..place(self.windows.of(0, high).blocks.end)
    }

    /// Adds a patch's `moments` to the nodes. `values` holds the blocks from the place `first` on.
    pub fn spread(&self, passage: Passage, moments: &[f32], (first, values): (usize, &mut [f32])) {
        let steps = Steps::new(self, passage);
        let (rows, [row_floats, stop_floats, block_floats]) = (steps.most_rows(), steps.floats);
        let stops = passage.patch.layers.len() * steps.blocks(1).len();
        passage.scratch.with(rows * row_floats + stops * stop_floats, |held| {
            let (held_rows, held_stops) = held.split_at_mut(rows * row_floats);
            let (mut rows, mut wanted, mut stops) = (Vec::new(), Vec::new(), Vec::new());
            for a in steps.blocks(0) {
                stops.clear();
                for layer in &passage.patch.layers {
                    let window = steps.window(2, layer.at);
                    steps.list_rows(layer, a, &mut rows);
                    wanted.clear();
                    wanted.extend(union(rows.iter().map(|row| row.0)).filter(|&b| steps.leads_to_nodes(a, b, window)));
                    rows.retain(|(window, _)| wanted.iter().any(|b| window.blocks.contains(b)));
                    for (at, ((_, cells), to)) in rows.iter().zip(held_rows.chunks_exact_mut(row_floats)).enumerate() {
                        rows.get(at + 1).inspect(|(_, next)| steps.expect(steps.expansions(moments, next)));
                        let of_cell =
                            |at: usize| steps.window_of(at).link(Map::ToNodes, a, &moments[at * passage.stride..]);
                        steps.run(0, Map::ToNodes, cells.clone().filter_map(of_cell), to, false);
                    }
                    for &b in &wanted {
                        let held = rows.iter().zip(held_rows.chunks_exact(row_floats));
                        let links = held.filter_map(|((window, _), held)| window.link(Map::ToNodes, b, held));
                        steps.run(1, Map::ToNodes, links, &mut held_stops[stops.len() * stop_floats..], false);
                        stops.push((b, window, stops.len()));
                    }
                }
                stops.sort_by_key(|stop| stop.0);
                let start = |b: i32, c: i32| Some((steps.place([a, b, c])? - first) * block_floats);
                let blocks = stops.chunk_by(|one, other| one.0 == other.0).flat_map(|column| {
                    union(column.iter().map(|stop| stop.1))
                        .filter_map(move |c| Some((column, c, start(column[0].0, c)?)))
                });
                let mut blocks = blocks.peekable();
                while let Some((column, c, start)) = blocks.next() {
                    blocks.peek().inspect(|next| steps.expect(&values[next.2..][..block_floats]));
                    let links = column
                        .iter()
                        .filter_map(|&(_, window, at)| window.link(Map::ToNodes, c, &held_stops[at * stop_floats..]));
                    steps.run(2, Map::ToNodes, links, &mut values[start..], true);
                }
            }
        });
    }

    /// Adds the nodes' `values` to a patch's `polynomials`. With `by_scale`, the Gaussian is its derivative by the
    /// logarithm of that axis's scale.
    pub fn gather(&self, passage: Passage, values: &[f32], by_scale: Option<usize>, polynomials: &mut [f32]) {
        let steps = Steps::new(self, passage);
        let [row_floats, stop_floats, block_floats] = steps.floats;
        let maps =
            passage.patch.axes.map(|axis| if by_scale == Some(axis) { Map::ToTermsByScale } else { Map::ToTerms });
        passage.scratch.with(row_floats + steps.blocks(1).len() * stop_floats, |held| {
            let (held_row, held_stops) = held.split_at_mut(row_floats);
            let (mut rows, mut stops, mut fresh) = (Vec::new(), Vec::new(), i32::MIN);
            for (a, layer) in steps.blocks(0).flat_map(|a| passage.patch.layers.iter().map(move |layer| (a, layer))) {
                steps.list_rows(layer, a, &mut rows);
                stops.clear();
                let (window, mut blocks) = (steps.window(2, layer.at), union(rows.iter().map(|row| row.0)).peekable());
                let block = |b: i32, c: i32| Some(&values[steps.place([a, b, c])? * block_floats..][..block_floats]);
                while let Some(b) = blocks.next() {
                    // The layers below have brought most blocks into the cache.
                    for c in fresh.max(window.blocks.start)..window.blocks.end {
                        blocks.peek().and_then(|&next| block(next, c)).inspect(|next| steps.expect(next));
                    }
                    let links = window.blocks.clone().filter_map(|c| window.link(maps[2], c, block(b, c)?));
                    if steps.run(2, maps[2], links, &mut held_stops[stops.len() * stop_floats..], false) {
                        stops.push(b);
                    }
                }
                fresh = if std::ptr::eq(layer, &passage.patch.layers[passage.patch.layers.len() - 1]) {
                    i32::MIN
                } else {
                    window.blocks.end
                };
                for (window, cells) in &rows {
                    steps.expect(steps.expansions(polynomials, cells));
                    let held = stops.iter().zip(held_stops.chunks_exact(stop_floats));
                    if steps.run(
                        1,
                        maps[1],
                        held.filter_map(|(&b, held)| window.link(maps[1], b, held)),
                        held_row,
                        false,
                    ) {
                        for at in cells.clone() {
                            let link = steps.window_of(at).link(maps[0], a, held_row);
                            steps.run(0, maps[0], link.into_iter(), &mut polynomials[at * passage.stride..], true);
                        }
                    }
                }
            }
        });
    }
}

/// The three steps of a [`Passage`], which count in the patch's order of axes.
struct Steps<'a> {
    nodes: &'a Nodes,
    passage: Passage<'a>,
    /// For each step, the window of each coordinate that the patch spans.
    windows: [Vec<&'a Window>; 3],
    /// The floats of what each step leaves on the way to the nodes: a row's block, a layer's stop, and a block.
    floats: [usize; 3],
    /// Where each line of nodes along the last axis starts, in a stop and in a block.
    columns: Vec<[usize; 2]>,
    /// The floats between the nodes of such a line.
    column_stride: usize,
    /// The blocks that the next steps will meet.
    ahead: RefCell<Lookahead>,
}

impl<'a> Steps<'a> {
    fn new(nodes: &'a Nodes, passage: Passage<'a>) -> Self {
        let (Passage { patch, width, .. }, edge) = (passage, |axis: usize| nodes.windows.edge(axis));
        let windows = patch
            .axes
            .map(|axis| (patch.spans[axis][0]..=patch.spans[axis][1]).map(|at| nodes.windows.of(axis, at)).collect());
        let edges = patch.axes.map(edge);
        let lines = |step: usize| nodes.basis.lines_at_step(patch.axes, step, nodes.degree).len();
        let floats = [0, 1, 2].map(|step| lines(step) * edges[..=step].iter().product::<usize>() * width);
        let strides = patch.axes.map(|axis| (axis + 1..3).map(edge).product::<usize>() * width);
        let column = |at: usize| [at * width, at % edges[0] * strides[0] + at / edges[0] * strides[1]];
        let columns = (0..edges[0] * edges[1]).map(column).collect();
        Self { nodes, passage, windows, floats, columns, column_stride: strides[2], ahead: RefCell::default() }
    }

    fn window(&self, step: usize, at: i32) -> &'a Window {
        self.windows[step][(at - self.passage.patch.spans[self.passage.patch.axes[step]][0]) as usize]
    }

    /// A cell's window along the first axis.
    fn window_of(&self, cell: usize) -> &'a Window {
        self.window(0, self.passage.cells[cell].at[self.passage.patch.axes[0]])
    }

    /// The blocks that the patch spans along a step's axis.
    fn blocks(&self, step: usize) -> Range<i32> {
        self.windows[step][0].blocks.start..self.windows[step][self.windows[step].len() - 1].blocks.end
    }

    /// Has the next step fetch `values` as it goes.
    fn expect(&self, values: &[f32]) {
        self.ahead.borrow_mut().push(values);
    }

    /// The expansions of a run of the patch's cells.
    fn expansions<'v>(&self, all: &'v [f32], cells: &Range<usize>) -> &'v [f32] {
        &all[cells.start * self.passage.stride..cells.end * self.passage.stride]
    }

    /// Whether a layer's stop at blocks `a` and `b` meets any stored block through that layer's `window`.
    fn leads_to_nodes(&self, a: i32, b: i32, window: &Window) -> bool {
        window.blocks.clone().any(|c| self.place([a, b, c]).is_some())
    }

    fn most_rows(&self) -> usize {
        self.windows[1].len()
    }

    /// The place of a block, if it is stored.
    fn place(&self, block: [i32; 3]) -> Option<usize> {
        let mut at = [0; 3];
        self.passage.patch.axes.iter().zip(block).for_each(|(&axis, block)| at[axis] = block);
        self.nodes.places.get(&at).copied()
    }

    /// Lists the rows of a layer that meet a block along the first axis: each one's window, and those of its cells that do.
    fn list_rows(&self, layer: &Layer, block: i32, rows: &mut Vec<(&'a Window, Range<usize>)>) {
        rows.clear();
        for row in &layer.rows {
            let mut cells = row.cells.clone().filter(|&cell| self.window_of(cell).blocks.contains(&block));
            if let Some(first) = cells.next() {
                rows.push((self.window(1, row.at), first..cells.next_back().unwrap_or(first) + 1));
            }
        }
    }

    /// Sums the `links` of a step into `to`, and returns whether there were any. Otherwise `to` stays as it was.
    fn run<'l>(
        &self,
        step: usize,
        map: Map,
        links: impl Iterator<Item = Link<'l>>,
        to: &mut [f32],
        adds: bool,
    ) -> bool {
        let (Passage { isa, patch, width, .. }, Nodes { degree, basis, windows, .. }) = (self.passage, self.nodes);
        let row = width * patch.axes[..step].iter().map(|&axis| windows.edge(axis)).product::<usize>();
        // Only the last step meets a block, whose layout does not follow the patch's order of axes.
        let (columns, width, stride) =
            if step == 2 { (&self.columns[..], width, self.column_stride) } else { (&[[0; 2]][..], row, row) };
        let terms = Rows::Terms { degree: *degree, stride: row };
        let nodes = Rows::Nodes { edge: windows.edge(patch.axes[step]), stride };
        let (from, to_rows) = if let Map::ToNodes = map { (terms, nodes) } else { (nodes, terms) };
        let lines = basis.lines_at_step(patch.axes, step, *degree);
        let (links, ahead) = (links.collect::<Vec<_>>(), &mut *self.ahead.borrow_mut());
        if !links.is_empty() {
            Translation { isa, lines, columns, width, from, to: to_rows, adds }.run(&links, to, ahead);
        }
        ahead.clear();
        !links.is_empty()
    }
}
