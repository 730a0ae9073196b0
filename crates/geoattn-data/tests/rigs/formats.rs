//! Each format's conventions, on files small enough to work out by hand.

use geoattn::Lens;
use geoattn_data::{Error, Rig, is_rig, read_rig};
use serde_json::{Value, json};

use crate::{camera, distance};

/// Writes the files, with a black image of 40 × 30 for any that ends in `.png`, and reads `path` among them.
fn read(files: &[(&str, &[u8])], path: &str) -> Result<Rig, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        match name.to_lowercase().ends_with(".png") {
            true => image::RgbImage::new(40, 30).save(file).unwrap(),
            false => std::fs::write(file, content).unwrap(),
        }
    }
    let rig = read_rig(folder.path().join(path));
    assert!(rig.is_err() || is_rig(folder.path().join(path)));
    rig
}

#[track_caller]
fn assert_lands(rig: &Rig, view: usize, point: [f64; 3], pixel: [f64; 2]) {
    let got = camera(&rig.frames[view]).project(point).unwrap();
    assert!(distance(got, pixel) < 1e-9, "{got:?}, not {pixel:?}");
}

#[track_caller]
fn assert_refused(rig: Result<Rig, Error>, message: &str) {
    let error = rig.expect_err(message).to_string();
    assert!(error.contains(message), "expected {message:?} in {error:?}");
}

fn colmap(lens: &str, images: &str) -> Result<Rig, Error> {
    let lens = format!("# cameras\n7 {lens}\n");
    read(
        &[
            ("sparse/0/cameras.txt", lens.as_bytes()),
            ("sparse/0/images.txt", images.as_bytes()),
            ("images/a #1.png", b""),
        ],
        "",
    )
}

/// A half turn about z, then 2 along it.
const IMAGE: &str = "1 0 0 0 1 0 0 2 7 a #1.png";

#[test]
fn colmap_lenses() {
    // The point is at (0.3, −0.4) in the camera, where r² = 0.25.
    for (lens, pixel) in [
        ("SIMPLE_PINHOLE 40 30 10 20 15", [23.0, 11.0]),
        ("PINHOLE 40 30 10 20 20 15", [23.0, 7.0]),
        ("SIMPLE_RADIAL 40 30 10 20 15 0.4", [23.3, 10.6]),
        ("RADIAL 40 30 10 20 15 0.4 1.6", [23.6, 10.2]),
        ("OPENCV 40 30 10 10 20 15 0 0 0.1 0", [22.76, 11.57]),
        ("FULL_OPENCV 40 30 10 10 20 15 0 0 0 0 0 1 0 0", [22.4, 11.8]),
    ] {
        let rig = colmap(lens, IMAGE).unwrap();
        assert_lands(&rig, 0, [-0.6, 0.8, 0.0], pixel);
        assert!(rig.frames[0].has_image());
    }
    assert_refused(colmap("THIN_PRISM_FISHEYE 40 30 1 1 1 1 0 0 0 0", IMAGE), "lens model \"THIN_PRISM_FISHEYE\"");
    assert_refused(colmap("PINHOLE 40 30 10 20 15", IMAGE), "line 2: the PINHOLE camera has 3 parameters; expected 4");
    assert_refused(colmap("PINHOLE 40 30 10,5 10 20 15", IMAGE), "\"10,5\" is not a finite number");
    assert_refused(colmap("PINHOLE 40 30 0 10 20 15", IMAGE), "`intrinsics` is singular");
}

#[test]
fn colmap_images_with_and_without_keypoints() {
    let lens = "SIMPLE_PINHOLE 40 30 10 20 15";
    for gap in ["\n", "\n\n", "\r\n1.5 2.5 -1 3 4 17\r\n"] {
        let rig = colmap(lens, &format!("\u{feff}2 1 0 0 0 0 0 0 7 b.png{gap}{IMAGE}{gap}")).unwrap();
        assert_eq!(
            rig.frames.iter().map(|frame| (&frame.name[..], frame.has_image())).collect::<Vec<_>>(),
            [("a #1.png", true), ("b.png", false)]
        );
    }
    assert_refused(colmap(lens, "1 1 0 0 0 0 0 0 8 a.png"), "has camera 8, which is not listed");
    assert_refused(colmap(lens, "1 2 0 0 0 0 0 0 7 a.png"), "has length 2");
    assert_refused(colmap(lens, "1 1 0 0 0 0 0 0 7"), "has no name");
    assert_refused(colmap(lens, "# none"), "images.txt: data: there are no views");
}

#[test]
fn a_colmap_binary_model_that_is_cut_or_lies() {
    let floats = |values: &[f64]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let [none, one, width, height] = [0u64, 1, 40, 30].map(u64::to_le_bytes);
    let lenses =
        |model: u8| [&one[..], &[7, 0, 0, 0, model, 0, 0, 0], &width, &height, &floats(&[10.0, 20.0, 15.0])].concat();
    let images =
        [&one[..], &[1, 0, 0, 0], &floats(&[0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 2.0]), &[7, 0, 0, 0], b"a\0", &none].concat();
    let model = |lenses: &[u8], images: &[u8]| read(&[("cameras.bin", lenses), ("images.bin", images)], "images.bin");
    assert_lands(&model(&lenses(0), &images).unwrap(), 0, [-0.6, 0.8, 0.0], [23.0, 11.0]);
    (0..images.len()).for_each(|end| assert_refused(model(&lenses(0), &images[..end]), "the file ends before"));
    assert_refused(model(&[&[2], &lenses(0)[1..]].concat(), &images), "the file ends before");
    assert_refused(model(&[&[2], &lenses(0)[1..], &lenses(0)[8..]].concat(), &images), "camera 7 is listed twice");
    assert_refused(model(&lenses(0), &[&images[..], &[0]].concat()), "data follows the last record");
    assert_refused(model(&lenses(7), &images), "unsupported lens model \"FOV\"");
    assert_refused(model(&lenses(16), &images), "unsupported lens model \"EUCM\"");
}

/// A rig of one camera, which is at x = 1 and looks along −z with y up.
fn transforms(mut all: Value, mut frame: Value) -> Result<Rig, Error> {
    frame["transform_matrix"] = json!([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]);
    all["frames"] = json!([frame]);
    read(&[("transforms.json", all.to_string().as_bytes()), ("images/a.1.PNG", b"")], "")
}

#[test]
fn transforms_take_what_they_lack_from_the_image() {
    let (point, right_angle) = ([2.0, 1.0, -4.0], std::f64::consts::FRAC_PI_2);
    for path in ["./images/a.1", "images\\a.1.PNG", "C:\\scans\\a.1.PNG"] {
        let rig = transforms(json!({ "camera_angle_x": right_angle }), json!({ "file_path": path })).unwrap();
        assert_lands(&rig, 0, point, [25.0, 10.0]);
    }
    assert_lands(
        &transforms(json!({ "x_fov": 90 }), json!({ "file_path": "images/a.1" })).unwrap(),
        0,
        point,
        [25.0, 10.0],
    );
    let stated = json!({ "fl_x": 100, "fl_y": 80, "cx": 50, "cy": 60, "w": 100.0, "h": 120, "camera_angle_x": 1.0 });
    assert_lands(&transforms(stated.clone(), json!({})).unwrap(), 0, point, [75.0, 40.0]);
    assert_lands(
        &transforms(stated.clone(), json!({ "camera_angle_x": right_angle, "cy": 70 })).unwrap(),
        0,
        point,
        [62.5, 50.0],
    );
    let halved = transforms(stated.clone(), json!({})).unwrap().frames[0].camera([50, 60]).unwrap();
    assert_eq!(halved.project(point), Some([37.5, 20.0]));

    assert_refused(transforms(stated.clone(), json!({ "camera_model": "FISHEYE624" })), "model \"FISHEYE624\"");
    assert_refused(
        transforms(stated.clone(), json!({ "is_fisheye": true, "camera_model": "OPENCV" })),
        "model \"is_fisheye\"",
    );
    assert_refused(transforms(stated, json!({ "cx": "50" })), "frame 0: \"cx\" is");
    assert_refused(transforms(json!({ "camera_angle_x": 60 }), json!({})), "a field of view in radians");
    assert_refused(transforms(json!({ "fl_x": 9, "w": 80 }), json!({})), "only one side");
    assert_refused(transforms(json!({ "fl_x": 9, "w": 6e4, "h": 6e4 }), json!({})), "60000 × 60000 pixels are over");
    assert_refused(transforms(json!({}), json!({})), "\"fl_x\" is missing");
    assert_refused(read(&[("a.json", b"{\"frames\": [")], "a.json"), "not JSON");
}

#[test]
fn transforms_may_list_their_distortion() {
    let listed = json!({ "fl_x": 9, "distortion_params": [0.01, 0.02, 0.03, 0, 0.005, 0.006] });
    let terms = |frame| transforms(listed.clone(), frame).unwrap().frames[0].distortion;
    assert_eq!(terms(json!({})), [0.01, 0.02, 0.005, 0.006, 0.03, 0.0, 0.0, 0.0]);
    assert_eq!(terms(json!({ "k2": 0.04 })), [0.0, 0.04, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_refused(transforms(listed, json!({ "distortion_params": [0.1] })), "expected k1, k2, k3, k4, p1 and p2");
}

#[test]
fn a_fisheye_does_not_pass_for_a_radial_tangential_lens() {
    let terms = |keys: Value| transforms(json!({ "fl_x": 9 }), keys).map(|rig| rig.frames[0].distortion);
    for (keys, message) in [
        (json!({ "k1": 0.1, "k2": 0.01, "k3": 0.001, "k4": 0 }), "as a fisheye may"),
        (json!({ "dist_coeffs": [0.1, 0.01, 0.001, 0.002] }), "as a fisheye may"),
        (json!({ "k1": 0.1, "distortion_model": "equidistant" }), "lens model \"EQUIDISTANT\""),
        (json!({ "camera_type": "fisheye" }), "lens model \"FISHEYE\""),
        (json!({ "k1": 0.1, "k4": 0.1, "p1": 0 }), "a radial term k4"),
    ] {
        assert!(terms(keys).unwrap_err().to_string().contains(message), "{message}");
    }
    for keys in [
        json!({ "k1": 0.1, "k2": 0.2, "k3": 0, "k4": 0, "p1": 0.01, "p2": 0.02, "is_fisheye": 0 }),
        json!({ "dist_coeffs": [[0.1, 0.2, 0.01, 0.02, 0]] }),
        json!({ "camera_model": "OPENCV", "distortion": [0.1, 0.2, 0.01, 0.02] }),
        json!({ "distortion": { "k1": 0.1, "k2": 0.2, "p1": 0.01, "p2": 0.02 } }),
    ] {
        assert_eq!(terms(keys).unwrap(), [0.1, 0.2, 0.01, 0.02, 0.0, 0.0, 0.0, 0.0]);
    }
    assert_eq!(terms(json!({ "k4": 0.1, "k5": 0.2, "k6": 0.3 })).unwrap()[5..], [0.1, 0.2, 0.3]);
}

#[test]
fn colmaps_fisheyes_land_where_pycolmap_has_them() {
    for (camera, point, pixel) in [
        (
            "SIMPLE_RADIAL_FISHEYE 1280 960 300 640.5 480.25 -0.03",
            [-5.0, 3.0, 1.0],
            [301.32836166986993, 683.752982998078],
        ),
        (
            "RADIAL_FISHEYE 1280 960 300 640.5 480.25 -0.03 0.004",
            [-5.0, 3.0, 1.0],
            [295.77539547397345, 687.084762715616],
        ),
        ("OPENCV_FISHEYE 1280 960 300 310 640.5 480.25 -0.03 0.004 -0.001 0.0001", [-5.0, 3.0, 1.0], FISHEYE_PIXEL),
    ] {
        let files =
            [("cameras.txt", &format!("7 {camera}").into_bytes()[..]), ("images.txt", b"1 1 0 0 0 0 0 0 7 a.png")];
        assert_lands(&read(&files, "").unwrap(), 0, point, pixel);
    }
}

/// Where OpenCV and pycolmap have the point (−5, 3, 1) under the `OPENCV_FISHEYE` of these tests.
const FISHEYE_PIXEL: [f64; 2] = [297.96528708209604, 692.6215220091004];

#[test]
fn transforms_have_fisheyes_and_panoramas() {
    let k = json!({ "fl_x": 300, "fl_y": 310, "cx": 640.5, "cy": 480.25, "w": 1280, "h": 960 });
    for keys in [
        json!({ "camera_model": "OPENCV_FISHEYE", "k1": -0.03, "k2": 0.004, "k3": -0.001, "k4": 0.0001 }),
        json!({ "is_fisheye": true, "k1": -0.03, "k2": 0.004, "k3": -0.001, "k4": 0.0001, "p1": 0, "camera_angle_x": 2 }),
        json!({ "camera_model": "opencv_fisheye", "dist_coeffs": [[-0.03], [0.004], [-0.001], [0.0001]] }),
        json!({ "camera_model": "OPENCV_FISHEYE", "distortion_params": [-0.03, 0.004, -0.001, 0.0001, 0, 0] }),
    ] {
        assert_lands(&transforms(k.clone(), keys).unwrap(), 0, [-4.0, -3.0, -1.0], FISHEYE_PIXEL);
    }
    let fisheye = || json!({ "camera_model": "OPENCV_FISHEYE" });
    assert_refused(transforms(json!({ "fl_x": 9, "p1": 0.1 }), fisheye()), "other terms than k1 to k4");
    assert_refused(transforms(json!({ "camera_angle_x": 3 }), fisheye()), "a fisheye's focal length in pixels");

    let faults = |mut rig: Rig| rig.examine(&Default::default()).unwrap().faults.concat();
    let whole =
        json!({ "camera_model": "EQUIRECTANGULAR", "w": 80, "h": 40, "fl_x": 40, "fl_y": 40, "cx": 40, "cy": 20 });
    let alone = json!({ "camera_model": "EQUIRECTANGULAR", "w": 80, "h": 40 });
    for rig in [transforms(whole.clone(), json!({})), transforms(alone.clone(), json!({})), transforms(k, alone)] {
        // To the right and behind, and 45° up.
        assert_lands(rig.as_ref().unwrap(), 0, [2.0, 2f64.sqrt(), 1.0], [70.0, 10.0]);
        assert_eq!(faults(rig.unwrap()), "");
    }
    assert!(faults(transforms(whole, json!({ "fl_y": 60 })).unwrap()).contains("not that of a whole panorama"));
}

#[test]
fn a_mixed_rig_is_written_read_and_checked() {
    let (folder, rig) =
        (tempfile::tempdir().unwrap(), geoattn_data::random_mixed_rig(3, 1.0, &[Lens::Fisheye, Lens::Panorama]));
    geoattn_data::write_rig(folder.path(), &rig).unwrap();
    let mut found = geoattn_data::read_checked_rig(&folder, &Default::default()).unwrap();
    for (at, frame) in rig.frames.iter().enumerate() {
        let pixel = frame.camera(frame.size.unwrap()).unwrap().project([3.0, -2.0, 1.0]).unwrap();
        let again = found.frames[at].camera(frame.size.unwrap()).unwrap().project([3.0, -2.0, 1.0]).unwrap();
        assert!((0..2).all(|axis| (pixel[axis] - again[axis]).abs() < 1e-3), "{again:?}, not {pixel:?}");
    }
    found.frames.iter_mut().for_each(|frame| frame.axes = geoattn::Axes::OpenCv);
    assert!(found.examine(&Default::default()).unwrap().faults.concat().contains("looks flipped"));

    let mut pair = geoattn_data::random_pair(0);
    pair.frames[1].lens = Lens::Fisheye;
    let refusal = geoattn_data::write_rectified(&folder.path().join("pair"), &pair).unwrap_err();
    assert_eq!(refusal.to_string(), "view \"1\" is a fisheye, but a Middlebury scene takes only pinholes");
}

#[test]
fn the_largest_of_colmaps_models_is_read() {
    let (lens, views) = (b"7 SIMPLE_PINHOLE 40 30 10 20 15", format!("{IMAGE}\n\n2 1 0 0 0 0 0 0 7 b.png"));
    let files: [(_, &[u8]); 4] = [
        ("sparse/1/cameras.txt", lens),
        ("sparse/1/images.txt", IMAGE.as_bytes()),
        ("sparse/10/cameras.txt", lens),
        ("sparse/10/images.txt", views.as_bytes()),
    ];
    for path in ["", "sparse"] {
        let rig = read(&files, path).unwrap();
        assert!(rig.frames.len() == 2 && rig.warnings[0].contains("1 (1 view)"), "{:?}", rig.warnings);
    }
    let named = read(&files, "sparse/1").unwrap();
    assert_eq!((named.frames.len(), named.warnings.len()), (1, 0));
}

#[test]
fn reduced_images_stand_in_for_missing_ones() {
    let frame =
        json!({ "file_path": "./images/a.jpg", "transform_matrix": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]] });
    let file = json!({ "fl_x": 80, "cx": 80, "cy": 60, "frames": [frame] }).to_string();
    let rig =
        read(&[("transforms.json", file.as_bytes()), ("images_4/a.png", b""), ("images_8/a.png", b"")], "").unwrap();
    assert!(rig.frames[0].image_path().unwrap().ends_with("images_4/a.png") && rig.frames[0].size == Some([160, 120]));
    let model: [(_, &[u8]); 3] = [
        ("sparse/0/cameras.txt", b"7 SIMPLE_PINHOLE 80 60 10 40 30"),
        ("sparse/0/images.txt", IMAGE.as_bytes()),
        ("images_2/a #1.png", b""),
    ];
    assert!(read(&model, "").unwrap().frames[0].has_image());
}

#[test]
fn names_may_come_from_a_system_that_ignores_case() {
    let files: [(_, &[u8]); 5] = [
        ("été 1/sparse/CAMERAS.TXT", b"7 SIMPLE_PINHOLE 40 30 10 20 15"),
        ("été 1/sparse/images.txt", "1 1 0 0 0 0 0 0 7 côté\\a b.png\n\n2 1 0 0 0 0 0 0 7 c".as_bytes()),
        ("été 1/sparse/points3d.txt", b"1 2 3 4 0 0 0 0"),
        ("été 1/images/côté/a b.PNG", b""),
        ("été 1/images/c.png", b""),
    ];
    let rig = read(&files, "été 1").unwrap();
    assert!(rig.frames.iter().all(|frame| frame.has_image()) && rig.points == ndarray::array![[2.0, 3.0, 4.0]]);
}

#[test]
fn realestate_intrinsics_are_fractions_of_the_image() {
    let clip = b"https://example.org/clip\n33 0.5 1 0.5 0.25 0 0 1 0 0 1 0 1 0 0 0 0 1 0\n66 0.5 1 0.5 0.25 0 0 1 0 0 0 0 1 0 0 0 0 1 0\n";
    let bare = read(&[("clip.txt", clip)], "clip.txt").unwrap();
    assert_eq!(
        (bare.frames[0].size, bare.frames[0].camera([200, 100]).unwrap().project([0.0, 1.0, 4.0])),
        (None, Some([125.0, 50.0]))
    );
    assert_lands(
        &read(&[("clip.txt", clip), ("clip/66.png", b"")], "clip.txt").unwrap(),
        0,
        [0.0, 1.0, 4.0],
        [25.0, 15.0],
    );
    assert_refused(read(&[("clip.txt", &clip[..60])], "clip.txt"), "line 2: the frame has 14 numbers; expected 19");
}

#[test]
fn kitti_goes_from_the_lidar_to_pixels() {
    let (p, lidar) = ("100 0 20 50 0 100 15 0 0 0 1 1", "0 -1 0 0 0 0 -1 0 1 0 0 -1");
    let odometry = format!("P0: {p}\nTr: {lidar}");
    let tracking = format!("P0: {p}\nR_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam {lidar}");
    for (files, path) in [
        ([("calib.txt", odometry.as_bytes()), ("image_0/000000.png", b"")], ""),
        ([("calib/0003.txt", tracking.as_bytes()), ("image_00/0003/000000.png", b"")], "calib/0003.txt"),
    ] {
        assert_lands(&read(&files, path).unwrap(), 0, [10.0, -1.0, 0.5], [33.5, 9.0]);
    }
    let raw = format!("calib_time: 09-Jan-2012 13:57:47\nS_rect_02: 1.242e+03 3.75e+02\nP_rect_02: {p}");
    assert_eq!(read(&[("calib_cam_to_cam.txt", raw.as_bytes())], "").unwrap().frames[0].size, Some([1242, 375]));
    let (cameras, lidar) = (format!("P_rect_02: {p}"), b"R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 -1");
    let image = "2011_09_26_drive_0001_sync/image_02/data/0000000000.png";
    let day = [("calib_cam_to_cam.txt", cameras.as_bytes()), ("calib_velo_to_cam.txt", lidar), (image, b"")];
    assert_lands(&read(&day, "").unwrap(), 0, [10.0, -1.0, 0.5], [33.5, 9.0]);
    assert_refused(
        read(&[("calib.txt", format!("{odometry}\nP0: 1{p}").as_bytes())], ""),
        "line 3: P0 differs from that on line 1",
    );
}

#[test]
fn what_is_no_rig() {
    assert_refused(read(&[("scan.txt", b"x y z\n1 2 3")], "scan.txt"), "no cameras");
    assert_refused(read(&[("scan.txt", b"")], ""), "no cameras");
    assert_refused(read(&[("calib.txt", b"cam0=[1 0 0; 0 1 0; 0 0 1]")], ""), "there is no baseline");
    assert_refused(read(&[("calib.txt", b"cam0=[1 0 0; 0 1 0; 0 0 1]\nbaseline=-8")], ""), "the baseline is -8");
    assert!(matches!(read_rig("absent.json"), Err(Error::Io { .. })));
}
