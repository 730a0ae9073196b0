//! The classes of a cloud that training has not seen.

use geoattn_data::Cloud;
use glam::{DVec2, Vec3Swizzles};
use rayon::prelude::*;

use super::airborne::{Density, SPARSEST};
use super::asprs::{HIGH_NOISE, LOW_NOISE, las_target};
use super::prediction::predict;
use super::returns::RETURN_ATTRIBUTES;
use super::scan::{Scan, position};
use super::screening::{Absence, Screening};
use super::source;
use super::strays::Side;
use super::units::{self, USUAL_SPACING};
use super::verdict::Verdict;
use crate::config::Config;
use crate::error::Result;
use crate::numbers::rounded;
use crate::points::Model;
use crate::settings::Reading;

/// The codes of points that were never classified, in LAS and in the driving data sets.
const UNCLASSIFIED: [i64; 2] = [0, 1];

/// About the fewest points in one part of a dense scan.
const LEAST_PART: usize = 1000;

/// How many times denser than any of training's an airborne scan may be before it is labelled in parts.
const DENSER: f64 = 1.6;

/// The confidence that a stray is noise, near the scan and far from it. At a place with little noise, most near ones are real.
const STRAY_CONFIDENCES: [f32; 2] = [0.5, 0.95];

/// A cloud's predicted classes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LabelledCloud {
    /// The user's own code for each point, in the cloud's order.
    pub codes: Vec<i64>,
    /// The probability that each of the codes is right, from 0 to 1. It is 1 for a point that keeps its class.
    pub confidence: Vec<f32>,
    /// How many points keep their class: the run never learned it, or they are withheld, or beams without a return.
    pub kept: usize,
    /// The points that had no effect on the others: noise, withheld points and beams without a return. In ascending order.
    pub set_aside: Vec<usize>,
    /// How the cloud differs from those of training.
    pub warnings: Vec<String>,
}

/// A cloud that is ready for the network.
pub(super) struct ScreenedCloud {
    scan: Scan,
    /// A scan that is much denser than training's is labelled in this many parts, each about as dense as those were.
    parts: usize,
    /// For each point of the cloud, why it does not take part.
    pub absences: Vec<Option<Absence>>,
    /// The classes that the run has for strays below and above, if it has learned noise.
    low_noise: Option<u16>,
    high_noise: Option<u16>,
    /// How the cloud differs from those of training.
    pub warnings: Vec<String>,
}

/// Frees the attributes that are neither features nor flags, which makes room for the search for strays.
fn drop_unused(cloud: &mut Cloud, name: &str, config: &Config) -> Result<()> {
    let features = config.found.attributes.iter().map(|attribute| Ok(attribute.values(cloud, name, config)?.as_ptr()));
    let features = features.collect::<Result<Vec<_>>>()?;
    let is_flag = |key: &str| {
        ["classification", "withheld"].contains(&key) || (config.is_airborne() && RETURN_ATTRIBUTES.contains(&key))
    };
    cloud.attributes.retain(|key, values| is_flag(key) || features.contains(&values.as_ptr()));
    Ok(())
}

const POOR: &str = "so its labels may be poor";
const GIVE_UNIT: &str = "if its unit is not the metre, give --unit";

fn compared(spacing: f64, trained: f64) -> String {
    let [spacing, ratio] = [spacing, spacing / trained].map(rounded);
    format!("its points are {spacing} m apart, {ratio} times training's {trained} m")
}

/// The number of parts that a scan is labelled in, and any warning. `spacings` are its own and training's.
fn parts(scan: &Scan, spacings: Option<(f64, f64)>, is_unit_assumed: bool) -> (usize, Option<String>) {
    let Some((spacing, trained)) = spacings.filter(|(spacing, trained)| !USUAL_SPACING.contains(&(spacing / trained)))
    else {
        return (1, None);
    };
    // A power of two, so that a few points more or less seldom change it.
    let needed = (2.0 * (trained / spacing).log2()).round().exp2() as usize;
    let (parts, cause) =
        (needed.min((scan.rows.len() / LEAST_PART).next_power_of_two()).max(1), compared(spacing, trained));
    match parts == 1 || parts < needed {
        true => (parts, Some(format!("{cause}, {POOR}"))),
        false => (parts, is_unit_assumed.then(|| format!("{cause}; {GIVE_UNIT}"))),
    }
}

/// The [`parts`] for an airborne run, which has seen all densities up to `trained`. There are `spacings` only if the scan's unit
/// is assumed.
fn airborne_parts(scan: &Scan, trained: f64, spacings: Option<(f64, f64)>) -> (usize, Option<String>) {
    let density = Density::of(scan.positions.iter().map(|position| position.xy())).usual;
    let needed = if density > DENSER * trained { (density / trained).log2().round().exp2() as usize } else { 1 };
    let doubt = match spacings {
        Some((spacing, trained)) if spacing >= USUAL_SPACING.end * trained => {
            Some(format!("{}; {GIVE_UNIT}", compared(spacing, trained)))
        }
        _ if scan.rows.is_empty() || density >= SPARSEST.min(trained) / 2.0 => None,
        _ => Some(format!("it has only {} points a m², {POOR}", rounded(density))),
    };
    (needed.min(scan.rows.len() / LEAST_PART).max(1), doubt)
}

impl ScreenedCloud {
    /// `corner` is as in [`label`].
    pub fn new(
        model: Model,
        mut cloud: Cloud,
        corner: Option<[f64; 2]>,
        name: &str,
        reading: &Reading,
    ) -> Result<Self> {
        let config = model.config;
        let metres = units::metres(&cloud, name, config, reading)?;
        let class = |code| match config.is_airborne() {
            true => las_target(config, code),
            false => config.targets()(code).filter(|_| source::has_las_codes(&cloud, config)),
        };
        let (low_noise, high_noise) = (class(LOW_NOISE), class(HIGH_NOISE));
        let noise = source::noise_codes(&cloud, Some(config));
        drop_unused(&mut cloud, name, config)?;
        let screening = Screening::new(&cloud, |point| point * metres, noise);
        let (absences, rows) = (screening.absences(&cloud).collect(), screening.rows(&cloud));
        let (spacings, is_assumed) = (screening.spacing.zip(config.found.spacing), units::is_assumed(&cloud, reading));
        if let Some((spacing, trained)) = spacings.filter(|_| is_assumed) {
            units::check_spacing(name, spacing, trained, config.found.unit)?;
        }
        let first = rows.first().map(|&row| position(&cloud, row as usize).xy());
        let mut scan = Scan::new(cloud, name, config, rows, metres)?;
        if let Some((first, corner)) = first.zip(corner.map(DVec2::from)) {
            let offset = (first - corner) * metres.xy() - scan.positions[0].xy();
            // A header can hold any corner.
            scan.offset = if offset.abs().cmplt(DVec2::splat(1e8)).all() { offset } else { DVec2::ZERO };
        }
        let (parts, doubt) = match config.found.density {
            Some(trained) => airborne_parts(&scan, trained, spacings.filter(|_| is_assumed)),
            None => parts(&scan, spacings, is_assumed),
        };
        let mut warnings = Vec::from_iter(doubt.map(|doubt| format!("{name}: {doubt}")));
        let unlike = scan.warnings.iter().filter(|_| !scan.rows.is_empty());
        warnings.extend(unlike.map(|cause| format!("{name}: {cause}, {POOR}")));
        let scan = if parts == 1 { scan.prepared(config, 1) } else { scan };
        Ok(Self { scan, parts, absences, low_noise, high_noise, warnings })
    }

    /// The class of each point of the scan that `is_wanted`. Others may get any.
    fn predict(&self, model: Model, is_wanted: &[bool]) -> Result<Vec<Verdict>> {
        if self.parts == 1 {
            return predict(model, &self.scan, |point| is_wanted[point]);
        }
        let mut classes = vec![Verdict::default(); is_wanted.len()];
        for parts in self.scan.dealt(self.parts).chunks(rayon::current_num_threads()) {
            let one = |points: &Vec<usize>| {
                predict(model, &self.scan.part(points).prepared(model.config, 1), |at| is_wanted[points[at]])
            };
            let found = parts.par_iter().map(one).collect::<Result<Vec<_>>>()?;
            parts.iter().flatten().zip(found.concat()).for_each(|(&point, class)| classes[point] = class);
        }
        Ok(classes)
    }

    pub fn is_empty(&self) -> bool {
        self.scan.rows.is_empty()
    }

    /// The class of each of the cloud's points that is `wanted`. Others may get any, and those that are withheld, flagged as
    /// noise or without a return get none. A stray has the run's class for noise, or else that of the nearest point.
    pub fn classes(&self, model: Model, wanted: impl Fn(usize) -> bool) -> Result<Vec<Option<Verdict>>> {
        let point_in = |row: u32| self.scan.rows.partition_point(|&other| other < row);
        let mut is_wanted = Vec::from_iter(self.scan.rows.iter().map(|&row| wanted(row as usize)));
        for (row, absence) in self.absences.iter().enumerate() {
            if let Some(Absence::Stray { nearest, .. }) = absence {
                is_wanted[point_in(*nearest)] |= wanted(row);
            }
        }
        let classes = self.predict(model, &is_wanted)?;
        let mut in_order = classes.iter().copied();
        let class = |absence: &Option<Absence>| match *absence {
            None => in_order.next(),
            Some(Absence::Flagged | Absence::NoReturn) => None,
            Some(Absence::Stray { side, nearest, is_far }) => {
                let confidence = STRAY_CONFIDENCES[usize::from(is_far)];
                let noise = self.high_noise.filter(|_| side == Side::Above).or(self.low_noise);
                Some(noise.map_or(classes[point_in(nearest)], |class| Verdict { class, confidence }))
            }
        };
        Ok(self.absences.iter().map(class).collect())
    }
}

/// The warnings of the first of some clouds that are `odd`, and a count of the others.
pub(super) fn summed_up(odd: Vec<Vec<String>>) -> impl Iterator<Item = String> {
    let others = (odd.len() > 1).then(|| format!("{} more clouds are unlike training's", odd.len() - 1));
    odd.into_iter().take(1).flatten().chain(others)
}

/// The class of each of the first `count` points of a cloud, which messages call `name`. `geoattn_models::Run::segment` says
/// which are kept. `corner` is the least x and y of the survey that the cloud is part of.
pub fn label(
    model: Model,
    cloud: Cloud,
    count: usize,
    corner: Option<[f64; 2]>,
    name: &str,
    reading: &Reading,
) -> Result<LabelledCloud> {
    let (before, target) = (source::codes(&cloud, name, model.config)?, model.config.targets());
    let labels = model.config.settings.labels.as_ref().filter(|labels| *labels != "classification");
    let replaced = labels.filter(|_| cloud.attributes.contains_key("classification"));
    let screened = ScreenedCloud::new(model, cloud, corner, name, reading)?;
    let code_before = |point: usize| before.as_ref().map(|codes| codes[point]).filter(|&code| code >= 0);
    // A benchmark's labels need not be the codes of its classes.
    let is_unlearned = |code| model.config.benchmark().is_none() && target(code).is_none();
    let keeps = |point| code_before(point).is_some_and(|code| !UNCLASSIFIED.contains(&code) && is_unlearned(code));
    let mut classes = screened.classes(model, |point| point < count && !keeps(point))?;
    classes.truncate(count);
    classes.iter_mut().enumerate().filter(|(point, _)| keeps(*point)).for_each(|(_, class)| *class = None);
    let code = |(point, class): (usize, &Option<Verdict>)| match class {
        Some(verdict) => model.config.found.classes[usize::from(verdict.class)].code,
        None => code_before(point).unwrap_or(0),
    };
    let replaced = replaced.map(|labels| {
        format!("{name}: the run predicts `{labels}`, which replaces all of `classification` in the output")
    });
    Ok(LabelledCloud {
        codes: classes.iter().enumerate().map(code).collect(),
        confidence: classes.iter().map(|verdict| verdict.map_or(1.0, |verdict| verdict.confidence)).collect(),
        kept: classes.iter().filter(|class| class.is_none()).count(),
        set_aside: (0..classes.len()).filter(|&point| screened.absences[point].is_some()).collect(),
        warnings: screened.warnings.into_iter().chain(replaced).collect(),
    })
}
