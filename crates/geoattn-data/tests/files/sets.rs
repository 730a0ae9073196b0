//! Data sets' layouts, written here from their documentation.

use std::path::{Path, PathBuf};

use geoattn_data::{Calibration, Split, find_frames, find_scans, label_image, read_shapes};
use ndarray::{Array, Array2, Axis, Dimension, array};

use crate::common::shared;
use crate::{floats, points};

pub fn folder(files: &[(&str, Vec<u8>)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
    }
    folder
}

fn npy<T: Into<f64> + Copy, D: Dimension>(array: Array<T, D>) -> Vec<u8> {
    let shape = String::from_iter(array.shape().iter().map(|extent| format!("{extent}, ")));
    crate::numpy::npy("'<f4'", false, &shape, floats(array.iter().map(|&value| value.into())))
}

fn sweep(extra: &[f64]) -> Vec<u8> {
    floats(points().outer_iter().flat_map(|point| [&point.to_vec(), extra].concat()))
}

fn labels(path: &Path, split: Split) -> Vec<Vec<f64>> {
    let scans = find_scans(path, split).unwrap();
    scans.iter().map(|scan| scan.read().unwrap().attributes["classification"].iter().copied().collect()).collect()
}

#[test]
fn semantickitti_labels_lose_their_instances() {
    let codes = [40u32, 7 << 16 | 252, 0].iter().flat_map(|code| code.to_le_bytes()).collect();
    let root = folder(&[
        ("00/velodyne/000000.bin", sweep(&[0.5])),
        ("00/labels/000000.label", codes),
        ("00/poses.txt", "1 0 0 0".into()),
        ("11/velodyne/000000.bin", sweep(&[0.5])),
    ]);
    assert_eq!(labels(root.path(), Split::Train), [[40.0, 252.0, 0.0]]);
    std::fs::write(root.path().join("00/labels/000000.label"), [0; 8]).unwrap();
    let error = find_scans(root.path(), Split::All).unwrap()[0].read().unwrap_err().to_string();
    assert!(error.contains("000000.label") && error.contains("4 for each of 3 points"), "{error}");
}

#[test]
fn nuscenes_labels_are_found_through_its_tables() {
    let root = folder(&[
        ("samples/LIDAR_TOP/a.pcd.bin", sweep(&[9.0, 3.0])),
        ("samples/RADAR_FRONT/a.pcd", "not read".into()),
        ("sweeps/LIDAR_TOP/b.pcd.bin", sweep(&[9.0, 3.0])),
        ("lidarseg/v1.0-mini/t1_lidarseg.bin", vec![24, 17, 0]),
        (
            "v1.0-mini/lidarseg.json",
            r#"[{"token":"t1","sample_data_token":"t1","filename":"lidarseg/v1.0-mini/t1_lidarseg.bin"}]"#.into(),
        ),
        (
            "v1.0-mini/sample_data.json",
            r#"[{"token":"t1","is_key_frame":true,"filename":"samples/LIDAR_TOP/a.pcd.bin"}]"#.into(),
        ),
    ]);
    for inner in ["", "samples/LIDAR_TOP/a.pcd.bin"] {
        assert_eq!(labels(&root.path().join(inner), Split::Train), [[24.0, 17.0, 0.0]]);
    }
}

#[test]
fn pointcept_folders_are_clouds_in_splits() {
    let root = folder(&[
        ("train/a/coord.npy", npy(points())),
        ("train/a/color.npy", npy(Array2::from_elem((3, 3), 51u8))),
        ("train/a/segment.npy", npy(array![[3i16], [-1], [0]])),
        ("val/b/coord.npy", npy(points())),
        ("val/b/segment.npy", npy(array![[5i16, 9, -1], [6, -1, -1], [7, -1, -1]])),
        ("val_grid1mm/b_0/coord.npy", npy(points())),
        ("train_grid1mm/a_0/coord.npy", npy(points())),
        ("test/c/coord.npy", npy(points())),
        ("test/c/segment.npy", npy(array![1i16, 2])),
    ]);
    assert_eq!(labels(root.path(), Split::Train), [[3.0, -1.0, 0.0]]);
    assert_eq!(labels(root.path(), Split::Test), [[5.0, 6.0, 7.0]]);
    let cloud = geoattn_data::read_cloud(root.path().join("train/a")).unwrap();
    assert_eq!((cloud.positions, cloud.attributes["color"][(0, 0)]), (points(), 0.2));
    let fieldless = folder(&[("COORD.NPY", crate::numpy::npy("[]", false, "3,", []))]);
    assert!(geoattn_data::read_cloud(fieldless).unwrap_err().to_string().contains("no numeric column x"));
    assert!(geoattn_data::read_cloud(root.path().join("test/c")).unwrap_err().to_string().contains("expected 3 rows"));
}

#[test]
fn meshes_are_sampled_by_area_and_named_by_their_folders() {
    // A unit square at z = 0, and a triangle of a quarter of its area at z = 1.
    let mesh = "OFF7 2 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n0 0 1\n1 0 1\n0 0.5 1\n4 0 1 2 3\n3 4 5 6\n";
    let root = folder(&[
        ("chair/train/a.off", mesh.into()),
        ("chair/test/b.off", mesh.replace("5 6", "5 7").into()),
        ("train/c.xyz", "0 0 0\n4 0 0\n".into()),
        ("README.txt", "words".into()),
    ]);
    let shapes = read_shapes(root.path(), Split::Train, 500).unwrap();
    assert_eq!(Vec::from_iter(shapes.iter().flat_map(|shape| &shape.class)), ["chair", "train"]);
    assert_eq!(shapes[0].points.column(2).iter().filter(|&&z| z > 0.0).count(), 100);
    assert_eq!(shapes[1].points, array![[-1.0, 0.0, 0.0], [1.0, 0.0, 0.0]]);
    assert!(read_shapes(root.path(), Split::Test, 500).unwrap_err().to_string().contains("the corner 7"));
}

#[test]
#[ignore = "needs ../shared"]
fn an_archive_of_shapes_names_its_classes() {
    let path = shared("classification/modelnet10");
    let shapes = read_shapes(&path, Split::Test, 256).unwrap();
    assert_eq!((shapes.len(), shapes[399].class.as_deref(), shapes[0].points.dim()), (400, Some("toilet"), (256, 3)));
    assert!(shapes[0].points.mean_axis(Axis(0)).unwrap().abs().sum() < 1e-5);
}

pub fn png(color: png::ColorType, depth: png::BitDepth, data: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 2, 1);
    encoder.set_color(color);
    encoder.set_depth(depth);
    encoder.set_palette(vec![7; 48]);
    encoder.write_header().and_then(|mut writer| writer.write_image_data(data)).unwrap();
    file
}

#[test]
fn frames_are_matched_in_each_layout() {
    let (color, depth) =
        (png(png::ColorType::Rgb, png::BitDepth::Eight, &[1, 2, 3, 4, 5, 6]), label_image(array![[0, 2500]].view()));
    let json = r#"{"fx": 4, "fy": 6, "cx": 1.5, "cy": 1.5, "width": 4, "height": 2, "depth_units_per_metre": 1000}"#;
    for (names, intrinsics, text) in [
        (["RGB/7.png", "Depth/7.png", "label40/7.png"], "intrinsics.json", json),
        (
            ["a/rgb_007.png", "a/depth_007.png", "a/label_007.png"],
            "a/intrinsics.txt",
            "2 0 0.5\r\n0 3 0.5\r\n0 0 1\r\n",
        ),
        (
            ["images/train/7.png", "depth/train/7.png", "annotations/train/7.png"],
            "intrinsics.txt",
            "fx=2 # pixels\nfy: 3,\ncx 0.5\ncy 0.5",
        ),
    ] {
        let labels = png(png::ColorType::Indexed, png::BitDepth::Four, &[0x3c]);
        let root = folder(&[
            (names[0], color.clone()),
            (names[1], depth.clone()),
            (names[2], labels),
            (intrinsics, text.into()),
        ]);
        for path in [root.path().to_owned(), root.path().join(names[0])] {
            let found = find_frames(&path, Split::Train, Calibration::default()).unwrap();
            let frame = found[0].read().unwrap();
            assert_eq!((found.len(), frame.intrinsics, frame.color[(0, 1, 2)]), (1, [2.0, 3.0, 0.5, 0.5], 6));
            assert_eq!((frame.depth, frame.labels), (array![[0.0, 2.5]], Some(array![[3, 12]])));
        }
    }
}

#[test]
fn frames_follow_their_lists_and_say_what_is_missing() {
    let (color, depth) =
        (png(png::ColorType::Rgb, png::BitDepth::Eight, &[1, 2, 3, 4, 5, 6]), label_image(array![[0, 2500]].view()));
    let root = folder(&[
        ("rgb/1.png", color.clone()),
        ("depth/1.png", depth.clone()),
        ("label/1.png", color.clone()),
        ("rgb/2.png", color.clone()),
        ("depth/2.png", label_image(array![[0, 25]].view())),
        ("rgb/3.png", color.clone()),
        ("rgb/4.png", color),
        ("depth/4.png", depth),
        ("train.txt", "rgb/1.png label/1.png\nrgb\\2.png\n".into()),
        ("test.txt", "4\n".into()),
    ]);
    let find = |inner: &str, split| {
        find_frames(PathBuf::from_iter([root.path(), inner.as_ref()]), split, Calibration::default())
    };
    assert_eq!([Split::Train, Split::Test].map(|split| find("", split).unwrap().len()), [2, 1]);
    for (inner, message) in [
        ("rgb/1.png", "its labels are colours"),
        ("rgb/2.png", "not 16-bit"),
        ("", "no depth image"),
        ("rgb/4.png", "no intrinsics"),
    ] {
        let error = find(inner, Split::All).and_then(|found| found[0].read()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_list_tells_frames_of_one_name_apart() {
    let names = ["a/color/0.png", "a/depth/0.png", "b/color/0.png", "b/depth/0.png"].map(|name| (name, Vec::new()));
    let root =
        folder(&[&names[..], &[("train.txt", "./a/color/0.png".into()), ("val.txt", "B\\color\\0".into())]].concat());
    for (split, name) in [(Split::Train, "a/0"), (Split::Test, "b/0")] {
        let found = find_frames(root.path(), split, Calibration::default()).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|frame| &frame.name)), [name]);
    }
}

#[test]
#[cfg(unix)]
fn sweeps_on_another_disk_keep_their_labels() {
    let root = folder(&[("disk/sweeps/0.bin", sweep(&[0.5])), ("00/labels/0.label", [9, 0, 0, 0].repeat(3))]);
    std::os::unix::fs::symlink(root.path().join("disk/sweeps"), root.path().join("00/velodyne")).unwrap();
    assert_eq!(labels(&root.path().join("00"), Split::Train), [[9.0; 3]]);
}

#[test]
fn listed_names_may_have_spaces_commas_and_quotes() {
    let images =
        ["salle é", "salle é 2", "b", "c"].map(|name| ["color", "depth"].map(|role| format!("{name}_{role}.png")));
    let mut files: Vec<_> = images.as_flattened().iter().map(|name| (&name[..], Vec::new())).collect();
    files.push(("train.txt", "salle é 2_color.png salle é 2_depth.png\n\"b_color.png\",7\nc\n".into()));
    files.push(("val.txt", "d\n".into()));
    let root = folder(&files);
    let found = find_frames(&root, Split::Train, Calibration::default()).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|frame| &frame.name)), ["b", "c", "salle_é_2"]);
    let error = find_frames(&root, Split::Test, Calibration::default()).unwrap_err().to_string();
    assert!(error.contains("val.txt: no line names a frame"), "{error}");
}

#[test]
fn another_tools_depth_scale_is_not_passed_over() {
    let depth = |keys: &str, units| {
        let json = format!(r#"{{"fx": 2, "fy": 3, "cx": 0.5, "cy": 0.5, {keys}}}"#);
        let image = label_image(array![[0, 2500]].view());
        let root = folder(&[("color.png", image.clone()), ("depth.png", image), ("intrinsics.json", json.into())]);
        let found = find_frames(&root, Split::All, Calibration::new(None, units)).map_err(|error| error.to_string())?;
        Ok::<_, String>(found[0].read().unwrap().depth[(0, 1)])
    };
    assert_eq!(depth(r#""depth_scale": 0.001"#, None), Ok(2.5));
    assert_eq!(depth(r#""depth_scale": 5000"#, Some(5000.0)), Ok(0.5));
    assert!(depth(r#""depth_scale": 5000"#, None).unwrap_err().contains("add depth_units_per_metre"));
    assert!(depth(r#""width": 4"#, None).unwrap_err().contains("only one side"));
}

#[test]
fn a_stack_gives_its_first_points_on_request_and_hdf5_names_its_remedy() {
    let points = Array::from_shape_fn((1, 4, 3), |(_, point, axis)| f32::from(axis == point / 2 && point % 2 == 0));
    let stack = crate::numpy::npz(&[("points", npy(points))], zip::CompressionMethod::Stored);
    let root = folder(&[("stack.npz", stack), ("hdf5/ply_data_train0.h5", vec![]), ("hdf5/shape_names.txt", vec![])]);
    let first =
        geoattn_data::CloudReader::default().first_points(true).shapes(root.path().join("stack.npz"), Split::All, 2);
    assert_eq!(first.unwrap()[0].points, array![[1.0, 0.0, 0.0], [-1.0, 0.0, 0.0]]);
    let error = read_shapes(root.path().join("hdf5"), Split::Train, 2).unwrap_err().to_string();
    assert!(error.contains("python -m geoattn.hdf5"), "{error}");
}
