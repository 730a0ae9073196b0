//! The classes that a run learns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Result, unsuitable};

pub(crate) const MOST_CLASSES: usize = 1024;

/// A class that a run has learned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Class {
    /// The user's own code. Classes of shapes, which have names, count from 0.
    pub code: i64,
    /// The class's name, which is empty where the data has none.
    pub name: String,
    /// The number of the class's points, pixels or shapes in the training data.
    pub count: u64,
}

/// How often each code occurs.
pub(crate) type Census = BTreeMap<i64, u64>;

/// The `chosen` classes or, without a choice, all that occur and are not `unlabelled`.
pub(crate) fn classes_of(
    census: &Census,
    chosen: Option<&[i64]>,
    unlabelled: &[i64],
    name: impl Fn(i64) -> Option<&'static str>,
) -> Result<Vec<Class>> {
    let present: Vec<_> = census.keys().copied().filter(|code| *code >= 0 && !unlabelled.contains(code)).collect();
    let codes = chosen.unwrap_or(&present);
    let shown = &present[..present.len().min(40)];
    if !(2..=MOST_CLASSES).contains(&codes.len()) {
        return Err(unsuitable!("the labels hold {} classes, {shown:?}; expected 2 to 1,024", codes.len()));
    }
    let class = |&code: &i64| match census.get(&code) {
        Some(&count) => Ok(Class { code, name: name(code).unwrap_or_default().into(), count }),
        None => Err(unsuitable!("`classes` has {code}, which no training label holds; those are {shown:?}")),
    };
    codes.iter().map(class).collect()
}

/// The name of a class of the procedural rooms.
pub(crate) fn room_class(code: i64) -> Option<&'static str> {
    geoattn_data::ROOM_CLASSES.get(usize::try_from(code - 1).ok()?).copied()
}
