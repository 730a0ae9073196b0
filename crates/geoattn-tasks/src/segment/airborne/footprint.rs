//! A turned rectangle in plan.

use glam::Vec2;

#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub centre: Vec2,
    /// The direction of the first side.
    pub along: Vec2,
    /// Half of each side.
    pub half: Vec2,
}

impl Footprint {
    /// A `spot` along the sides, from the centre, if it is inside.
    pub fn local(&self, spot: Vec2) -> Option<Vec2> {
        let offset = spot - self.centre;
        Some(Vec2::new(self.along.dot(offset), self.along.perp_dot(offset)))
            .filter(|local| local.abs().cmplt(self.half).all())
    }
}
