//! E57, as terrestrial scanners write it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2};
use std::io::Cursor;

use e57::RecordValue::{Double, Integer, ScaledInteger, Single};
use e57::{E57Writer, Extension, Quaternion, Record, RecordDataType, RecordName, Transform, Translation};
use geoattn_data::{Error, Format, Units};
use ndarray::{Array2, array};

use crate::{assert_rejected, read};

const PAGE: usize = 1024;
const CHECKSUM: usize = 4;

/// A Cartesian scan with colour and normals, turned a quarter about z and moved; and a spherical one with intensity.
pub fn two_scans() -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = E57Writer::new(&mut file, "file").unwrap();
    writer.register_extension(Extension::new("nor", "http://example.org/normals")).unwrap();
    let field = |name, data_type| Record { name, data_type };
    let whole = |name, max| field(name, RecordDataType::Integer { min: 0, max });
    let millimetres = RecordDataType::ScaledInteger { min: -9000, max: 9000, scale: 0.001, offset: 0.0 };
    let axes = [RecordName::CartesianX, RecordName::CartesianY, RecordName::CartesianZ]
        .map(|name| field(name, millimetres.clone()));
    let color = [RecordName::ColorRed, RecordName::ColorGreen, RecordName::ColorBlue].map(|name| whole(name, 1000));
    let normal = ["normalX", "normalY", "normalZ"]
        .map(|name| field(RecordName::Unknown { namespace: "nor".into(), name: name.into() }, RecordDataType::F32));
    let marks = [Record::CARTESIAN_INVALID_STATE, whole(RecordName::IsColorInvalid, 1)];
    let mut scan = writer.add_pointcloud("first", [&axes[..], &color, &normal, &marks].concat()).unwrap();
    scan.set_transform(Some(Transform {
        rotation: Quaternion { w: FRAC_1_SQRT_2, x: 0.0, y: 0.0, z: FRAC_1_SQRT_2 },
        translation: Translation { x: 770_000.0, y: 6_277_000.0, z: 10.0 },
    }));
    for (position, marks) in [([1000, 2000, 3000], [0, 0]), ([1000, 0, 0], [1, 0]), ([-500, 0, 0], [0, 1])] {
        let values = [position.map(ScaledInteger), [1000, 500, 0].map(Integer), [1.0, 0.0, 0.0].map(Single)];
        scan.add_point(values.into_iter().flatten().chain(marks.map(Integer)).collect()).unwrap();
    }
    scan.finalize().unwrap();

    let spherical = [Record::SPHERICAL_RANGE_F64, Record::SPHERICAL_AZIMUTH_F64, Record::SPHERICAL_ELEVATION_F64];
    let others = [
        Record::SPHERICAL_INVALID_STATE,
        Record::INTENSITY_U16,
        whole(RecordName::ReturnIndex, 3),
        whole(RecordName::ReturnCount, 4),
    ];
    let mut scan = writer.add_pointcloud("second", [&spherical[..], &others].concat()).unwrap();
    for (place, state) in [([2.0, FRAC_PI_2, 0.0], 0), ([0.0, 1.0, 1.0], 0), ([3.0, 0.0, FRAC_PI_2], 0), ([3.0; 3], 2)]
    {
        scan.add_point(place.map(Double).into_iter().chain([state, 700, 0, 2].map(Integer)).collect()).unwrap();
    }
    scan.finalize().unwrap();
    writer.finalize().unwrap();
    drop(writer);
    file.into_inner()
}

/// A file without the checksums that end its pages, and without the padding after its XML.
pub fn unpaged(file: &[u8]) -> Vec<u8> {
    let mut content = Vec::from_iter(file.chunks(PAGE).flat_map(|page| &page[..PAGE - CHECKSUM]).copied());
    content.truncate(content.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    content
}

/// The file that has this [`unpaged`] content, with the header's two lengths to match.
pub fn paged(mut content: Vec<u8>) -> Vec<u8> {
    let (end, pages) = (content.len(), content.len().div_ceil(PAGE - CHECKSUM).max(1));
    content.resize(pages * (PAGE - CHECKSUM), 0);
    let xml = usize::from_le_bytes(content[24..32].try_into().unwrap());
    content[16..24].copy_from_slice(&(pages * PAGE).to_le_bytes());
    content[32..40].copy_from_slice(&end.saturating_sub(xml - xml / PAGE * CHECKSUM).to_le_bytes());
    let crc32c = |page: &[u8]| {
        let shift = |sum: u32, _| (sum >> 1) ^ (0x82f6_3b78 * (sum & 1));
        !page.iter().fold(u32::MAX, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift))
    };
    content.chunks(PAGE - CHECKSUM).flat_map(|page| [page, &crc32c(page).to_be_bytes()].concat()).collect()
}

/// [`two_scans`], with a piece of its XML replaced wherever it stands.
fn edited(old: &str, new: &str) -> Vec<u8> {
    let mut content = unpaged(&two_scans());
    let xml = content.split_off(content.windows(5).position(|word| word == b"<?xml").unwrap());
    let xml = String::from_utf8(xml).unwrap();
    assert!(xml.contains(old), "{old} in {xml}");
    paged([content, xml.replace(old, new).into()].concat())
}

#[track_caller]
fn assert_close(found: &Array2<f64>, expected: Array2<f64>) {
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-8 || (a.is_nan() && b.is_nan());
    assert!(found.dim() == expected.dim() && found.iter().zip(&expected).all(is_close), "{found}");
}

#[test]
fn scans_are_posed_and_joined_without_their_invalid_points() {
    const NAN: f64 = f64::NAN;
    let cloud = read("a.E57", two_scans()).unwrap();
    assert_eq!(
        (cloud.format, cloud.units, &cloud.dropped_rows[..]),
        (Format::E57, Units::Metres([1.0; 2]), &[1, 4, 6][..])
    );
    let posed =
        array![[769_998.0, 6_277_001.0, 13.0], [770_000.0, 6_276_999.5, 10.0], [0.0, 2.0, 0.0], [0.0, 0.0, 3.0]];
    assert_close(&cloud.positions, posed);
    assert_close(&cloud.attributes["color"], Array2::from(vec![[1.0, 0.5, 0.0], [NAN; 3], [NAN; 3], [NAN; 3]]));
    assert_close(&cloud.attributes["normal"], Array2::from(vec![[0.0, 1.0, 0.0], [0.0, 1.0, 0.0], [NAN; 3], [NAN; 3]]));
    assert_close(&cloud.attributes["intensity"], array![[NAN], [NAN], [700.0], [700.0]]);
    assert_close(&cloud.attributes["return_number"], array![[NAN], [NAN], [1.0], [1.0]]);
    assert_close(&cloud.attributes["scan"], array![[0.0], [0.0], [1.0], [1.0]]);
}

#[test]
fn a_damaged_or_boastful_file_is_refused() {
    let mut file = two_scans();
    assert_rejected("a.e57", &file[..PAGE], "shorter than its header declares");
    file[100] ^= 1;
    assert_rejected("a.e57", file, "checksum");
    assert_rejected("a.e57", "1 2 3", "not an E57 file");
    assert_rejected(
        "a.e57",
        edited("recordCount=\"4\"", "recordCount=\"4000000\""),
        "too short for the 4000003 points",
    );
    assert_rejected("a.e57", edited("recordCount=\"4\"", "recordCount=\"40\""), "not valid E57");
    assert_rejected("a.e57", edited(">0.7071067811865476<", ">7<"), "not a unit quaternion");
    assert_rejected("a.e57", edited("sphericalAzimuth", "timeStamp"), "neither Cartesian nor spherical");
    let nested = edited("</e57Root>", &"<a b=\"/>\">".repeat(100_000));
    assert!(matches!(read("a.e57", nested), Err(Error::TooLarge { .. })));
}
