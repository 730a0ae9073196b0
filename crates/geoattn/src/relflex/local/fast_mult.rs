//! FastMult for one head. With hundreds of channels a copy costs as much as the product, so rows stay in the caller's
//! order and, where they are contiguous float32, in the caller's memory.

use ndarray::{ArrayView2, ArrayViewMut2};

use super::backward::backward as passes;
use super::guard::{Guarded, Record};
use super::head::Head;
use super::pass::{Matrix, Pass, Rows, Side};
use super::{Saved, copy_in, copy_out};
use crate::Wanted;
use crate::relflex::gradients::HeadGradients;
use crate::tensor::{Element, read_rows};

fn copy<T: Element>(from: ArrayView2<T>) -> Matrix {
    let (rows, width): (Vec<_>, _) = ((0..from.nrows() as u32).collect(), from.ncols());
    copy_in((&[from], &rows), [width; 2], |rows, to| read_rows(from, rows.iter().map(|&row| row as usize), to, width))
}

fn with_rows<T: Element, R>(from: ArrayView2<T>, then: impl FnOnce(Rows) -> R) -> R {
    match from.as_slice().and_then(T::as_f32) {
        Some(values) => then(Rows { values, width: from.ncols(), stride: from.ncols() }),
        None => then(copy(from).rows()),
    }
}

/// out = M u or, `transposed`, Mᵀ u. Each has its own doubtful rows, so each is guarded on its own.
fn multiply<T: Element>(head: &Head, u: ArrayView2<T>, out: ArrayViewMut2<T>, transposed: bool) -> Record {
    let [queries, keys] = head.trees();
    let trees = if transposed { [keys, queries] } else { [queries, keys] };
    with_rows(u, |u| {
        let pass =
            Pass { targets: Side { x: None, y: None }, sources: Side { x: None, y: Some(u) }, mirrored: transposed };
        let guarded = Guarded { head, trees, pass, skips_zeros: false };
        T::as_f32_mut(out).map(|out| guarded.run(out)).unwrap_or_else(|out| {
            let mut sums = Matrix::zeros(out.nrows(), u.width, u.width);
            let record = guarded.run(sums.view_mut());
            copy_out(&sums, |row| row as u32, out);
            record
        })
    })
}

pub(super) fn forward<T: Element>(head: &Head, u: ArrayView2<T>, out: ArrayViewMut2<T>) -> Saved {
    Saved { record: multiply(head, u, out, false), factors: Vec::new() }
}

pub(super) fn backward<T: Element>(
    (head, saved): (&Head, &Saved),
    [u, grad_out]: [ArrayView2<T>; 2],
    to_u: Option<ArrayViewMut2<T>>,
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
            (head, &saved.record),
            (None, &mut copy(grad_out)),
            Side { x: None, y: Some(u) },
            &mut [None, None, None],
            wanted,
        )
    })
}
