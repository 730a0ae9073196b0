//! A depth camera's intrinsics and unit, from the caller or from a file beside its images.

use std::path::Path;

use serde_json::{Map, Value};

use crate::error::{Result, ambiguous, malformed};
use crate::parse::{Entries, key_and_value, numbers, stated_size, values};
use crate::paths::{entries, extension, stem};
use crate::rig::orientation::has_proportions;
use crate::rig::{Orientation, is_off_centre, lens};
use crate::{Error, Place, load};

/// The focal length of a camera that states none, in widths of its image. It is that of NYU v2's Kinect.
const NOMINAL_FOCAL: f64 = 0.81;

/// What is known of a depth camera. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Calibration {
    intrinsics: Option<[f64; 4]>,
    /// The width and height that a file says its intrinsics are for.
    size: Option<[usize; 2]>,
    /// Whether the intrinsics are the caller's, who has the images at hand.
    is_given: bool,
    /// The lens's terms, in OpenCV's order. The nearest file decides, even if it has none.
    distortion: Option<[f64; 8]>,
    /// A depth image's units in a metre.
    pub(super) units: Option<f64>,
    pub(super) orientation: Option<Orientation>,
    /// Whether depth counts only against the rest of its image.
    pub(super) is_relative: bool,
}

/// A [`Calibration`] for one size of image.
pub(in crate::sets) struct Sensor {
    /// fx, fy, cx and cy in pixels, whose centres are at whole numbers.
    pub intrinsics: [f64; 4],
    /// The lens's terms, in OpenCV's order.
    pub distortion: [f64; 8],
    pub units_per_metre: f64,
}

impl Calibration {
    /// States fx, fy, cx and cy in pixels, and a depth image's units in a metre. Each overrules the files.
    pub fn new(intrinsics: Option<[f64; 4]>, depth_units_per_metre: Option<f64>) -> Self {
        Self { intrinsics, is_given: intrinsics.is_some(), units: depth_units_per_metre, ..Self::default() }
    }

    /// Sets whether a colour image with an EXIF orientation lines up with its depth before that turn, or after it.
    pub fn orientation(self, orientation: impl Into<Option<Orientation>>) -> Self {
        Self { orientation: orientation.into(), ..self }
    }

    /// Sets whether each depth image is stretched to a nominal range, and gets nominal intrinsics where none are known.
    /// Its file may then be of 8 bits.
    #[doc(hidden)]
    pub fn relative(self, is_relative: bool) -> Self {
        Self { is_relative, ..self }
    }

    /// Whether the caller has stated the intrinsics or the unit.
    pub(in crate::sets) fn is_stated(&self) -> bool {
        self.is_given || self.units.is_some()
    }

    /// This calibration, with its gaps filled from an `intrinsics.json` or `intrinsics.txt` in `folder`.
    pub(super) fn or_in(self, folder: &Path) -> Result<Self, Error> {
        let is_calibration =
            |file: &&std::path::PathBuf| stem(file) == "intrinsics" && ["json", "txt"].contains(&&extension(file)[..]);
        let files = entries(folder).unwrap_or_default();
        let Some(file) = files.iter().find(is_calibration) else { return Ok(self) };
        let parse = if extension(file) == "json" { from_json } else { from_text };
        let found = load::text(file, |text| parse(text, self.units))?;
        let known = if self.intrinsics.is_some() { self } else { found };
        let (units, distortion) = (self.units.or(found.units), self.distortion.or(found.distortion));
        Ok(Self { units, distortion, orientation: self.orientation, is_relative: self.is_relative, ..known })
    }

    /// Scales the calibration to an image of this size, and checks it. Depth is in millimetres unless another unit is
    /// stated.
    pub(super) fn for_image(&self, size: [usize; 2], image: &Path) -> Result<Sensor, Error> {
        let missing = "no intrinsics: put an intrinsics.json with fx, fy, cx and cy beside the images, or state them";
        let ([width, height], units) = (size.map(|side| side as f64), self.units.unwrap_or(1000.0));
        let focal = NOMINAL_FOCAL * width;
        let nominal = self.is_relative.then_some([focal, focal, (width - 1.0) / 2.0, (height - 1.0) / 2.0]);
        let [fx, fy, cx, cy] = self.intrinsics.or(nominal).ok_or_else(|| Error::unsuitable(image, missing))?;
        if let Some([across, down]) = self.size.filter(|&stated| !has_proportions(size, stated)) {
            let cause = format!(
                "it is {width} × {height}, but its intrinsics are for {across} × {down}; it has been turned, cropped or \
                 stretched, so give the size and intrinsics that it has now"
            );
            return Err(Error::unsuitable(image, cause));
        }
        let [across, down] = self.size.map_or([1.0; 2], |stated| [width / stated[0] as f64, height / stated[1] as f64]);
        let scaled = [fx * across, fy * down, (cx + 0.5) * across - 0.5, (cy + 0.5) * down - 0.5];
        let is_plausible = scaled[..2].iter().all(|focal| (0.05 * width..100.0 * width).contains(focal))
            && (0.1 * width..0.9 * width).contains(&scaled[2])
            && (0.1 * height..0.9 * height).contains(&scaled[3]);
        if !is_plausible {
            let cause = format!("fx, fy, cx and cy are {scaled:?}; expected pixels of this {width} × {height} image");
            return Err(Error::unsuitable(image, cause));
        }
        if self.size.is_none() && !self.is_given && is_off_centre([cx, cy], size) {
            let cause = format!(
                "cx = {cx} and cy = {cy} are far off the centre of its {width} × {height} pixels; was it turned or resized? \
                 State the width and height that the intrinsics are for"
            );
            return Err(Error::unsuitable(image, cause));
        }
        if !(units.is_normal() && units > 0.0) {
            return Err(Error::unsuitable(
                image,
                format!("its depth has {units} units in a metre; expected more than 0"),
            ));
        }
        Ok(Sensor { intrinsics: scaled, distortion: self.distortion.unwrap_or_default(), units_per_metre: units })
    }
}

/// Reads a calibration from `entries`, whose keys are in lower case. `units` is the unit of depth, if that is known
/// already.
fn from_keys(
    units: Option<f64>,
    entries: &Map<String, Value>,
    get: impl Fn(&str) -> Result<Option<f64>>,
) -> Result<Calibration> {
    let distortion = Some(lens::distortion(&|key| entries.get(key).filter(|value| !value.is_null()))?);
    let need = |key| get(key)?.ok_or_else(|| malformed!(Place::Data, "there is no {key}"));
    let intrinsics = Some([need("fx")?, need("fy")?, need("cx")?, need("cy")?]);
    let size = stated_size(get("width")?, get("height")?)?;
    let units = units.or(get("depth_units_per_metre")?).or(get("depth_units_per_meter")?);
    // Tools mean units a metre, metres a unit or millimetres a unit by it. These two values can only mean the default.
    match get("depth_scale")?.filter(|&scale| units.is_none() && ![1000.0, 0.001].contains(&(scale as f32))) {
        Some(scale) => {
            Err(ambiguous!(Place::Data, "a depth_scale of {scale} has no one meaning; add depth_units_per_metre"))
        }
        None => Ok(Calibration { intrinsics, size, distortion, units, ..Calibration::default() }),
    }
}

fn from_json(text: &str, units: Option<f64>) -> Result<Calibration> {
    let all: Value = load::json(text)?;
    let entries =
        Map::from_iter(all.as_object().into_iter().flatten().map(|(key, value)| (key.to_lowercase(), value.clone())));
    from_keys(units, &entries, |key| {
        let number = |value: &Value| value.as_f64().ok_or_else(|| malformed!(Place::Data, "{key} is not a number"));
        entries.get(key).map(number).transpose()
    })
}

/// A line's value as JSON: a number, a list of numbers, a Boolean or else text.
fn json_of(value: &str) -> Value {
    let fields = value.split(|c: char| c.is_whitespace() || "[],;".contains(c)).filter(|field| !field.is_empty());
    match fields.map(str::parse).collect::<Result<Vec<f64>, _>>().as_deref() {
        Ok(&[number]) => number.into(),
        Ok(list) => list.into(),
        Err(_) => value.to_lowercase().parse::<bool>().map_or_else(|_| value.into(), Value::from),
    }
}

/// Reads lines such as `fx: 525`, or the nine entries of K, by rows or by columns.
fn from_text(text: &str, units: Option<f64>) -> Result<Calibration> {
    if values(text).next().is_some_and(|(_, line)| line.starts_with(char::is_alphabetic)) {
        let entries = values(text).map(|(_, line)| key_and_value(line)).map(|(key, value)| (key, json_of(value)));
        return from_keys(units, &entries.collect(), |key| Entries(text).one(key));
    }
    let fields = values(text).flat_map(|(_, line)| line.split_whitespace());
    match numbers(fields, Place::Data, "the matrix")? {
        [fx, _, cx, 0.0, fy, cy, 0.0, 0.0, 1.0] | [fx, 0.0, 0.0, _, fy, 0.0, cx, cy, 1.0] => {
            Ok(Calibration { intrinsics: Some([fx, fy, cx, cy]), distortion: Some([0.0; 8]), ..Calibration::default() })
        }
        _ => Err(malformed!(Place::Data, "expected the matrix fx 0 cx, 0 fy cy, 0 0 1")),
    }
}
