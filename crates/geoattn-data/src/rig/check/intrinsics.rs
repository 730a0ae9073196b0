//! Intrinsics that cannot be those of their image.

use geoattn::Lens;

use crate::Frame;

/// The share of a side beyond which a principal point is far from the image's centre.
const FAR_OFF_CENTRE: f64 = 0.22;

/// Whether a principal point is far from the centre of an image, or is at the centre of that image on its side.
pub(crate) fn is_off_centre(point: [f64; 2], [width, height]: [usize; 2]) -> bool {
    // A pixel's slack covers either convention for pixels' centres.
    let offset = |size: [usize; 2]| {
        let along = |axis: usize| ((point[axis] - size[axis] as f64 / 2.0).abs() - 1.0) / size[axis] as f64;
        along(0).max(along(1))
    };
    offset([width, height]) > FAR_OFF_CENTRE || (offset([width, height]) > 0.1 && offset([height, width]) < 0.03)
}

/// What is wrong with a frame's K, in words.
pub(super) enum Flaw {
    /// K is not in the image's pixels.
    Wrong(String),
    /// K is unusual, but the file states the size that it is for.
    Odd(String),
}

pub(super) fn flaw(frame: &Frame) -> Option<Flaw> {
    let size @ [width, height] = frame.size?;
    let k = frame.intrinsics(size);
    let [fx, cx, cy] = [(0, 0), (0, 2), (1, 2)].map(|at| k[at] / k[(2, 2)]);
    let found =
        || format!("{:?} has fx = {fx:.2}, cx = {cx:.2} and cy = {cy:.2}, for {width} × {height} pixels", frame.name);
    if frame.lens == Lens::Panorama {
        let whole =
            [(fx, width as f64 / 2.0), (k[(1, 1)], height as f64), (cx, width as f64 / 2.0), (cy, height as f64 / 2.0)];
        let remedy = "pad the image to the whole sphere or, if it is whole, remove fl_x, fl_y, cx and cy";
        let is_partial = whole.iter().any(|(stated, whole)| (stated - whole).abs() > 1.0 + 0.005 * whole);
        is_partial.then(|| Flaw::Wrong(format!("K is not that of a whole panorama: {}; {remedy}", found())))
    } else if fx.abs() < 0.02 * width as f64 || (width > 32 && fx.abs().max(cx).max(cy) < 8.0) {
        let remedy = "multiply its first row by the width and its second by the height";
        Some(Flaw::Wrong(format!("K looks normalised: {}; {remedy}", found())))
    } else if !is_off_centre([cx, cy], size) {
        None
    } else if frame.is_sized_by_image {
        let remedy = "was the image turned or resized? State the width and height that K is for";
        Some(Flaw::Wrong(format!("K is far off centre: {}; {remedy}", found())))
    } else {
        Some(Flaw::Odd(format!("K is far off centre: {}; was the image cropped, or resized without it?", found())))
    }
}
