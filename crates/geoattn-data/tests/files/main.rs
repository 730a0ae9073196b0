//! Reading clouds from files: small ones written here, and the real ones in `../shared`.

mod binary;
#[path = "../common/mod.rs"]
mod common;
mod copies;
mod damage;
mod fuzz;
mod images;
mod limits;
mod meshes;
mod names;
mod numpy;
mod parts;
mod samples;
mod scanners;
mod sets;
mod systems;
mod tables;
mod writing;

use geoattn_data::{Cloud, Error, read_cloud};
use ndarray::{Array2, array};

/// The cloud that most of the small files hold. Every value is exact in float16.
fn points() -> Array2<f64> {
    array![[1.5, -2.25, 3.0], [-4.0, 0.5, 6.125], [7.75, 8.0, -0.25]]
}

fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Cloud, Error> {
    let mut file = tempfile::NamedTempFile::with_suffix(name).unwrap();
    std::io::Write::write_all(&mut file, content.as_ref()).unwrap();
    read_cloud(&file)
}

#[track_caller]
fn assert_rejected(name: &str, content: impl AsRef<[u8]>, message: &str) {
    let error = read(name, content).expect_err(message).to_string();
    assert!(error.contains(name) && error.contains(message), "expected {message:?} in {error:?}");
}

fn floats(values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    values.into_iter().flat_map(|value| (value as f32).to_le_bytes()).collect()
}

#[test]
fn errors_are_typed() {
    assert!(matches!(read_cloud("absent.ply"), Err(Error::Io { .. })));
    assert!(matches!(read("a.obj", "1 2 3"), Err(Error::UnknownFormat { .. })));
    assert!(matches!(read("a.xyz", "nan 2 3\n1 inf 3\n4 5 nan\n"), Err(Error::Empty { rows: 3, .. })));
    assert!(matches!(read("a.csv", "1,234;5;6"), Err(Error::Ambiguous { .. })));
    assert!(matches!(read("a.xyz", "1 2 3\n\n4 5"), Err(Error::Malformed { place: geoattn_data::Place::Line(3), .. })));
    for extension in ["ply", "pcd", "las", "laz", "e57", "off", "xyz", "npy", "npz", "bin"] {
        assert!(matches!(read(&format!("a.{extension}"), ""), Err(Error::Empty { rows: 0, .. })));
    }
}

#[test]
fn a_valid_file_without_points_is_empty() {
    let array = |shape| numpy::npy("'<f4'", false, shape, []);
    let las = |minor, format, is_compressed| {
        let mut builder = las::Builder::from((1, minor));
        builder.point_format = las::point::Format { is_compressed, ..las::point::Format::new(format).unwrap() };
        let writer = las::Writer::new(std::io::Cursor::new(Vec::new()), builder.into_header().unwrap());
        writer.unwrap().into_inner().unwrap().into_inner()
    };
    let ply = |rest: &str| format!("ply\nformat binary_little_endian 1.0\nelement vertex 0\n{rest}end_header\n").into();
    for (name, file) in [
        ("a.las", las(2, 1, false)),
        ("a.laz", las(2, 1, true)),
        ("a.laz", las(4, 8, true)),
        ("a.ply", ply("")),
        ("a.ply", ply("property float x\nproperty float y\nproperty float z\n")),
        ("a.pcd", binary::pcd("binary", 0)),
        ("a.off", "OFF\n0 0 0\n".into()),
        ("a.csv", "Tile 7\nx,y,z\n".into()),
        ("a.pts", "0\n".into()),
        ("a.npy", array("0, 3")),
        ("a.npy", array("0,")),
        ("a.npz", numpy::npz(&[("a", array("0, 3")), ("label", array("0,"))], zip::CompressionMethod::Stored)),
    ] {
        let found = read(name, &file);
        assert!(matches!(found, Err(Error::Empty { rows: 0, .. })), "{name}: {found:?}");
    }
    let root = sets::folder(&[("coord.npy", array("0, 3")), ("segment.npy", array("0,"))]);
    assert!(matches!(read_cloud(root), Err(Error::Empty { rows: 0, .. })));
    // A writer that was stopped before it counted its points.
    let mut unfinished = binary::las(7, true);
    [107..111, 247..255].into_iter().for_each(|count| unfinished[count].fill(0));
    assert!(matches!(read("a.laz", unfinished), Err(Error::Malformed { .. })));
}
