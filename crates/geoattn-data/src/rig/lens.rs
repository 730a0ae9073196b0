//! A lens's distortion, from the keys that calibration tools write.

use serde_json::Value;

use crate::Place;
use crate::error::{Fault, Result, ambiguous, excerpt, malformed};

/// The keys of single terms, in OpenCV's order.
const TERMS: [&str; 8] = ["k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"];
/// The keys of a list of terms.
const LISTS: [&str; 8] =
    ["distortion", "distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist", "coeffs", "d", "D"];

/// The keys that may name the lens model.
const MODELS: [&str; 5] = ["distortion_model", "camera_model", "camera_type", "projection_type", "model"];
/// The keys that, if set, mark a lens that is not radial-tangential.
const FLAGS: [&str; 5] = ["is_fisheye", "fisheye", "equirectangular", "latlong", "ftheta_p0"];

/// Parts of the names of lenses that are no pinholes even with all coefficients at zero.
const CURVED: [&str; 8] = ["FISHEYE", "EQUIDISTANT", "EQUIRECT", "KANNALA", "KB4", "THETA", "PANORAM", "OMNI"];

/// Parts of the names of radial-tangential lenses.
const RADIAL_TANGENTIAL: [&str; 6] = ["OPENCV", "RADIAL", "RADTAN", "PLUMB", "BROWN", "RATIONAL"];

/// Looks a key up in a calibration.
pub(crate) type Lookup<'a, 'b> = &'b dyn Fn(&str) -> Option<&'a Value>;

/// A pinhole's k1, k2, p1, p2, k3, k4, k5 and k6, which are zero where it has none.
pub(crate) fn distortion(get: Lookup) -> Result<[f64; 8]> {
    let names: Vec<_> = MODELS.iter().filter_map(|key| get(key)?.as_str()).map(str::to_uppercase).collect();
    let named = |parts: &[&str]| names.iter().find(|name| parts.iter().any(|part| name.contains(part))).cloned();
    let flag = FLAGS.iter().find(|flag| get(flag).is_some_and(|value| value != false && value.as_f64() != Some(0.0)));
    if let Some(model) = named(&CURVED).or(flag.map(|&flag| flag.to_owned())) {
        return Err(Fault::Lens(model));
    }
    let stated = match listed(get) {
        Some((_, inner)) if inner.is_object() => {
            return distortion(&|key| inner.get(key).or_else(|| get(key).filter(|_| MODELS.contains(&key))));
        }
        Some((key, list)) => from_list(key, list)?,
        None => from_keys(get)?,
    };
    if stated.terms == [0.0; 8] {
        return Ok(stated.terms);
    }
    if let Some(model) = named(&["INVERSE"]) {
        return Err(Fault::Lens(model));
    }
    if stated.could_be_fisheye && named(&RADIAL_TANGENTIAL).is_none() {
        return Err(ambiguous!(
            Place::Data,
            "the lens has four coefficients and no model, as a fisheye may; add a \"camera_model\" of \"OPENCV\" \
             if it is radial-tangential, and of \"OPENCV_FISHEYE\" if it is a fisheye"
        ));
    }
    Ok(stated.terms)
}

/// The k1 to k4 of a calibration that is known to be a fisheye's, and then zeros.
pub(crate) fn fisheye(get: Lookup) -> Result<[f64; 8]> {
    let terms = match listed(get) {
        Some((_, inner)) if inner.is_object() => return fisheye(&|key| inner.get(key)),
        Some((key, list)) => from_list(key, list)?.terms,
        None => {
            let [k1, k2, p1, p2, k3, k4, k5, k6] = single_terms(get)?;
            [k1, k2, k3, k4, k5, k6, p1, p2]
        }
    };
    only_four(terms)
}

/// Refuses a fisheye's `terms` if any after k4 is not zero.
pub(crate) fn only_four(terms: [f64; 8]) -> Result<[f64; 8]> {
    if terms[4..] == [0.0; 4] {
        Ok(terms)
    } else {
        Err(Fault::Lens("a fisheye with other terms than k1 to k4".to_owned()))
    }
}

/// The key and the value of a calibration's list of terms, or of its object of single ones.
fn listed<'a>(get: Lookup<'a, '_>) -> Option<(&'static str, &'a Value)> {
    let is_list = |value: &&Value| value.is_array() || value.is_object();
    LISTS.iter().find_map(|&key| get(key).filter(is_list).map(|list| (key, list.get("data").unwrap_or(list))))
}

/// The coefficients that a calibration holds.
struct Coefficients {
    terms: [f64; 8],
    /// Whether the calibration has four terms, as OpenCV's fisheye model does.
    could_be_fisheye: bool,
}

fn from_list(key: &str, list: &Value) -> Result<Coefficients> {
    // OpenCV gives them as a matrix of one row or one column.
    let rows = list.as_array().into_iter().flatten();
    let entries = rows.flat_map(|row| row.as_array().map_or(std::slice::from_ref(row), Vec::as_slice));
    match entries.map(Value::as_f64).collect::<Option<Vec<_>>>() {
        Some(all)
            if [4, 5, 8].contains(&all.len())
                || all.iter().skip(if all.len() > 8 { 8 } else { 0 }).all(|&x| x == 0.0) =>
        {
            let terms = std::array::from_fn(|at| all.get(at).copied().unwrap_or(0.0));
            Ok(Coefficients { terms, could_be_fisheye: all.len() == 4 })
        }
        _ => Err(malformed!(
            Place::Data,
            "{key:?} is {}; expected 4, 5 or 8 numbers in OpenCV's order",
            excerpt(&list.to_string())
        )),
    }
}

/// The values of [`TERMS`], which are zero where they are missing.
fn single_terms(get: Lookup) -> Result<[f64; 8]> {
    let mut terms = [0.0; 8];
    for (term, (key, value)) in terms.iter_mut().zip(TERMS.map(|key| (key, get(key)))) {
        let Some(value) = value else { continue };
        let fault = || malformed!(Place::Data, "{key:?} is {}; expected a number", excerpt(&value.to_string()));
        *term = value.as_f64().ok_or_else(fault)?;
    }
    Ok(terms)
}

fn from_keys(get: Lookup) -> Result<Coefficients> {
    let (terms, has) = (single_terms(get)?, |key| get(key).is_some());
    // Without k5 and k6, k4 multiplies r⁸ or a fisheye's θ⁹, where OpenCV's divides by r².
    if terms[5] != 0.0 && !(has("k5") && has("k6")) {
        return Err(Fault::Lens("a radial term k4".to_owned()));
    }
    Ok(Coefficients { terms, could_be_fisheye: has("k4") && !["p1", "p2", "k5"].into_iter().any(has) })
}
