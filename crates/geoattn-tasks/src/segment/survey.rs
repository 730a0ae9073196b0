//! Reads the training scans, and takes the classes, the attributes and the lengths from them.

use std::collections::BTreeSet;

use geoattn::statistics::median;
use geoattn_data::{Format, Part, Split};
use rayon::prelude::*;

use super::asprs::{GROUND, HIGH_NOISE, LAS_CLASSES, LOW_NOISE, OVERLAP};
use super::attributes::{AIRBORNE_ATTRIBUTES, Moments};
use super::defaults::{AIRBORNE_CROP, AIRBORNE_VOXEL, adapt};
use super::examples::Scans;
use super::source::{Source, pass_over};
use super::summary::{HeldOut, MOST_SAMPLED_SCANS, Summary, attribute_names, joined};
use super::units::{self, USUAL_SPACING};
use crate::classes::{Class, classes_of, room_class};
use crate::config::{Attribute, Config, Found};
use crate::error::{Result, unsuitable};
use crate::numbers::rounded;
use crate::random::digest;

/// A voxel's side in spacings, which puts about three points in each.
const SPACINGS_PER_VOXEL: f64 = 3.5;

/// The training scans that have points, and what each says.
fn read(config: &Config, warnings: &mut Vec<String>) -> Result<(Vec<Source>, Vec<Summary>)> {
    let (sources, mut all) = (Source::all(&config.data, Split::Train, config)?, Vec::new());
    let summary = |&at: &usize| {
        let Some(cloud) = sources[at].read(&config.reading)? else { return Ok(None) };
        Summary::new(&cloud, &sources[at].name(), config, at.is_multiple_of(sources.len().div_ceil(MOST_SAMPLED_SCANS)))
    };
    for group in Vec::from_iter(0..sources.len()).chunks(rayon::current_num_threads()) {
        let found: Vec<_> = group.par_iter().map(summary).collect();
        all.extend(found.into_iter().collect::<Result<Vec<_>>>()?);
    }
    let empty = sources.iter().zip(&all).filter(|(_, summary)| summary.is_none()).map(|(source, _)| source.name());
    warnings.extend(pass_over(&Vec::from_iter(empty), sources.len())?);
    let (sources, mut all): (Vec<_>, Vec<_>) =
        sources.into_iter().zip(all).filter_map(|(source, summary)| Some((source, summary?))).unzip();
    for (at, summary) in all.iter_mut().enumerate() {
        summary.hold_out(HeldOut::of(at, sources.len(), config.settings.validation));
    }
    Ok((sources, all))
}

/// The classes that the settings choose, or else those that the labels hold and that mean a kind of thing.
fn classes(config: &Config, all: &[Summary], warnings: &mut Vec<String>) -> Result<Vec<Class>> {
    let (chosen, mut census) = (config.settings.classes.as_deref(), joined(all.iter().map(|scan| &scan.trained)));
    if let Some(benchmark) = config.benchmark() {
        return Ok(benchmark.counted(&census, warnings));
    }
    // A class of noise may have no other points.
    for (code, count) in joined(all.iter().map(|scan| &scan.strays)) {
        if chosen.is_some_and(|codes| codes.contains(&code)) {
            census.entry(code).or_insert(count);
        }
    }
    let mut unlabelled =
        Vec::from_iter(all.iter().all(|scan| scan.format.is_las() || scan.format.is_sweep()).then_some(0));
    if all.iter().any(|scan| scan.has_las_codes) {
        unlabelled.extend([LOW_NOISE, OVERLAP, HIGH_NOISE]);
    }
    let name = |code: i64| match all.iter().all(|scan| scan.has_las_codes) {
        true => LAS_CLASSES.get(code as usize).copied(),
        false => room_class(code).filter(|_| config.data.is_empty()),
    };
    let mut unseen = BTreeSet::from_iter(all.iter().flat_map(|scan| scan.held.keys()));
    unseen.retain(|&code| *code >= 0 && !census.contains_key(code) && !unlabelled.contains(code));
    if !unseen.is_empty() && chosen.is_none() {
        warnings
            .push(format!("the classes {unseen:?} are not learned, as all their points are held out for validation"));
    }
    classes_of(&census, chosen, &unlabelled, name)
}

/// The attributes that all scans have, and that vary.
fn attributes(
    config: &Config,
    sources: &[Source],
    all: &[Summary],
    warnings: &mut Vec<String>,
) -> Result<Vec<Attribute>> {
    let (chosen, mut found) = (config.settings.attributes.as_ref(), Vec::new());
    let is_wanted = |name: &&str| chosen.is_some() || !config.is_airborne() || AIRBORNE_ATTRIBUTES.contains(name);
    for name in attribute_names(config).into_iter().filter(is_wanted) {
        if ["classification", config.settings.labels.as_deref().unwrap_or("segment20")].contains(&name) {
            return Err(unsuitable!("`attributes` has `{name}`, which holds the labels"));
        }
        let width = |scan: &Summary| scan.moments.get(name).map(Moments::width);
        let lacking = all.iter().position(|scan| width(scan).is_none() || width(scan) != all.iter().find_map(width));
        match lacking.map(|at| sources[at].name()) {
            Some(file) if chosen.is_some() => {
                return Err(unsuitable!("{file}: it has no `{name}`, which `attributes` asks for"));
            }
            Some(file) => {
                warnings.extend(all.iter().find_map(width).map(|_| format!("`{name}` is not used, as {file} lacks it")))
            }
            None => match all[1..]
                .iter()
                .fold(all[0].moments[name].clone(), |sum, scan| sum.join(&scan.moments[name]))
                .attribute(name)
            {
                Some(attribute) => found.push(attribute),
                None => warnings.push(format!("`{name}` is not used, as it is constant")),
            },
        }
    }
    Ok(found)
}

/// The median of the scans' spacings, in metres.
fn spacing(config: &Config, sources: &[Source], all: &[Summary], warnings: &mut Vec<String>) -> Result<f64> {
    let usual = median(all.iter().filter_map(|scan| Some(scan.lengths?.spacing)))
        .ok_or_else(|| unsuitable!("the points of each scan are all in one place"))?;
    let mut warning = None;
    for (source, scan) in sources.iter().zip(all) {
        let Some(spacing) = scan.screening.spacing.filter(|spacing| !USUAL_SPACING.contains(&(spacing / usual))) else {
            continue;
        };
        let (name, spacing, usual) = (source.name(), rounded(spacing), rounded(usual));
        let cause = format!("{name}: its points are {spacing} m apart, against {usual} m in other scans");
        if scan.is_unit_assumed && !units::SAME_UNIT.contains(&(spacing / usual).max(usual / spacing)) {
            return Err(unsuitable!(
                "{cause}, and it states no unit; convert all to one, or confirm theirs with --unit"
            ));
        }
        // Airborne scans differ in density a hundredfold.
        if scan.is_unit_assumed || !config.is_airborne() {
            warning.get_or_insert(format!("{cause}; are all in one unit?"));
        }
    }
    warnings.extend(warning);
    Ok(usual)
}

/// Whether most of the scans look as if they were taken from the air.
fn look_airborne(all: &[Summary]) -> bool {
    let is_airborne =
        |scan: &&Summary| !scan.format.is_sweep() && scan.format != Format::Procedural && scan.density.looks_airborne();
    2 * all.iter().filter(is_airborne).count() > all.len()
}

/// The code of the ground: that of LAS, or else that of the class which is most often the lowest.
fn ground(classes: &[Class], all: &[Summary]) -> Option<i64> {
    let lowest = joined(all.iter().map(|scan| &scan.lowest));
    let has_las_codes = all.iter().all(|scan| scan.has_las_codes);
    classes.iter().map(|class| class.code).max_by_key(|code| (has_las_codes && *code == GROUND, lowest.get(code)))
}

/// Notes in a new run's config that official splits have chosen its `sources`, or warns that they could not.
fn record_official_splits(config: &mut Config, sources: &[Source], warnings: &mut Vec<String>) {
    let of_part = |part| sources.iter().find(|source| source.official_part() == Some(part));
    if config.settings.official_splits == Some(false) {
        return;
    }
    if of_part(Part::Train).is_some() {
        config.settings.official_splits = Some(true);
    } else if let Some(source) = of_part(Part::Validation) {
        warnings.push(format!("{} is for validation in its data set, and the run learns from it", source.name()));
    }
}

pub(super) fn survey(config: &mut Config, warnings: &mut Vec<String>) -> Result<Scans> {
    let (sources, all) = read(config, warnings)?;
    let digest = digest(all.iter().map(|scan| scan.digest));
    // A run that has begun goes on with what it found then.
    if !config.found.classes.is_empty() {
        config.found.digest = digest;
        return Scans::new(config, sources, all);
    }
    record_official_splits(config, &sources, warnings);
    let is_airborne = *config.settings.airborne.get_or_insert_with(|| look_airborne(&all));
    let classes = classes(config, &all, warnings)?;
    // A network that is fine-tuned needs its inputs on the scale that it knows.
    let attributes = match config.settings.from {
        Some(_) => std::mem::take(&mut config.found.attributes),
        None => attributes(config, &sources, &all, warnings)?,
    };
    adapt(config, classes.iter().map(|class| class.count).sum());
    let (spacing, settings) = (spacing(config, &sources, &all, warnings)?, &mut config.settings);
    if is_airborne {
        let voxel = *settings.voxel.get_or_insert(AIRBORNE_VOXEL);
        settings.crop.get_or_insert(rounded(AIRBORNE_CROP * voxel / AIRBORNE_VOXEL));
    }
    let voxel = *settings.voxel.get_or_insert(rounded(SPACINGS_PER_VOXEL * spacing));
    let crop = median(all.iter().filter_map(|scan| Some(scan.lengths?.crop))).unwrap_or(0.0);
    settings.crop.get_or_insert(rounded(crop.clamp(8.0 * voxel, 1024.0 * voxel)));
    settings.classes = Some(classes.iter().map(|class| class.code).collect());
    settings.attributes.get_or_insert_with(|| attributes.iter().map(|attribute| attribute.name.clone()).collect());
    let unit = all.iter().map(|scan| scan.unit).find(|&unit| unit != 1.0 && config.reading.unit.is_none());
    config.found = Found {
        items: all.len(),
        digest,
        spacing: Some(rounded(spacing)),
        unit,
        density: is_airborne.then(|| rounded(all.iter().fold(0.0, |most, scan| scan.density.usual.max(most)))),
        ground: ground(&classes, &all).filter(|_| is_airborne),
        attributes,
        classes,
        ..Found::default()
    };
    Scans::new(config, sources, all)
}
