//! The parts that pictures are made of. Lengths on a page are in pixels, from its top left corner.

mod axis;
mod backend;
mod canvas;
mod chart;
mod font;
mod points;
mod view;

pub use axis::{Axis, round_down};
pub use canvas::{Align, Canvas, Color, Frame, GREY, INK, Text, WHITE};
pub use chart::{Chart, Key, color_bar, legend};
pub use points::Splats;
pub use view::{View, Window};

/// The width of a page of panels, its margin, the gap between panels, and the height of a line of text.
pub const WIDTH: f64 = 1800.0;
pub const MARGIN: f64 = 36.0;
pub const GAP: f64 = 18.0;
pub const LINE: f64 = 44.0;

/// The colours of series. They differ in lightness as well as in hue.
pub const BLUE: Color = [0, 114, 178];
pub const GREEN: Color = [0, 158, 115];
pub const ORANGE: Color = [230, 159, 0];
pub const PURPLE: Color = [158, 42, 128];
pub const RED: Color = [213, 94, 0];
