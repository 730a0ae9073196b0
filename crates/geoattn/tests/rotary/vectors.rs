//! Outputs and gradients of the URoPE authors' code.

use std::collections::HashMap;

use geoattn::{Anchors, Axes, Camera, Cameras, Gradients, PointIndex, Pose, Rope, RopeAttention, URope, Wanted};
use ndarray::prelude::*;
use safetensors::SafeTensors;

use crate::common::*;
use crate::rigs::assert_close;

struct Vectors {
    name: &'static str,
    bytes: Vec<u8>,
    settings: HashMap<String, String>,
}

impl Vectors {
    fn read(name: &'static str) -> Self {
        let bytes = std::fs::read(shared(&format!("vectors/{name}.safetensors"))).unwrap();
        let settings = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
        Self { name, bytes, settings }
    }

    fn tensor<D: Dimension>(&self, name: &str) -> Array<f32, D> {
        let tensor = SafeTensors::deserialize(&self.bytes).unwrap().tensor(name).unwrap();
        let values = tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        ArrayD::from_shape_vec(tensor.shape(), values).unwrap().into_dimensionality().unwrap()
    }

    fn numbers<const N: usize>(&self, names: [&str; N]) -> [usize; N] {
        names.map(|name| self.settings[name].parse().unwrap())
    }

    fn within(&self) -> f64 {
        if self.name == "urope_ring" { 2e-4 } else { 2e-5 }
    }

    /// Checks both the relative L2 error, and the worst entry's against the largest.
    fn check_features(&self, out: &Array4<f32>, by: &Gradients<f32, Ix4>) {
        let all = [Some(out), by.q.as_ref(), by.k.as_ref(), by.v.as_ref()];
        for (name, got) in ["out", "grad_q", "grad_k", "grad_v"].into_iter().zip(all) {
            let (got, exact, case) =
                (double(got.unwrap()), double(&self.tensor(name)), format!("{}, {name}", self.name));
            assert_close(&got, &exact, self.within(), &case);
            let largest = |x: &Array4<f64>| x.fold(0.0f64, |most, x| most.max(x.abs()));
            assert!(largest(&(got - &exact)) <= self.within() * largest(&exact), "{case}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn urope_matches_the_authors() {
    for name in ["urope_basic", "urope_d48_h16", "urope_leaveout", "urope_nonsquare", "urope_ring", "urope_single"] {
        let file = Vectors::read(name);
        let [intrinsics, poses] = ["Ks", "viewmats"].map(|name| double(&file.tensor::<Ix4>(name)));
        let (size, patches) = (file.numbers(["image_width", "image_height"]), file.numbers(["patches_x", "patches_y"]));
        let view = |(k, pose): (ArrayView2<f64>, ArrayView2<f64>)| {
            Camera::new(k, Pose::world_to_camera(pose, Axes::OpenGl).unwrap(), size).unwrap().patches(patches)
        };
        let (batch, count, ..) = poses.dim();
        let rig = |at: usize| {
            (0..count)
                .map(|camera| view((intrinsics.slice(s![at, camera, .., ..]), poses.slice(s![at, camera, .., ..]))))
                .collect::<Vec<_>>()
        };
        let cameras = Cameras::batch((0..batch).map(rig)).unwrap().like_the_authors().unwrap();
        let [near, far] = ["min_depth", "max_depth"].map(|name| file.settings[name].parse().unwrap());
        let [heads, plain, group] = file.numbers(["heads", "leaveout_head", "group_size"]);
        let anchors = Anchors::uniform(near, far, (heads - plain) / group).unwrap().plain_heads(plain);

        let (urope, qkv, grad_out) =
            (URope::new(&anchors), ["q", "k", "v"].map(|name| file.tensor(name)), file.tensor("grad_out"));
        let forward = urope.attention(views(&qkv), &cameras).unwrap();
        let by = urope
            .attention_backward(views(&qkv), &cameras, &forward, grad_out.view(), Wanted::QKV | Wanted::CAMERAS)
            .unwrap();
        file.check_features(&forward.out, &by);

        let (by, by_k) = (by.cameras.unwrap(), file.tensor::<Ix4>("grad_Ks"));
        // A twist ξ moves a pose to exp(ξ^) · pose.
        let twists = Array3::from_shape_fn((batch, count, 6), |(rig, view, at)| {
            let by_motion = by[rig * count + view].pose.dot(&poses.slice(s![rig, view, .., ..]).t());
            let [a, b] = [(at + 1) % 3, (at + 2) % 3];
            if at < 3 { by_motion[(at, 3)] } else { by_motion[(b, a)] - by_motion[(a, b)] }
        });
        let entries = |entry: &dyn Fn(usize, usize, [usize; 2]) -> f64| {
            Array3::from_shape_fn((batch, count, 4), |(rig, view, at)| {
                entry(rig, view, [[0, 0], [1, 1], [0, 2], [1, 2]][at])
            })
        };
        let ours = entries(&|rig, view, at| by[rig * count + view].intrinsics.as_ref().unwrap()[at]);
        let theirs = entries(&|rig, view, [row, column]| by_k[(rig, view, row, column)].into());
        for (name, got, exact) in [("twists", twists, double(&file.tensor("grad_twist"))), ("intrinsics", ours, theirs)]
        {
            if count > 1 {
                // On the ring, half a unit in the last place of the stored poses moves the twists by about 1e-4.
                assert_close(&got, &exact, file.within(), &format!("{}, {name}", file.name));
            } else {
                // A lone camera has no effect, so its gradient is zero but for rounding.
                assert!(norm(&(got - exact)) < 2e-5, "{name}");
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn rope_matches_the_authors() {
    let file = Vectors::read("rope2d");
    let [batch, cameras, columns, rows] = file.numbers(["batch", "cameras", "patches_x", "patches_y"]);
    let position = |(_, at, axis): (usize, usize, usize)| -([at % columns, at / columns % rows][axis] as f64);
    let index =
        PointIndex::stacked(Array3::from_shape_fn((batch, cameras * columns * rows, 2), position).view()).unwrap();
    let (rope, qkv, grad_out) =
        (Rope::default(), ["q", "k", "v"].map(|name| file.tensor(name)), file.tensor("grad_out"));
    let attention = RopeAttention::new(&rope).rotate_values(true);
    let forward = attention.attention(views(&qkv), &index).unwrap();
    let by = attention.attention_backward(views(&qkv), &index, &forward, grad_out.view(), Wanted::QKV).unwrap();
    file.check_features(&forward.out, &by);
}
