//! Classes written back, with all else kept.

use std::io::Cursor;
use std::path::Path;

use geoattn_data::{Units, check_classes, read_cloud, with_classes};

use crate::read;
use crate::sets::folder;

/// The header, and every point.
fn parsed(bytes: Vec<u8>) -> (las::Header, Vec<las::Point>) {
    let mut reader = las::Reader::new(Cursor::new(bytes)).unwrap();
    (reader.header().clone(), reader.read_all().unwrap().points().map(Result::unwrap).collect())
}

fn check_las(input: &Path) {
    let (before, (header, points)) = (read_cloud(input).unwrap(), parsed(std::fs::read(input).unwrap()));
    let codes: Vec<_> = (0..points.len() as i64).map(|at| 2 + at % 9).collect();
    for name in ["out.las", "out.laz"] {
        let bytes = with_classes(input, name.as_ref(), &codes).unwrap();
        assert_eq!(read(name, &bytes).unwrap().units, before.units);
        let (own, labelled) = parsed(bytes);
        assert_eq!(own.point_format().is_compressed, name == "out.laz");
        let records = |header: &las::Header| {
            Vec::from_iter(
                header.all_vlrs().filter(|record| !["copc", "laszip encoded"].contains(&&record.user_id[..])).cloned(),
            )
        };
        assert_eq!((records(&own), own.bounds(), own.version()), (records(&header), header.bounds(), header.version()));
        assert!(own.all_vlrs().all(|record| record.user_id != "copc") && labelled.len() == points.len());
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
        check_las(&input);
        assert_eq!(check_classes(&input, "a.laz".as_ref(), [2, 64]).is_ok(), format == 6);
    }
}

#[test]
fn real_las_files_keep_all_but_their_classes() {
    let Ok(files) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/formats/las").read_dir() else {
        return eprintln!("skipped: the shared samples are absent");
    };
    files.for_each(|file| check_las(&file.unwrap().path()));
}

#[test]
fn tables_keep_their_rows_and_attributes() {
    let root = folder(&[(
        "in.csv",
        "x,y,z,r,g,b,gain,class\n6000000.01,2,3,255,0,51,0.1,9\nnan,0,0,0,0,0,0,9\n4,5,6,1,2,3,7,9\n".into(),
    )]);
    let input = &root.path().join("in.csv");
    let mut expected = read_cloud(input).unwrap();
    expected.attributes.insert("classification".into(), ndarray::array![[2.0], [300.0]]);
    for name in ["out.ply", "out.pcd", "out.csv", "out.xyz"] {
        let cloud = read(name, with_classes(input, name.as_ref(), &[2, 300]).unwrap()).unwrap();
        assert_eq!(
            (&cloud.positions, &cloud.attributes, &cloud.dropped_rows[..]),
            (&expected.positions, &expected.attributes, &[1][..])
        );
    }
    assert_eq!(with_classes(input, "out.label".as_ref(), &[2, 300]).unwrap(), [2, 0, 0, 0, 0, 0, 0, 0, 44, 1, 0, 0]);
    for (name, message) in
        [("out.bin", "0 to 255, and not 300"), ("out.laz", "only a LAS file"), ("out.e57", "expected a name")]
    {
        assert!(with_classes(input, name.as_ref(), &[2, 300]).unwrap_err().to_string().contains(message));
    }
}
