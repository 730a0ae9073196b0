//! Fields that compete for a common name.

use geoattn_data::{Cloud, Split, find_scans, with_classes};
use ndarray::Array2;
use zip::CompressionMethod::Stored;

use crate::numpy::{npy, npz};
use crate::sets::folder;
use crate::{floats, read};

/// One point in each format, whose fields after x, y and z have these names and the values 4, 5 and so on.
fn in_every_format(fields: &[&str]) -> Vec<Cloud> {
    let names = [&["x", "y", "z"], fields].concat();
    let each = |piece: &dyn Fn(&str, usize) -> String| {
        String::from_iter(names.iter().zip(1..).map(|(name, value)| piece(name, value)))
    };
    let (listed, row) = (each(&|name, _| format!("{name} ")), each(&|_, value| format!("{value} ")));
    let [sizes, types] = ["4 ", "F "].map(|word| word.repeat(names.len()));
    let properties = each(&|name, _| format!("property float {name}\n"));
    let array = |value: usize| npy("'<f4'", false, "1,", floats([value as f64]));
    let dtype = format!("[{}]", each(&|name, _| format!("('{name}', '<f4'), ")));
    let files: [(_, Vec<u8>); _] = [
        ("a.txt", format!("{listed}\n{row}").into()),
        ("a.ply", format!("ply\nformat ascii 1.0\nelement vertex 1\n{properties}end_header\n{row}").into()),
        (
            "a.pcd",
            format!("FIELDS {listed}\nSIZE {sizes}\nTYPE {types}\nWIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA ascii\n{row}")
                .into(),
        ),
        ("a.npy", npy(&dtype, false, "1,", floats((1..=names.len()).map(|value| value as f64)))),
        ("a.npz", npz(&Vec::from_iter(names.iter().zip(1..).map(|(&name, value)| (name, array(value)))), Stored)),
    ];
    files.into_iter().map(|(name, file)| read(name, file).unwrap()).collect()
}

fn first(values: Option<&Array2<f64>>) -> Option<f64> {
    values.map(|values| values[(0, 0)])
}

#[test]
fn the_likeliest_field_takes_a_common_name_and_each_is_found_by_its_name_in_the_file() {
    for (fields, common, expected) in [
        (&["label", "class"][..], "classification", Some(5.0)),
        (&["class", "label"], "classification", Some(4.0)),
        (&["segment", "sem_class", "scalar_Classification"], "classification", Some(6.0)),
        (&["ins_class", "sem_class"], "classification", Some(5.0)),
        (&["Label"], "classification", Some(4.0)),
        (&["label", "segment"], "classification", None),
        (&["i", "reflectance", "intensity"], "intensity", Some(6.0)),
        (&["i", "remission"], "intensity", Some(5.0)),
        (&["timestamp", "gps_time"], "time", Some(5.0)),
        (&["r"], "red", None),
    ] {
        for cloud in in_every_format(fields) {
            assert_eq!(first(cloud.attribute(common)), expected, "{fields:?} in {}", cloud.format);
            assert_eq!(cloud.attributes.len(), fields.len());
            for (name, value) in fields.iter().zip(4..) {
                assert_eq!(first(cloud.attribute(name)), Some(value.into()), "{name} in {}", cloud.format);
            }
        }
    }
    for cloud in in_every_format(&["r", "red", "green", "blue"]) {
        assert_eq!(["color", "r"].map(|name| first(cloud.attribute(name))), [Some(5.0 / 255.0), Some(4.0)]);
    }
}

#[test]
fn stored_runs_find_the_fields_that_they_were_trained_on() {
    for cloud in in_every_format(&["reflectance", "intensity", "sem_class", "label", "class"]) {
        let names = ["intensity", "intensity_5", "sem_class", "classification", "classification_8"];
        assert_eq!(names.map(|name| first(cloud.attribute_by_order(name))), [4.0, 5.0, 6.0, 7.0, 8.0].map(Some));
    }
}

#[test]
fn labels_in_extra_bytes_or_beside_a_label_file_keep_their_name() {
    let cloud = read("a.las", crate::binary::las_with_extras(&[&["label"]])).unwrap();
    assert_eq!(["label", "classification"].map(|name| first(cloud.attributes.get(name))), [Some(1.5); 2]);
    let root = folder(&[("a.csv", "x,y,z,label\n1,2,3,4".into()), ("a.label", vec![9, 0, 0, 0])]);
    let cloud = find_scans(root.path(), Split::All).unwrap()[0].read().unwrap();
    assert_eq!(["label", "classification"].map(|name| first(cloud.attribute(name))), [Some(4.0), Some(9.0)]);
}

#[test]
fn written_classes_win_over_the_fields_beside_them() {
    let root = folder(&[("a.csv", "x,y,z,label,class,classification\n1,2,3,4,5,6".into())]);
    for name in ["a.ply", "a.pcd", "a.csv"] {
        let cloud = read(name, with_classes(root.path().join("a.csv"), name, &[9]).unwrap()).unwrap();
        assert_eq!(
            ["label", "class", "classification"].map(|name| first(cloud.attribute(name))),
            [4.0, 5.0, 9.0].map(Some)
        );
    }
}
