//! A wide square of a scan with its terrain, from which the network's samples are cut.

use glam::{UVec2, Vec2, Vec3, Vec3Swizzles};
use ndarray::Array2;

use super::edges::{EDGE_FEATURES, edge_features};
use super::lowest::{Lowest, lowest};
use super::neighbourhoods::{Neighbourhoods, SHAPE_FEATURES, Scale};
use super::raster::Raster;
use super::terrain::{LEVELS, Terrain};
use crate::numbers::{quick_ln, signed_log};
use crate::points::Sample;
use crate::segment::returns::Return;

/// The surfaces that a point's height is measured from: the strict and the lax terrain, the envelopes, and the trend.
const SURFACES: usize = LEVELS + 3;

/// For each surface, the height in metres up to which its feature is about linear. Centimetres matter over the fine ones.
const PRECISIONS: [f32; SURFACES] = [0.05, 0.05, 0.04, 0.05, 0.08, 0.15, 0.3, 0.5, 0.5, 1.0];

/// The number of a point's features, without its attributes.
pub const FEATURES: usize = SURFACES + EDGE_FEATURES + SHAPE_FEATURES + 9;

/// The height of the trend in a sample, in voxels. It leaves room below, and puts level ground amid a cube of every size.
const TREND_HEIGHT: f32 = 512.0 + 2.7;
const HIGHEST: f32 = 4095.0;

/// A point of a scene.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// The position in metres. x and y count from the scene's corner, and are not negative.
    pub position: Vec3,
    /// The point of the scan that this one was made from.
    pub source: u32,
    pub target: Option<u16>,
    pub echo: Return,
}

pub(super) struct Scene {
    pub points: Vec<Point>,
    /// The number of voxels along x and y.
    pub size: UVec2,
    scale: Scale,
    has_returns: bool,
    lowest: Lowest,
    /// The heights of all surfaces at each corner of the voxels' columns.
    surfaces: Raster<[f32; SURFACES]>,
    edges: Raster<[f32; EDGE_FEATURES]>,
}

impl Scene {
    /// A scene of some `points`, with voxels of this side in metres. `density` is in points a square metre.
    pub fn new(mut points: Vec<Point>, voxel: f32, density: f32) -> Self {
        let bottom = points.iter().fold(f32::MAX, |least, point| least.min(point.position.z));
        points.iter_mut().for_each(|point| point.position.z -= bottom);
        let scale = Scale { voxel, points_per_column: density * voxel * voxel };
        let placed = points.iter().map(|point| (point.position.xy() / voxel).extend(point.position.z));
        let size = placed.clone().fold(Vec2::ZERO, |most, point| most.max(point.xy())).as_uvec2() + 1;
        let lowest = lowest(placed, size, voxel, (scale.points_per_column / 4.0).clamp(1.0, 4.0) as u32);
        let terrain = Terrain::new(&lowest, voxel);
        let all = Vec::from_iter(
            [&terrain.strict, &terrain.lax].into_iter().chain(&terrain.envelopes).chain([&terrain.trend]),
        );
        let surfaces = Raster::from_fn(size + 1, |corner| std::array::from_fn(|surface| all[surface][corner]));
        let has_returns = points.iter().any(|point| point.echo != Return::Only);
        Self { points, size, scale, has_returns, edges: edge_features(&lowest, &terrain, voxel), lowest, surfaces }
    }

    /// A point's x and y in voxels.
    pub fn spot(&self, point: &Point) -> Vec2 {
        point.position.xy() / self.scale.voxel
    }

    /// The height of each surface at a `spot`, and the slopes of the finest envelope and of the trend.
    fn surfaces_at(&self, spot: Vec2) -> ([f32; SURFACES], [Vec2; 2]) {
        let cell = spot.as_uvec2();
        let share = spot - cell.as_vec2();
        let [a, b, c, d] = [UVec2::ZERO, UVec2::X, UVec2::Y, UVec2::ONE].map(|corner| &self.surfaces[cell + corner]);
        let height = |at: usize| {
            let (near, far) = (a[at] + share.x * (b[at] - a[at]), c[at] + share.x * (d[at] - c[at]));
            near + share.y * (far - near)
        };
        let slope = |at: usize| {
            Vec2::new(b[at] - a[at] + d[at] - c[at], c[at] - a[at] + d[at] - b[at]) * (0.5 / self.scale.voxel)
        };
        (std::array::from_fn(height), [slope(2), slope(SURFACES - 1)])
    }

    /// The points from `low` up to `high`, in voxels, and their sample. Its heights are those over the trend, so that a
    /// hillside fills the voxels as a plain does. `attributes` has a row for each point of the scan.
    pub fn sample(&self, low: UVec2, high: UVec2, attributes: &Array2<f32>) -> (Vec<Point>, Sample) {
        let Scale { voxel, points_per_column } = self.scale;
        let is_inside = |point: &&Point| {
            let spot = self.spot(point);
            spot.cmpge(low.as_vec2()).all() && spot.cmplt(high.as_vec2()).all()
        };
        let points = Vec::from_iter(self.points.iter().filter(is_inside).copied());
        // The coarser cells of overlapping samples then coincide.
        let corner = (low / 8 * 8).as_vec2();
        let positions = Vec::from_iter(points.iter().map(|point| {
            let height = point.position.z - self.surfaces_at(self.spot(point)).0[SURFACES - 1];
            (self.spot(point) - corner).extend((TREND_HEIGHT + height / voxel).clamp(0.0, HIGHEST))
        }));
        let neighbourhoods = Neighbourhoods::new(&positions, |at| points[at].echo != Return::Only, self.scale);
        let of_scene = [f32::from(self.has_returns) - 0.5, 1.5 * quick_ln(voxel), quick_ln(points_per_column / 10.0)];

        let width = FEATURES + attributes.ncols();
        let mut features = Vec::with_capacity(points.len() * width);
        for (at, (point, &position)) in points.iter().zip(&positions).enumerate() {
            let (spot, z) = (self.spot(point), point.position.z);
            let (surfaces, [slope, trend_slope]) = self.surfaces_at(spot);
            let heights: [_; SURFACES] = std::array::from_fn(|at| 0.5 * signed_log(z - surfaces[at], PRECISIONS[at]));
            let over_lowest = self.lowest[spot.as_uvec2()]
                .map_or(-1.0, |lowest| z - lowest.z - voxel * trend_slope.dot(spot - lowest.xy()));
            features.extend(heights);
            features.extend(self.edges[spot.as_uvec2()]);
            features.extend(neighbourhoods.features(at, position, trend_slope));
            features.extend(of_scene);
            features.extend([
                0.5 * signed_log(over_lowest, 0.05) - 0.5,
                0.7 * signed_log((slope - trend_slope).length(), 0.1) - 0.5,
                signed_log(trend_slope.length(), 0.3),
            ]);
            features
                .extend([Return::First, Return::Middle, Return::Last].map(|echo| 1.5 * f32::from(point.echo == echo)));
            if width > FEATURES {
                features.extend(attributes.row(point.source as usize));
            }
        }
        let features = Array2::from_shape_vec((points.len(), width), features).expect("a row for each point");
        (points, Sample { cell_size: voxel, ..Sample::in_voxels(positions, features, Vec::new()) })
    }
}
