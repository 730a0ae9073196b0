//! Some of a file's points and attributes, and the tiles in a folder.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use geoattn_data::{Area, CloudReader, Extent, LEDGER, Rectangle, Selection, Split, Units};
use geoattn_data::{find_scans, find_tiles, labelled_name, read_cloud, with_classes};
use ndarray::{array, s};

use crate::copies::noisy_las;
use crate::read;
use crate::sets::folder;

/// The places from some x on. It counts those that it is asked about.
struct East(f64, AtomicUsize);

impl Area for East {
    fn contains(&self, [x, _]: [f64; 2]) -> bool {
        self.1.fetch_add(1, Relaxed);
        x >= self.0
    }

    fn touches(&self, rectangle: Rectangle) -> bool {
        rectangle.max[0] >= self.0
    }
}

#[test]
fn a_part_has_the_values_of_the_whole_and_a_second_reading_skips_blocks() {
    let root = folder(&[("a.las", noisy_las(4, 8, 0, 50_010))]);
    let (path, codes) = (&root.path().join("a.laz"), Vec::from_iter((0..50_010).map(|point| point / 50_005 * 6)));
    std::fs::write(path, with_classes(root.path().join("a.las"), path, &codes).unwrap()).unwrap();
    let (whole, mut bounds) = (read_cloud(path).unwrap(), Vec::new());
    assert!(whole.attributes["classification"].iter().map(|&code| code as i64).eq(codes));
    for (name, visited) in whole.attributes.keys().zip([50_010].into_iter().chain([10; 20])) {
        let (area, attributes) = (East(whole.positions[(50_002, 0)], 0.into()), [name.clone()]);
        let selection = Selection { attributes: Some(&attributes), area: Some(&area), block_bounds: Some(&mut bounds) };
        let part = CloudReader::default().part(path, selection).unwrap();
        assert_eq!((part.positions.view(), area.1.into_inner()), (whole.positions.slice(s![50_002.., ..]), visited));
        assert_eq!(
            (part.attributes.len(), part.attributes[name].view()),
            (1, whole.attributes[name].slice(s![50_002.., ..]))
        );
    }
    assert_eq!(whole.attributes.len(), 11);
}

#[test]
fn appended_points_lack_no_flag_and_add_no_attribute() {
    let mut cloud = read("a.csv", "x,y,z,intensity\n1,2,3,4").unwrap();
    cloud.append(&[
        read("b.csv", "x,y,z,class,ring\n5,6,7,18,1").unwrap(),
        read("c.csv", "x,y,z,intensity\n8,9,0,1").unwrap(),
    ]);
    assert_eq!(cloud.positions, array![[1.0, 2.0, 3.0], [5.0, 6.0, 7.0], [8.0, 9.0, 0.0]]);
    assert_eq!((cloud.attributes.len(), &cloud.attributes["classification"]), (2, &array![[0.0], [18.0], [0.0]]));
    assert_eq!(format!("{}", cloud.attributes["intensity"].column(0)), "[4, NaN, 1]");
}

#[test]
fn a_header_states_bounds_units_and_systems() {
    let text = br#"COMPD_CS["a",PROJCS["b",GEOGCS["c",AUTHORITY["EPSG","4269"]],AUTHORITY["EPSG","2263"]],VERT_CS["d",AUTHORITY["EPSG","5703"]]]"#;
    let keys = [1_u16, 1, 0, 2, 3072, 0, 1, 2263, 4096, 0, 1, 5703].into_iter().flat_map(u16::to_le_bytes).collect();
    for (record_id, data) in [(2112, text.to_vec()), (34735, keys)] {
        let mut builder = las::Builder::from((1, 4));
        let other = las::Vlr { user_id: "maker".into(), data: vec![7; 9000], ..Default::default() };
        let system = las::Vlr { user_id: "LASF_Projection".into(), record_id, data, ..Default::default() };
        if record_id == 2112 { &mut builder.evlrs } else { &mut builder.vlrs }.extend([other, system]);
        let mut writer = las::Writer::new(std::io::Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
        [1.0, 2.0].into_iter().for_each(|x| writer.write_point(las::Point { x, y: -x, ..Default::default() }).unwrap());
        let root = folder(&[("a.las", writer.into_inner().unwrap().into_inner())]);
        let Extent { bounds, units, systems } = Extent::stated(&root.path().join("a.las")).unwrap();
        assert_eq!((bounds, systems), (Rectangle { min: [1.0, -2.0], max: [2.0, -1.0] }, [Some(2263), Some(5703)]));
        assert!(matches!(units, Units::Metres([across, 1.0]) if (across - 0.3048).abs() < 1e-5));
    }
}

#[test]
fn tiles_are_told_from_what_lies_beside_them() {
    let ledger = format!("earlier/{LEDGER}/a");
    let names = [
        "a.LAZ",
        "a.lax",
        "._a.LAZ",
        "index.csv",
        "dem.asc",
        "b/c.e57",
        "b/d.xyz",
        "out/a.laz",
        "earlier/a.laz",
        &ledger,
    ];
    let root = folder(&names.map(|name| (name, Vec::new())));
    #[cfg(unix)]
    for (target, link) in [("..", "b/up"), ("b", "alias")] {
        std::os::unix::fs::symlink(target, root.path().join(link)).unwrap();
    }
    let found = find_tiles(root.path(), |folder| folder.ends_with("out")).unwrap();
    let short = |paths: &[std::path::PathBuf]| {
        Vec::from_iter(paths.iter().map(|path| path.strip_prefix(&root).unwrap().to_owned()))
    };
    let outputs = Vec::from_iter(short(&found.tiles).iter().map(|tile| labelled_name(tile)));
    assert_eq!(outputs, ["a.LAZ", "b/c.e57.ply", "b/d.xyz"].map(Path::new));
    assert_eq!(short(&found.passed_over), ["dem.asc", "index.csv"].map(Path::new));

    let root = folder(&["a.laz", "earlier/a.laz", &ledger].map(|name| (name, Vec::new())));
    assert_eq!(["", "earlier"].map(|inner| find_scans(root.path().join(inner), Split::All).unwrap().len()), [1, 1]);
}
