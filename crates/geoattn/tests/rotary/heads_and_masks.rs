//! Fewer key heads than query heads, causal order, and masks on pairs.

use geoattn::{Anchors, InstructionSet, PointIndex, Rope, RopeAttention, URope, Wanted, reference};
use ndarray::prelude::*;

use crate::common::*;
use crate::rigs::*;
use crate::urope::check;

/// q with `heads`, and k and v with `key_heads`.
fn grouped(lengths: [usize; 2], heads: usize, key_heads: usize, size: usize) -> [Array3<f64>; 3] {
    let ([q, ..], [_, k, v]) = (qkv(lengths, heads, [size; 2]), qkv(lengths, key_heads, [size; 2]));
    [q, k, v]
}

#[test]
fn shared_key_heads_act_as_their_copies() {
    let (cameras, anchors) =
        (cameras(&mixed_rig(&[[9, 8], [3, 2], [5, 3]], 1)), Anchors::new([2.0, 4.0, 8.0]).unwrap());
    let (urope, length) = (URope::new(&anchors), tokens(&cameras));
    for key_heads in [1, 2] {
        let (shared, grad_out) = (grouped([length; 2], 6, key_heads, 10), normal((length, 6, 10), 4));
        let sources: Vec<_> = (0..6).map(|head| head * key_heads / 6).collect();
        let copies = [shared[0].clone(), shared[1].select(Axis(1), &sources), shared[2].select(Axis(1), &sources)];
        let [out, exact] = [&shared, &copies].map(|qkv| reference::urope_attention(views(qkv), &cameras, &urope));
        assert_eq!(out, exact);
        let [by, exact] = [&shared, &copies].map(|qkv| {
            reference::urope_attention_backward(views(qkv), &cameras, &urope, grad_out.view(), Wanted::QKV).unwrap()
        });
        for (by, exact) in [(by.k, exact.k), (by.v, exact.v)] {
            let by_copy = exact.unwrap().into_shape_with_order((length, key_heads, 6 / key_heads, 10)).unwrap();
            assert_close(&by.unwrap(), &by_copy.sum_axis(Axis(2)), 1e-14, "summed");
        }
        check(&urope, (&cameras).into(), &shared, "grouped");
    }
    let uneven = grouped([length; 2], 6, 4, 10).map(|x| single(&x));
    refused(urope.attention(views(&uneven), &cameras), "`k` has shape [96, 4, 10]");
}

#[track_caller]
fn check_rope(attention: RopeAttention, places: (&PointIndex, &PointIndex), qkv: &[Array3<f64>; 3], case: &str) {
    let (exact, wanted) = (reference::rope_attention(views(qkv), places, &attention).unwrap(), Wanted::POSITIONS);
    let (inputs, grad_out, wanted) = (qkv.each_ref().map(single), normal(exact.dim(), 4), wanted | Wanted::QKV);
    let by = reference::rope_attention_backward(views(qkv), places, &attention, grad_out.view(), wanted).unwrap();
    for isa in InstructionSet::available() {
        let attention = attention.instruction_set(isa);
        let forward = attention.attention(views(&inputs), places).unwrap();
        assert_close(&double(&forward.out), &exact, 1e-6, case);
        let got = attention.attention_backward(views(&inputs), places, &forward, single(&grad_out).view(), wanted);
        assert_gradients(&got.unwrap(), &by, 2e-6, case);
    }
}

fn index(ends: &[usize], seed: u64) -> PointIndex {
    PointIndex::packed(uniform((ends[ends.len() - 1], 2), 9.0, seed).view(), ends).unwrap()
}

/// A row under a mask on pairs is that row under the same mask on keys.
#[test]
fn masks_on_pairs_follow_their_definition() {
    let (queries, keys, rope) = (index(&[5, 12], 1), index(&[7, 11], 2), Rope::default());
    let (qkv, table) = (grouped([12, 11], 2, 1, 8), uniform((1, 2, 12, 11), 1.0, 3).mapv(|x| x < 0.6));
    let attention = RopeAttention::new(&rope).rotate_values(true);
    let out =
        reference::rope_attention(views(&qkv), (&queries, &keys), &attention.causal(true).attn_mask(table.view()));
    let out = out.unwrap();
    for (query, head) in ndarray::indices((12, 2)) {
        let last = if query < 5 { query } else { query - 5 + 7 };
        let mask: Vec<_> = (0..11).map(|key| key <= last && table[(0, head, query, key)]).collect();
        let alone = reference::rope_attention(views(&qkv), (&queries, &keys), &attention.key_mask(&mask)).unwrap();
        let row = s![query, head, ..];
        assert_close(&out.slice(row).to_owned(), &alone.slice(row).to_owned(), 1e-14, "row");
    }
    assert!(out.rows().into_iter().any(|row| row.iter().all(|&x| x == 0.0)), "no row without keys was tried");
}

#[test]
fn the_fast_path_matches_the_reference_under_masks_on_pairs() {
    let (queries, keys, rope) = (index(&[300, 371], 1), index(&[277, 400], 2), Rope::default());
    let (qkv, attention) = (grouped([371, 400], 4, 2, 10), RopeAttention::new(&rope).rotate_values(true));
    // Some tiles attend wholly, some not at all, and some rows have no key.
    let mut table = uniform((1, 4, 371, 400), 1.0, 3).mapv(|x| x < 0.5);
    table.slice_mut(s![.., .., ..64, ..128]).fill(true);
    table.slice_mut(s![.., .., 64..200, ..130]).fill(false);
    let (key_mask, by_key) = (Vec::from_iter((0..400).map(|key| key % 7 != 0)), table.slice(s![.., ..1, 300..301, ..]));
    for (attention, case) in [
        (attention.causal(true), "causal"),
        (attention.causal(true).key_mask(&key_mask), "causal, with padding"),
        (attention.attn_mask(table.view()), "table"),
        (attention.attn_mask(by_key), "one row"),
        (attention.attn_mask(table.view()).causal(true).key_mask(&key_mask), "all three"),
    ] {
        check_rope(attention, (&queries, &keys), &qkv, case);
    }
    let (inputs, small) = (qkv.each_ref().map(single), table.slice(s![.., ..2, .., ..]));
    refused(attention.attn_mask(small).attention(views(&inputs), (&queries, &keys)), "`attn_mask` has shape [1, 2,");
}

/// Enough keys for several groups of queries in each of the heads that share them.
#[test]
fn shared_heads_in_causal_order_give_the_same_bits_on_any_threads() {
    let (index, rope, qkv) = (index(&[4200], 1), Rope::default(), grouped([4200; 2], 2, 1, 4).map(|x| single(&x)));
    let attention = RopeAttention::new(&rope).causal(true);
    let run = |threads: usize, qkv: [ArrayView3<f32>; 3]| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let forward = attention.attention(qkv, &index).unwrap();
            (attention.attention_backward(qkv, &index, &forward, qkv[0], Wanted::QKV).unwrap(), forward.out)
        })
    };
    let one = run(1, views(&qkv));
    assert!(one == run(5, views(&qkv)));
    let copied = run(2, qkv.each_ref().map(|x| x.broadcast((4200, 2, 4)).unwrap()));
    let by_copies = double(&copied.0.k.unwrap()).sum_axis(Axis(1)).insert_axis(Axis(1));
    assert_close(&double(&one.0.k.unwrap()), &by_copies, 1e-6, "long");
}
