//! FastMult for one head. With hundreds of channels a copy costs as much as the product, so rows stay in the caller's
//! order and, where they are contiguous float32, in the caller's memory.

use ndarray::Ix2;

use super::Saved;
use super::backward::backward as passes;
use super::guard::{GuardedSum, Record};
use super::head::Head;
use super::pass::{Pass, Side};
use crate::Wanted;
use crate::head_gradients::HeadGradients;
use crate::matrix::{Matrix, Rows, copy_in, copy_out};
use crate::stored::{Input, Output};

fn copy(from: Input<Ix2>) -> Matrix {
    let (rows, width): (Vec<_>, _) = ((0..from.tokens() as u32).collect(), from.width());
    copy_in(&[from], &rows, width, width, |rows, to| from.read_rows(rows.iter().map(|&row| row as usize), to, width))
}

fn with_rows<R>(from: Input<Ix2>, then: impl FnOnce(Rows) -> R) -> R {
    match from.as_f32() {
        Some(values) => then(Rows { values, width: from.width(), stride: from.width() }),
        None => then(copy(from).rows()),
    }
}

/// Computes out = M u or, `transposed`, Mᵀ u. Each has its own flagged rows, so each is guarded on its own.
fn multiply(head: &Head, u: Input<Ix2>, mut out: Output<Ix2>, transposed: bool) -> Record {
    let trees = head.trees().swapped_if(transposed);
    with_rows(u, |u| {
        let pass = Pass {
            targets: Side { x: None, y: None },
            sources: Side { x: None, y: Some(u) },
            mirrored: transposed,
            skips_zeros: false,
        };
        let guarded = GuardedSum { head, trees, pass };
        if let Some(out) = out.as_f32() {
            return guarded.run(out);
        }
        let mut sums = Matrix::zeros(out.tokens(), u.width, u.width);
        let record = guarded.run(sums.view_mut());
        copy_out(&sums, |row| row as u32, out);
        record
    })
}

pub(super) fn forward(head: &Head, u: Input<Ix2>, out: Output<Ix2>) -> Saved {
    Saved { record: multiply(head, u, out, false), factors: Vec::new() }
}

pub(super) fn backward(
    head: &Head,
    saved: &Saved,
    u: Input<Ix2>,
    grad_out: Input<Ix2>,
    to_u: Option<Output<Ix2>>,
    wanted: Wanted,
) -> HeadGradients {
    if let Some(to_u) = to_u {
        multiply(head, grad_out, to_u, true);
    }
    if wanted == Wanted::NONE {
        return HeadGradients::default();
    }
    with_rows(u, |u| {
        passes(
            head,
            &saved.record,
            None,
            &mut copy(grad_out),
            (Side { x: None, y: Some(u) }, false),
            &mut [None, None, None],
            wanted,
        )
    })
}
