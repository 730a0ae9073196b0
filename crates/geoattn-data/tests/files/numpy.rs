//! NPY and NPZ.

use std::io::{Cursor, Write};

use ndarray::array;
use zip::CompressionMethod::{self, Deflated, Stored};
use zip::write::SimpleFileOptions;

use crate::{assert_rejected, floats, points, read};

pub fn npy(dtype: &str, fortran: bool, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {dtype}, 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    let opening = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    opening.into_iter().chain(data).collect()
}

pub fn float_array(shape: &str) -> Vec<u8> {
    npy("'<f4'", false, shape, floats(points()))
}

pub fn npz(arrays: &[(&str, Vec<u8>)], method: CompressionMethod) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        writer.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(array).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn types_and_orders_agree() {
    for file in [
        float_array("3, 3"),
        float_array("1, 3, 3"),
        npy("'<f4'", true, "3, 3", floats(points().t().iter().copied())),
        npy("'>f8'", false, "3, 3", points().into_iter().flat_map(f64::to_be_bytes)),
        npy("'<f2'", false, "3, 3", points().into_iter().flat_map(|value| half::f16::from_f64(value).to_le_bytes())),
        npy("[('X', '<f4'), ('Y', '<f4'), ('Z', '<f4')]", false, "3,", floats(points())),
    ] {
        assert_eq!(read("a.npy", file).unwrap().positions, points());
    }
    let integers = npy("'<i2'", false, "1, 3", [-1_i16, 2, 300].into_iter().flat_map(i16::to_le_bytes));
    assert_eq!(read("a.npy", integers).unwrap().positions, array![[-1.0, 2.0, 300.0]]);
    let by_column = read("a.npy", npy("'|u1'", false, "3, 70", 0..210)).unwrap().positions;
    assert_eq!((by_column.nrows(), by_column.row(1)), (70, array![1.0, 71.0, 141.0].view()));
}

#[test]
fn a_name_of_a_field_may_hold_any_of_pythons_marks() {
    let dtype = r#"[('x', '<f4'), ("y", '<f4'), ('z', '<f4'), ('True \'a\', "b",) c', '<f4')]"#;
    let cloud = read("a.npy", npy(dtype, false, "1,", floats([1.0, 2.0, 3.0, 4.0]))).unwrap();
    assert_eq!(cloud.attributes["true_a_b_c"], array![[4.0]]);
}

#[test]
fn records_may_have_padding_and_short_arrays() {
    let dtype = "[('x', '<f4'), ('', '|V4'), ('y', '<f4'), ('z', '<f4'), ('normal', '<f4', (3,))]";
    let cloud = read("a.npy", npy(dtype, false, "1,", floats([1.0, 9.0, 2.0, 3.0, 0.0, 1.0, 0.0]))).unwrap();
    assert_eq!((&cloud.positions, &cloud.attributes["normal"]), (&array![[1.0, 2.0, 3.0]], &array![[0.0, 1.0, 0.0]]));
    assert_rejected("a.npy", npy("[('x', '<f4', (70000, 70000))]", false, "1,", []), "has dtype");
}

#[test]
fn archives_give_positions_and_attributes() {
    let labels = || npy("'|u1'", false, "3,", [4, 5, 6]);
    let color = || npy("'|u1'", true, "3, 3", [255, 0, 0, 51, 0, 0, 0, 0, 0]);
    for (key, method) in [("coord", Stored), ("XYZ", Deflated), ("arr_0", Deflated)] {
        let cloud =
            read("a.npz", npz(&[("rgb", color()), (key, float_array("3, 3")), ("segment", labels())], method)).unwrap();
        assert_eq!(cloud.positions, points());
        assert_eq!(cloud.attributes["color"].row(0), array![1.0, 0.2, 0.0]);
        assert_eq!(cloud.attributes["classification"], array![[4.0], [5.0], [6.0]]);
    }
    let separate = read("a.npz", npz(&[("x", labels()), ("y", labels()), ("z", labels())], Stored)).unwrap();
    assert_eq!(separate.positions.row(2), array![6.0, 6.0, 6.0]);
}

#[test]
fn arrays_that_are_not_one_cloud_are_explained() {
    assert_rejected("a.npy", float_array("4000000, 3"), "ends after 36 of the 48000000 bytes");
    let nested = format!("{}'<f4'{}", "[".repeat(5000), "]".repeat(5000));
    assert_rejected("a.npy", npy(&nested, false, "3, 3", []), "its header is not a dictionary");
    assert_rejected("a.npy", float_array("2, 3"), "more data than its shape");
    assert_rejected("a.npy", float_array("9,"), "has shape [9]");
    assert_rejected("a.npy", float_array("3, 20"), "3 points or 20");
    assert_rejected("a.npy", npy("'|O'", false, "3, 3", []), "has dtype");
    assert_rejected("a.npz", npz(&[("points", float_array("3, 1, 3"))], Deflated), "a stack of 3 clouds");
    assert_rejected(
        "a.npz",
        npz(&[("a", float_array("3, 3")), ("b", float_array("3, 3"))], Stored),
        "a [3, 3], b [3, 3]",
    );
}

#[test]
fn integer_positions_are_multiplied_by_their_scale() {
    let integers = || ("points", npy("'<i2'", false, "1, 3", [2_i16, 4, 8].into_iter().flat_map(i16::to_le_bytes)));
    let scale = |factor| ("scale", npy("'<f4'", false, "", floats([factor])));
    let offset = ("offset", npy("'<f4'", false, "3,", floats([10.0, 20.0, 30.0])));
    let positions = |arrays: &[_]| read("a.npz", npz(arrays, Stored)).unwrap().positions;
    assert_eq!(positions(&[integers(), scale(0.25), offset]), array![[10.5, 21.0, 32.0]]);
    assert_eq!(positions(&[("points", float_array("3, 3")), scale(0.25)]), points());
    assert_rejected("a.npz", npz(&[integers(), scale(1000.0)], Stored), "multiply or divide");
}

#[test]
fn one_hot_labels_are_no_classes() {
    let one_hot = npy("'|u1'", false, "3, 2", [0, 1, 1, 0, 0, 1]);
    let root = crate::sets::folder(&[("coord.npy", float_array("3, 3")), ("segment.npy", one_hot)]);
    assert!(geoattn_data::read_cloud(root).unwrap().attribute("classification").is_none());
}
