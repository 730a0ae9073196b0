//! Files that appear whole or not at all, and never in place of an input.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::input::bad_input;

#[derive(clap::Args)]
pub struct OutputFolder {
    /// The folder to write to, created if missing
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

impl OutputFolder {
    /// Creates the folder and checks that `names` can be written there, so that no long run ends in that failure.
    pub fn prepare(&self, names: &[&str], inputs: &[&Path]) -> anyhow::Result<()> {
        fs::create_dir_all(&self.out)
            .and_then(|()| tempfile::tempfile_in(&self.out))
            .map_err(|cause| bad_input!("--out {}: cannot write to this folder: {cause}", self.out.display()))?;
        for path in names.iter().map(|name| self.out.join(name)) {
            let Ok(existing) = path.canonicalize() else { continue };
            if existing.is_dir() {
                return Err(bad_input!("{} is a folder; choose another --out", path.display()));
            }
            if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == existing)) {
                return Err(bad_input!(
                    "{} is an input, and would be overwritten; choose another --out",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    /// Writes all files under temporary names before it renames any. Returns their paths.
    pub fn write(&self, files: &[(&str, Vec<u8>)]) -> anyhow::Result<Vec<String>> {
        let failure = |name: &str| format!("cannot write {}", self.out.join(name).display());
        let stage = |bytes: &[u8]| {
            // Unlike `tempfile_in`, this leaves the permissions to the umask, as for any other file.
            let mut file = tempfile::Builder::new().make_in(&self.out, |path| fs::File::create_new(path))?;
            file.write_all(bytes)?;
            file.as_file().sync_all().map(|()| file)
        };
        let staged = files.iter().map(|(name, bytes)| Ok((name, stage(bytes).with_context(|| failure(name))?)));
        let rename = |(name, file): (&&str, tempfile::NamedTempFile)| {
            let path = self.out.join(name);
            file.persist(&path).with_context(|| failure(name))?;
            Ok(path.display().to_string())
        };
        staged.collect::<anyhow::Result<Vec<_>>>()?.into_iter().map(rename).collect()
    }
}
