//! The commands in the README and in docs/, on small inputs of the names that they use and with small models.

use std::fs;

use crate::*;

const POINTS: usize = 500;

/// A LAZ file with five classes, in feet.
pub fn laz() -> Vec<u8> {
    let mut builder = las::Builder::from((1, 4));
    builder.point_format = las::point::Format::new(6).unwrap();
    builder.point_format.is_compressed = true;
    let mut header = builder.into_header().unwrap();
    header.set_wkt_crs(br#"PROJCS["a",UNIT["foot",0.3048]]"#.into()).unwrap();
    let mut writer = las::Writer::new(std::io::Cursor::new(Vec::new()), header).unwrap();
    for ([x, y, z], class) in room(POINTS).into_iter().zip((2..7).cycle()) {
        let classification = las::point::Classification::new(class).unwrap();
        writer.write_point(las::Point { x, y, z, classification, gps_time: Some(0.0), ..Default::default() }).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

fn with_inputs() -> Folder {
    let ones = ndarray::ArrayD::ones(vec![POINTS, 2, 4]);
    let qkv = geoattn_burn::Weights(["q", "k", "v"].map(|name| (name.into(), ones.clone())).into()).to_safetensors();
    let clip = String::from_iter((0..2).map(|at| format!("\n{at} 0.5 0.9 0.5 0.5 0 0 1 0 0 {at} 0 1 0 0 0 0 1 0")));
    let folder = Folder::new();
    let put = |name: &str, bytes: &[u8]| {
        fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        fs::write(folder.path(name), bytes).unwrap();
    };
    ["scan.laz", "new.laz", "tiles/a.laz", "other-tiles/b.laz"].into_iter().for_each(|name| put(name, &laz()));
    benchmarks::add_semantickitti(&folder.path("semantickitti"), &["00", "08", "11"]);
    put("layer3.safetensors", &qkv);
    put("clip.txt", format!("https://www.youtube.com/watch?v=clip{clip}").as_bytes());
    put("garden/sparse/0/cameras.txt", b"1 PINHOLE 24 16 20 20 12 8");
    put("garden/sparse/0/images.txt", b"1 1 0 0 0 0 0 0 1 a.png\n\n2 1 0 0 0 1 0 0 1 b.png\n\n");
    put("garden/sparse/0/points3D.txt", b"1 0 0 5 0 0 0 0");
    put("points.toml", b"widths = [16]\nblocks = [1]\nbatch = 1\nvalidation = 0");
    put("images.toml", b"width = 16\nheads = 1\nanchors = 1\nlayers = 1\nimage_width = 16\nbatch = 1\nvalidation = 0");
    folder
}

/// The arguments of a line that calls the program, with budgets that suit a test.
fn arguments(line: &str) -> Option<String> {
    let words = Vec::from_iter(line.split('#').next()?.split_whitespace());
    let (given, budget) = match words[..] {
        ["geoattn", "train", ..] if words.contains(&"--from") => (&words[1..], "--steps 1"),
        ["geoattn", "train", "segment" | "classify" | "rgbd", ..] => (&words[1..], "--steps 1 --config points.toml"),
        ["geoattn", "train", ..] => (&words[1..], "--steps 1 --config images.toml"),
        ["geoattn", "generate", ..] => (&words[1..], "--train 0 --val 1"),
        ["geoattn", "bench", ..] => (&words[1..], "--max-points 1000"),
        ["geoattn", "attend"] => (&words[1..], "scan.laz"),
        ["geoattn", ..] => (&words[1..], ""),
        _ => return None,
    };
    let budget = Vec::from_iter(budget.split_whitespace());
    let is_replaced = |at: usize| given[at].starts_with("--") && budget.contains(&given[at]);
    let kept =
        (0..given.len()).filter(|&at| !is_replaced(at) && !is_replaced(at.saturating_sub(1))).map(|at| given[at]);
    Some(Vec::from_iter(kept.chain(budget.iter().copied())).join(" "))
}

#[test]
fn every_command_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for page in
        pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")).chain([root.join("README.md")])
    {
        let (text, folder) = (fs::read_to_string(page).unwrap(), with_inputs());
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        for line in blocks.flat_map(str::lines).filter_map(arguments) {
            folder.text(&line);
            count += 1;
        }
    }
    assert!(count >= 12, "{count}");
}
