//! One pass as a device's work: lists of tile pairs, and waves of grids.

use rayon::prelude::*;

use super::super::grid::device::{DeviceGrid, Wave, waves};
use super::super::grid::{Design, Laid, Room};
use super::super::head::{Engines, Head};
use super::super::pairs::Pairs;
use super::super::profile::Form;
use super::super::tree::{Bounds, Node, TILE, Tree, bits, within};
use crate::device::record;
use crate::simd::*;

/// A tile's offsets are taken between single floats, relative to one of its points, while it is no wider than this many
/// tolerances. Their rounding then moves the mask by a twentieth of one. Tables can be steeper.
const COMPACT: [f64; 2] = [2e5, 2e4];

/// A near part's squared radius, its polynomial's gain and offset, zeros, and up to seventeen coefficients.
const NEAR_NUMBERS: usize = 20;

pub(super) struct Program {
    lists: Vec<List>,
    waves: Vec<Wave>,
    /// For each job.
    near_parts: Vec<[f32; NEAR_NUMBERS]>,
}
record!(Program: near_parts; lists, waves);

/// One launch of the pairs engine. No tile is a target twice.
#[derive(Default)]
struct List {
    /// The most coefficients of any job, if only the mask's near part is applied, and otherwise 0.
    near: usize,
    /// Whether the offsets need both floats of each position.
    wide: usize,
    /// A tile of targets, the start and end of its sources, and its job. The longest come first.
    tasks: Vec<[i32; 4]>,
    /// Tiles.
    sources: Vec<i32>,
}
record!(List: near, wide, tasks, sources);

/// One job's share of a [`Program`].
pub(super) struct Notes {
    job: usize,
    /// Its first row among all queries, and among all keys.
    firsts: [usize; 2],
    transposed: bool,
    widest: f64,
    /// For the whole mask and for its near part: each tile of targets, whether it is wide, and its sources.
    tasks: [Vec<(usize, bool, Vec<i32>)>; 2],
    near_part: [f32; NEAR_NUMBERS],
    grids: Vec<DeviceGrid>,
}

impl Notes {
    pub fn new(head: &Head, job: usize, firsts: [usize; 2], transposed: bool) -> Self {
        let widest = head.op.tol * COMPACT[usize::from(matches!(head.profile.form, Form::Table(_)))];
        let (tasks, near_part) = Default::default();
        Self { job, firsts, transposed, widest, tasks, near_part, grids: Vec::new() }
    }

    /// Of the targets and the sources.
    fn firsts(&self) -> [usize; 2] {
        if self.transposed { [self.firsts[1], self.firsts[0]] } else { self.firsts }
    }
}

/// A bit for each box of a node that is within `reach` of any of `quarters`.
#[inline(always)]
pub(super) fn near_any<S: Simd>(simd: S, node: &Node, quarters: &[Bounds], reach: f64) -> u32 {
    let mut near = 0;
    for quarter in quarters {
        near |= within(node.gaps(simd, quarter), reach);
    }
    near
}

/// The first of every four bits, set if any of them is.
pub(super) fn whole_tiles(boxes: u32) -> u32 {
    (boxes | boxes >> 1 | boxes >> 2 | boxes >> 3) & 0x1111
}

impl Engines for Notes {
    fn is_transposed(&self) -> bool {
        self.transposed
    }

    /// Both trees must be made of whole tiles of rows, but for their last.
    fn pairs(&mut self, pairs: Pairs, [targets, sources]: [&Tree; 2]) {
        if let Some(near) = pairs.near {
            let numbers: Vec<_> = near.smooth.numbers().collect();
            let ([gain, offset], coefficients) = numbers.split_first_chunk().expect("a gain and an offset");
            self.near_part[..3].copy_from_slice(&[near.radius.powi(2) as f32, *gain, *offset]);
            self.near_part[NEAR_NUMBERS - coefficients.len()..].copy_from_slice(coefficients);
        }
        let [first_target, first_source] = self.firsts();
        let is_wide =
            |tree: &Tree, tile: usize| tree.quarters(tile).fold(Bounds::EMPTY, Bounds::join).diagonal() > self.widest;
        let wide_sources: Vec<_> = (0..sources.len().div_ceil(TILE)).map(|tile| is_wide(sources, tile)).collect();
        let one_tile = |tile: usize| {
            let (quarters, mut near): (Vec<_>, _) = (targets.quarters(tile).collect(), Vec::new());
            let (bounds, mut wide) =
                (quarters.iter().copied().fold(Bounds::EMPTY, Bounds::join), is_wide(targets, tile));
            dispatch!(pairs.isa, simd => sources.walk(simd, &bounds, #[inline(always)] |visit| {
                let open = near_any(simd, visit.node, &quarters, pairs.reach);
                if visit.level > 1 {
                    return open;
                }
                for place in bits(whole_tiles(open)).map(|lane| (visit.first + lane) * LANES) {
                    near.push(((first_source + sources.rows[place] as usize) / TILE) as i32);
                    wide |= wide_sources[place / TILE];
                }
                0
            }));
            ((first_target + targets.rows[tile * TILE] as usize) / TILE, wide, near)
        };
        let tasks: Vec<_> = (0..targets.len().div_ceil(TILE)).into_par_iter().with_min_len(256).map(one_tile).collect();
        self.tasks[usize::from(pairs.near.is_some())].extend(tasks.into_iter().filter(|task| !task.2.is_empty()));
    }

    fn grid(&mut self, head: &Head, design: &Design, trees: [&Tree; 2], room: Room) -> Laid<()> {
        DeviceGrid::lay((head, design), (trees, self.firsts()), self.transposed, room).map(|grid| self.grids.push(grid))
    }
}

impl Program {
    /// The notes may come in any order, and several for one of the `jobs`. A grid has so many `chunks` of channels.
    pub fn new(notes: Vec<Notes>, jobs: usize, chunks: usize, memory: usize) -> Self {
        let (mut near_parts, mut grids) = (vec![[0.0; NEAR_NUMBERS]; jobs], Vec::new());
        let mut by_kind: [Vec<_>; 4] = Default::default();
        for notes in notes {
            near_parts[notes.job] = notes.near_part;
            grids.extend(notes.grids);
            for (near, tasks) in notes.tasks.into_iter().enumerate() {
                for (tile, wide, sources) in tasks {
                    by_kind[2 * near + usize::from(wide)].push((tile, notes.job, sources));
                }
            }
        }
        let terms = |part: &[f32; NEAR_NUMBERS]| part[3..].iter().skip_while(|&&number| number == 0.0).count();
        let terms = near_parts.iter().map(terms).fold(1, usize::max);
        let one_list = |(kind, mut tasks): (usize, Vec<(usize, usize, Vec<i32>)>)| {
            let mut list = List { near: kind / 2 * terms, wide: kind % 2, ..List::default() };
            tasks.sort_by_key(|task| task.0);
            for parts in tasks.chunk_by(|a, b| a.0 == b.0) {
                let start = list.sources.len();
                parts.iter().for_each(|part| list.sources.extend(&part.2));
                list.tasks.push([parts[0].0, start, list.sources.len(), parts[0].1].map(|number| number as i32));
            }
            // By octave only, so that neighbours still run together and share their sources in the cache.
            list.tasks.sort_by_key(|[_, start, end, _]| (end - start).leading_zeros());
            list
        };
        let lists = by_kind.into_iter().enumerate().filter(|(_, tasks)| !tasks.is_empty());
        let (lists, waves) = rayon::join(|| lists.map(one_list).collect(), || waves(grids, chunks, memory));
        Self { lists, waves, near_parts }
    }
}
