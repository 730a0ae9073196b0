//! The names of a file's fields: one spelling for each, and the common name for a common quantity.

use std::collections::BTreeMap;

pub(crate) const CLASSES: &str = "classification";
pub(crate) const CONFIDENCE: &str = "confidence";

/// Each common name, and what files call that quantity, without underscores. Names before a `>` have the better claim.
const COMMON: [(&str, &str); 20] = [
    ("x", "x xm posx positionx pointx points0 xcoord coordx easting east"),
    ("y", "y ym posy positiony pointy points1 ycoord coordy northing north"),
    ("z", "z zm posz positionz pointz points2 zcoord coordz"),
    ("red", "red > diffusered > rf > r"),
    ("green", "green > diffusegreen > gf > g"),
    ("blue", "blue > diffuseblue > bf > b"),
    ("nx", "nx > normalx"),
    ("ny", "ny > normaly"),
    ("nz", "nz > normalz"),
    ("color", "color > colour > colors > colours"),
    ("normal", "normal > normals"),
    ("intensity", "intensity > intensities > reflectance > remission > strength > i"),
    // Beside a class, `label` and `segment` often number the instances.
    (
        CLASSES,
        "classification > class classes classid classlabel semclass semlabel semantic semantics semanticclass \
         semanticlabel semanticlabels semanticid semanticgt semanticseg > label labels segment",
    ),
    ("time", "time > gpstime > timestamp"),
    ("return_number", "returnnumber"),
    ("number_of_returns", "numberofreturns"),
    ("scan_angle", "scanangle > scananglerank"),
    ("user_data", "userdata"),
    ("point_source_id", "pointsourceid"),
    ("withheld", "withheld > withheldflag > iswithheld"),
];

/// The one spelling of a name: lower case, with underscores, and without a unit.
pub(crate) fn spelled(name: &str) -> String {
    let lower = name.to_lowercase();
    let unitless = lower.split(['(', '[']).find(|part| !part.trim().is_empty()).unwrap_or_default();
    let words: Vec<_> = unitless.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    // CloudCompare puts `scalar_` before the name of each field.
    words[usize::from(words.len() > 1 && words[0] == "scalar")..].join("_")
}

/// A field's claim to a common name.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub common: &'static str,
    /// The strength of the claim, with 0 for the best.
    pub rank: usize,
}

pub(crate) fn claim(name: &str) -> Option<Claim> {
    let joined = spelled(name).replace('_', "");
    COMMON.iter().find_map(|&(common, aliases)| {
        let rank = aliases.split('>').position(|equals| equals.split_whitespace().any(|alias| alias == joined))?;
        Some(Claim { common, rank })
    })
}

/// The common name that a field has a claim to, or else the field's name in the one spelling.
pub(crate) fn canonical(name: &str) -> String {
    claim(name).map_or_else(|| spelled(name), |claim| claim.common.to_owned())
}

/// The other names by which a cloud's attributes are found. Each leads to a key of the attributes.
#[derive(Clone, Debug, Default)]
pub(crate) struct FieldNames {
    /// The file's names, in the one spelling.
    pub in_file: BTreeMap<String, String>,
    /// The names that result if the first field with any claim takes a common name, and later ones are numbered.
    pub by_order: BTreeMap<String, String>,
}

/// Clouds with the same attributes are equal, however their files named them.
impl PartialEq for FieldNames {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
