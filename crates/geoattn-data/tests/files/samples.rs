//! Files from other programs, against what independent readers make of them.

use geoattn_data::{Cloud, Format, read_cloud};
use serde_json::Value;

use crate::common::shared;
use crate::read;

fn extremes(cloud: &Cloud, pick: fn(f64, f64) -> f64) -> Vec<f64> {
    cloud.positions.columns().into_iter().map(|column| column.fold(f64::NAN, |a, &b| pick(a, b))).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn every_format_sample_matches_its_record() {
    let data = shared("");
    let expected: Value = serde_json::from_slice(&std::fs::read(data.join("formats/expected.json")).unwrap()).unwrap();
    assert!(expected.as_object().unwrap().len() >= 34);
    for (name, record) in expected.as_object().unwrap() {
        let path = data.join("formats").join(name);
        let cloud = read_cloud(&path).unwrap();
        assert_eq!(record["points"], cloud.file_rows(), "{name}");
        assert_eq!(record["finite_points"], cloud.positions.nrows(), "{name}");
        // Other readers round the digits of a text file to its declared float32.
        let tolerance = if name.contains("ascii") && !name.contains("double") { 1e-7 } else { 1e-14 };
        let first = cloud.positions.row(0).to_vec();
        for (key, found) in
            [("min", extremes(&cloud, f64::min)), ("max", extremes(&cloud, f64::max)), ("first_finite_point", first)]
        {
            for (axis, found) in found.into_iter().enumerate() {
                let wanted = record[key][axis].as_f64().unwrap();
                assert!((found - wanted).abs() <= tolerance * wanted.abs(), "{name} {key}: {found} against {wanted}");
            }
        }
        for (class, count) in record["classes"].as_object().into_iter().flatten() {
            let found = cloud.attributes["classification"].iter().filter(|value| value.to_string() == *class).count();
            assert_eq!(*count, found, "{name} class {class}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_scans_and_meshes_have_their_published_sizes() {
    let data = shared("");
    for (name, format, points) in [
        ("classification/off/modelnet10_chair_0001.off", Format::Off, 2382),
        ("classification/off/modelnet10_bathtub_0108.off", Format::Off, 352),
        ("classification/off/modelnet40_bathtub_0002.off", Format::Off, 700),
        ("classification/off/modelnet40_bed_0001.off", Format::Off, 2095),
        ("segmentation/ign_lidarhd/77050_627755.laz", Format::Laz, 84_524),
        ("segmentation/ign_lidarhd/77050_627760.laz", Format::Laz, 56_035),
        ("segmentation/ign_lidarhd/77055_627755.laz", Format::Laz, 72_770),
        ("segmentation/ign_lidarhd/77055_627760.laz", Format::Laz, 60_653),
        ("segmentation/ign_lidarhd/77060_627755.laz", Format::Laz, 83_518),
        ("segmentation/ign_lidarhd/sparse_0382_6565.laz", Format::Laz, 218_731),
        ("segmentation/semantickitti/sequences/00/velodyne/000000.bin", Format::Kitti, 124_668),
        ("driving/kitti_object/velodyne/000001.bin", Format::Kitti, 120_268),
        ("driving/nuscenes/LIDAR_TOP.pcd.bin", Format::NuScenes, 34_688),
    ] {
        let cloud = read_cloud(data.join(name)).unwrap();
        assert_eq!((cloud.format, cloud.positions.nrows()), (format, points), "{name}");
        if matches!(format, Format::Kitti | Format::NuScenes) {
            let bytes = std::fs::read(data.join(name)).unwrap();
            for renamed in ["a.bin", "a.pcd.bin"] {
                assert!(read(renamed, &bytes).unwrap() == cloud, "{name} as {renamed}");
            }
        }
    }
    let stack = read_cloud(data.join("classification/modelnet10/test.npz")).unwrap_err().to_string();
    assert!(stack.contains("a stack of 400 clouds"), "{stack}");
}

#[test]
#[ignore = "needs ../shared"]
fn compression_and_extra_bytes_leave_the_standard_fields_alone() {
    let data = shared("");
    let read = |name| read_cloud(data.join("formats/las").join(name)).unwrap();
    let (plain, extra) = (read("v12_pf3.las"), read("v14_extra_bytes.las"));
    assert!(plain.attributes == read("v12_pf3.laz").attributes);
    assert!(plain.attributes.iter().all(|(name, values)| extra.attributes[name] == values));
    assert_eq!(extra.attributes["flags"].ncols(), 2);
}
