//! Settings as people type them, and sizes past their limits.

use std::fs;

use crate::train::with_villages;
use crate::*;

#[test]
fn a_file_from_any_editor_gives_the_same_run_under_any_name() {
    let folder = with_villages();
    let clean = "widths = [16]\nblocks = [1]\nbatch = 1\nsteps = 1\nvalidation = 0.0\ncrop = 20.0\n";
    let typed = format!("\u{feff}# réglages\n[settings]\n{}", clean.replace(".0", "")).replace('\n', " # vu\r\n");
    let utf16 = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let configs = [clean.into(), typed.into_bytes(), utf16].map(|bytes: Vec<u8>| {
        fs::write(folder.path("mes réglages.TOML"), bytes).unwrap();
        let mut command = folder.command("train segment tiles/0.csv --overwrite");
        let output = command.args(["--config", "mes réglages.TOML", "--out", "été 1"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        fs::read_to_string(folder.path("été 1/config.toml")).unwrap()
    });
    assert!(configs[0].contains("crop = 20.0") && configs.iter().all(|config| *config == configs[0]));
    let mut command = folder.command("predict");
    assert!(command.args(["été 1", "tiles/1.csv", "--out", "à voir/Île 1.CSV"]).output().unwrap().status.success());
    assert!(fs::read_to_string(folder.path("à voir/Île 1.CSV")).unwrap().starts_with("x,y,z,"));
}

#[test]
fn slips_and_absurd_sizes_are_named() {
    let folder = Folder::new();
    for (task, settings, message) in [
        (
            "views",
            "optimizer = 'muon'",
            "a.toml: `optimizer` is not a setting of views, which has seed, steps, batch, op",
        ),
        ("views", "steps = 1e4", "expected a whole number from 0 on, in `steps`"),
        ("views", "seed = 1\nlearning_rate = 0,01", "line 2, \"learning_rate = 0,01\", is not TOML"),
        ("views", "steps = 5\n[settings]\nbatch = 1", "`steps` is outside `[settings]`"),
        ("views", "format = 4\n[settings]\nbatch = 1", "install a newer geoattn"),
        ("views", "heads = 9223372036854775807", "`heads` is 9223372036854775807; expected 1 to 64"),
        ("views", "width = 2048\nlayers = 48", "1610 million weights; expected at most 500"),
        ("views", "image_width = 2048", "about 9437184 tokens"),
        ("classify", "batch = 1024\npoints = 65536", "Lower `batch` or `points`"),
        ("segment", "widths = [1024, 1024]\nblocks = [32, 32]", "Lower `widths` or `blocks`"),
        ("segment", "attributes = ['nir', 'nir']", "distinct names"),
        ("segment", &" ".repeat(17 << 20), "over 16 MiB"),
    ] {
        fs::write(folder.path("a.toml"), settings).unwrap();
        folder.refuses(&format!("train {task} --config a.toml"), message);
    }
    folder.refuses("train views --unit 0.3048", "--unit is for segment; the task is views");
    folder.refuses(&format!("attend --scale 1{}", ",1".repeat(128)), "129 heads; expected at most 128");
    folder.refuses("bench --max-points 100000000", "expected at most 4,294,967,296 in all");
}

#[test]
fn a_laplace_mask_serves_only_an_attention_with_a_local_mask() {
    let folder = Folder::with("laplace.toml", "mask = 'laplace'\nvalidation = 0");
    fs::write(folder.path("gaussian.toml"), "validation = 0").unwrap();
    let train = |mask: &str| format!("train classify --config {mask}.toml --steps 2 --batch 2 --overwrite");
    assert_ne!(folder.report(&train("laplace"))["loss"], folder.report(&train("gaussian"))["loss"]);
    folder.refuses(&format!("{} --attention performer", train("laplace")), "has no local mask");
}
