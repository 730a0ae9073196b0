//! Seeded mutations of a small file of each format. `GEOATTN_FUZZ_CASES` sets their number for each.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use geoattn_data::*;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use zip::CompressionMethod::Deflated;

use crate::{binary, copies, images, meshes, numpy, scanners, sets};

#[rustfmt::skip]
const WORDS: [&str; 48] = [
    "0", "1", "-1", "3", "255", "65536", "268435456", "4294967295", "9223372036854775807", "-9223372036854775808",
    "18446744073709551615", "1e308", "-1e308", "1e-320", "0.5", "1,234", "nan", "inf", "null", "true", "[]", "{}", "x",
    "rgb", "list", "double", "U", "é", "\u{2212}", "\u{feff}", "\n", "\r", "\t", " ", ",", ";", "\"", "'", "#",
    "(", ")", "[", "]", "{", ":", "\\", "a 1 2 3\nb 1 2 3 4\n", "\0",
];
const COUNTS: [u64; 12] = [0, 1, 2, 3, 127, 255, 65535, 1 << 20, 1 << 28, u32::MAX as u64, 1 << 63, u64::MAX];

/// Changes a byte, a binary number, a word or a line, or cuts the file.
fn mutate(file: &mut Vec<u8>, random: &mut ChaCha8Rng) {
    let at = random.random_range(0..=file.len());
    let around = |is_inside: fn(&u8) -> bool| {
        let before = file[..at].iter().rev().take_while(|byte| is_inside(byte)).count();
        at - before..at + file[at..].iter().take_while(|byte| is_inside(byte)).count()
    };
    let (word, line) =
        (around(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte)), around(|&byte| byte != b'\n'));
    let over = |bytes: &[u8]| (at..file.len().min(at + bytes.len()), bytes.to_vec());
    let (token, count) = (WORDS.choose(random).unwrap().as_bytes(), COUNTS.choose(random).unwrap().to_le_bytes());
    let (range, new) = match random.random_range(0..16) {
        0..=2 => over(&[random.random()]),
        3..=5 => over(&count[..1 << random.random_range(0..4)]),
        6 => over(&[f64::NAN, f64::INFINITY, f64::MAX, -1.0].choose(random).unwrap().to_le_bytes()),
        7..=9 => (word, token.to_vec()),
        10 => (at..at, token.to_vec()),
        11 => (at..at, token.repeat(1 << random.random_range(1..10))),
        12 => (word, Vec::new()),
        13 => (line, Vec::new()),
        14 => (line.start..line.start, [&file[line], b"\n"].concat()),
        _ => (at..file.len(), Vec::new()),
    };
    file.splice(range, new);
}

/// Overwrites a file in place. Emptying it first, as `fs::write` does, makes the system wait for the disk.
fn replace(path: &Path, content: Vec<u8>) {
    let mut file = std::fs::File::options().write(true).create(true).truncate(false).open(path).unwrap();
    file.write_all(&content).and_then(|()| file.set_len(content.len() as u64)).unwrap();
}

type Files = Vec<(&'static str, Vec<u8>)>;

/// Mutates one of `files` at a time. `pack` makes a file of the mutant, past the checksums that would hide it.
fn fuzz(
    label: &str,
    files: Files,
    pack: fn(&str, Vec<u8>) -> Vec<u8>,
    read: impl Fn(&Path, &Path) -> Result<(), Error>,
) {
    let cases = std::env::var("GEOATTN_FUZZ_CASES").map_or(150, |cases| cases.parse().unwrap());
    let root = sets::folder(&Vec::from_iter(files.iter().map(|(name, file)| (*name, pack(name, file.clone())))));
    files.iter().for_each(|(name, _)| read(root.path(), &root.path().join(name)).unwrap());
    let (mut accepted, mut slowest) = (0, (0.0, 0));
    for case in 0..cases {
        let mut random = ChaCha8Rng::seed_from_u64(case);
        let (name, whole) = files.choose(&mut random).unwrap();
        let (path, mut file) = (root.path().join(name), whole.clone());
        (0..random.random_range(1..4)).for_each(|_| mutate(&mut file, &mut random));
        replace(&path, pack(name, file.clone()));
        let start = Instant::now();
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(root.path(), &path))) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(error)) => assert!(error.to_string().starts_with('/') || cfg!(windows), "{error} names no file"),
            Err(_) => panic!("{label}, case {case}: {name} with \"{}\"", file.escape_ascii()),
        }
        slowest = Some((start.elapsed().as_secs_f64(), case)).filter(|timed| *timed > slowest).unwrap_or(slowest);
        replace(&path, pack(name, whole.clone()));
    }
    println!("{label}: {accepted} of {cases} cases were read; case {} took longest, {:.3} s", slowest.1, slowest.0);
}

fn as_is(_: &str, file: Vec<u8>) -> Vec<u8> {
    file
}

/// Reads a cloud, which must be sound and must come back from being labelled.
fn cloud(_: &Path, path: &Path) -> Result<(), Error> {
    let cloud = read_cloud(path)?;
    let rows = cloud.positions.nrows();
    assert!(
        cloud.positions.iter().all(|x| x.is_finite()) && cloud.attributes.values().all(|values| values.nrows() == rows)
    );
    let is_las = matches!(cloud.format, Format::Las | Format::Laz) && cloud.dropped_rows.is_empty();
    let output = path.with_file_name(if is_las { "out.las" } else { "out.ply" });
    replace(&output, with_classes(path, &output, &vec![1; rows])?);
    assert_eq!(read_cloud(output).unwrap().positions, cloud.positions);
    Ok(())
}

fn rig(folder: &Path, _: &Path) -> Result<(), Error> {
    read_rig(folder).map(drop)
}

#[test]
fn tables() {
    let files = [
        ("a.csv", "Scan 1\n\"Z\";x [m];Y;note;r;g;b\n1.234,5;2;3;\"a\nb\";1;2;3\n4;#N/A;6,5e1;c;4;5;6\n"),
        ("a.pts", "2\n1.5 2 3 -9 255 0 0 0 0 1\n4 5\t6 7 0 9 0 1 0 0 # a\n1\n7 8 9 1 2 3 4 0 1 0\n"),
        ("a.txt", ",0,1,2\n0,1.5,2,3\n1,4,5,6\n"),
        ("a.xyz", "//X,Y,Z\r\n2\r\n1,2,3\r\n4,5,6\r\n"),
    ];
    fuzz("tables", files.map(|(name, text)| (name, text.into())).into(), as_is, cloud);
}

#[test]
fn ply() {
    fuzz("PLY", vec![("a.ply", meshes::binary_ply(3)), ("b.ply", meshes::text_ply(3).into())], as_is, cloud);
}

#[test]
fn pcd() {
    let files = [("a.pcd", "ascii"), ("b.pcd", "binary"), ("c.pcd", "binary_compressed")];
    fuzz("PCD", files.map(|(name, encoding)| (name, binary::pcd(encoding, 3))).into(), as_is, cloud);
}

#[test]
fn off() {
    let mesh = "COFF\n4 2 0\n0 0 0 1 2 3\n1 0 0 1 2 3\n1 1 0 1 2 3\n0 1 1 1 2 3\n4 0 1 2 3\n3 0 1 3\n";
    fuzz("OFF", vec![("a.off", mesh.into())], as_is, |root, path| {
        cloud(root, path).and(read_shapes(path, Split::All, 8).map(drop))
    });
}

#[test]
fn las() {
    let mut builder = las::Builder::from((1, 2));
    let keys = [1_u16, 1, 0, 2, 3072, 0, 1, 2263, 3077, 34736, 1, 0].into_iter().flat_map(u16::to_le_bytes).collect();
    for (record_id, data) in
        [(2112, br#"COMPD_CS["a",PROJCS["b",UNIT["c",0.3]]]"#.to_vec()), (34735, keys), (34736, vec![63; 8])]
    {
        builder.vlrs.push(las::Vlr { user_id: "LASF_Projection".into(), record_id, data, ..Default::default() });
    }
    let mut writer = las::Writer::new(std::io::Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    writer.write_point(las::Point::default()).unwrap();
    let placed = writer.into_inner().unwrap().into_inner();
    let files = vec![
        ("a.las", binary::las(7, false)),
        ("b.las", binary::las_with_extras(&[&["a"], &["b"]])),
        ("c.las", placed),
    ];
    fuzz("LAS", files, as_is, |root, path| cloud(root, path).map(|()| drop(with_classes(path, "a.laz", &[1; 3]))));
}

#[test]
fn laz() {
    fuzz("LAZ", vec![("a.laz", binary::las(3, true)), ("b.laz", binary::las(7, true))], as_is, cloud);
}

#[test]
fn copc_with_a_confidence() {
    let files = vec![("a.laz", copies::copc()), ("b.las", binary::las_with_extras(&[&["confidence"]]))];
    fuzz("COPC", files, as_is, |_, path| {
        let (cloud, output) = (read_cloud(path)?, path.with_file_name("out").with_extension(path.extension().unwrap()));
        let count = cloud.positions.nrows();
        replace(&output, CloudReader::default().with_confidence(path, &output, &vec![1; count], &vec![0.5; count])?);
        let copy = read_cloud(output).unwrap();
        // Beside a field such as `confidence!`, the reader gives the new one a number.
        let mut named = copy.attributes.iter().filter(|(name, _)| name.starts_with("confidence"));
        assert!(copy.positions == cloud.positions && named.any(|(_, values)| values.iter().all(|&value| value == 0.5)));
        Ok(())
    });
}

#[test]
fn e57() {
    let files = vec![("a.e57", scanners::unpaged(&scanners::two_scans()))];
    fuzz("E57", files, |_, file| scanners::paged(file), cloud);
}

#[test]
fn sweeps() {
    let files = vec![
        ("a.bin", binary::sweep(0.0, |_| vec![0.5]).repeat(6)),
        ("a.pcd.bin", binary::sweep(0.0, |i| vec![9.0, i])),
    ];
    fuzz("sweeps", files, as_is, cloud);
}

/// An NPY file from a header's text, a line break and the data. A header of the wrong length would not be parsed.
fn array(file: Vec<u8>) -> Vec<u8> {
    let length = file.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    [b"\x93NUMPY\x01\x00", &(length as u16).to_le_bytes()[..], &file].concat()
}

fn unpacked(dtype: &str, fortran: bool, shape: &str) -> Vec<u8> {
    numpy::npy(dtype, fortran, shape, crate::floats(crate::points())).split_off(10)
}

#[test]
fn npy() {
    let fields = unpacked("[('x', '<f4'), ('y', '>i4'), ('z', '<u4')]", false, "3,");
    let files = vec![
        ("coord.npy", fields),
        ("color.npy", unpacked("'<f4'", true, "3, 3")),
        ("segment.npy", unpacked("'<i2'", false, "3, 6")),
    ];
    fuzz("NPY", files, |_, file| array(file), |root, path| cloud(root, path).and(read_cloud(root).map(drop)));
}

#[test]
fn npz() {
    fn pack(name: &str, file: Vec<u8>) -> Vec<u8> {
        let (stack, plain) = (array(unpacked("'<f4'", false, "3, 1, 3")), numpy::float_array("3, 3"));
        match name {
            "a.npz" => numpy::npz(&[("points", array(file)), ("normals", plain)], Deflated),
            "b.npz" => numpy::npz(&[("points", stack), ("labels", array(file))], Deflated),
            _ => file,
        }
    }
    let whole = numpy::npz(&[("a", numpy::float_array("3, 3"))], Deflated);
    let files = vec![
        ("a.npz", unpacked("'<f4'", true, "1, 3, 3")),
        ("b.npz", unpacked("'<U3'", false, "3,")),
        ("c.npz", whole),
    ];
    let read = |_: &Path, path: &Path| read_shapes(path, Split::All, 2).map(|_| drop(read_cloud(path)));
    fuzz("NPZ", files, pack, read);
}

#[test]
fn colmap() {
    let text = [
        ("cameras.txt", "# a\n7 OPENCV 40 30 10 10 20 15 0.1 0 0.1 0\n8 RADIAL 40 30 10 20 15 0.4 1.6\n"),
        ("images.txt", "1 0 0 0 1 0 0 2 7 a b.png\n1.5 2.5 -1\n2 1 0 0 0 0 0 0 8 c\n\n"),
        ("points3D.txt", "1 2 3 4 5 6 7 0.5 1 0\n"),
    ];
    fuzz("COLMAP text", text.map(|(name, text)| (name, text.into())).into(), as_is, rig);
    let floats = |values: &[f64]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let [one, side] = [1_u64, 40].map(u64::to_le_bytes);
    let pose = floats(&[0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 2.0]);
    let files = vec![
        (
            "cameras.bin",
            [&one[..], &[7, 0, 0, 0, 2, 0, 0, 0], &side, &side, &floats(&[10.0, 20.0, 15.0, 0.1])].concat(),
        ),
        ("images.bin", [&one[..], &[1, 0, 0, 0], &pose, &[7, 0, 0, 0], b"a\0", &one, &[0; 24]].concat()),
        ("points3D.bin", [&one[..], &one, &floats(&[1.0; 3]), &[0; 11], &one, &one].concat()),
    ];
    fuzz("COLMAP binary", files, as_is, rig);
}

#[test]
fn calibrations() {
    let transforms = r#"{"camera_angle_x": 1, "fl_y": 9, "cx": 4, "w": 8, "h": 6, "k1": 0.1, "ply_file_path": "a.ply",
        "frames": [{"file_path": "a", "distortion_params": [0, 0, 0, 0, 0.1, 0], "camera_model": "OPENCV",
        "transform_matrix": [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]}]}"#;
    let kitti =
        "P0: 9 0 2 5 0 9 1 0 0 0 1 1\nR_rect 1 0 0 0 1 0 0 0 1\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 -1\nS_rect_00: 8 6\n";
    let clip = "https://example.org\n33 0.5 1 0.5 0.25 0 0 1 0 0 1 0 1 0 0 0 0 1 0\n";
    for (label, name, text) in
        [("transforms", "a.json", transforms), ("KITTI", "a.txt", kitti), ("RealEstate10K", "a.txt", clip)]
    {
        fuzz(label, vec![(name, text.into())], as_is, |_, path| {
            read_rig(path).map(|rig| drop(rig.frames[0].camera_to_world()))
        });
    }
}

fn pairs(folder: &Path, _: &Path) -> Result<(), Error> {
    for pair in find_pairs(folder, Split::All, Calibration::default())? {
        pair.depth()?;
        pair.frames.iter().try_for_each(|frame| frame.image([4, 4]).map(drop))?;
    }
    Ok(())
}

fn sealed(name: &str, file: Vec<u8>) -> Vec<u8> {
    if name.ends_with(".png") { images::resealed(file) } else { file }
}

#[test]
fn middlebury() {
    let files = vec![
        ("calib.txt", format!("{}width=2\nheight=1", images::CALIBRATION).into()),
        ("disp0.pfm", float_image(ndarray::array![[3.0, 4.0]].view())),
        ("im0.png", images::encoded(image::ImageFormat::Png)),
        ("im1.jpg", images::encoded(image::ImageFormat::Jpeg)),
    ];
    fuzz("Middlebury, PFM, PNG and JPEG", files, sealed, pairs);
}

#[test]
fn depth_frames() {
    let (image, labels) = (
        label_image(ndarray::array![[0, 2500]].view()),
        sets::png(png::ColorType::Indexed, png::BitDepth::Four, &[0x3c]),
    );
    let mut files: Files =
        ["color/1.png", "color/2.png", "depth/1.png", "depth/2.png"].map(|name| (name, image.clone())).into();
    files.extend([
        ("label/1.png", labels),
        ("color/intrinsics.json", r#"{"fx": 4, "fy": 6, "cx": 1.5, "cy": 1.5, "width": 4, "height": 2}"#.into()),
        ("intrinsics.txt", "2 0 0.5\n0 3 0.5\n0 0 1\n".into()),
        ("pose.txt", "0.5 2 0 0 0 0 0 1\n1,0,0,9,0,1,0,0,0,0,1,0\n".into()),
        ("train.txt", "color/1.png depth/1.png\n".into()),
        ("val.txt", "2\n".into()),
    ]);
    fuzz("RGB-D frames", files, sealed, |root, path| {
        pairs(root, path).and(find_frames(root, Split::Train, Calibration::default()).map(drop))
    });
}

#[test]
fn nuscenes() {
    let (written, mut drive) = (tempfile::tempdir().unwrap(), random_drive(1));
    drive.keyframes.truncate(2);
    for keyframe in &mut drive.keyframes {
        keyframe.frames.truncate(1);
        keyframe.objects.truncate(1);
    }
    write_drives(written.path(), &[drive], &[]).unwrap();
    #[rustfmt::skip]
    let tables = [
        "attribute.json", "calibrated_sensor.json", "category.json", "ego_pose.json", "instance.json", "sample.json",
        "sample_annotation.json", "sample_data.json", "scene.json", "sensor.json", "splits.json",
    ];
    let files = tables.map(|name| (name, std::fs::read(written.path().join("v1.0-synthetic").join(name)).unwrap()));
    fuzz("nuScenes", files.into(), as_is, |root, _| read_drives(root, Split::Train).map(drop));
}
