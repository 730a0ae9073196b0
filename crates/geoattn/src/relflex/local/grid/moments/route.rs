//! The moves between the expansions of a patch of cells and a Gaussian's nodes. They are listed once, and each vector of
//! the channels then makes them.
//!
//! There are three steps, in the patch's own order of axes, along which blocks are called a, b and c. The first takes the
//! cells of a row to a block a. The second takes the rows of a layer to a stop (a, b), and the last takes the stops of all
//! layers to the nodes of the block (a, b, c).

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::nodes::Nodes;
use super::octree::Cell;
use super::patch::{Layer, Patch, Row};
use super::windows::{Window, union};
use crate::simd::Link;

/// One of the three steps, towards the nodes or back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    CellsToRow,
    RowsToStop,
    StopsToBlock,
    BlocksToStop,
    StopsToRow,
    RowsToCell,
}

/// One sum of a step.
pub(super) struct Move {
    pub step: Step,
    /// The number of the cell in its patch, of the block among the nodes, or of the row or stop among those that are held.
    pub to: u32,
    links: Range<u32>,
}

/// What a route uses that is not yet in a core's cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Cold {
    Moments(u32),
    Block(u32),
    Polynomial(u32),
}

#[derive(Default)]
pub(super) struct Route {
    pub moves: Vec<Move>,
    links: Vec<Link>,
    /// Each thing that is cold, after the number of the first move that uses it.
    pub first_uses: Vec<(u32, Cold)>,
    /// The most rows and the most stops that are held at once.
    pub rows: usize,
    pub stops: usize,
}

impl Route {
    /// The route from the moments of a patch, which has these `cells`, to the nodes. It visits each block once.
    pub fn outward(nodes: &Nodes, patch: &Patch, cells: &[Cell]) -> Self {
        let (layout, mut route) = (Layout::new(nodes, patch, cells), Self::default());
        for a in layout.blocks() {
            let mut stops = Vec::new();
            for strip in patch.layers.iter().map(|layer| layout.strip(layer, a)) {
                route.push_to_stops(&layout, &strip, [0, stops.len()]);
                stops.extend(strip.stops.iter().zip(stops.len()..).map(|(&b, stop)| (b, strip.window, stop)));
            }
            stops.sort_by_key(|&(b, ..)| b);
            for column in stops.chunk_by(|one, other| one.0 == other.0) {
                for c in union(column.iter().map(|stop| stop.1)) {
                    let Some(block) = layout.place([a, column[0].0, c]) else { continue };
                    route.push(
                        Step::StopsToBlock,
                        block,
                        column.iter().filter_map(|&(_, window, stop)| window.link(c, stop)),
                    );
                }
            }
        }
        route.with_first_uses()
    }

    /// The route from the nodes to the polynomials of a patch. It visits each cell once. If the cells' moments `go_out`
    /// too, they reach each row and stop before the nodes' values do.
    pub fn inward(nodes: &Nodes, patch: &Patch, cells: &[Cell], go_out: bool) -> Self {
        let (layout, mut route) = (Layout::new(nodes, patch, cells), Self::default());
        for layer in &patch.layers {
            let (mut first_row, mut arrivals) = (0, Vec::new());
            for strip @ Strip { a, window, .. } in layout.blocks().map(|a| layout.strip(layer, a)) {
                if go_out {
                    route.push_to_stops(&layout, &strip, [first_row, 0]);
                }
                for (stop, &b) in strip.stops.iter().enumerate() {
                    let links = window.blocks.clone().filter_map(|c| window.link(c, layout.place([a, b, c])?));
                    route.push(Step::BlocksToStop, stop, links);
                }
                for (row, part) in (first_row..).zip(&strip.rows) {
                    let links = strip.stops.iter().enumerate().filter_map(|(stop, &b)| part.window.link(b, stop));
                    route.push(Step::StopsToRow, row, links);
                    arrivals.extend(
                        part.cells.clone().filter_map(|cell| Some((cell, layout.window_of(cell).link(a, row)?))),
                    );
                }
                first_row += strip.rows.len();
            }
            arrivals.sort_by_key(|&(cell, _)| cell);
            let mut arrivals = arrivals.into_iter().peekable();
            for cell in layer.rows.iter().flat_map(|row| row.cells.clone()) {
                route.push(
                    Step::RowsToCell,
                    cell,
                    std::iter::from_fn(|| Some(arrivals.next_if(|next| next.0 == cell)?.1)),
                );
            }
        }
        route.with_first_uses()
    }

    pub fn links(&self, of: &Move) -> &[Link] {
        &self.links[of.links.start as usize..of.links.end as usize]
    }

    /// Takes the cells of a strip to its rows and those to its stops, which are held from the given numbers on.
    fn push_to_stops(&mut self, layout: &Layout, strip: &Strip, [first_row, first_stop]: [usize; 2]) {
        let rows = || (first_row..).zip(&strip.rows);
        for (row, part) in rows() {
            self.push(
                Step::CellsToRow,
                row,
                part.cells.clone().filter_map(|cell| layout.window_of(cell).link(strip.a, cell)),
            );
        }
        for (stop, &b) in (first_stop..).zip(&strip.stops) {
            self.push(Step::RowsToStop, stop, rows().filter_map(|(row, part)| part.window.link(b, row)));
        }
    }

    fn push(&mut self, step: Step, to: usize, links: impl Iterator<Item = Link>) {
        let first = self.links.len() as u32;
        self.links.extend(links);
        self.moves.push(Move { step, to: to as u32, links: first..self.links.len() as u32 });
        match step {
            Step::CellsToRow | Step::StopsToRow => self.rows = self.rows.max(to + 1),
            Step::RowsToStop | Step::BlocksToStop => self.stops = self.stops.max(to + 1),
            Step::StopsToBlock | Step::RowsToCell => {}
        }
    }

    fn with_first_uses(self) -> Self {
        let (mut seen, mut first_uses) = (FxHashSet::default(), Vec::new());
        for (at, one) in (0..).zip(&self.moves) {
            let inputs = self.links(one).iter().map(|link| link.array);
            let mut note = |cold: Cold| first_uses.extend(seen.insert(cold).then_some((at, cold)));
            match one.step {
                Step::CellsToRow => inputs.map(Cold::Moments).for_each(note),
                Step::BlocksToStop => inputs.map(Cold::Block).for_each(note),
                Step::StopsToBlock => note(Cold::Block(one.to)),
                Step::RowsToCell => note(Cold::Polynomial(one.to)),
                Step::RowsToStop | Step::StopsToRow => {}
            }
        }
        Self { first_uses, ..self }
    }
}

/// Where a patch lies among the nodes.
struct Layout<'a> {
    nodes: &'a Nodes,
    patch: &'a Patch,
    cells: &'a [Cell],
    /// For each step, the window of each coordinate that the patch spans.
    windows: [Vec<&'a Window>; 3],
}

/// What lies between the cells of one layer and the stored blocks at one a.
struct Strip<'a> {
    a: i32,
    /// The layer's window along the last axis.
    window: &'a Window,
    rows: Vec<RowPart<'a>>,
    /// The blocks b of its stops.
    stops: Vec<i32>,
}

/// The cells of one row that meet a block a.
struct RowPart<'a> {
    /// The row's window along the second axis.
    window: &'a Window,
    cells: Range<usize>,
}

impl<'a> Layout<'a> {
    fn new(nodes: &'a Nodes, patch: &'a Patch, cells: &'a [Cell]) -> Self {
        let spanned =
            |axis: usize| (patch.spans[axis][0]..=patch.spans[axis][1]).map(|at| nodes.windows.of(axis, at)).collect();
        Self { nodes, patch, cells, windows: patch.axes.map(spanned) }
    }

    fn window(&self, step: usize, at: i32) -> &'a Window {
        self.windows[step][(at - self.patch.spans[self.patch.axes[step]][0]) as usize]
    }

    /// A cell's window along the first axis.
    fn window_of(&self, cell: usize) -> &'a Window {
        self.window(0, self.cells[cell].at[self.patch.axes[0]])
    }

    /// The blocks a that the patch spans.
    fn blocks(&self) -> Range<i32> {
        self.windows[0][0].blocks.start..self.windows[0][self.windows[0].len() - 1].blocks.end
    }

    /// The place of the block (a, b, c), if it is stored.
    fn place(&self, block: [i32; 3]) -> Option<usize> {
        let mut at = [0; 3];
        (0..3).for_each(|step| at[self.patch.axes[step]] = block[step]);
        self.nodes.place(at)
    }

    fn strip(&self, layer: &Layer, a: i32) -> Strip<'a> {
        let part = |row: &Row| {
            let mut cells = row.cells.clone().filter(|&cell| self.window_of(cell).blocks.contains(&a));
            let first = cells.next()?;
            Some(RowPart { window: self.window(1, row.at), cells: first..cells.next_back().unwrap_or(first) + 1 })
        };
        let (window, mut rows) = (self.window(2, layer.at), Vec::from_iter(layer.rows.iter().filter_map(part)));
        let leads_to_nodes = |&b: &i32| window.blocks.clone().any(|c| self.place([a, b, c]).is_some());
        let stops: Vec<_> = union(rows.iter().map(|row| row.window)).filter(leads_to_nodes).collect();
        rows.retain(|row| stops.iter().any(|b| row.window.blocks.contains(b)));
        Strip { a, window, rows, stops }
    }
}
