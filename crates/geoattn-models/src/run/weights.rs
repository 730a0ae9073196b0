//! A run's weights and its checkpoint as files: safetensors, with a checksum in the header's metadata.

use std::path::Path;

use geoattn_burn::Weights;
use safetensors::SafeTensors;

use crate::config::Config;
use crate::error::{Result, in_file, unsuitable};

const CHECKSUM: &str = "crc32";

/// The CRC-32 of each array's name and little-endian values, in the order of the names, as eight hexadecimal digits.
fn checksum(weights: &Weights) -> String {
    let mut hasher = crc32fast::Hasher::new();
    for (name, array) in &weights.0 {
        hasher.update(name.as_bytes());
        hasher.update(&Vec::from_iter(array.iter().flat_map(|value| value.to_le_bytes())));
    }
    format!("{:08x}", hasher.finalize())
}

pub(crate) fn weights_file(weights: &Weights) -> Vec<u8> {
    let (plain, metadata) = (weights.to_safetensors(), [(CHECKSUM.to_owned(), checksum(weights))].into());
    let arrays = SafeTensors::deserialize(&plain).expect("a file that was just made");
    safetensors::serialize(arrays.iter(), Some(metadata)).expect("arrays that were just in a file")
}

/// A run's weights or its checkpoint. It is checked before a network is built, which edited settings could make huge.
pub(crate) fn read_weights(path: &Path, config: &Config) -> Result<Weights> {
    let bytes = geoattn_burn::stored::read(path).map_err(in_file(path))?;
    let all = Weights::from_safetensors(&bytes).map_err(in_file(path))?;
    if all.0.values().map(|array| array.len()).sum::<usize>() < config.settings.least_weights(config.task) {
        return Err(unsuitable!("{}: it has too few weights for the run's settings", path.display()));
    }
    // An image that is too small has no SSIM.
    let is_sound = |name: &str, array: &ndarray::ArrayD<f32>| name == "scores" || array.iter().all(|x| x.is_finite());
    if let Some((name, _)) = all.0.iter().find(|(name, array)| !is_sound(name, array)) {
        return Err(unsuitable!("{}: {name:?} has values that are not finite", path.display()));
    }
    let (_, header) = SafeTensors::read_metadata(&bytes).map_err(in_file(path))?;
    match header.metadata().as_ref().and_then(|metadata| metadata.get(CHECKSUM)) {
        Some(stored) if *stored != checksum(&all) => {
            Err(unsuitable!("{}: it is damaged: its values do not match its checksum; copy it again", path.display()))
        }
        None if config.format > 1 => {
            Err(unsuitable!("{}: it has no checksum, so it is not the file that this run wrote", path.display()))
        }
        _ => Ok(all),
    }
}
