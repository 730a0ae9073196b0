//! Tolerance × mask × engine on real scans, at scales from the points' spacing to the whole scene.

use geoattn::{Engine, Features, Mask, Places, PointIndex, RelFlex, Wanted, reference};
use ndarray::prelude::*;

use crate::support::*;

const KITTI: &str = "segmentation/semantickitti/sequences/00/velodyne/000000.bin";
const IGN: &str = "segmentation/ign_lidarhd/77050_627755.laz";
const TOLERANCES: [f64; 4] = [1e-2, 1e-3, 1e-4, 1e-5];

fn shared_cloud(path: &str) -> Array2<f64> {
    geoattn_data::read_cloud(shared("data").join(path)).unwrap().positions
}

fn sampled_rows(points: &Array2<f64>, count: usize) -> (Vec<usize>, PointIndex) {
    let rows: Vec<_> = (0..points.nrows()).step_by(points.nrows().div_ceil(count)).collect();
    let index = PointIndex::new(points.select(Axis(0), &rows).view()).unwrap();
    (rows, index)
}

/// Compares a sample of the rows at each tolerance. Unless `whole`, only those rows are queries, which for pairs is
/// the same work for each of them.
fn check(points: &Array2<f64>, mask: &Mask, engine: Engine, whole: bool, (case, turn): (&str, usize)) {
    let qkv = qkv([points.nrows(); 2], 1, [8, 3]);
    let (index, (rows, sample)) = (PointIndex::new(points.view()).unwrap(), sampled_rows(points, 120));
    let sampled = [qkv[0].select(Axis(0), &rows), qkv[1].clone(), qkv[2].clone()];
    let exact = reference::relflex_attention(views(&sampled), (&sample, &index), mask, Features::Relu).unwrap();
    let inputs = if whole { &qkv } else { &sampled }.each_ref().map(single);
    for &tol in in_turn(&TOLERANCES, turn) {
        let (relflex, start) = (RelFlex::new(mask).tol(tol).engine(engine), std::time::Instant::now());
        let places: Places = if whole { (&index).into() } else { (&sample, &index).into() };
        let forward = relflex.attention(views(&inputs), places).unwrap();
        let case = format!("{case}, {engine}: {}", forward.plans[0]);
        let out = if whole { forward.out.select(Axis(0), &rows) } else { forward.out };
        let error = assert_attention(&double(&out), &exact, &qkv[2], tol, &case);
        println!("{:.2} of {tol:e} in {:.2?}, {case}", error / tol, start.elapsed());
    }
}

/// The points within `radius` of one in the thick of the scan, and at most `most` of them.
fn patch(points: &Array2<f64>, radius: f64, most: usize) -> Array2<f64> {
    let distances = (points - &points.row(points.nrows() * 3 / 4)).pow2().sum_axis(Axis(1)).sqrt();
    let inside: Vec<_> = (0..points.nrows()).filter(|&row| distances[row] < radius).collect();
    points.select(Axis(0), &inside).slice_move(s![..;inside.len().div_ceil(most), ..])
}

/// The scans take the scales in turn, so that between them each mask and engine meets each tolerance.
fn sweep(points: &Array2<f64>, scales: [f64; 4], scan: usize) {
    for at in in_turn(&[[0, 2], [1, 3]], scan).concat() {
        let scale = scales[at];
        // A grid that is forced on a mask as narrow as the spacing has hundreds of nodes a point, so it gets a patch.
        let patch = patch(points, 12.0 * scale, 30_000);
        for (mask, turn) in local_masks(scale, 3).into_iter().zip(at..) {
            let case = (&format!("{} of {scale}", mask.name())[..], turn);
            let is_table = mask.table().is_some();
            check(if is_table && scale > scales[1] { &patch } else { points }, &mask, Engine::Auto, true, case);
            check(&patch, &mask, Engine::Grid, true, case);
            check(points, &mask, Engine::Pairs, false, case);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn attention_keeps_its_tolerance_on_a_driving_scan() {
    sweep(&shared_cloud(KITTI), [0.05, 0.8, 6.4, 160.0], 0);
}

#[test]
#[ignore = "needs ../shared"]
fn attention_keeps_its_tolerance_in_map_coordinates() {
    sweep(&shared_cloud(IGN), [0.2, 1.0, 5.0, 50.0], 1);
}

#[test]
#[ignore = "needs ../shared"]
fn fast_mult_keeps_its_tolerance_and_its_adjoint() {
    for (path, scales, scan) in [(KITTI, [0.1, 3.0], 0), (IGN, [0.3, 30.0], 1)] {
        let points = shared_cloud(path);
        let (index, (rows, sample)) = (PointIndex::new(points.view()).unwrap(), sampled_rows(&points, 250));
        let [u, w] = [4, 5].map(|seed| normal((points.nrows(), 1, 19), seed));
        for mask in in_turn(&scales, scan).iter().flat_map(|&scale| local_masks(scale, 3)) {
            let relflex = RelFlex::new(&mask);
            let forward = relflex.fast_mult(single(&u).view(), &index).unwrap();
            let exact = reference::fast_mult(u.view(), (&sample, &index), &mask).unwrap();
            let error = relative(&double(&forward.out.select(Axis(0), &rows)), &exact);
            assert!(error <= 1e-3, "{}, {}: {error:e}", mask.name(), forward.plans[0]);

            // ⟨w, M u⟩ = ⟨Mᵀ w, u⟩. Independent errors of tol in each entry leave tol · ‖M u‖ between the two.
            let back = relflex.fast_mult_backward(single(&u).view(), &index, &forward, single(&w).view(), Wanted::V);
            let (out, adjoint) = (double(&forward.out), double(&back.unwrap().v.unwrap()));
            let gap = ((&w * &out).sum() - (&adjoint * &u).sum()).abs() / norm(&out);
            assert!(gap <= 2e-3, "{}, {}: the adjoint is off by {gap:e}", mask.name(), forward.plans[0]);
        }
    }
}

/// An output gradient that is zero outside the sampled rows makes the reference's sample the whole gradient.
#[test]
#[ignore = "needs ../shared"]
fn gradients_keep_their_tolerance_on_a_driving_scan() {
    let points = shared_cloud(KITTI);
    let qkv = qkv([points.nrows(); 2], 3, [8, 3]);
    let (index, (rows, sample)) = (PointIndex::new(points.view()).unwrap(), sampled_rows(&points, 200));
    let (sampled, sampled_grad_out) =
        ([qkv[0].select(Axis(0), &rows), qkv[1].clone(), qkv[2].clone()], normal((rows.len(), 3, 3), 4));
    let mut grad_out = Array3::zeros(qkv[2].dim());
    rows.iter()
        .zip(sampled_grad_out.outer_iter())
        .for_each(|(&row, from)| grad_out.index_axis_mut(Axis(0), row).assign(&from));
    let scales = [0.1, 0.8, 12.8];
    for mask in [Mask::gaussian(scales), Mask::laplace(scales), Mask::poisson(scales)].map(Result::unwrap) {
        let mut exact = reference::relflex_attention_backward(
            views(&sampled),
            (&sample, &index),
            &mask,
            Features::Relu,
            sampled_grad_out.view(),
            everything(),
        )
        .unwrap();
        let (mut q, mut positions) = (Array3::zeros(qkv[0].dim()), exact.key_positions.take().unwrap());
        for (at, &row) in rows.iter().enumerate() {
            q.index_axis_mut(Axis(0), row).assign(&exact.q.as_ref().unwrap().index_axis(Axis(0), at));
            positions
                .index_axis_mut(Axis(0), row)
                .scaled_add(1.0, &exact.positions.as_ref().unwrap().index_axis(Axis(0), at));
        }
        (exact.q, exact.positions) = (Some(q), Some(positions));
        let (relflex, inputs) = (RelFlex::new(&mask), qkv.each_ref().map(single));
        let forward = relflex.attention(views(&inputs), &index).unwrap();
        for wanted in [Wanted::QKV | Wanted::MASK, Wanted::POSITIONS] {
            let got =
                relflex.attention_backward(views(&inputs), &index, &forward, single(&grad_out).view(), wanted).unwrap();
            assert_gradients(&got, &exact, 1e-2, mask.name());
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_planner_gives_narrow_masks_to_pairs_and_wide_ones_to_grids() {
    let points = shared_cloud(KITTI);
    let (qkv, mask) = (qkv([points.nrows(); 2], 3, [16, 16]), Mask::gaussian([0.1, 0.8, 12.8]).unwrap());
    let index = PointIndex::new(points.view()).unwrap();
    let plans = RelFlex::new(&mask).attention(views(&qkv.each_ref().map(single)), &index).unwrap().plans;
    assert_eq!(plans.iter().map(|plan| plan.engine).collect::<Vec<_>>(), [Engine::Pairs, Engine::Grid, Engine::Grid]);
    assert!(plans[1].grid.as_ref().unwrap().rows < points.nrows(), "the scan's sparse rim belongs to pairs");
    assert!(plans.iter().all(|plan| plan.rescued < points.nrows() / 50));
}
