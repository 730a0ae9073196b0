//! Every small file, cut at every length and damaged at every byte.

use crate::{binary, meshes, numpy, read, scanners};

fn binary_files() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("a.ply", meshes::binary_ply(3)),
        ("a.pcd", binary::pcd("binary", 3)),
        ("a.pcd", binary::pcd("binary_compressed", 3)),
        ("a.las", binary::las(7, false)),
        ("a.laz", binary::las(3, true)),
        ("a.laz", binary::las(7, true)),
        ("a.npy", numpy::float_array("3, 3")),
        ("a.npz", numpy::npz(&[("points", numpy::float_array("3, 3"))], zip::CompressionMethod::Deflated)),
    ]
}

#[test]
fn a_cut_file_is_an_error_or_has_lost_nothing() {
    for (name, file) in binary_files().into_iter().chain([("a.e57", scanners::two_scans())]) {
        let whole = read(name, &file).unwrap();
        for length in 0..file.len() {
            match read(name, &file[..length]) {
                Ok(cloud) => assert_eq!(format!("{cloud:?}"), format!("{whole:?}"), "{name} cut to {length}"),
                Err(error) => assert!(error.to_string().contains(name)),
            }
        }
    }
}

#[test]
fn a_damaged_byte_is_an_error_or_leaves_the_number_of_rows() {
    let text = [("a.ply", meshes::text_ply(3).into_bytes()), ("a.pcd", binary::pcd("ascii", 3))];
    for (name, file) in binary_files().into_iter().chain(text) {
        for (at, byte) in (0..file.len()).flat_map(|at| [0, b'9', 0xff].map(|byte| (at, byte))) {
            let mut damaged = file.clone();
            damaged[at] = byte;
            match read(name, damaged) {
                Ok(cloud) => assert_eq!(cloud.file_rows(), 3, "{name} with {byte} at {at}"),
                Err(error) => assert!(error.to_string().contains(name)),
            }
        }
    }
}
