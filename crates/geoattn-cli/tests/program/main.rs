//! The program, run as a user runs it.

mod attend;
mod bench;
mod benchmarks;
mod cameras;
#[cfg(unix)]
mod failures;
mod info;
#[cfg(unix)]
mod keeping;
mod manual;
mod nuscenes;
mod predict;
mod settings;
mod survey;
mod tensors;
mod train;
mod vision;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// A folder to run the program in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with `points` in `cloud.csv`.
    fn with_cloud(points: impl IntoIterator<Item = [f64; 3]>) -> Self {
        let rows: String = points.into_iter().map(|[x, y, z]| format!("{x:?},{y:?},{z:?}\n")).collect();
        Self::with("cloud.csv", &format!("x,y,z\n{rows}"))
    }

    fn with(name: &str, content: &str) -> Self {
        let folder = Self::new();
        std::fs::write(folder.path(name), content).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn names(&self, inner: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(inner)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The program with the arguments in `line`, which is split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_geoattn"));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    fn text(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn report(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// The command exits with 2 and `message` before it starts work, and leaves nothing behind.
    fn refuses(&self, line: &str, message: &str) {
        let before = self.names(".");
        let output = self.run(line);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{line}: {stderr}");
        assert!(stderr.starts_with("error: ") && stderr.contains(message), "{line}: {stderr}");
        assert!(output.stdout.is_empty());
        assert_eq!(self.names("."), before, "{line}");
    }
}

fn room(points: usize) -> Vec<[f64; 3]> {
    geoattn_data::room(points, 1).positions.outer_iter().map(|point| [point[0], point[1], point[2]]).collect()
}

/// A picture's pixels, as `[rows, columns, 3]`.
fn pixels(path: &Path) -> ndarray::Array3<u8> {
    let mut reader = png::Decoder::new(std::io::Cursor::new(std::fs::read(path).unwrap())).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let frame = reader.next_frame(&mut bytes).unwrap();
    ndarray::Array3::from_shape_vec((frame.height as usize, frame.width as usize, 3), bytes).unwrap()
}

/// Asserts that the picture has coloured marks, and that nothing runs off the page.
fn assert_drawn(path: &Path) {
    let pixels = pixels(path);
    let colored = pixels.rows().into_iter().filter(|pixel| pixel[0].abs_diff(pixel[2]) > 60).count();
    assert!(colored > 400, "{colored} coloured pixels");
    for axis in [0, 1].map(ndarray::Axis) {
        for edge in [0, pixels.len_of(axis) - 1] {
            assert!(pixels.index_axis(axis, edge).iter().all(|&channel| channel == 255), "ink on the page's edge");
        }
    }
}
