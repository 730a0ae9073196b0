//! Which of a file's fields takes each common name. The others keep the names that the file gives them.

use std::collections::{BTreeMap, BTreeSet};

use super::columns::{AXES, COLOR, Column, NORMAL};
use crate::Place;
use crate::error::{Result, ambiguous, excerpt};
use crate::names::{CLASSES, Claim, FieldNames, canonical, claim, spelled};

/// The names of the classes that runs of format 1 know.
const FIRST_CLASS_NAMES: [&str; 5] = [CLASSES, "class", "label", "labels", "segment"];

/// The number of columns that a common name promises.
fn promised_width(name: &str) -> Option<usize> {
    match name {
        "color" | "normal" => Some(3),
        "intensity" | CLASSES | "time" | "ring" | "withheld" => Some(1),
        _ => None,
    }
}

fn is_misshapen(name: &str, column: &Column) -> bool {
    promised_width(name).is_some_and(|width| width != column.width)
}

/// The index of the column that takes each common name. There is none where fields that differ have an equal claim.
fn elect(columns: &[Column]) -> Result<BTreeMap<&'static str, usize>> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for (at, column) in columns.iter().enumerate() {
        if let Some(Claim { common, rank }) = claim(&column.name) {
            claims.entry(common).or_default().push(((is_misshapen(common, column), rank), at));
        }
    }
    let mut elected = BTreeMap::new();
    for (common, mut rivals) in claims {
        rivals.sort();
        let (best, at) = rivals[0];
        let first = &columns[at];
        if let Some(&(_, other)) = rivals.get(1).filter(|_| AXES.contains(&common)) {
            let (first, second) = (excerpt(&first.name), excerpt(&columns[other].name));
            return Err(ambiguous!(Place::Header, "both {first} and {second} could be {common}; rename one"));
        }
        let differs = |other: &Column| {
            let has_same_values = other.values.iter().map(|x| x.to_bits()).eq(first.values.iter().map(|x| x.to_bits()));
            joined_name(other) != joined_name(first) && !has_same_values
        };
        if !rivals[1..].iter().any(|&(standing, other)| standing == best && differs(&columns[other])) {
            elected.insert(common, at);
        }
    }
    // An `r` without `g` and `b` is no colour.
    for parts in [COLOR, NORMAL] {
        if !parts.iter().all(|part| elected.contains_key(part)) {
            elected.retain(|common, _| !parts.contains(common));
        }
    }
    Ok(elected)
}

fn joined_name(column: &Column) -> String {
    spelled(&column.name).replace('_', "")
}

/// `name`, with the number of the column at `index` after it as often as it takes to make it new.
fn numbered(mut name: String, index: usize, is_taken: impl Fn(&str) -> bool) -> String {
    while is_taken(&name) {
        name = format!("{name}_{}", index + 1);
    }
    name
}

/// The columns that have a name, by the key that each has among a cloud's attributes.
pub(super) fn by_name(columns: Vec<Column>) -> Result<(BTreeMap<String, Column>, FieldNames)> {
    let elected = elect(&columns)?;
    let (mut named, mut names, mut in_order) = (BTreeMap::new(), FieldNames::default(), BTreeSet::new());
    for (index, column) in columns.into_iter().enumerate() {
        let (in_file, common) = (spelled(&column.name), canonical(&column.name));
        if in_file.is_empty() {
            continue;
        }
        let shaped = |name: String| if is_misshapen(&name, &column) { name + "_raw" } else { name };
        let key = match elected.get(&common[..]) == Some(&index) {
            true => numbered(shaped(common.clone()), index, |name| named.contains_key(name)),
            false => {
                numbered(shaped(in_file.clone()), index, |name| named.contains_key(name) || elected.contains_key(name))
            }
        };
        let is_late_alias = common == CLASSES && !FIRST_CLASS_NAMES.contains(&&joined_name(&column)[..]);
        let by_order =
            numbered(if is_late_alias { in_file.clone() } else { common }, index, |name| in_order.contains(name));
        names.by_order.insert(shaped(by_order.clone()), key.clone());
        in_order.insert(by_order);
        names.in_file.entry(in_file).or_insert_with(|| key.clone());
        named.insert(key, column);
    }
    Ok((named, names))
}
