//! PLY and OFF.

use ndarray::array;

use crate::{assert_rejected, floats, points, read};

const VERTICES: &str = "1.5 -2.25 3\n-4 0.5 6.125\n7.75 8 -0.25\n";

fn ply_header(encoding: &str, vertices: u64) -> String {
    format!(
        "ply\nformat {encoding} 1.0\nelement vertex {vertices}\nproperty float x\nproperty float y\nproperty float z\n\
         element face 1\nproperty list uchar uchar vertex_indices\nend_header\n"
    )
}

pub fn binary_ply(vertices: u64) -> Vec<u8> {
    [ply_header("binary_little_endian", vertices).into_bytes(), floats(points()), vec![3, 0, 1, 2]].concat()
}

pub fn text_ply(vertices: u64) -> String {
    format!("{}{VERTICES}3 0 1 2\n", ply_header("ascii", vertices))
}

#[test]
fn ply_encodings_agree() {
    let big = points().into_iter().flat_map(|value| (value as f32).to_be_bytes()).collect();
    let big = [ply_header("binary_big_endian", 3).into_bytes(), big, vec![3, 0, 1, 2]].concat();
    let text = ["\n", "\r", " \r\n\r\n"].map(|end| format!("\u{feff}{}", text_ply(3).replace('\n', end)).into_bytes());
    for file in text.into_iter().chain([binary_ply(3), big]) {
        assert_eq!(read("A.PLY", file).unwrap().positions, points());
    }
}

#[test]
fn ply_vertices_may_have_lists_odd_names_and_nan() {
    let text = "ply\nformat ascii 1.0\nelement vertex 2\nproperty list uchar int views\nproperty float z\n\
                property float y\nproperty float x\nproperty uchar red\nproperty uchar green\nproperty uchar blue\n\
                property float scalar_Dip_(degrees)\nend_header\n0 nan 0 0 9 9 9 9\n2 7 7 3 2 1 1 0 0 45\n";
    let cloud = read("a.ply", text).unwrap();
    assert_eq!((cloud.positions, cloud.dropped_rows), (array![[1.0, 2.0, 3.0]], vec![0]));
    assert_eq!(cloud.attributes["color"], array![[1.0 / 255.0, 0.0, 0.0]]);
    assert_eq!(cloud.attributes["dip"], array![[45.0]]);
}

#[test]
fn ply_headers_that_lie_are_caught() {
    assert_rejected("a.ply", binary_ply(4_000_000), "after 3 of the 4000000 rows");
    assert_rejected("a.ply", binary_ply(2), "more data follows");
    assert_rejected("a.ply", text_ply(4_000_000), "line 13: vertex 4 of 4000000 has 4 values");
    assert_rejected("a.ply", text_ply(2), "line 12: face 1 of 1");
    assert_rejected("a.ply", text_ply(3).replace("float y", "real y"), "line 5: \"property real y\"");
    assert_rejected("a.ply", text_ply(3).replace("float z", "float w"), "no numeric column z");
}
#[test]
fn ply_headers_that_contradict_themselves_are_refused() {
    for (old, new, message) in [
        ("ply\n", "", "line 1: \"format ascii 1.0\" is not valid"),
        ("format ascii 1.0\n", "", "there is no format line"),
        ("element face", "format binary_big_endian 1.0\nelement face", "line 7: \"format binary_big_endian 1.0\""),
        ("element vertex 3\n", "", "line 3: \"property float x\""),
    ] {
        assert_rejected("a.ply", text_ply(3).replace(old, new), message);
    }
}

#[test]
fn off_headers_vary() {
    for header in ["OFF\n3 1 0\n", "OFF3 1 0\n", "# made by hand\noff 3 1\n\n", "3 1 3\n"] {
        assert_eq!(read("a.off", format!("{header}{VERTICES}3 0 1 2\n")).unwrap().positions, points(), "{header}");
    }
    let attributes = read("a.off", "CNOFF\n1 0 0\n1 2 3 0 0 -1 255 51 0 255\n").unwrap().attributes;
    assert_eq!((&attributes["normal"], &attributes["color"]), (&array![[0.0, 0.0, -1.0]], &array![[1.0, 0.2, 0.0]]));
}

#[test]
fn off_counts_that_lie_are_caught() {
    assert_rejected("a.off", format!("OFF\n4000000 0 0\n{VERTICES}"), "line 5: the file ends after 3 of");
    assert_rejected("a.off", format!("OFF\n4 1 0\n{VERTICES}3 0 1 2\n"), "line 6: vertex 4 of 4 has 4 values");
    assert_rejected("a.off", format!("OFF\n2 0 0\n{VERTICES}"), "line 5: \"7.75 8 -0.25\" follows");
    assert_rejected("a.off", format!("OFF\n2 1 0\n{VERTICES}"), "line 5: expected a face");
    assert_rejected("a.off", "4OFF\n1 0 0\n1 2 3 4\n", "expected OFF");
}

#[test]
fn the_points_are_the_element_that_has_the_axes() {
    for file in [text_ply(3).into_bytes(), binary_ply(3)] {
        let at = file.windows(6).position(|word| word == b"vertex").unwrap();
        assert_eq!(read("a.ply", [&file[..at], b"testing", &file[at + 6..]].concat()).unwrap().positions, points());
    }
    let two = |first: &str, second: &str| {
        let axes = "property float x\nproperty float y\nproperty float z";
        format!(
            "ply\nformat ascii 1.0\nelement {first} 1\n{axes}\nelement {second} 3\n{axes}\nend_header\n9 9 9\n{VERTICES}"
        )
    };
    for file in [two("camera", "points"), two("origin", "vertex")] {
        assert_eq!(read("a.ply", file).unwrap().positions, points());
    }
    assert_rejected("a.ply", two("training", "testing"), "both \"training\" and \"testing\"");
}
