//! The classes of a cloud that training has not seen.

use geoattn_data::Cloud;

use super::prediction::predict;
use super::scan::Scan;
use super::screening::{Absence, Screening};
use super::source::{self, HIGH_NOISE, LOW_NOISE};
use super::strays::Side;
use super::units::{self, USUAL_SPACING};
use crate::error::Result;
use crate::numbers::rounded;
use crate::settings::Reading;
use crate::task::Model;
use crate::{Run, Task};

/// The codes of points that were never classified, in LAS and in the driving data sets.
const UNCLASSIFIED: [i64; 2] = [0, 1];

/// A cloud's predicted classes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LabelledCloud {
    /// The user's own code for each point, in the cloud's order.
    pub codes: Vec<i64>,
    /// How many points keep their class: the run never learned it, or they are withheld, or beams without a return.
    pub kept: usize,
    /// The points that had no effect on the others: noise, withheld points and beams without a return. In ascending order.
    pub set_aside: Vec<usize>,
    /// How the cloud differs from those of training.
    pub warnings: Vec<String>,
}

/// A cloud that is ready for the network.
pub(super) struct Unseen {
    scan: Scan,
    /// For each point of the cloud, why it does not take part.
    pub absences: Vec<Option<Absence>>,
    /// The classes that the run has for strays below and above, if it has learned noise.
    low_noise: Option<u16>,
    high_noise: Option<u16>,
    /// How the cloud differs from those of training.
    pub warnings: Vec<String>,
}

impl Unseen {
    pub fn new(model: Model, cloud: Cloud, name: &str, reading: &Reading) -> Result<Self> {
        let (config, mut warnings) = (model.config, Vec::new());
        let metres = units::metres(&cloud, name, config, reading)?;
        let screening = Screening::new(&cloud, |point| point * metres, source::noise_codes(&cloud, config));
        if let (Some(spacing), Some(trained)) = (screening.spacing, config.found.spacing)
            && !USUAL_SPACING.contains(&(spacing / trained))
        {
            if units::is_assumed(&cloud, reading) {
                units::check_spacing(name, spacing, trained)?;
            }
            let [spacing, ratio] = [spacing, spacing / trained].map(rounded);
            warnings.push(format!("its points are {spacing} m apart, {ratio} times training's {trained} m"));
        }
        let class = |code| config.targets()(code).filter(|_| cloud.format.is_las() && source::has_las_codes(config));
        let (low_noise, high_noise) = (class(LOW_NOISE), class(HIGH_NOISE));
        let (absences, rows) = (screening.absences(&cloud).collect(), screening.rows(&cloud));
        let mut scan = Scan::new(cloud, name, config, rows, metres, 1)?;
        warnings.extend(scan.warnings.drain(..).filter(|_| !scan.rows.is_empty()));
        let warnings = warnings.into_iter().map(|warning| format!("{name}: {warning}, so its labels may be poor"));
        Ok(Self { scan, absences, low_noise, high_noise, warnings: warnings.collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.scan.rows.is_empty()
    }

    /// The class of each of the cloud's points that is `wanted`. Others may get any, and those that are withheld, flagged as
    /// noise or without a return get none. A stray has the run's class for noise, or else that of the nearest point.
    pub fn classes(&self, model: Model, wanted: impl Fn(usize) -> bool) -> Result<Vec<Option<u16>>> {
        let point_in = |row: u32| self.scan.rows.partition_point(|&other| other < row);
        let mut is_wanted = Vec::from_iter(self.scan.rows.iter().map(|&row| wanted(row as usize)));
        for (row, absence) in self.absences.iter().enumerate() {
            if let Some(Absence::Stray { nearest, .. }) = absence {
                is_wanted[point_in(*nearest)] |= wanted(row);
            }
        }
        let classes = predict(model, &self.scan, |point| is_wanted[point])?;
        let mut in_order = classes.iter().copied();
        let class = |absence: &Option<Absence>| match *absence {
            None => in_order.next(),
            Some(Absence::Flagged | Absence::NoReturn) => None,
            Some(Absence::Stray { side, nearest }) => {
                let noise = self.high_noise.filter(|_| side == Side::Above).or(self.low_noise);
                noise.or(Some(classes[point_in(nearest)]))
            }
        };
        Ok(self.absences.iter().map(class).collect())
    }
}

impl Run {
    /// The class of each point of a cloud, which messages call `name`.
    ///
    /// A point keeps a class that the run never learned, unless that is 0, 1 or negative, which mean none. A withheld point
    /// and a beam without a return keep any class, or get 0.
    pub fn segment(&self, cloud: Cloud, name: &str, reading: &Reading) -> Result<LabelledCloud> {
        let model = self.model(Task::Segment)?;
        let (before, target) = (source::codes(&cloud, name, model.config)?, model.config.targets());
        let labels = model.config.settings.labels.as_ref().filter(|labels| *labels != "classification");
        let replaced = labels.filter(|_| cloud.attributes.contains_key("classification"));
        let unseen = Unseen::new(model, cloud, name, reading)?;
        let code_before = |point: usize| before.as_ref().map(|codes| codes[point]).filter(|&code| code >= 0);
        let keeps =
            |point| code_before(point).is_some_and(|code| !UNCLASSIFIED.contains(&code) && target(code).is_none());
        let mut classes = unseen.classes(model, |point| !keeps(point))?;
        classes.iter_mut().enumerate().filter(|(point, _)| keeps(*point)).for_each(|(_, class)| *class = None);
        let code = |(point, class): (usize, &Option<u16>)| match class {
            Some(class) => self.classes()[usize::from(*class)].code,
            None => code_before(point).unwrap_or(0),
        };
        let replaced = replaced.map(|labels| {
            format!("{name}: the run predicts `{labels}`, which replaces all of `classification` in the output")
        });
        Ok(LabelledCloud {
            codes: classes.iter().enumerate().map(code).collect(),
            kept: classes.iter().filter(|class| class.is_none()).count(),
            set_aside: (0..classes.len()).filter(|&point| unseen.absences[point].is_some()).collect(),
            warnings: unseen.warnings.into_iter().chain(replaced).collect(),
        })
    }
}
