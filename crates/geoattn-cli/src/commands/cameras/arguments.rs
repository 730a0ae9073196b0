//! The options of `geoattn cameras`.

use std::path::PathBuf;

use geoattn::Anchors;
use geoattn_console::flags::RigFlags;
use geoattn_data::Rig;

use crate::input::bad_input;
use crate::output::OutputFolder;

/// The most anchors. Each gets a head and a colour of its own.
const MOST_ANCHORS: u8 = 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// A COLMAP model, a transforms.json, a RealEstate10K clip, a KITTI or Middlebury calibration file, or the folder
    /// that holds one [default: a procedural rig]
    #[arg(value_name = "RIG")]
    pub path: Option<PathBuf>,

    #[command(flatten)]
    pub out: OutputFolder,

    /// The images' size in pixels, where neither the file nor any image gives it
    #[arg(long, value_name = "WxH", value_parser = size)]
    pub size: Option<[usize; 2]>,

    /// The anchors, as a comma list of depths in the rig's units [default: proposed from the rig]
    #[arg(long, value_name = "Z", value_delimiter = ',', allow_negative_numbers = true, conflicts_with_all = ["near", "count"])]
    depths: Vec<f64>,

    /// The first of a run of anchors
    #[arg(long, value_name = "Z", requires = "far", allow_negative_numbers = true)]
    near: Option<f64>,

    /// The depth that the run stops one step short of
    #[arg(long, value_name = "Z", requires = "near", allow_negative_numbers = true)]
    far: Option<f64>,

    /// The steps from --near to --far
    #[arg(long, value_enum, default_value = "uniform", requires = "near", ignore_case = true)]
    spacing: Spacing,

    /// The number of anchors
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=MOST_ANCHORS.into()))]
    count: u8,

    /// The view whose patch is drawn, counted from 0 [default: the first with an image]
    #[arg(long, value_name = "N")]
    pub view: Option<usize>,

    /// A pixel of that patch [default: one with detail, near the centre]
    #[arg(long, value_name = "X,Y", value_parser = pixel, allow_hyphen_values = true)]
    pub pixel: Option<[f64; 2]>,

    #[command(flatten)]
    pub reading: RigFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Spacing {
    Uniform,
    Log,
    Inverse,
}

fn pair<T: std::str::FromStr>(text: &str) -> Option<[T; 2]> {
    let (first, second) = text.split_once(['x', 'X', '×', ','])?;
    Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
}

fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let is_size = |size: &[usize; 2]| size.iter().all(|side| (1..=1_000_000).contains(side));
    pair(text).filter(is_size).ok_or("expected a width and a height from 1 to 1,000,000, such as 1280x720")
}

fn pixel(text: &str) -> Result<[f64; 2], &'static str> {
    pair(text).ok_or("expected two numbers, such as 320,240")
}

impl Arguments {
    /// The rig, with a size for every frame.
    pub fn load(&self) -> anyhow::Result<Rig> {
        let mut rig = self.path.as_ref().map_or_else(|| Ok(geoattn_data::room_rig()), geoattn_data::read_rig)?;
        for frame in &mut rig.frames {
            let unsized_rig = || bad_input!("the file gives no image size, and no image was found; pass --size WxH");
            frame.size = Some(frame.size.or(self.size).ok_or_else(unsized_rig)?);
        }
        Ok(rig)
    }

    /// The anchors that were asked for, if any.
    pub fn anchors(&self) -> anyhow::Result<Option<Anchors>> {
        if self.depths.len() > MOST_ANCHORS.into() {
            return Err(bad_input!("--depths has {} anchors; expected at most {MOST_ANCHORS}", self.depths.len()));
        }
        let spaced = match self.spacing {
            Spacing::Uniform => Anchors::uniform,
            Spacing::Log => Anchors::log,
            Spacing::Inverse => Anchors::inverse,
        };
        let listed = (!self.depths.is_empty()).then(|| Anchors::new(&self.depths[..]));
        Ok(self.near.zip(self.far).map(|(near, far)| spaced(near, far, self.count())).or(listed).transpose()?)
    }

    pub fn count(&self) -> usize {
        if self.depths.is_empty() { self.count.into() } else { self.depths.len() }
    }
}
