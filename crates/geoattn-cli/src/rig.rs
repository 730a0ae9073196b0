//! What the commands on rigs share: the flags that say how to read one, and what reports say about it.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use geoattn::Axes;
use geoattn_data::{Direction, Orientation, Rig, RigReading};

/// What posed images may leave unsaid.
#[derive(clap::Args)]
pub struct RigFlags {
    /// Read a rig's poses in this direction, rather than in the format's own
    #[arg(long, value_parser = either([("world_to_camera", Direction::WorldToCamera), ("camera_to_world", Direction::CameraToWorld)]))]
    pub pose: Option<Direction>,

    /// Read a rig's poses in these axes, rather than in the format's own
    #[arg(long, value_parser = either([("opencv", Axes::OpenCv), ("opengl", Axes::OpenGl)]))]
    pub axes: Option<Axes>,

    /// Whether images were calibrated as they are stored, or as their EXIF orientation turns them [default: as their
    /// proportions or their matches show]
    #[arg(long, value_parser = either([("stored", Orientation::Stored), ("exif", Orientation::Exif)]))]
    pub orientation: Option<Orientation>,
}

/// Parses one of two names.
fn either<T: Copy + Send + Sync + 'static>(
    [first, second]: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new([first.0, second.0]).map(move |name| if name == first.0 { first.1 } else { second.1 })
}

impl RigFlags {
    pub fn get(&self) -> RigReading {
        let mut reading = RigReading::default();
        (reading.direction, reading.axes, reading.orientation) = (self.pose, self.axes, self.orientation);
        reading
    }
}

pub fn missing_images(rig: &Rig) -> Vec<String> {
    rig.frames.iter().filter(|frame| !frame.has_image()).map(|frame| frame.name.clone()).collect()
}
