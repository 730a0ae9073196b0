//! What is refused, and in which words.

use geoattn::{Mask, MaskedSoftmax, PointIndex, RelFlex, Spectral, Wanted};
use ndarray::prelude::*;

use crate::common::*;

#[test]
fn each_refusal_names_its_argument() {
    let (points, qkv) = (PointIndex::new(uniform((9, 3), 1.0, 1).view()).unwrap(), qkv([9; 2], 4, [3, 2]));
    let (ball, qkv) = (Mask::ball(0.5).unwrap(), qkv.each_ref().map(single));
    let (operator, run) =
        (MaskedSoftmax::new(&ball), |operator: MaskedSoftmax| operator.attention(views(&qkv), &points));
    refused(Mask::ball(0.0), "`radius` is 0.0");
    refused(run(MaskedSoftmax::new(&Mask::ball([1.0; 3]).unwrap())), "`radius` has 3 heads");
    refused(run(MaskedSoftmax::new(&Spectral::paper(4, 3, 1.0, 0).unwrap().into())), "`mask` asks for softmax under");
    refused(run(MaskedSoftmax::new(&Mask::ball(1e-20).unwrap())), "`positions` is");
    refused(run(operator.tol(0.1)), "`tol` is 0.1");
    refused(run(operator.scale(f64::NAN)), "`scale` is NaN");
    refused(run(operator.key_mask(&[true; 8])), "`key_mask` has 8 entries");
    let three_heads = qkv.each_ref().map(|x| x.slice(s![.., ..3, ..]));
    refused(operator.attention([qkv[0].view(), three_heads[1], three_heads[2]], &points), "`k` has shape");
    refused(RelFlex::new(&ball).attention(views(&qkv), &points), "`mask` asks for linear attention under a Ball");

    let forward = run(operator).unwrap();
    let backward = |operator: MaskedSoftmax, wanted| {
        operator.attention_backward(views(&qkv), &points, &forward, qkv[2].view(), wanted)
    };
    refused(backward(operator, Wanted::MASK), "`wanted` asks for the gradient of the ball mask");
    refused(backward(operator.key_mask(&[false; 9]), Wanted::Q), "`forward` is the result of another call");
}
