//! A network's weights: their first values, and their files, which are safetensors with a checksum in the metadata.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use ndarray::ArrayD;
use rand::Rng;
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorView};

use crate::config::Config;
use crate::error::{Result, in_file, unsuitable};
use crate::profile::Profile;
use crate::random::{hash, random};

/// Arrays under PyTorch's names for a network's weights, such as `blocks.0.attn.qkv.weight`.
pub type Arrays = BTreeMap<String, ArrayD<f32>>;

/// Gives a new network's matrices their first values, which follow from the `seed` and their names alone. So they are the
/// same in every framework, and under every attention.
pub fn draw_matrices(mut weights: Arrays, seed: u32) -> Arrays {
    for (name, matrix) in weights.iter_mut().filter(|(_, weight)| weight.ndim() == 2) {
        let name = name.replace("softmax", "relflex");
        let mut random = random(seed, hash(name.bytes().map(u64::from)));
        let bound = (matrix.shape()[1] as f32).powf(-0.5);
        matrix.iter_mut().for_each(|x| *x = random.random_range(-bound..bound));
    }
    weights
}

const CHECKSUM: &str = "crc32";

/// The most bytes that safetensors allows in a header.
const LONGEST_HEADER: u64 = 100_000_000;

/// The bytes of a safetensors file. Its header is checked first, so that a wrong file of gigabytes is refused unread.
pub fn read_safetensors(path: &Path) -> io::Result<Vec<u8>> {
    let refusal = |cause: &dyn std::fmt::Display| io::Error::other(format!("not a safetensors file: {cause}"));
    let (mut file, mut first) = (File::open(path)?, [0; 8]);
    file.read_exact(&mut first).map_err(|cause| refusal(&cause))?;
    let length = u64::from_le_bytes(first);
    if length > LONGEST_HEADER {
        return Err(refusal(&"it does not start with the length of a header"));
    }
    let header: Metadata =
        serde_json::from_reader(BufReader::new((&file).take(length))).map_err(|cause| refusal(&cause))?;
    let (found, declared) = (file.metadata()?.len(), (8 + length).saturating_add(header.data_len() as u64));
    if found != declared {
        return Err(io::Error::other(format!("it has {found} bytes, but its header declares {declared}")));
    }
    std::fs::read(path)
}

fn bytes_of(array: &ArrayD<f32>) -> Vec<u8> {
    array.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// The CRC-32 of each array's name and little-endian values, in the order of the names, as eight hexadecimal digits.
fn checksum(arrays: &Arrays) -> String {
    let mut hasher = crc32fast::Hasher::new();
    for (name, array) in arrays {
        hasher.update(name.as_bytes());
        hasher.update(&bytes_of(array));
    }
    format!("{:08x}", hasher.finalize())
}

/// The bytes of a file that holds these arrays and their checksum.
pub(super) fn encode(arrays: &Arrays) -> Vec<u8> {
    let bytes = Vec::from_iter(arrays.values().map(bytes_of));
    let views = arrays.iter().zip(&bytes).map(|((name, array), bytes)| {
        (name, TensorView::new(Dtype::F32, array.shape().to_vec(), bytes).expect("four bytes a value"))
    });
    safetensors::serialize(views, Some([(CHECKSUM.to_owned(), checksum(arrays))].into())).expect("distinct names")
}

/// The arrays in a file's bytes. They are checked before a network is built, which edited settings could make huge.
pub(super) fn decode(bytes: &[u8], profile: &Profile, config: &Config) -> Result<Arrays> {
    let unreadable = |cause| unsuitable!("not a safetensors file: {cause}");
    let array = |(name, tensor): (&str, TensorView)| {
        let values = tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        match (tensor.dtype(), ArrayD::from_shape_vec(tensor.shape(), values)) {
            (Dtype::F32, Ok(array)) => Ok((name.to_owned(), array)),
            (dtype, _) => Err(unsuitable!("{name:?} is {dtype} of shape {:?}; expected float32", tensor.shape())),
        }
    };
    let arrays: Arrays =
        SafeTensors::deserialize(bytes).map_err(unreadable)?.iter().map(array).collect::<Result<_>>()?;
    if arrays.values().map(ArrayD::len).sum::<usize>() < profile.least_weights(&config.settings) {
        return Err(unsuitable!("it has too few weights for the run's settings"));
    }
    // An image that is too small has no SSIM.
    let is_sound = |name: &str, array: &ArrayD<f32>| name == "scores" || array.iter().all(|x| x.is_finite());
    if let Some((name, _)) = arrays.iter().find(|(name, array)| !is_sound(name, array)) {
        return Err(unsuitable!("{name:?} has values that are not finite"));
    }
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(unreadable)?;
    match header.metadata().as_ref().and_then(|metadata| metadata.get(CHECKSUM)) {
        Some(stored) if *stored != checksum(&arrays) => {
            Err(unsuitable!("it is damaged: its values do not match its checksum; copy it again"))
        }
        None if config.format > 1 => Err(unsuitable!("it has no checksum, so it is not the file that this run wrote")),
        _ => Ok(arrays),
    }
}

/// Reads and checks a run's weights or its checkpoint.
pub(super) fn read_arrays(path: &Path, profile: &Profile, config: &Config) -> Result<Arrays> {
    decode(&read_safetensors(path).map_err(in_file(path))?, profile, config).map_err(in_file(path))
}
