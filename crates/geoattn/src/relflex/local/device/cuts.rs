//! What a device needs to find its doubtful rows: for each tile of queries, boxes that together hold the keys.
//!
//! As in [`guard`](super::super::guard), a row is off by at most Σ e(distance to a box) · x·(the box's sum of x). The
//! features are not known here, so boxes are opened as if all were alike. A poor cut only rescues more rows.

use rayon::prelude::*;

use super::super::guard::Envelope;
use super::super::head::Head;
use super::super::planner::Schedule;
use super::super::tree::{Bounds, GROUP, TILE, Tree, within};
use super::program::{near_any, whole_tiles};
use crate::device::record;
use crate::simd::*;

/// A box stays shut if it adds less than this share of the tolerance to a row's error, or if the envelope varies over it
/// by less than this factor.
const NEGLIGIBLE: f64 = 1.0 / 16.0;
const SLACK: f32 = 3.0;

/// Boxes are numbered through all jobs, level by level. Those of level 0 are the keys' rows, and each of level 1 holds
/// sixteen rows in turn.
#[derive(Default)]
pub(super) struct Cuts {
    /// The least and the greatest corner of each box from level 1 on.
    boxes: Vec<[f32; 6]>,
    /// From level 2 on, each box's children among the level below, or −1.
    children: Vec<Vec<[i32; LANES]>>,
    /// A tile of queries, the start and end of its links, and the start and end of its envelope.
    tasks: Vec<[i32; 5]>,
    /// The first of sixteen boxes, and a bit for each that counts.
    links: Vec<[i32; 2]>,
    envelopes: Vec<f32>,
}
record!(Cuts: boxes, tasks, links, envelopes; children);

/// A job, its schedule, and its first row among the queries and among the keys.
pub(super) type Scheduled<'a> = (Head<'a>, &'a Schedule, [usize; 2]);

impl Cuts {
    pub fn new(jobs: &[Scheduled], key_rows: usize) -> Self {
        let mut cuts = Self::default();
        let firsts = cuts.number_boxes(jobs, key_rows);
        let one_job = |((head, schedule, rows), firsts): (&Scheduled, &Vec<usize>)| {
            let (envelopes, tiles) = (envelopes(head, schedule), head.trees()[0].len().div_ceil(TILE));
            let one_tile = |tile: usize| {
                let on_grid = schedule.is_on_grid(tile * TILE / GROUP);
                let (envelope, exact) =
                    (envelopes[usize::from(on_grid)].as_ref()?, (!on_grid).then_some(schedule.reach));
                Some((rows[0] / TILE + tile, usize::from(on_grid), cut(head, tile, (envelope, exact), firsts)))
            };
            let tasks: Vec<_> = (0..tiles).into_par_iter().with_min_len(256).filter_map(one_tile).collect();
            (envelopes, tasks)
        };
        for (envelopes, tasks) in jobs.par_iter().zip(&firsts).map(one_job).collect::<Vec<_>>() {
            let spans = envelopes.map(|envelope| {
                let start = cuts.envelopes.len();
                cuts.envelopes.extend(envelope.into_iter().flat_map(|envelope| envelope.values));
                [start, cuts.envelopes.len()]
            });
            for (tile, engine, links) in tasks.into_iter().filter(|task| !task.2.is_empty()) {
                let ends = [cuts.links.len(), cuts.links.len() + links.len()];
                cuts.tasks.push([tile, ends[0], ends[1], spans[engine][0], spans[engine][1]].map(|at| at as i32));
                cuts.links.extend(links);
            }
        }
        cuts
    }

    /// Fills in the boxes, and returns each job's first one of each level.
    fn number_boxes(&mut self, jobs: &[Scheduled], key_rows: usize) -> Vec<Vec<usize>> {
        let trees: Vec<&Tree> = jobs.iter().map(|job| job.0.trees()[1]).collect();
        let mut firsts: Vec<_> = jobs.iter().map(|job| vec![job.2[1]]).collect();
        let mut below = key_rows;
        for level in 1..trees.iter().map(|tree| tree.depth()).max().unwrap_or(0) {
            let (start, mut children) = (key_rows + self.boxes.len(), Vec::new());
            for (tree, firsts) in trees.iter().zip(&mut firsts).filter(|(tree, _)| level < tree.depth()) {
                firsts.push(key_rows + self.boxes.len());
                let corners = |Bounds { min: [a, b, c], max: [x, y, z] }| [a, b, c, x, y, z];
                self.boxes.extend((0..tree.boxes(level)).map(|at| corners(tree.bounds_of(level, at))));
                if level == 1 {
                    self.boxes.resize(self.boxes.len().next_multiple_of(TILE / LANES), [0.0; 6]);
                    continue;
                }
                let child =
                    |at: usize| if at < tree.boxes(level - 1) { (firsts[level - 1] - below + at) as i32 } else { -1 };
                children.extend((0..tree.boxes(level)).map(|at| std::array::from_fn(|lane| child(at * LANES + lane))));
            }
            self.children.extend((level > 1).then_some(children));
            below = start;
        }
        firsts
    }
}

/// The error in one entry of the mask: for pairs, beyond the tiles that they visit, and for the grid.
fn envelopes(head: &Head, Schedule { reach, grid }: &Schedule) -> [Option<Envelope>; 2] {
    let envelope = |error_at: &dyn Fn(f64) -> f64| Envelope::new(error_at, 0.0, head.diameter());
    [
        (!head.covers(*reach)).then(|| envelope(&|distance| head.profile.at([distance.max(*reach), 0.0, 0.0]))),
        grid.as_ref().map(|(design, _)| envelope(&|distance| design.error_at(head.profile, distance))),
    ]
}

/// One tile's links. Tiles of keys within `exact` of it are left out.
fn cut(head: &Head, tile: usize, (envelope, exact): (&Envelope, Option<f64>), firsts: &[usize]) -> Vec<[i32; 2]> {
    let [queries, keys] = head.trees();
    let (quarters, mut links): (Vec<_>, _) = (queries.quarters(tile).collect(), Vec::new());
    let bounds = quarters.iter().copied().fold(Bounds::EMPTY, Bounds::join);
    // The row sums of a surface as dense as this tile.
    let sum = (2.0 * TILE as f64 / bounds.diagonal().powi(2)).clamp(1.0, keys.len() as f64);
    let negligible = (NEGLIGIBLE * head.op.tol * sum) as f32;
    dispatch!(head.op.isa, simd => keys.walk(simd, &bounds, #[inline(always)] |visit| {
        let (errors, points) = (envelope.at(visit.gaps), LANES.pow(visit.level as u32) as f32);
        let live = within(visit.gaps, f64::INFINITY) & errors.simd_gt(0.0).to_bitmask() as u32;
        let furthest = visit.gaps.sqrt() + visit.node.diagonals(simd);
        let matters = (errors * points).simd_gt(negligible) & errors.simd_gt(envelope.at(furthest * furthest) * SLACK);
        let near = exact.map_or(0, #[inline(always)] |reach| near_any(simd, visit.node, &quarters, reach));
        let (open, visited) = match visit.level {
            0 => (0, 0),
            1 => (matters.to_bitmask() as u32, whole_tiles(near) * 0xf),
            _ => (matters.to_bitmask() as u32 | near, 0),
        };
        let counted = live & !open & !visited;
        if counted != 0 {
            links.push([(firsts[visit.level] + visit.first) as i32, counted as i32]);
        }
        live & open & !visited
    }));
    links
}
