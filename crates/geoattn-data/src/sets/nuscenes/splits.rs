//! Which scenes of a set of tables are for training, and which for scoring.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use crate::sets::{Part, SEPARATORS};
use crate::{Error, Split, load};

pub(crate) const FILE: &str = "splits.json";

/// The numbers of the validation scenes of `v1.0-trainval`, and of `v1.0-mini`.
#[rustfmt::skip]
const VALIDATION: [RangeInclusive<u32>; 26] = [
    3..=3, 12..=18, 35..=36, 38..=39, 92..=110, 221..=221, 268..=278, 329..=332, 344..=346, 519..=524, 552..=565,
    625..=627, 629..=630, 632..=638, 770..=771, 775..=775, 777..=778, 780..=784, 794..=800, 802..=802, 904..=917,
    919..=931, 962..=963, 966..=969, 971..=972, 1059..=1073,
];
const MINI_VALIDATION: [RangeInclusive<u32>; 2] = [103..=103, 916..=916];

/// Says for each of the scenes' `names` whether it is in the split. Tables that have no splits give all.
pub(crate) fn chosen(folder: &Path, split: Split, names: &[&str]) -> Result<Vec<bool>, Error> {
    let parts: &[Part] = match split {
        Split::Train => &[Part::Train],
        Split::Test => &[Part::Validation, Part::Test],
        Split::All => return Ok(vec![true; names.len()]),
    };
    if folder.join(FILE).is_file() {
        let lists: BTreeMap<String, Vec<String>> = load::text(&folder.join(FILE), load::json)?;
        let is_part =
            |name: &str, part| name.to_lowercase().split(SEPARATORS).any(|word| Part::named(word) == Some(part));
        // Of `mini_train`, `train` and `train_track`, the plainest name is meant.
        let list_of = |&part| lists.iter().filter(|(name, _)| is_part(name, part)).min_by_key(|(name, _)| name.len());
        if let Some((_, list)) = parts.iter().find_map(list_of) {
            return Ok(names.iter().map(|name| list.iter().any(|listed| listed == name)).collect());
        }
    }
    let official = match folder.file_name().and_then(|name| name.to_str()) {
        Some("v1.0-trainval") => &VALIDATION[..],
        Some("v1.0-mini") => &MINI_VALIDATION,
        _ => return Ok(vec![true; names.len()]),
    };
    let is_validation = |name: &str| {
        let number = name.strip_prefix("scene-").and_then(|number| number.parse().ok());
        number.is_some_and(|number| official.iter().any(|range| range.contains(&number)))
    };
    Ok(names.iter().map(|name| is_validation(name) == (split == Split::Test)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_official_splits_have_their_sizes() {
        let names: Vec<_> = (0..1111).map(|number| format!("scene-{number:04}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let count =
            |version: &str| chosen(version.as_ref(), Split::Test, &names).unwrap().iter().filter(|&&is| is).count();
        assert_eq!(["v1.0-trainval", "v1.0-mini", "v1.0-test"].map(count), [150, 2, 1111]);
    }
}
