//! SemanticKITTI's sequences, and the part that each belongs to.

use std::path::Path;

use super::split::Part;

/// The part of the sequence in a folder, whose name is its number in two digits.
pub(crate) fn part_of_sequence(folder: &Path) -> Option<Part> {
    match folder.file_name()?.to_str().filter(|name| name.len() == 2)?.parse::<u8>().ok()? {
        8 => Some(Part::Validation),
        0..=10 => Some(Part::Train),
        11..=21 => Some(Part::Test),
        _ => None,
    }
}
