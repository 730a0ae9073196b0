//! Which points and attributes of a file are wanted.

use serde::{Deserialize, Serialize};

/// A range of x and y, with both ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rectangle {
    /// The least x and y.
    pub min: [f64; 2],
    /// The greatest x and y.
    pub max: [f64; 2],
}

impl Rectangle {
    /// The rectangle that holds nothing.
    pub const EMPTY: Self = Self { min: [f64::MAX; 2], max: [f64::MIN; 2] };

    /// The smallest rectangle that holds the `places`.
    pub fn around(places: impl IntoIterator<Item = [f64; 2]>) -> Self {
        places.into_iter().fold(Self::EMPTY, Self::including)
    }

    /// The smallest rectangle that holds this one and a place.
    #[inline]
    pub fn including(self, [x, y]: [f64; 2]) -> Self {
        Self { min: [self.min[0].min(x), self.min[1].min(y)], max: [self.max[0].max(x), self.max[1].max(y)] }
    }

    /// The rectangle with a `margin` on each side.
    pub fn grown(self, margin: f64) -> Self {
        Self { min: self.min.map(|low| low - margin), max: self.max.map(|high| high + margin) }
    }

    /// What two rectangles share, if anything.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let min = [0, 1].map(|axis| self.min[axis].max(other.min[axis]));
        let max = [0, 1].map(|axis| self.max[axis].min(other.max[axis]));
        (min[0] <= max[0] && min[1] <= max[1]).then_some(Self { min, max })
    }

    /// Whether a place is inside the rectangle, or on its edge.
    #[inline]
    pub fn contains(self, place: [f64; 2]) -> bool {
        (0..2).all(|axis| self.min[axis] <= place[axis] && place[axis] <= self.max[axis])
    }

    /// The rectangle's width and height.
    pub fn sides(self) -> [f64; 2] {
        [0, 1].map(|axis| self.max[axis] - self.min[axis])
    }
}

/// A part of the plane, in a file's units.
pub trait Area: Sync {
    /// Whether a place is in the area.
    fn contains(&self, place: [f64; 2]) -> bool;

    /// Whether a rectangle may hold a place that is in the area.
    fn touches(&self, rectangle: Rectangle) -> bool;
}

/// The part of a cloud that is wanted. The default is all of it.
#[derive(Default)]
pub struct Selection<'a> {
    /// The attributes that are needed. A reader may then leave out the others.
    pub attributes: Option<&'a [String]>,
    /// The area whose points are wanted.
    pub area: Option<&'a dyn Area>,
    /// The bounds of each block of a LAS file. The first reading fills them in, and later ones skip blocks outside the area.
    pub block_bounds: Option<&'a mut Vec<Rectangle>>,
}
