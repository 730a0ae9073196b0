//! What must hold for any rig and any positions, on cases that are drawn from a seed.

use geoattn::{Anchors, InstructionSet, PointIndex, Rope, RopeAttention, URope, Wanted, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;

fn any_rig(draw: &mut Draw) -> Vec<Plain> {
    let grids: Vec<_> = (0..draw.count(2, 5)).map(|_| [draw.count(1, 12), draw.count(1, 9)]).collect();
    rig(&grids, draw.seed())
}

#[test]
fn urope_matches_the_reference_on_any_rig() {
    for_each_seed(25, |draw| {
        let (queries, keys) = (cameras(&any_rig(draw)), cameras(&any_rig(draw)));
        let (count, plain, near) = (draw.count(1, 3), draw.count(0, 1), draw.spread(1.0, 10.0));
        let anchors = Anchors::log(near, 10.0 * near, count).unwrap().plain_heads(plain);
        let kept: Vec<_> = (0..tokens(&keys)).map(|key| key < 2 || draw.count(0, 3) > 0).collect();
        let urope = URope::new(&anchors).key_mask(&kept).rotate_values(draw.pick(&[true, false]));
        let urope = urope.instruction_set(draw.pick(&InstructionSet::available()));
        let qkv = qkv([tokens(&queries), tokens(&keys)], count + plain, [draw.count(4, 40); 2]);
        let (inputs, grad_out, rigs) = (qkv.each_ref().map(single), normal(qkv[0].dim(), 4), (&queries, &keys));

        let forward = urope.attention(views(&inputs), rigs).unwrap();
        let exact = reference::urope_attention(views(&qkv), rigs, &urope).unwrap();
        assert_close(&double(&forward.out), &exact, 2e-6, "out");
        let got = urope.attention_backward(views(&inputs), rigs, &forward, single(&grad_out).view(), Wanted::QKV);
        let exact = reference::urope_attention_backward(views(&qkv), rigs, &urope, grad_out.view(), Wanted::QKV);
        assert_gradients(&got.unwrap(), &exact.unwrap(), 1e-5, "features");
    });
}

#[test]
fn the_worlds_frame_and_unit_and_the_order_of_views_change_nothing() {
    for_each_seed(25, |draw| {
        let (rig, unit, near) = (any_rig(draw), draw.spread(1e-4, 1e4), draw.spread(1.0, 10.0));
        let (angles, shift) = (normal(3, draw.seed()) * 3.0, normal(3, draw.seed()) * draw.spread(1.0, 1e6));
        let world = inverse(&motion([0, 1, 2].map(|axis| angles[axis]), [0, 1, 2].map(|axis| shift[axis])));
        let order = draw.order(rig.len());
        let mut moved: Vec<_> =
            order.iter().map(|&at| Plain { pose: rig[at].pose.dot(&world), ..rig[at].clone() }).collect();
        moved.iter_mut().for_each(|view| view.pose.slice_mut(s![..3, 3]).mapv_inplace(|x| x * unit));
        let start = |view: usize| rig[..view].iter().map(|view| view.pixels().len()).sum::<usize>();
        let rows: Vec<_> = order.iter().flat_map(|&view| start(view)..start(view + 1)).collect();

        let qkv = qkv([rows.len(); 2], 2, [draw.count(4, 40); 2]).map(|x| single(&x));
        let attend = |rig: &[Plain], unit: f64, qkv: &[Array3<f32>; 3]| {
            let anchors = Anchors::new([near * unit, 3.0 * near * unit]).unwrap();
            double(&URope::new(&anchors).attention(views(qkv), &cameras(rig)).unwrap().out)
        };
        let got = attend(&moved, unit, &qkv.each_ref().map(|x| x.select(Axis(0), &rows)));
        assert_close(&got, &attend(&rig, 1.0, &qkv).select(Axis(0), &rows), 2e-6, "moved");
    });
}

#[test]
fn a_rotation_keeps_lengths_and_attention_sees_only_offsets() {
    for_each_seed(25, |draw| {
        let (length, axes) = (draw.count(1, 200), draw.count(1, 6));
        let size = 2 * draw.count(axes, 20);
        let rope = match draw.count(0, 2) {
            0 => Rope::base(draw.spread(2.0, 1e4)),
            1 => Rope::wavelengths(draw.spread(0.1, 1.0), draw.spread(2.0, 100.0)),
            _ => Rope::learned(normal((2, size / 2, axes), draw.seed()).view()),
        };
        let (rope, points) = (rope.unwrap(), normal((length, axes), draw.seed()) * draw.spread(0.1, 100.0));
        let index = |points: Array2<f64>| PointIndex::new(points.view()).unwrap();
        let (shifted, back) = (index(&points + normal(axes, draw.seed()) * 1e6), index(-&points));
        let (index, qkv) = (index(points), qkv([length; 2], 2, [size; 2]).map(|x| single(&x)));

        let turned = rope.turn(qkv[0].view(), &index).unwrap();
        let lengths = |x: &Array3<f32>| double(x).pow2().sum_axis(Axis(2));
        assert_close(&lengths(&turned), &lengths(&qkv[0]), 2e-6, "lengths");
        assert_close(&double(&rope.turn(turned.view(), &back).unwrap()), &double(&qkv[0]), 2e-6, "there and back");
        let attention = RopeAttention::new(&rope).rotate_values(draw.pick(&[true, false]));
        let attend = |index: &PointIndex| double(&attention.attention(views(&qkv), index).unwrap().out);
        assert_close(&attend(&shifted), &attend(&index), 2e-6, "shifted");
    });
}
