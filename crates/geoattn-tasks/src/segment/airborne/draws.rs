//! The random numbers and surfaces that augmentation needs.

use std::ops::Range;

use glam::Vec2;
use rand::Rng;

use super::raster::Raster;
use crate::random::Random;

/// A number whose logarithm is uniform.
pub(super) fn log_uniform(range: Range<f32>, random: &mut Random) -> f32 {
    range.start * (range.end / range.start).powf(random.random())
}

/// A unit vector in plan.
pub(super) fn direction(random: &mut Random) -> Vec2 {
    Vec2::from_angle(random.random_range(0.0..std::f32::consts::TAU))
}

/// A number with mean 0 and deviation 1.
pub(super) fn normal(random: &mut Random) -> f32 {
    random.sample(rand_distr::StandardNormal)
}

/// Smooth random heights from −1 to 1, which change over about one `length`.
pub(super) struct Noise {
    corners: Raster<f32>,
    turn: Vec2,
}

impl Noise {
    /// The number of lengths after which the heights repeat.
    const PERIOD: u32 = 32;

    pub fn new(length: f32, random: &mut Random) -> Self {
        let values = Raster::from_fn([Self::PERIOD; 2].into(), |_| random.random_range(-1.0..1.0));
        let corners = Raster::from_fn(values.size + 1, |corner| values[corner % Self::PERIOD]);
        Self { corners, turn: direction(random) / length }
    }

    pub fn at(&self, spot: Vec2) -> f32 {
        let spot = (self.turn.rotate(spot) + 4096.0).abs();
        let (cell, share) = (spot.as_uvec2(), spot - spot.as_uvec2().as_vec2());
        self.corners.at((cell % Self::PERIOD).as_vec2() + share * share * (3.0 - 2.0 * share))
    }
}
