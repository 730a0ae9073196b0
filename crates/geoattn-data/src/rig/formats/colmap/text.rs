//! `cameras.txt`, `images.txt` and `points3D.txt`.

use std::collections::HashMap;

use super::records::{CameraRecord, ImageRecord, add_camera};
use crate::error::{Result, excerpt, malformed};
use crate::parse::{lines, number, numbers};
use crate::{Place, limits};

fn identifier(field: Option<&str>, place: Place) -> Result<u32> {
    let field = field.unwrap_or_default();
    field.parse().map_err(|_| malformed!(place, "{} is not an identifier, a whole number", excerpt(field)))
}

pub(super) fn cameras(text: &str) -> Result<HashMap<u32, CameraRecord>> {
    let mut cameras = HashMap::new();
    for (place, line) in lines(text) {
        let mut fields = line.split_whitespace();
        let (id, model) = (identifier(fields.next(), place)?, fields.next().unwrap_or_default());
        let size = numbers(fields.by_ref().take(2), place, "the size")?;
        let camera = CameraRecord::new(model, size, place, |_| fields.map(|field| number(field, place)).collect())?;
        add_camera(&mut cameras, id, camera, place)?;
    }
    Ok(cameras)
}

/// Reads `images.txt`. Each image's line is followed by one of keypoints, in threes. That one is often empty, and then
/// often lost, so the two are told apart by what they hold.
pub(super) fn images(text: &str) -> Result<Vec<ImageRecord>> {
    let is_keypoints = |line: &str| {
        let count = line.split_whitespace().try_fold(0, |count, field| field.parse::<f32>().map(|_| count + 1));
        count.is_ok_and(|count| count % 3 == 0)
    };
    let (mut images, mut may_be_keypoints) = (Vec::new(), false);
    for (place, line) in lines(text) {
        if std::mem::take(&mut may_be_keypoints) && is_keypoints(line) {
            continue;
        }
        let mut fields = line.split_whitespace();
        identifier(fields.next(), place)?;
        let (pose, camera) = (numbers(fields.by_ref().take(7), place, "the pose")?, identifier(fields.next(), place)?);
        let first = fields.next().ok_or_else(|| malformed!(place, "the image has no name"))?;
        // A name may have spaces, so it runs to the end of the line.
        images.push(ImageRecord {
            place,
            name: line[first.as_ptr().addr() - line.as_ptr().addr()..].to_owned(),
            camera,
            pose,
        });
        limits::views(images.len() as u64)?;
        may_be_keypoints = true;
    }
    Ok(images)
}

pub(super) fn points(text: &str) -> Result<Vec<[f64; 3]>> {
    let mut points = Vec::new();
    for (place, line) in lines(text) {
        limits::push(&mut points, numbers(line.split_whitespace().skip(1).take(3), place, "the point")?)?;
        limits::points(points.len() as u64)?;
    }
    Ok(points)
}
