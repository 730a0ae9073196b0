//! Samples laid end to end, each in Morton order, so that every cell of every level is a run of rows.

use geoattn::PointIndex;
use glam::{UVec3, Vec3};
use ndarray::Array2;
use rayon::prelude::*;

use crate::error::Result;
use crate::numbers::ends;
use crate::random::Random;
use crate::settings::{Attention, Settings};

/// The most tokens that softmax attends over, as in Point Transformer V3.
pub const WINDOW: usize = 1024;

/// The bits of a cell's number along one axis.
const BITS: u32 = 21;

/// One cloud for the network. It has at least one point.
pub struct Sample {
    /// Each point's position, in widths of the finest cells.
    pub positions: Vec<Vec3>,
    /// Each point's finest cell. Coarser ones join two along each axis.
    pub cells: Vec<UVec3>,
    pub features: Array2<f32>,
    /// The classes to learn: equally many for each point, or one for the cloud, or none.
    pub targets: Vec<Option<u16>>,
    /// The metres in a unit of the positions, where the network measures heights. Elsewhere it is 1.
    pub cell_size: f32,
}

impl Sample {
    /// A sample whose cells are cubes that start at the origin.
    pub fn in_voxels(positions: Vec<Vec3>, features: Array2<f32>, targets: Vec<Option<u16>>) -> Self {
        Self {
            cells: positions.iter().map(|position| position.as_uvec3()).collect(),
            positions,
            features,
            targets,
            cell_size: 1.0,
        }
    }
}

/// The cells of one size.
pub struct Level {
    /// Each cell's cumulative end among its children, which are the points or the cells of the level before.
    pub ends: Vec<usize>,
    /// Each child's offset from its cell's centre, in half widths of the cell.
    pub offsets: Array2<f32>,
    /// The centres, which are the children's means, in widths of the cell. For softmax, its clouds are windows.
    pub index: PointIndex,
    pub positions: Array2<f64>,
}

/// Some samples end to end, with their cells at every level.
pub struct Batch {
    /// Each point's features from its sample, and then its offset in the first level.
    pub features: Array2<f32>,
    /// Each target's place among the config's `choices`.
    pub targets: Vec<Option<u16>>,
    /// Each point's position and cell in its sample, and each sample's `cell_size`.
    pub positions: Vec<Vec3>,
    pub cells: Vec<UVec3>,
    pub cell_sizes: Vec<f32>,
    pub levels: Vec<Level>,
    /// Each sample's cumulative end in the last level.
    pub clouds: Vec<usize>,
    /// For each sample, its point in each row.
    pub orders: Vec<Vec<u32>>,
}

fn morton(cell: UVec3) -> u64 {
    const STEPS: [(u32, u64); 5] = [
        (32, 0x1f_0000_0000_ffff),
        (16, 0x1f_0000_ff00_00ff),
        (8, 0x100f_00f0_0f00_f00f),
        (4, 0x10c3_0c30_c30c_30c3),
        (2, 0x1249_2492_4924_9249),
    ];
    let spread =
        |x: u32| STEPS.iter().fold(u64::from(x.min((1 << BITS) - 1)), |x, (shift, mask)| (x | x << shift) & mask);
    spread(cell.x) | spread(cell.y) << 1 | spread(cell.z) << 2
}

/// A point or a cell.
struct Node {
    sample: usize,
    /// The Morton code of the node's parent.
    code: u64,
    /// The node's position, in widths of its parent.
    position: Vec3,
}

impl Batch {
    /// A batch of the samples that `draw` makes, one with each generator.
    pub(crate) fn drawn(
        settings: &Settings,
        randoms: Vec<Random>,
        draw: impl Fn(&mut Random) -> Result<Sample> + Sync,
    ) -> Result<Self> {
        Self::new(randoms.into_par_iter().map(|mut random| draw(&mut random)).collect::<Result<_>>()?, settings)
    }

    /// Sorts the samples' points, and pools them into a level for each of the settings' widths.
    pub fn new(samples: Vec<Sample>, settings: &Settings) -> Result<Self> {
        let (mut nodes, mut orders, mut targets) = (Vec::<Node>::new(), Vec::new(), Vec::new());
        for (at, sample) in samples.iter().enumerate() {
            let mut sorted: Vec<_> = sample.cells.iter().map(|&cell| morton(cell)).zip(0u32..).collect();
            sorted.sort_unstable();
            nodes.extend(sorted.iter().map(|&(code, point)| Node {
                sample: at,
                code,
                position: sample.positions[point as usize],
            }));
            match sample.targets.len() / sorted.len() {
                0 => targets.extend(&sample.targets),
                each => targets
                    .extend(sorted.iter().flat_map(|&(_, point)| &sample.targets[point as usize * each..][..each])),
            }
            orders.push(sorted.into_iter().map(|(_, point)| point).collect::<Vec<_>>());
        }
        let positions = nodes.iter().map(|node| node.position).collect();
        let cells = samples
            .iter()
            .zip(&orders)
            .flat_map(|(sample, order)| order.iter().map(|&at| sample.cells[at as usize]))
            .collect();
        let cell_sizes = samples.iter().map(|sample| sample.cell_size).collect();
        let (mut levels, mut clouds) = (Vec::new(), Vec::new());
        for _ in &settings.widths {
            let (runs, offsets, cells) = pooled(&nodes);
            clouds = ends(cells.chunk_by(|a, b| a.sample == b.sample).map(<[_]>::len));
            let positions = Array2::from_shape_fn((cells.len(), 3), |(cell, axis)| cells[cell].position[axis].into());
            let seen = if settings.attention == Attention::Softmax { windows(&clouds) } else { clouds.clone() };
            levels.push(Level { ends: runs, offsets, index: PointIndex::packed(positions.view(), &seen)?, positions });
            nodes = cells
                .into_iter()
                .map(|cell| Node { code: cell.code >> 3, position: cell.position / 2.0, ..cell })
                .collect();
        }
        let (width, rows) = (samples[0].features.ncols(), levels[0].offsets.nrows());
        let mut features = Vec::with_capacity(rows * (width + 3));
        let sorted = samples.iter().zip(&orders).flat_map(|(sample, order)| {
            let all = sample.features.as_slice().expect("rows end to end");
            order.iter().map(move |&point| &all[point as usize * width..][..width])
        });
        for (row, offset) in sorted.zip(levels[0].offsets.as_slice().expect("a new array").chunks_exact(3)) {
            features.extend_from_slice(row);
            features.extend_from_slice(offset);
        }
        let features = Array2::from_shape_vec((rows, width + 3), features).expect("a row for each point");
        Ok(Self { features, targets, positions, cells, cell_sizes, levels, clouds, orders })
    }
}

/// Joins the children of each cell. Returns a [`Level`]'s `ends` and `offsets`, and the cells.
fn pooled(children: &[Node]) -> (Vec<usize>, Array2<f32>, Vec<Node>) {
    let runs = || children.chunk_by(|a, b| (a.sample, a.code) == (b.sample, b.code));
    let centre = |run: &[Node]| {
        run[0].position + run.iter().map(|child| child.position - run[0].position).sum::<Vec3>() / run.len() as f32
    };
    let cells: Vec<_> = runs().map(|run| Node { position: centre(run), ..run[0] }).collect();
    // Image patches of one cell can be far apart in depth.
    let offset = |child: &Node, cell: &Node| {
        (2.0 * (child.position - cell.position)).clamp(Vec3::splat(-4.0), Vec3::splat(4.0)).to_array()
    };
    let offsets: Vec<_> =
        runs().zip(&cells).flat_map(|(run, cell)| run.iter().map(move |child| offset(child, cell))).collect();
    (ends(runs().map(<[_]>::len)), offsets.into(), cells)
}

/// Cuts each cloud into the fewest equal windows.
fn windows(clouds: &[usize]) -> Vec<usize> {
    let spans =
        [0].iter().chain(clouds).zip(clouds).map(|(&start, &end)| (start, end - start, (end - start).div_ceil(WINDOW)));
    spans.flat_map(|(start, length, count)| (1..=count).map(move |part| start + part * length / count)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_join_by_twos_and_never_across_samples() {
        let sample = || {
            let positions = [3.5, 0.25, 1.5, 0.75].map(|x| Vec3::new(0.0, 0.0, x)).to_vec();
            Sample::in_voxels(positions, Array2::zeros((4, 1)), (0..4).map(Some).collect())
        };
        let batch = Batch::new(vec![sample(), sample()], &Settings::common()).unwrap();
        assert_eq!(batch.targets[..4], [1, 3, 2, 0].map(Some));
        assert_eq!(batch.features.column(3).to_vec()[..4], [-0.5, 0.5, 0.0, 0.0]);
        let ends: Vec<_> = batch.levels.iter().map(|level| &level.ends[..]).collect();
        assert_eq!(ends, [&[2, 3, 4, 6, 7, 8][..], &[2, 3, 5, 6], &[2, 4]]);
        assert_eq!(batch.levels[1].positions.column(2).to_vec(), [0.5, 1.75, 0.5, 1.75]);
        assert_eq!(morton(UVec3::new(u32::MAX, 0, 0)) * 7, (1 << 63) - 1);
        assert_eq!(windows(&[10, 2059]), [10, 693, 1376, 2059]);
    }
}
