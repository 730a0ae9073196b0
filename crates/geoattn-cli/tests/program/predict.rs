//! `predict`, with runs that have had a few steps.

use std::fs;

use crate::train::{SMALL, TRAIN, village, with_villages};
use crate::*;

fn last_column(text: &str) -> Vec<&str> {
    text.lines().skip(1).flat_map(|line| line.rsplit(',').next()).collect()
}

#[test]
fn a_scan_gets_the_users_codes_wherever_it_is_and_in_any_unit() {
    [true, false].into_iter().for_each(label_villages);
}

fn label_villages(is_airborne: bool) {
    let folder = with_villages();
    let settings = format!("{SMALL}batch = 2\nairborne = {is_airborne}\nattributes = ['intensity', 'nir']");
    fs::write(folder.path("small.toml"), settings).unwrap();
    assert!(folder.report(TRAIN)["warnings"][0].as_str().unwrap().contains("`nir` is not used, as it is constant"));
    let predict = |cloud: String, flags: &str| {
        fs::write(folder.path("new.csv"), cloud).unwrap();
        let report = folder.report(&format!("predict run new.csv --out out/labelled.csv{flags}"));
        (report, fs::read_to_string(folder.path("out/labelled.csv")).unwrap())
    };
    let truth = village(4, [0.0; 3], 1.0, true);
    let (report, labelled) = predict(truth.clone(), " --draw out/classes.png");
    assert_drawn(&folder.path("out/classes.png"));
    let (truth, codes) = (last_column(&truth), last_column(&labelled));
    let water = truth.iter().filter(|&&code| code == "9").count();
    assert_eq!((&report["kept"], &report["warnings"]), (&water.into(), &Value::Array(vec![])));
    assert!(truth.iter().zip(&codes).filter(|(truth, code)| truth == code).count() > 2400);
    assert_eq!(folder.report("eval run new.csv")["metrics"]["left_out"], water);

    assert_eq!(last_column(&predict(village(4, [770_000.37, 6_277_000.11, 912.5], 1.0, true), "").1), codes);
    assert_eq!(last_column(&predict(village(4, [0.0; 3], 0.3048, true), " --unit 0.3048").1), codes);
    let (report, labelled) =
        predict(village(4, [0.0; 3], 0.3048, false).replace(",1", ",9").replace(",7,2", ",7,1"), "");
    let warnings = report["warnings"].to_string();
    assert!(warnings.contains("times training's") && warnings.contains("its `intensity` is"), "{warnings}");
    assert!(report["kept"] == 0 && !last_column(&labelled).contains(&"1"));
    assert_eq!(predict("x,y,z,intensity\n1,2,3,nan\n1e4,2,3,120\n".into(), "").0["predicted"], 2);

    fs::write(folder.path("bare.xyz"), "1 2 3\n4 5 6\n").unwrap();
    folder.refuses("predict run bare.xyz --out a.ply", "it has no `intensity`");
    folder.refuses("predict run new.csv --out new.csv", "is an input");
    fs::write(folder.path("new.label"), []).unwrap();
    folder.refuses("predict run new.csv --out new.label", "is an input");
    folder.refuses("predict run new.csv --out a.laz", "only a LAS file");
    folder.refuses("predict run new.csv --out a.ply --draw a.jpg", "--draw");
}

#[test]
fn shapes_get_the_names_of_their_folders_as_text() {
    let folder = Folder::with("small.toml", &format!("{SMALL}points = 64\nbatch = 8"));
    for (class, seed) in [("=table", 0), ("lamp,\"tall\"", 5)]
        .into_iter()
        .flat_map(|(class, kind)| (0..4).map(move |at| (class, kind + 7 * at)))
    {
        let rows: String = geoattn_data::random_shape(64, seed)
            .points
            .outer_iter()
            .map(|row| format!("{} {} {}\n", row[0], row[1], row[2]))
            .collect();
        fs::create_dir_all(folder.path("shapes").join(class)).unwrap();
        fs::write(folder.path(&format!("shapes/{class}/{seed}.xyz")), rows).unwrap();
    }
    assert!(folder.report("train classify shapes --config small.toml --steps 30")["metrics"].is_null());
    folder.text("predict run shapes --out classes.csv --draw shapes.png");
    let table = fs::read_to_string(folder.path("classes.csv")).unwrap();
    assert_eq!(
        [",\"'=table\",", ",\"lamp,\"\"tall\"\"\","].map(|field| table.matches(field).count()),
        [4, 4],
        "{table}"
    );
    assert_drawn(&folder.path("shapes.png"));
}

#[test]
fn frames_get_label_images_of_their_own_size() {
    let folder = Folder::with("small.toml", &format!("{SMALL}image_width = 32\nbatch = 2"));
    folder.text("train rgbd --config small.toml --steps 3");
    let frame = geoattn_data::random_frame(0);
    fs::create_dir(folder.path("frames")).unwrap();
    for (name, units) in [("a", 1000.0), ("b", 0.0)] {
        let mut depth = frame.depth.mapv(|depth| (depth * units) as u16);
        depth[(0, 1)] = u16::MAX;
        for (role, image) in [("color", frame.color.index_axis(ndarray::Axis(2), 0).mapv(u16::from)), ("depth", depth)]
        {
            fs::write(folder.path(&format!("frames/{name}_{role}.png")), geoattn_data::label_image(image.view()))
                .unwrap();
        }
    }
    folder.refuses("predict run frames --out labels", "no intrinsics");
    let predict = "predict run frames --intrinsics 130,130,80,60";
    folder.refuses(&format!("{predict} --out one.png"), "2 frames");
    let report = folder.report(&format!("{predict} --out labels --draw frames.png"));
    assert_eq!(
        (folder.names("labels"), &report["predicted"]),
        (vec!["a.png".into(), "b.png".into()], &(2 * 160 * 120).into())
    );
    assert!(report["warnings"][0].as_str().unwrap().contains("b_depth.png: it has no depth at all"));
    assert!(
        folder.report(&format!("{predict} --out labels --depth-units-per-metre 100"))["warnings"][0]
            .as_str()
            .unwrap()
            .contains("unit")
    );
    assert_drawn(&folder.path("frames.png"));
}
