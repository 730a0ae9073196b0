//! `geoattn bench`, at small sizes.

use serde_json::json;

use crate::{Folder, assert_drawn};

#[test]
fn every_series_is_measured_at_every_length() {
    let folder = Folder::new();
    let report = folder.report("bench --max-points 2500 --max-seconds 1e6 --heads 2 --backward --out plots");
    assert_eq!(report["lengths"], json!([1000, 2500]));
    let series = report["series"].as_array().unwrap();
    let names: Vec<_> = series.iter().map(|series| &series["name"]).collect();
    assert_eq!(names, ["Performer", "Spectral", "Gaussian", "Laplace", "All pairs"]);
    for series in series {
        assert!(series["stopped_before"].is_null());
        for (row, points) in [1000, 2500].into_iter().enumerate() {
            let run = &series["runs"][row];
            assert_eq!(run["points"], points);
            // The index alone holds three float64 coordinates for each point.
            assert!(run["bytes"].as_u64().unwrap() >= 24 * points, "{series}");
        }
    }
    assert_eq!(series[1]["runs"][1]["engines"], json!(["spectral", "spectral"]));
    assert_eq!(series[4]["runs"][1]["engines"], json!(["pairs", "pairs"]));
    assert_drawn(&folder.path("plots/bench.png"));
}

#[test]
fn a_series_that_gets_too_slow_is_stopped_and_named() {
    let folder = Folder::new();
    let text = folder.text("bench --max-points 3000 --max-seconds 1e-12 --heads 1");
    assert!(text.starts_with("Synthetic room, scale 0.25 m"), "{text}");
    assert!(text.contains("s: Performer, Spectral, Gaussian, Laplace, All pairs."), "{text}");
    let last_row = text.lines().find(|line| line.contains("3,000")).unwrap();
    assert_eq!(last_row.split_whitespace().collect::<Vec<_>>(), ["3,000", "-", "-", "-", "-", "-"]);
    assert_drawn(&folder.path("bench.png"));
}

#[test]
fn bad_options_exit_with_2() {
    let folder = Folder::with_cloud([]);
    for option in
        ["--max-points 999", "--max-seconds 0", "--scale -1", "--heads 0", "--head-size 257", "--out cloud.csv"]
    {
        folder.refuses(&format!("bench {option}"), option.split(' ').next().unwrap());
    }
}
