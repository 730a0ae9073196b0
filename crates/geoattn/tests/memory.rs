//! Peak memory beyond inputs, outputs and gradients. The allocator counts all threads, so this is a single test.

use std::alloc::System;

use geoattn::{Anchors, Camera, Cameras, Mask, MaskedSoftmax, PointIndex, RelFlex, URope, Wanted};
use ndarray::{Array3, array};
use peakmem_alloc::{PeakMemAlloc, PeakMemAllocTrait};

#[global_allocator]
static HEAP: PeakMemAlloc<System> = PeakMemAlloc::system();

/// The peak of a forward and a backward pass, less the output and three gradients, in tensors like `x`.
fn tensors(x: &Array3<f32>, passes: impl FnOnce() + Send) -> f64 {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    HEAP.reset_peak_memory();
    pool.install(passes);
    HEAP.get_peak_memory() as f64 / (x.len() * size_of::<f32>()) as f64 - 4.0
}

fn features(shape: (usize, usize, usize)) -> Array3<f32> {
    Array3::from_shape_fn(shape, |(token, head, channel)| ((token * (channel + 1) + head) as f32).sin())
}

#[test]
fn memory_is_linear() {
    for (views, side, heads) in [(3, 32, 4), (64, 8, 4), (512, 3, 1)] {
        let at = |x: f64| array![[64.0, 0.0, 32.0, x], [0.0, 64.0, 32.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
        let view = |x: u32| Camera::from_projection(at(x.into()).view(), [64, 64]).unwrap().patches([side; 2]);
        let (cameras, anchors) = (Cameras::new((0..views).map(view)).unwrap(), Anchors::log(2.0, 9.0, heads).unwrap());
        let (x, urope) = (features((cameras.offsets()[0], heads, 32)), URope::new(&anchors));
        let extra = tensors(&x, || {
            let forward = urope.attention([x.view(); 3], &cameras).unwrap();
            urope
                .attention_backward([x.view(); 3], &cameras, &forward, x.view(), Wanted::QKV | Wanted::CAMERAS)
                .unwrap();
        });
        println!("{views} views: {:.2} times K and V", extra / 2.0);
        assert!(extra < 4.0, "{views} views take {:.2} times K and V", extra / 2.0);
    }

    // The same density over four times the ground.
    let linear = [Mask::gaussian([0.05, 1.0]), Mask::laplace(0.3)].map(|mask| (mask.unwrap(), false));
    for (mask, is_softmax) in linear.into_iter().chain([(Mask::ball(0.3).unwrap(), true)]) {
        let [small, large] = [1, 4].map(|rooms| {
            let mut positions = geoattn_data::room(20_000 * rooms, 0).positions;
            positions.column_mut(0).indexed_iter_mut().for_each(|(point, x)| *x += 6.0 * (point % rooms) as f64);
            let (x, relflex, softmax) =
                (features((positions.nrows(), 2, 16)), RelFlex::new(&mask), MaskedSoftmax::new(&mask));
            tensors(&x, || {
                let (index, qkv) = (PointIndex::new(positions.view()).unwrap(), [x.view(); 3]);
                if is_softmax {
                    let forward = softmax.attention(qkv, &index).unwrap();
                    softmax.attention_backward(qkv, &index, &forward, x.view(), Wanted::QKV).unwrap();
                } else {
                    let forward = relflex.attention(qkv, &index).unwrap();
                    relflex.attention_backward(qkv, &index, &forward, x.view(), Wanted::QKV).unwrap();
                }
            })
        });
        println!("{}: {small:.1} and {large:.1} tensors", mask.name());
        assert!(large < 1.25 * small, "{}: {small:.1} and {large:.1} tensors", mask.name());
    }
}
