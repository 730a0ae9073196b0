//! Summing the gradients of a tensor that several operations read.
//!
//! Burn would do this, and it would be the only arithmetic that a training step leaves to Burn. Doing it here lets a
//! build skip optimising Burn's CPU backend, which takes longer than any other crate.

use std::sync::LazyLock;

use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::Ops;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Flex, flex::FlexTensor};
use burn::tensor::TensorData;
use rayon::prelude::*;

/// The floats that one thread adds at a time.
const GRAIN: usize = 1 << 18;

/// A tensor outside every graph. Burn cannot be asked whether a node has a gradient yet, so each backward pass keeps, in
/// this tensor's slot, the sorted ids of the nodes that [`register`] has given one.
static LEDGER: LazyLock<FloatTensor<Autodiff<Flex>>> =
    LazyLock::new(|| FloatTensor::<Autodiff<Flex>>::new(FlexTensor::from_data(TensorData::from([0.0f32]))));

/// Adds each of `found` to the gradient of the matching parent of `ops`, if that parent is tracked.
pub(crate) fn register<S, const N: usize>(
    gradients: &mut Gradients,
    ops: &Ops<S, N>,
    found: impl Iterator<Item = Option<FlexTensor>>,
) {
    let mut ids: Vec<u64> = LEDGER.grad_remove(gradients).map_or_else(Vec::new, |ids| ids.storage().to_vec());
    for (parent, gradient) in ops.parents.iter().zip(found) {
        let Some(parent) = parent else { continue };
        let mut gradient = gradient.expect("each input that is learned has a gradient");
        // A leaf's gradient cannot be taken back out, so Burn adds to that. Leaves are weights, and seldom read twice.
        if !parent.parents.is_empty() {
            match ids.binary_search(&parent.id.value) {
                Ok(_) => gradient = sum(gradient, gradients.consume::<Flex>(parent)),
                Err(place) => ids.insert(place, parent.id.value),
            }
        }
        gradients.register::<Flex>(parent.id, gradient);
    }
    // This node's gradient has been consumed.
    ids.retain(|&id| id != ops.node.id.value);
    if let count @ 1.. = ids.len() {
        LEDGER.grad_replace(gradients, FlexTensor::from_data(TensorData::new(ids, [count])));
    }
}

/// The sum of two float32 tensors of one shape, in the memory of either that is not shared.
fn sum(first: FlexTensor, second: FlexTensor) -> FlexTensor {
    let [first, second] = [first, second].map(|tensor| tensor.to_contiguous());
    let (mut sum, other) = if first.is_unique() { (first, second) } else { (second, first) };
    let parts = sum.storage_mut::<f32>().par_chunks_mut(GRAIN).zip(other.storage::<f32>().par_chunks(GRAIN));
    parts.for_each(|(sum, other)| sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other));
    sum
}
