//! Files that hold or claim too much.

use geoattn_data::{Error, is_rig, read_cloud, read_rig};
use zip::CompressionMethod::Deflated;

use crate::sets::folder;
use crate::{assert_rejected, binary, meshes, numpy, read};

fn las(compressed: bool, count: u64) -> Vec<u8> {
    let mut file = binary::las(7, compressed);
    file[107..111].fill(0);
    file[247..255].copy_from_slice(&count.to_le_bytes());
    file
}

/// A file of each format with three points, under a header that declares `count`. The first four have records of one
/// size.
fn declaring(count: u64) -> Vec<(&'static str, Vec<u8>)> {
    let array = numpy::float_array(&format!("{count}, 3"));
    vec![
        ("a.ply", meshes::binary_ply(count)),
        ("a.pcd", binary::pcd("binary", count)),
        ("a.las", las(false, count)),
        ("a.npy", array.clone()),
        ("a.ply", meshes::text_ply(count).into()),
        ("a.pcd", binary::pcd("ascii", count)),
        ("a.pcd", binary::pcd("binary_compressed", count)),
        ("a.laz", las(true, count)),
        ("a.npz", numpy::npz(&[("points", array)], Deflated)),
        ("a.off", format!("OFF\n{count} 0 0\n1 2 3\n").into()),
    ]
}

/// The error for a file that is made up to `length` with zeros, which take no room on the disk.
fn refusal(name: &str, start: &[u8], length: u64) -> String {
    let root = folder(&[("cameras.bin", vec![0; 8]), ("images.bin", vec![0; 8]), (name, start.into())]);
    let path = root.path().join(name);
    std::fs::File::options().write(true).open(&path).and_then(|file| file.set_len(length)).unwrap();
    let error = if is_rig(&path) { read_rig(&path).map(drop) } else { read_cloud(&path).map(drop) }.expect_err(name);
    assert!(error.to_string().contains(name), "{error}");
    error.to_string()
}

#[test]
fn billions_of_points_or_views_are_over_the_limit() {
    for (name, file) in [(1 << 28) + 1, 4_000_000_000_000, i64::MAX as u64].into_iter().flat_map(declaring) {
        assert!(matches!(read(name, &file), Err(Error::TooLarge { .. })), "{name}");
        assert_rejected(name, file, "points are over the limit of 268435456");
    }
    for (name, limit) in [("cameras.bin", "262144"), ("images.bin", "262144"), ("points3D.bin", "268435456")] {
        assert!(refusal(name, &[0xff; 8], 8).contains(&format!("over the limit of {limit}")));
    }
    let clip = format!("https://example.org\n{}", "1\n".repeat((1 << 18) + 1));
    assert!(refusal("clip.txt", clip.as_bytes(), clip.len() as u64).contains("262145 views are over the limit"));
    let rows = "1.25 2.5 3.75\n".repeat(100_000);
    for (name, header) in [("a.pts", "900000\n"), ("a.off", "OFF\n900000 0 0\n")] {
        assert_rejected(name, header.to_owned() + &rows, "too short for the 900000 rows");
    }
    assert_rejected("a.csv", "1,".repeat(1 << 20), "line 1 is over the limit of 1048576 bytes");
}

#[test]
fn a_file_longer_than_its_head_is_read_whole() {
    let rows = 100_000;
    let values = || (0..rows).flat_map(|row| [f64::from(row), -1.0, 2.0, 0.5]);
    let text = format!("{rows}\r\n{}", "-1.25 2.5 3.75\r\n".repeat(rows as usize));
    let array = numpy::npy("'<f4'", false, "100000, 4", crate::floats(values()));
    for (name, file, last) in
        [("a.bin", crate::floats(values()), 99_999.0), ("a.npy", array, 99_999.0), ("a.pts", text.into(), -1.25)]
    {
        assert_eq!(read(name, file).unwrap().positions[(99_999, 0)], last);
    }
}

/// The test runs itself again under a cap of 2 GB, where reading any of these files whole would fail for another
/// reason.
#[test]
#[cfg(target_os = "linux")]
fn huge_files_are_refused_unread() {
    if std::env::var_os("GEOATTN_CAPPED").is_none() {
        let script = r#"ulimit -v 2000000 && GEOATTN_CAPPED=1 exec "$0" --exact limits::huge_files_are_refused_unread"#;
        let run = std::process::Command::new("sh").args(["-c", script]).arg(std::env::current_exe().unwrap()).output();
        let run = run.unwrap();
        let report = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
        return assert!(run.status.success() && report.contains("1 passed"), "{report}");
    }
    let sweep = binary::sweep(0.0, |_| vec![0.5]);
    for (name, start, length, message) in [
        ("a.xyz", &b"1 2 3\n"[..], 1 << 40, "bytes are over the limit of 68719476736"),
        ("a.xyz", b"1 2 3\n", 3 << 30, "zero bytes where text is expected"),
        ("a.json", b"{", 3 << 30, "bytes are over the limit of 268435456"),
        ("a.ply", b"ply\n", 3 << 30, "no end_header"),
        ("a.pcd", &binary::pcd("binary_compressed", 3), 3 << 30, "more data follows"),
        ("a.las", &las(false, 3), 3 << 30, "more data follows"),
        ("a.npy", &numpy::float_array("3, 3"), 3 << 30, "more data than"),
        ("a.npz", b"PK", 3 << 30, "its list of contents is missing"),
        ("a.bin", b"", 3 << 30, "all zero"),
        ("a.bin", &sweep, 8 << 30, "536870912 points are over the limit"),
        ("a.bin", &sweep, (3 << 30) + 4, "ends inside a point"),
        ("a.bin", &sweep, 1 << 30, "not enough memory"),
        ("points3D.bin", b"", 3 << 30, "data follows the last record"),
    ] {
        let error = refusal(name, start, length);
        assert!(error.contains(message), "expected {message:?} in {error:?}");
    }
    for (name, start) in declaring(200_000_000) {
        assert!(!refusal(name, &start, start.len() as u64).contains("memory"), "{name}");
    }
    // First cut short, and then whole but too large for the cap.
    let count = 100_000_000;
    for ((name, start), size) in declaring(count).into_iter().zip([12, 16, 36, 12]) {
        let whole = start.len() as u64 + (count - 3) * size;
        assert!(refusal(name, &start, whole - 100).contains("ends after"), "{name}");
        assert!(refusal(name, &start, whole).contains("not enough memory"), "{name}");
    }
}
