//! Real geometry, through the readers and the operators' own lifting.

use std::collections::HashMap;
use std::path::PathBuf;

use geoattn::{Anchors, Axes, Camera, Cameras, PointIndex, Pose, Rope, RopeAttention, URope, lift};
use geoattn_data::{read_cloud, read_rig};
use ndarray::{Array1, Array2, Array3, Axis, array, s};
use serde_json::Value;

use crate::common::shared;
use crate::{camera, distance};

fn records(file: PathBuf) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(file).unwrap();
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split(' ').map(str::to_owned).collect())
        .collect()
}

fn numbers<const N: usize>(fields: &[String]) -> [f64; N] {
    std::array::from_fn(|at| fields[at].parse().unwrap())
}

fn peak(weights: Array1<f64>) -> usize {
    (0..weights.len()).max_by(|&a, &b| weights[a].total_cmp(&weights[b])).unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn colmap_points_reproject_within_its_own_error() {
    let folder = shared("multiview/colmap_maupertuis");
    let images = records(folder.join("sparse_text/images.txt"));
    let images: HashMap<_, _> = images.chunks(2).map(|lines| (&lines[0][0], (&lines[0][9], &lines[1]))).collect();
    for model in ["sparse_text", "sparse_binary"] {
        let rig = read_rig(folder.join(model)).unwrap();
        assert_eq!((rig.frames.len(), rig.points.nrows()), (4, 1039));
        assert!(rig.frames.iter().all(|frame| frame.image_size().unwrap() == Some([1919, 1079])));
        for record in records(folder.join("sparse_text/points3D.txt")) {
            let (point, [stated]) = (numbers(&record[1..]), numbers(&record[7..]));
            assert!(rig.points.outer_iter().any(|row| (0..3).all(|axis| (row[axis] - point[axis]).abs() < 1e-9)));
            let error = |sighting: &[String]| {
                let (name, keypoints) = images[&sighting[0]];
                let seen = numbers(&keypoints[3 * sighting[1].parse::<usize>().unwrap()..]);
                distance(
                    camera(rig.frames.iter().find(|frame| frame.name == *name).unwrap()).project(point).unwrap(),
                    seen,
                )
            };
            let mean = record[8..].chunks(2).map(error).sum::<f64>() / (record[8..].len() / 2) as f64;
            // The file's six digits are worth a hundredth of a pixel.
            assert!(mean < stated + 0.02, "{model}: {mean} pixels, not {stated}");
        }
    }
}

/// With equal features, only position counts, so a query attends most to the key that lands on it.
#[test]
#[ignore = "needs ../shared"]
fn a_middlebury_pixel_at_its_true_depth_lands_on_its_match() {
    for (name, focal, baseline, offset) in [("Motorcycle", 999.421, 193.001, 32.778), ("Teddy", 1500.0, 80.0, 52.0)] {
        let folder = shared(&format!("stereo/middlebury_v3/{name}"));
        let (rig, file) = (read_rig(&folder).unwrap(), std::fs::read(folder.join("disp0GT.pfm")).unwrap());
        let (size @ [width, height], [left, right]) =
            (rig.frames[0].size.unwrap(), [0, 1].map(|at| camera(&rig.frames[at])));
        let upwards = file[file.len() - 4 * width * height..].as_chunks().0;
        let truth =
            |column: usize, row: usize| f64::from(f32::from_le_bytes(upwards[(height - 1 - row) * width + column]));
        let pixels = (0..200).map(|at| (100 + at * 37 % (width - 100), at * 53 % height));
        for (column, row) in pixels.filter(|&(column, row)| truth(column, row).is_finite()) {
            let ([x, y], disparity) = ([column, row].map(|at| at as f64 + 0.5), truth(column, row));
            let depth = baseline * focal / (disparity + offset);
            assert!(distance(right.project(left.lift([x, y], depth).unwrap()).unwrap(), [x - disparity, y]) < 1e-9);

            let tokens = |camera: Camera, pixels: Array2<f64>| {
                Cameras::new([camera.patches(size).pixels(pixels.view()).unwrap()]).unwrap()
            };
            let line = Array2::from_shape_fn((width, 2), |(at, axis)| [at as f64 + 0.5, y][axis]);
            let (query, keys, ones) =
                (tokens(right, array![[x - disparity, y]]), tokens(left, line), Array3::<f32>::ones((width, 1, 32)));
            let anchors = Anchors::new([depth]).unwrap();
            let row =
                URope::new(&anchors).attention_row([ones.slice(s![..1, .., ..]), ones.view()], (&query, &keys), 0, 0);
            assert_eq!(peak(row.unwrap()), column);
        }
        for point in rig.points.outer_iter().map(|point| [point[0], point[1], point[2]]) {
            let ([x, y], [matched, _]) = (left.project(point).unwrap(), right.project(point).unwrap());
            assert!((x - matched - truth(x as usize, y as usize)).abs() < 1e-9);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_lidar_point_meets_the_lifted_pixel_that_sees_it() {
    let folder = shared("driving/nuscenes");
    let sample: Value = serde_json::from_slice(&std::fs::read(folder.join("sample.json")).unwrap()).unwrap();
    let points = read_cloud(folder.join("LIDAR_TOP.pcd.bin")).unwrap().positions;
    let mut met = 0;
    for view in sample["data_list"][0]["images"].as_object().unwrap().values() {
        let k = Array2::from(serde_json::from_value::<Vec<[f64; 3]>>(view["cam2img"].clone()).unwrap());
        let pose = Array2::from(serde_json::from_value::<Vec<[f64; 4]>>(view["lidar2cam"].clone()).unwrap());
        let projection = k.dot(&pose.slice(s![..3, ..]));
        let posed = Camera::new(k.view(), Pose::world_to_camera(pose.view(), Axes::OpenCv).unwrap(), [1600, 900]);
        let ways = [posed.unwrap(), Camera::from_projection(projection.view(), [1600, 900]).unwrap()];
        for (at, point) in points.outer_iter().step_by(173).enumerate() {
            let g = projection.dot(&array![point[0], point[1], point[2], 1.0]);
            let (camera, [x, y]) = (ways[at % 2], [g[0] / g[2], g[1] / g[2]]);
            if g[2] < 1.0 || !(0.0..1600.0).contains(&x) || !(0.0..900.0).contains(&y) {
                continue;
            }
            // The pixel that sees the point, and eight a patch away.
            let pixels =
                Array2::from_shape_fn((9, 2), |(at, axis)| [x, y][axis] + 16.0 * ([at % 3, at / 3][axis] as f64 - 1.0));
            let cameras = Cameras::new([camera.patches([100, 56]).pixels(pixels.view()).unwrap()]).unwrap();
            let lifted = lift(&cameras, &Anchors::new([g[2]]).unwrap(), 1).unwrap();
            assert!((&lifted.slice(s![4, 0, ..]) - &point).pow2().sum().sqrt() < 1e-5);

            let (query, keys) =
                (PointIndex::new(point.insert_axis(Axis(0))).unwrap(), PointIndex::new(lifted.view()).unwrap());
            let (rope, ones) = (Rope::wavelengths(0.5, 50.0).unwrap(), Array3::<f32>::ones((9, 1, 48)));
            let row = RopeAttention::new(&rope).attention_row(
                [ones.slice(s![..1, .., ..]), ones.view()],
                (&query, &keys),
                0,
                0,
            );
            assert_eq!(peak(row.unwrap()), 4);
            met += 1;
        }
    }
    assert!(met > 100, "{met} points");
}

#[test]
#[ignore = "needs ../shared"]
fn kitti_agrees_with_its_labels() {
    let folder = shared("driving/kitti_object");
    let rig = read_rig(folder.join("calib/000001.txt")).unwrap();
    assert_eq!(rig.frames.iter().map(|frame| frame.has_image()).collect::<Vec<_>>(), [false, false, true, false]);
    let [left, right] = [2, 3].map(|at| camera(&rig.frames[at]));
    assert!((left.centre()[1] - right.centre()[1] - 0.533).abs() < 1e-3, "the stereo baseline, along the LiDAR's y");
    for label in records(folder.join("label_2/000001.txt")).iter().filter(|label| label[0] != "DontCare") {
        let ([x0, y0, x1, y1], [length, _, _, depth]) = (numbers(&label[4..]), numbers(&label[10..]));
        let is_on_it = |point: [f64; 3]| {
            let is_in_box = left.project(point).is_some_and(|[x, y]| (x0..x1).contains(&x) && (y0..y1).contains(&y));
            is_in_box && (left.depth(point) - depth).abs() < length / 2.0 + 0.2
        };
        assert!(
            rig.points.outer_iter().filter(|point| is_on_it([point[0], point[1], point[2]])).count() >= 5,
            "{label:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_fox_is_the_same_at_both_sizes() {
    let folder = shared("multiview/fox");
    let [small, large] = [folder.clone(), folder.join("transforms_original.json")].map(|path| read_rig(path).unwrap());
    let pictured: Vec<_> = large.frames.iter().filter(|frame| frame.has_image()).collect();
    assert_eq!((small.frames.len(), large.frames.len(), pictured.len()), (50, 67, 50));
    for (small, large) in small.frames.iter().zip(pictured) {
        let [a, b] = [small, large].map(|frame| frame.camera([270, 480]).unwrap().project([0.0; 3]).unwrap());
        assert!(distance(a, b) < 1e-6 && camera(small).sees([0.0; 3]));
    }
}
