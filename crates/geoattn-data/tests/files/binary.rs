//! PCD, LAS, LAZ and raw sweeps.

use std::io::Cursor;

use geoattn_data::{CloudReader, Format, with_classes};
use ndarray::array;
use rand::{Rng, SeedableRng};

use crate::sets::folder;
use crate::{assert_rejected, floats, points, read};

/// A packed colour that is opaque, and a signalling NaN when read as a float.
const PACKED: u32 = 0xff99_3300;

pub fn pcd(encoding: &str, count: u64) -> Vec<u8> {
    let header = format!(
        "VERSION .7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH {count}\nHEIGHT 1\n\
         POINTS {count}\nDATA {encoding}\n"
    );
    let (points, color) = (points(), PACKED.to_le_bytes());
    let body: Vec<u8> = match encoding {
        "ascii" => {
            points.outer_iter().flat_map(|p| format!("{} {} {} {PACKED}\n", p[0], p[1], p[2]).into_bytes()).collect()
        }
        "binary" => points.outer_iter().flat_map(|p| [floats(p.to_vec()), color.to_vec()].concat()).collect(),
        _ => {
            // Field after field, as two LZF literal runs of 24 bytes.
            let plain = [floats(points.t().iter().copied()), color.repeat(3)].concat();
            [&50_u32.to_le_bytes()[..], &48_u32.to_le_bytes(), &[23], &plain[..24], &[23], &plain[24..]].concat()
        }
    };
    [header.into_bytes(), body].concat()
}

#[test]
fn pcd_encodings_agree() {
    for encoding in ["ascii", "binary", "binary_compressed"] {
        let cloud = read("a.PCD", pcd(encoding, 3)).unwrap();
        assert_eq!(cloud.positions, points(), "{encoding}");
        assert_eq!(cloud.attributes["color"].row(2), array![0.6, 0.2, 0.0], "{encoding}");
        assert_rejected("a.pcd", pcd(encoding, 4_000_000_000_000), "4000000000000");
        assert!(read("a.pcd", pcd(encoding, 2)).is_err(), "{encoding}");
    }
}

pub fn las(format: u8, compressed: bool) -> Vec<u8> {
    let mut builder = las::Builder::from((1, 4));
    builder.point_format = las::point::Format::new(format).unwrap();
    builder.point_format.is_compressed = compressed;
    let mut writer = las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    for p in points().outer_iter() {
        let color = Some(las::Color::new(65535, 13107, 0));
        let point = las::Point {
            x: p[0],
            y: p[1],
            z: p[2],
            intensity: 7,
            gps_time: Some(3e8 + 0.001),
            color,
            ..Default::default()
        };
        writer.write_point(point).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

#[test]
fn a_pcd_header_at_fault_is_quoted() {
    for (old, new, message) in [
        ("VERSION .7", "VERSION 0.8", "VERSION is \"0.8\"; expected 0.5, 0.6 or 0.7"),
        ("SIZE 4 4 4 4", "SIZE 4 4 4", "SIZE is \"4 4 4\"; expected a whole number for each of 4 fields"),
        ("SIZE 4 4 4 4", "SIZE 4 4 3 4", "\"F3\" is no type and size"),
        ("HEIGHT 1\n", "", "HEIGHT is missing"),
        ("HEIGHT 1", "HEIGHT 1\nVIEWPOINT 0 0 0", "VIEWPOINT is \"0 0 0\"; expected seven numbers"),
        ("DATA ascii", "DATA text", "DATA is \"text\""),
    ] {
        assert_rejected("a.pcd", String::from_utf8(pcd("ascii", 3)).unwrap().replace(old, new), message);
    }
}

#[test]
fn a_pcd_may_lack_its_version_and_spell_its_colour_as_a_large_float() {
    for encoding in ["ascii", "binary", "binary_compressed"] {
        assert_eq!(read("a.pcd", &pcd(encoding, 3)["VERSION .7\n".len()..]).unwrap().positions, points(), "{encoding}");
    }
    let text = String::from_utf8(pcd("ascii", 3)).unwrap().replace(&PACKED.to_string(), "4.2108e+06");
    assert_eq!(read("a.pcd", text).unwrap().attributes["color"].row(2), array![128.0, 128.0, 224.0] / 255.0);
}

#[test]
fn a_missing_colour_leaves_the_others_of_a_pcd_alone() {
    let text = String::from_utf8(pcd("ascii", 3)).unwrap().replacen(&PACKED.to_string(), "nan", 1);
    assert_eq!(read("a.pcd", text).unwrap().attributes["color"].row(2), array![0.6, 0.2, 0.0]);
}

/// Two points with two 16-bit extra values each, and `records` that describe fields, the last after another
/// extended record.
pub fn las_with_extras(records: &[&[&str]]) -> Vec<u8> {
    let describe = |name: &&str| {
        let mut descriptor = [0; 192];
        // Signed, with a scale of a half, and -9 for a missing value.
        descriptor[2..4].copy_from_slice(&[4, 0b1001]);
        descriptor[4..4 + name.len()].copy_from_slice(name.as_bytes());
        descriptor[40..48].copy_from_slice(&(-9_i64).to_le_bytes());
        descriptor[112..120].copy_from_slice(&0.5_f64.to_le_bytes());
        descriptor
    };
    let record = |record_id, data| las::Vlr { user_id: "LASF_Spec".into(), record_id, data, ..Default::default() };
    let mut builder = las::Builder::from((1, 4));
    builder.point_format.extra_bytes = 4;
    builder.vlrs = records.iter().map(|fields| record(4, fields.iter().flat_map(describe).collect())).collect();
    builder.evlrs = [record(3, b"note".to_vec())].into_iter().chain(builder.vlrs.pop()).collect();
    let mut writer = las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    for extras in [[3_i16, 4], [-9, 6]] {
        let extra_bytes = extras.into_iter().flat_map(i16::to_le_bytes).collect();
        writer.write_point(las::Point { extra_bytes, ..Default::default() }).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

#[test]
fn extra_bytes_are_scaled_numbered_and_may_be_missing() {
    let attributes = read("a.las", las_with_extras(&[&["echo [0]", "echo [1]"]])).unwrap().attributes;
    assert_eq!((attributes["echo_0"][(0, 0)], &attributes["echo_1"]), (1.5, &array![[2.0], [3.0]]));
    assert!(attributes["echo_0"][(1, 0)].is_nan());
    assert!(read("a.las", las_with_extras(&[&["a", "b", "too many"]])).unwrap().attributes.is_empty());
}

#[test]
fn las_and_laz_agree_and_catch_wrong_counts() {
    for (format, compressed) in [(3, false), (3, true), (7, false), (7, true)] {
        let mut file = las(format, compressed);
        let cloud = read("a.LAS", &file).unwrap();
        assert_eq!(cloud.format, if compressed { Format::Laz } else { Format::Las });
        assert!((cloud.positions - points()).iter().all(|error| error.abs() < 1e-12));
        assert_eq!(cloud.attributes["color"].row(0), array![1.0, 0.2, 0.0]);
        assert_eq!((cloud.attributes["intensity"][[1, 0]], cloud.attributes["time"][[1, 0]]), (7.0, 3e8 + 0.001));
        assert!(!cloud.attributes.contains_key("classification"));

        assert_rejected("a.las", [&file[..104], &[file[104] | 0x30], &file[105..]].concat(), "expected 0 to 10");
        for count in [2_u64, 5, 4_000_000] {
            // The 32-bit count of older versions, then the 64-bit one.
            file[107..111].fill(0);
            file[247..255].copy_from_slice(&count.to_le_bytes());
            assert_rejected("a.las", &file, "declare");
        }
    }
}

#[test]
fn a_laszip_record_must_agree_with_itself_and_the_chunks() {
    // It follows the header and its own heading, and has the compressor, the chunks' size, and six bytes an item.
    const RECORD: usize = 375 + 54;
    let changed = |edits: &[(usize, u8)]| {
        let mut file = las(7, true);
        edits.iter().for_each(|&(at, byte)| file[RECORD + at] = byte);
        file
    };
    assert_rejected("a.laz", changed(&[(0, 2)]), "does not describe points of 36 bytes");
    assert_rejected("a.laz", changed(&[(36, 29), (42, 7)]), "does not describe points of 36 bytes");
    assert_rejected("a.laz", changed(&[(12, 2), (13, 0)]), "the compressed chunks hold 2");
}

/// A sweep of twenty points, so that its size suits both layouts.
pub fn sweep(shift: f64, extras: impl Fn(f64) -> Vec<f64>) -> Vec<u8> {
    let row = |i: f64| [vec![shift + 9.0 * i.cos(), shift + 9.0 * i.sin(), shift - 1.7], extras(i)].concat();
    floats((0..20).flat_map(|i| row(i.into())))
}

#[test]
fn a_sweep_is_known_by_its_values_whatever_its_name() {
    for shift in [0.0, 30.0] {
        for name in ["a.bin", "a.PCD.BIN"] {
            for (file, format) in [
                (sweep(shift, |i| vec![i / 20.0]), Format::Kitti),
                (sweep(shift, |i| vec![9.0 * i, i]), Format::NuScenes),
            ] {
                let cloud = read(name, &file).unwrap();
                assert_eq!((cloud.format, cloud.file_rows(), cloud.positions[[0, 0]]), (format, 20, shift + 9.0));
                // Cut to a size that suits only the other layout.
                let cut = if format == Format::Kitti { 300 } else { 384 };
                assert_rejected(name, &file[..cut], "ends inside a point");
            }
        }
    }
}

#[test]
fn other_float_files_are_not_taken_for_sweeps() {
    assert_rejected("a.bin", sweep(0.0, |_| vec![]), "neither a KITTI sweep");
    assert_rejected("a.bin", sweep(0.0, |_| vec![0.5; 3]), "neither a KITTI sweep");
    assert_rejected("a.bin", sweep(30.0, |_| vec![]), "as well as 5");
    assert_rejected("a.bin", "1.0 2.0 3.0 4.0\n", "neither a KITTI sweep");
}

#[test]
fn widths_are_told_apart_where_no_value_is_negative() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut file = |rows: usize, tops: &[f64]| {
        floats(tops.iter().cycle().take(rows * tops.len()).map(|top| top * random.random::<f64>()))
    };
    // A room with colours, five columns of which the last is no ring, and five of fractions.
    assert_rejected("a.bin", file(202, &[8.0, 6.0, 3.0, 255.0, 255.0, 255.0]), "6 floats a point rather than 4");
    assert_rejected("a.bin", file(200, &[8.0, 6.0, 3.0, 1.0, 1.0]), "as well as 5");
    assert_rejected("a.bin", file(200, &[1.0; 5]), "all values are from 0 to 1");
    assert_eq!(read("a.bin", file(200, &[8.0, 8.0, 8.0, 1.0])).unwrap().file_rows(), 200);
}

/// 600 points of a scanner whose two lasers take turns, one near and one far, each with `extras` after it.
fn turns(mut extras: impl FnMut() -> Vec<f64>) -> Vec<u8> {
    floats((0..600).flat_map(|at| {
        let (angle, range) = (f64::from(at) / 95.0, if at % 2 == 0 { 6.0 } else { 40.0 });
        [vec![range * angle.cos(), range * angle.sin(), -1.7], extras()].concat()
    }))
}

#[test]
fn a_painted_sweep_is_refused_until_its_width_is_stated() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    assert_eq!(read("a.bin", turns(|| vec![0.5])).unwrap().file_rows(), 600);
    // A third laser meets the vehicle, always in about one place.
    let blocked = turns(|| vec![0.5])
        .chunks(32)
        .flat_map(|two| [floats([0.1, -0.4, -0.01, 0.5]), two.into()])
        .collect::<Vec<_>>();
    assert_eq!(read("a.bin", blocked.concat()).unwrap().file_rows(), 900);
    for (width, top) in [(3, 1.0), (7, 1.0), (8, 1.0), (8, 255.0), (10, 1.0), (12, 1.0), (15, 1.0), (16, 0.0)] {
        let file = turns(|| (3..width).map(|_| top * random.random::<f64>()).collect());
        assert_rejected("a.bin", &file, "--floats-per-point");
        let root = folder(&[("a.bin", file)]);
        let reader = CloudReader::default().floats_per_point(width);
        let cloud = reader.cloud(root.path().join("a.bin")).unwrap();
        assert_eq!((cloud.file_rows(), cloud.positions[(599, 2)]), (600, (-1.7_f32).into()), "{width}");
        assert_eq!(cloud.attributes.contains_key("intensity"), width > 3);
        assert!(reader.floats_per_point(11).cloud(root.path().join("a.bin")).is_err());
    }
}

#[test]
fn a_pcd_field_of_count_0_has_no_value_or_one() {
    for encoding in ["ascii", "binary", "binary_compressed"] {
        let file = pcd(encoding, 3);
        let start = file.windows(5).position(|word| word == b"WIDTH").unwrap();
        for fields in [
            "FIELDS x y z _ rgb pad\nSIZE 4 4 4 1 4 8\nTYPE F F F U F F\nCOUNT 1 1 1 0 1 0\n",
            "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 0\n",
        ] {
            assert_eq!(
                read("a.pcd", [fields.as_bytes(), &file[start..]].concat()).unwrap(),
                read("a.pcd", &file).unwrap()
            );
        }
    }
}

#[test]
fn a_second_record_of_extra_bytes_goes_on_from_the_first() {
    let whole = read("a.las", las_with_extras(&[&["a", "b"]])).unwrap().attributes;
    for records in [[&["a"][..], &["b"]], [&["a"], &["a", "b"]], [&["a", "b"], &["a", "b"]], [&["a", "b"], &["c"]]] {
        let root = folder(&[("a.las", las_with_extras(&records))]);
        let written = with_classes(root.path().join("a.las"), "b.laz", &[0; 2]).unwrap();
        for cloud in [read("a.las", las_with_extras(&records)), read("b.laz", written)] {
            assert_eq!(Vec::from_iter(cloud.as_ref().unwrap().attributes.keys()), ["a", "b"]);
            assert_eq!(cloud.unwrap().attributes["b"], whole["b"]);
        }
    }
}
