//! Reading rigs: small files written here, and the real ones in `../shared`.

mod checks;
#[path = "../common/mod.rs"]
mod common;
mod drives;
mod formats;
mod frames;
mod pairs;
mod real;

use geoattn::Camera;
use geoattn_data::Frame;

fn camera(frame: &Frame) -> Camera {
    frame.camera(frame.size.unwrap()).unwrap()
}

fn distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}
