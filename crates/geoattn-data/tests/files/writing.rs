//! Classes written back, with all else kept.

use std::io::Cursor;
use std::path::Path;

use geoattn_data::{CloudReader, Units, read_cloud, with_classes, write_rig, write_whole};

use crate::common::shared;
use crate::read;
use crate::sets::folder;

/// The header, and every point.
pub fn parsed(bytes: Vec<u8>) -> (las::Header, Vec<las::Point>) {
    let mut reader = las::Reader::new(Cursor::new(bytes)).unwrap();
    (reader.header().clone(), reader.read_all().unwrap().points().map(Result::unwrap).collect())
}

fn check_las(input: &Path) {
    let (before, (header, points)) = (read_cloud(input).unwrap(), parsed(std::fs::read(input).unwrap()));
    let codes: Vec<_> = (0..points.len() as i64).map(|at| 2 + at % 9).collect();
    for name in ["out.las", "out.laz"] {
        let bytes = with_classes(input, name, &codes).unwrap();
        assert_eq!(read(name, &bytes).unwrap().units, before.units);
        let (written, labelled) = parsed(bytes);
        assert_eq!(written.point_format().is_compressed, name == "out.laz");
        let records = |header: &las::Header| {
            Vec::from_iter(
                header.all_vlrs().filter(|record| !["copc", "laszip encoded"].contains(&&record.user_id[..])).cloned(),
            )
        };
        assert_eq!(
            (records(&written), written.bounds(), written.version()),
            (records(&header), header.bounds(), header.version())
        );
        let is_copc = |header: &las::Header| header.all_vlrs().any(|record| record.user_id == "copc");
        assert_eq!((is_copc(&written), labelled.len()), (is_copc(&header) && name == "out.laz", points.len()));
        for ((new, old), &code) in labelled.iter().zip(&points).zip(&codes) {
            let classification = las::point::Classification::new(code as u8).unwrap();
            assert_eq!(*new, las::Point { classification, ..old.clone() }, "{}", input.display());
        }
    }
}

#[test]
fn las_keeps_its_flags_and_its_feet() {
    for (minor, format) in [(2, 3), (4, 6)] {
        let mut builder = las::Builder::from((1, minor));
        builder.point_format = las::point::Format::new(format).unwrap();
        let data = br#"PROJCS["a",UNIT["foot",0.3048]]"#.to_vec();
        let system = las::Vlr { user_id: "LASF_Projection".into(), record_id: 2112, description: String::new(), data };
        if minor == 4 {
            builder.evlrs.push(system)
        } else {
            builder.vlrs.push(system)
        }
        let mut writer = las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
        for x in [1.0, 2.0, 3.0] {
            let color = (format == 3).then_some(las::Color::new(1, 2, 3));
            writer
                .write_point(las::Point { x, is_withheld: x > 2.0, gps_time: Some(x), color, ..Default::default() })
                .unwrap();
        }
        let root = folder(&[("in.las", writer.into_inner().unwrap().into_inner())]);
        let input = root.path().join("in.las");
        assert_eq!(read_cloud(&input).unwrap().units, Units::Metres([0.3048; 2]));
        assert_eq!(read_cloud(&input).unwrap().withheld(), [false, false, true]);
        assert!(with_classes(&input, "a.COPC.laz", &[2; 3]).unwrap_err().to_string().contains("leave .copc out"));
        check_las(&input);
        assert_eq!(CloudReader::default().check_classes(&input, "a.laz".as_ref(), [2, 64], false).is_ok(), format == 6);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_las_files_keep_all_but_their_classes() {
    let files = shared("formats/las").read_dir().unwrap();
    assert!(files.map(|file| check_las(&file.unwrap().path())).count() >= 3);
}

#[test]
fn tables_keep_their_rows_and_attributes() {
    let root = folder(&[(
        "in.csv",
        "x,y,z,r,g,b,gain,class\n6000000.5,2,3,255,0,51,0.25,9\nnan,0,0,0,0,0,0,9\n4,5,6,1,2,3,7,9\n".into(),
    )]);
    let input = &root.path().join("in.csv");
    let mut expected = read_cloud(input).unwrap();
    expected.attributes.insert("classification".into(), ndarray::array![[2.0], [300.0]]);
    for name in ["out.ply", "out.pcd", "out.csv", "out.xyz"] {
        let cloud = read(name, with_classes(input, name, &[2, 300]).unwrap()).unwrap();
        assert_eq!(
            (&cloud.positions, &cloud.attributes, &cloud.dropped_rows[..]),
            (&expected.positions, &expected.attributes, &[1][..])
        );
    }
    assert_eq!(with_classes(input, "out.label", &[2, 300]).unwrap(), [2, 0, 0, 0, 0, 0, 0, 0, 44, 1, 0, 0]);
    let codes = [2, 0, 300].into_iter().flat_map(i32::to_le_bytes);
    let expected = crate::numpy::npy("'<i4'", false, "3,", codes);
    let written = with_classes(input, "out.npy", &[2, 300]).unwrap();
    assert_eq!((&written[10..64], &written[127..]), (&expected[10..64], &expected[expected.len() - 13..]));
    for (name, message) in
        [("out.bin", "0 to 255, and not 300"), ("out.laz", "only a LAS file"), ("out.e57", "expected a name")]
    {
        assert!(with_classes(input, name, &[2, 300]).unwrap_err().to_string().contains(message));
    }
}

#[test]
fn ply_and_pcd_have_the_types_that_their_viewers_read() {
    let root = folder(&[("in.csv", "x,y,z,r,g,b,time\n0.1,2,3,65535,0,13000,300000.001\n".into())]);
    let [ply, pcd] = ["out.ply", "out.pcd"].map(|name| with_classes(root.path().join("in.csv"), name, &[2]).unwrap());
    assert!(String::from_utf8_lossy(&pcd).contains("FIELDS x y z time rgb label\nSIZE 4 4 4 8 4 4\n"));
    for (name, file, x) in [("a.ply", ply, 0.1), ("a.pcd", pcd, f64::from(0.1_f32))] {
        let cloud = read(name, file).unwrap();
        assert_eq!((cloud.positions[(0, 0)], &cloud.attributes["color"]), (x, &ndarray::array![[1.0, 0.0, 0.2]]));
    }
}

#[test]
fn names_of_columns_cannot_become_formulas() {
    let root = folder(&[("in.csv", "x,y,z,=SUM(A1),\"@a,\"\"b\",-1+c\n1,2,3,4,5,6\n".into())]);
    let text = with_classes(root.path().join("in.csv"), "out.csv", &[7]).unwrap();
    assert_eq!(String::from_utf8(text).unwrap(), "x,y,z,1_c,a_b,sum,classification\n1,2,3,6,5,4,7\n");
}

#[test]
fn an_old_las_with_a_newer_flag_keeps_its_header() {
    let mut writer = las::Writer::new(Cursor::new(Vec::new()), las::Header::from((1, 2))).unwrap();
    (1..4).for_each(|x| writer.write_point(las::Point { x: x.into(), ..Default::default() }).unwrap());
    let mut file = writer.into_inner().unwrap().into_inner();
    // The flag for a coordinate system in WKT, of version 1.4.
    file[6] |= 16;
    let root = folder(&[("in.las", file.clone())]);
    assert_eq!(with_classes(root.path().join("in.las"), "out.las", &[0; 3]).unwrap(), file);
}

#[test]
fn a_write_that_fails_leaves_nothing() {
    let root = folder(&[("old", "kept".into()), ("transforms.json/in the way", Vec::new())]);
    let [old, blocked] = ["old", "transforms.json"].map(|name| root.path().join(name));
    assert!(write_whole(&[(&old, b"new"), (&blocked, b"new")]).unwrap_err().to_string().contains("transforms.json"));
    let mut rig = geoattn_data::random_rig(0, 1.0);
    rig.frames.truncate(1);
    write_rig(root.path(), &rig).unwrap_err();
    let count = |inner: &str| root.path().join(inner).read_dir().unwrap().count();
    assert_eq!((std::fs::read(old).unwrap(), count(""), count("images")), (b"kept".to_vec(), 3, 0));
}

#[test]
fn times_far_apart_are_compressed_or_refused() {
    let mut file = crate::binary::las(7, false);
    let last_time = file.len() - 14;
    file[last_time..][..8].copy_from_slice(&(-1.0_f64).to_le_bytes());
    // Only a build that checks for overflow refuses them.
    match with_classes(folder(&[("in.las", file)]).path().join("in.las"), "out.laz", &[1; 3]) {
        Ok(bytes) => assert_eq!(read("out.laz", bytes).unwrap().attributes["time"][(2, 0)], -1.0),
        Err(error) => assert!(error.to_string().ends_with("write .las"), "{error}"),
    }
}

#[test]
fn pcd_keeps_its_view_and_refuses_what_float32_would_spoil() {
    let view = "WIDTH 1\nHEIGHT 2\nVIEWPOINT 1.5 -2 3 0.70710678 0 0 0.70710678\nPOINTS 2\n";
    let root = folder(&[
        ("grid.pcd", format!("FIELDS x y z\nSIZE 8 8 8\nTYPE F F F\n{view}DATA ascii\nnan nan nan\n0.1 2 3\n").into()),
        ("map.csv", "x,y,z\n770500.01,6277500.01,3\n0,0,0".into()),
        ("degrees.csv", "x,y,z\n3.87,43.6,10\n3.8705,43.6004,40".into()),
    ]);
    let written = |name| with_classes(root.path().join(name), "out.pcd", &[2; 2][usize::from(name == "grid.pcd")..]);
    let file = written("grid.pcd").unwrap();
    assert!([view, "SIZE 4 4 4 4\n"].iter().all(|part| String::from_utf8_lossy(&file).contains(part)));
    for name in ["map.csv", "degrees.csv"] {
        assert!(written(name).unwrap_err().to_string().ends_with("write .ply or .csv"));
        assert!(CloudReader::default().check_classes(&root.path().join(name), "out.pcd".as_ref(), [2], false).is_err());
    }
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let root = folder(&[("old", "kept".into())]);
    let path = &root.path().join("old");
    let mut permissions = path.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(path, permissions).unwrap();
    assert!(write_whole(&[(path, b"new")]).unwrap_err().to_string().contains("read-only"));
    assert_eq!(std::fs::read(path).unwrap(), b"kept");
}
