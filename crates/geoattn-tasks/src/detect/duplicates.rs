//! Which of the queries' boxes are things of their own, and which repeat a better box.
//!
//! A camera tells a thing's distance poorly, so a repeat is often further off than the next pedestrian of a crowd. Distance
//! cannot part the two, but the score can, since training gives each thing one query. So a close box stays, with a score that
//! is lowered unless the network is sure of it.

use geoattn_data::Object;
use glam::DVec2;

use super::assignment::cheapest;
use super::objects::{Trace, place};

/// How far apart two guesses at one thing may lie, however small it is, in metres.
const REPEAT_RADIUS: f64 = 2.5;

/// The score from which a box beside a better one keeps it whole. Lower, repeats break up tracks; higher, crowds lose rank.
const SURE_SCORE: f64 = 0.4;

/// The share of a new box's score from which a carried one for the same thing takes its place, for it knows its velocity.
const CARRIED_SCORE_SHARE: f64 = 0.6;

/// The distance between two boxes, as a share of that within which they may be guesses at one thing.
fn separation(a: &Object, b: &Object) -> f64 {
    let radius = (0.6 * a.size[0].hypot(a.size[1])).max(REPEAT_RADIUS);
    if a.class == b.class { place(a).distance(place(b)) / radius } else { f64::INFINITY }
}

/// Whether the ground that one box covers holds the centre of another of its class, which leaves no room for two things.
fn covers(better: &Object, other: &Object) -> bool {
    let offset = DVec2::from_angle(-better.yaw).rotate(place(other) - place(better));
    better.class == other.class && offset.abs().cmplt(DVec2::new(better.size[0], better.size[1]) * 0.5).all()
}

/// Makes one box of each carried query and the fixed query that has found the same thing. Both are trained to find it.
fn merged(all: Vec<Trace>) -> Vec<Trace> {
    let (carried, mut fixed): (Vec<_>, Vec<_>) = all.into_iter().partition(|trace| trace.object.track > 0);
    let affinity = |old: usize, new: usize| {
        let (old, new) = (&carried[old].object, &fixed[new].object);
        old.score * new.score * (1.0 - separation(old, new).powi(2)).max(0.0)
    };
    let mut twins = vec![None; carried.len()];
    for [old, new] in cheapest(carried.len(), fixed.len(), &|old, new| -affinity(old, new)) {
        twins[old] = (affinity(old, new) > 0.0).then_some(new);
    }
    for (mut old, twin) in carried.into_iter().zip(twins) {
        match twin.map(|at| &mut fixed[at]) {
            None => fixed.push(old),
            Some(new) if old.object.score > CARRIED_SCORE_SHARE * new.object.score => {
                old.object.score = old.object.score.max(new.object.score);
                *new = old;
            }
            Some(_) => {}
        }
    }
    fixed
}

/// The boxes that stand, in the vehicle's frame, from the most confident on.
pub(super) fn thinned(all: Vec<Trace>) -> Vec<Trace> {
    let by_score = |a: &Trace, b: &Trace| b.object.score.total_cmp(&a.object.score);
    let (mut all, mut kept) = (merged(all), Vec::<Trace>::new());
    all.sort_by(by_score);
    for mut trace in all {
        if kept.iter().any(|better| covers(&better.object, &trace.object)) {
            continue;
        }
        if kept.iter().any(|better| separation(&better.object, &trace.object) < 1.0) {
            trace.object.score *= (trace.object.score / SURE_SCORE).min(1.0).powi(2);
        }
        kept.push(trace);
    }
    kept.sort_by(by_score);
    kept
}
