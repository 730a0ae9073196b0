//! Procedural and real pairs: their depths and cameras must carry the first image onto the second.

use std::fs;
use std::path::Path;

use geoattn_data::*;

use crate::common::shared;
use crate::{camera, distance};

fn pairs(path: &Path) -> Result<Vec<Pair>, Error> {
    find_pairs(path, Split::All, Calibration::default())
}

/// The mean of the least three quarters of the differences in colour between a pixel and where it lands, with all
/// depths times `factor`.
fn mismatch(pair: &Pair, factor: f64) -> f64 {
    let [first, second] =
        pair.frames.each_ref().map(|frame| (camera(frame), frame.image(frame.size.unwrap()).unwrap().unwrap()));
    let depth = pair.depth().unwrap().unwrap();
    let one = |((row, column), &depth): ((usize, usize), &f32)| {
        let point = first.0.lift([column as f64 + 0.5, row as f64 + 0.5], factor * f64::from(depth)).ok()?;
        let [x, y] = second.0.project(point).filter(|_| depth > 0.0 && second.0.sees(point))?;
        Some(
            (0..3)
                .map(|at| f64::from(first.1[(row, column, at)].abs_diff(second.1[(y as usize, x as usize, at)])))
                .sum(),
        )
    };
    let mut all: Vec<f64> = depth.indexed_iter().step_by(7).filter_map(one).collect();
    all.sort_by(f64::total_cmp);
    all[..all.len() * 3 / 4].iter().sum::<f64>() / (all.len() * 3 / 4) as f64
}

fn assert_consistent(pair: &Pair, off: f64) {
    let [near, right, far] = [1.0 / off, 1.0, off].map(|factor| mismatch(pair, factor));
    assert!(right < near.min(far), "{}: {near}, {right}, {far}", pair.name);
    let ([near, far], depth) = (pair.range.unwrap(), pair.depth().unwrap().unwrap());
    let outside = depth.iter().filter(|&&depth| depth > 0.0 && !(0.999 * near..=far).contains(&depth.into())).count();
    assert!(outside < depth.len() / 50, "{}: {outside} depths are out of range", pair.name);
}

#[test]
fn cast_depths_carry_one_view_onto_the_other() {
    (0..6).for_each(|seed| assert_consistent(&random_pair(seed), 1.1));
}

#[test]
#[ignore = "needs ../shared"]
fn real_depths_carry_one_view_onto_the_other() {
    let data = shared("");
    for (path, count, off) in
        [("stereo/middlebury_v3", 2, 1.02), ("stereo/middlebury_2005_2006", 6, 1.02), ("rgbd/posed_room", 5, 1.3)]
    {
        let all = pairs(&data.join(path)).unwrap();
        assert_eq!(all.len(), count, "{path}");
        all.iter().for_each(|pair| assert_consistent(pair, off));
    }
}

#[test]
fn written_pairs_and_rigs_read_back() {
    let (folder, pair, rig) = (tempfile::tempdir().unwrap(), random_pair(4), random_rig(1, 1.0));
    write_rectified(&folder.path().join("pairs/a b"), &pair).unwrap();
    let read = pairs(&folder.path().join("pairs")).unwrap().remove(0);
    let ratios = read.depth().unwrap().unwrap() / pair.depth().unwrap().unwrap();
    assert!(read.name == "a b" && ratios.iter().all(|ratio| (ratio - 1.0).abs() < 1e-4));

    write_rig(&folder.path().join("rigs/train/one"), &rig).unwrap();
    let found = find_rigs(folder.path().join("rigs"), Split::Train).unwrap();
    let read = read_rig(&found[0]).unwrap();
    assert_eq!((found.len(), read.frames.len(), &read.points), (1, 8, &rig.points));
    for (read, written) in read.frames.iter().zip(&rig.frames) {
        let [a, b] = [read, written].map(|frame| camera(frame).project([0.3, -0.2, 0.4]).unwrap());
        assert!(distance(a, b) < 1e-3 && read.image([256; 2]).unwrap() == written.image([256; 2]).unwrap());
    }
    assert_eq!(pairs(&found[0]).unwrap().len(), 8);
}

#[test]
fn poses_of_depth_frames_come_in_the_order_of_their_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap()
    };
    for name in ["cam1_2.25", "cam1_2.5", "cam1_10.0"] {
        put(&format!("color/{name}.png"), &color_image(ndarray::Array3::zeros((6, 8, 3)).view()));
        put(&format!("depth/{name}.png"), &depth_image(ndarray::Array2::from_elem((6, 8), 2.5).view()));
    }
    put("intrinsics.json", br#"{"fx": 9, "fy": 9, "cx": 3.5, "cy": 2.5}"#);
    let with = |poses: &str| {
        put("pose.txt", poses.as_bytes());
        pairs(folder.path()).map_err(|error| error.to_string())
    };
    let centre = |frame: &Frame| camera(frame).centre()[0];
    let places = |all: Vec<Pair>| Vec::from_iter(all.iter().map(|pair| pair.frames.each_ref().map(centre)));
    let mixed = "\u{feff}# poses\r\n2 0 0 0 0 0 1; # first\r\n\r\n17.5,9,0,0,0,0,0,1\r\n1 0 0 10 0 1 0 0 0 0 1 0\r\n";
    assert_eq!(places(with(mixed).unwrap()), [[2.0, 9.0], [9.0, 10.0], [10.0, 9.0]]);
    let names = Vec::from_iter(with(mixed).unwrap().into_iter().map(|pair| pair.name));
    assert_eq!(names, ["cam1_2_25", "cam1_2_5", "cam1_10_0"]);
    assert_eq!(with(mixed).unwrap()[0].depth().unwrap().unwrap()[(5, 7)], 2.5);
    assert_eq!(places(with("2 0 0 0 0 0 1\n-inf -inf\n10 0 0 0 0 0 1").unwrap()), [[2.0, 10.0], [10.0, 2.0]]);
    for (poses, message) in [
        ("2 0 0 0 0 0 1", "it has 1 poses"),
        ("2 0 0 0 0 0 2", "unit quaternion"),
        ("2,5 0,5 0 0 0 0 1", "decimal points"),
        ("2,5 0 0 0 0 0 1", "decimal points"),
        ("2, 0, 0, 0, 0, 1", "has 6 numbers"),
    ] {
        assert!(with(poses).unwrap_err().contains(message), "{poses}: {:?}", with(poses).err());
    }
}
