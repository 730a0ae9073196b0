//! A query's outputs as a box, and the loss on them.
//!
//! Places, yaws and velocities are relative to the query's own direction from the vehicle, as its cameras see them.

use geoattn_data::{OBJECT_CLASSES, Object};
use geoattn_tasks::detect::{TRACK_RADIUS, cheapest, place};
use glam::{DVec2, DVec3};

const CLASSES: usize = OBJECT_CLASSES.len();

/// The number of a query's outputs. After the classes' logits come steps outwards and around, along x and y, and up;
/// the logarithms of the size; the yaw's cosine and sine; and the change of velocity outwards and around.
pub(super) const OUTPUTS: usize = CLASSES + 12;

/// The logit that a class starts with.
const PRIOR_LOGIT: f64 = -4.0;

/// The metres, or metres a second, in a unit of the outputs.
const STEP: f64 = 2.0;

/// What a unit of each error costs, beside the focal loss: the place, the height, the size, the yaw, the velocity.
const WEIGHTS: [f64; 5] = [0.25, 0.25, 0.25, 0.2, 0.05 * STEP];

/// The cost of an object that is too far from a carried query to be its own.
const LOST_COST: f64 = 100.0;

/// The place and the velocity that a layer's guess starts from.
#[derive(Clone, Copy)]
pub(super) struct Query {
    pub place: DVec3,
    pub velocity: DVec2,
    pub is_carried: bool,
}

/// One query's outputs.
#[derive(Clone, Copy)]
pub(super) struct Guess<'a> {
    pub query: Query,
    outputs: &'a [f32],
}

/// The focal loss and its derivative by the logit, with α = ¼ and γ = 2.
fn focal(logit: f64, is_true: bool) -> [f64; 2] {
    let (sign, weight) = if is_true { (1.0, 0.5) } else { (-1.0, 1.5) };
    let right = 1.0 / (1.0 + (-sign * logit).clamp(-30.0, 30.0).exp());
    let (factor, log) = (weight * (1.0 - right).powi(2), right.ln());
    [-factor * log, sign * factor * (2.0 * right * log - (1.0 - right))]
}

impl Guess<'_> {
    fn get<const N: usize>(&self, first: usize) -> [f64; N] {
        std::array::from_fn(|at| self.outputs[CLASSES + first + at].into())
    }

    fn logit(&self, class: usize) -> f64 {
        f64::from(self.outputs[class]) + PRIOR_LOGIT
    }

    fn outwards(&self) -> DVec2 {
        self.query.place.truncate().normalize_or(DVec2::X)
    }

    /// The place on the ground, and its slopes by the first two steps.
    fn place(&self) -> [DVec2; 3] {
        let ([out, around, x, y], radius) = (self.get(0), self.query.place.truncate().length().max(1.0));
        let (heading, reach) = (self.outwards().rotate(DVec2::from_angle(STEP * around / radius)), radius + STEP * out);
        [heading * reach + STEP * DVec2::new(x, y), heading * STEP, heading.perp() * (STEP * reach / radius)]
    }

    pub fn centre(&self) -> DVec3 {
        self.place()[0].extend(self.query.place.z + self.get::<1>(4)[0])
    }

    fn velocity(&self) -> DVec2 {
        self.query.velocity + STEP * self.outwards().rotate(self.get(10).into())
    }

    /// The guess as a box of its likeliest class.
    pub fn object(&self) -> Object {
        let class = (0..CLASSES).max_by(|&a, &b| self.outputs[a].total_cmp(&self.outputs[b])).unwrap_or(0);
        let (size, yaw) =
            (self.get(5).map(|log| log.clamp(-4.0, 4.0).exp()), self.outwards().rotate(self.get(8).into()).to_angle());
        let mut object = Object::new(class, self.centre().into(), size, yaw).moving(self.velocity().into());
        object.score = 1.0 / (1.0 + (-self.logit(class)).exp());
        object
    }

    /// The loss of the guess against its object, or against none. The slopes are written to `slopes`.
    fn loss(&self, truth: Option<&Object>, slopes: &mut [f64; OUTPUTS]) -> f64 {
        let mut loss = 0.0;
        for (class, slope) in slopes[..CLASSES].iter_mut().enumerate() {
            let [term, by_logit] = focal(self.logit(class), truth.is_some_and(|truth| truth.class == class));
            (loss, *slope) = (loss + term, by_logit);
        }
        let (Some(truth), slopes) = (truth, &mut slopes[CLASSES..]) else { return loss };
        let ([found, by_out, by_around], inwards) = (self.place(), self.outwards() * DVec2::new(1.0, -1.0));
        let pull = WEIGHTS[0] * (found - place(truth)).normalize_or_zero();
        loss += WEIGHTS[0] * found.distance(place(truth));
        slopes[..4].copy_from_slice(&[pull.dot(by_out), pull.dot(by_around), STEP * pull.x, STEP * pull.y]);
        let ([length, width, height], yaw) = (truth.size.map(f64::ln), inwards.rotate(DVec2::from_angle(truth.yaw)));
        let velocity = inwards.rotate(DVec2::from(truth.velocity) - self.query.velocity) / STEP;
        let targets =
            [truth.centre[2] - self.query.place.z, length, width, height, yaw.x, yaw.y, velocity.x, velocity.y];
        let weights = [1, 2, 2, 2, 3, 3, 4, 4].map(|kind| WEIGHTS[kind]);
        for (at, found) in self.get::<8>(4).into_iter().enumerate().filter(|(at, _)| !targets[*at].is_nan()) {
            loss += weights[at] * (found - targets[at]).abs();
            slopes[4 + at] = weights[at] * (found - targets[at]).signum();
        }
        loss
    }
}

pub(super) fn guesses<'a>(queries: &'a [Query], outputs: &'a [f32]) -> impl Iterator<Item = Guess<'a>> {
    queries.iter().zip(outputs.chunks_exact(OUTPUTS)).map(|(&query, outputs)| Guess { query, outputs })
}

/// Each guess's object, by Hungarian matching on the class and the place.
///
/// Fixed and carried queries are matched apart. If they competed, neither could tell whose turn it is, and both would
/// learn low scores.
pub(super) fn matched(guesses: &[Guess], objects: &[Object]) -> Vec<Option<usize>> {
    let row = |guess: &Guess| {
        let found = guess.place()[0];
        let class =
            |object: &Object| focal(guess.logit(object.class), true)[0] - focal(guess.logit(object.class), false)[0];
        let cost = |object: &Object| {
            let is_lost = guess.query.is_carried && guess.query.place.truncate().distance(place(object)) > TRACK_RADIUS;
            if is_lost { LOST_COST } else { class(object) + 2.0 * WEIGHTS[0] * found.distance(place(object)) }
        };
        objects.iter().map(cost).collect::<Vec<_>>()
    };
    let group = |group: &[Guess]| {
        let (costs, mut owners) = (group.iter().map(row).collect::<Vec<_>>(), vec![None; group.len()]);
        for [guess, object] in cheapest(group.len(), objects.len(), &|guess, object| costs[guess][object]) {
            owners[guess] = (costs[guess][object] != LOST_COST).then_some(object);
        }
        owners
    };
    guesses.chunk_by(|a, b| a.query.is_carried == b.query.is_carried).flat_map(group).collect()
}

/// The sum over the guesses times `weight`, and its slopes.
pub(super) fn loss(guesses: &[Guess], owners: &[Option<usize>], objects: &[Object], weight: f64) -> (f64, Vec<f32>) {
    let (mut sum, mut all) = (0.0, Vec::with_capacity(guesses.len() * OUTPUTS));
    for (guess, owner) in guesses.iter().zip(owners) {
        let mut slopes = [0.0; OUTPUTS];
        sum += guess.loss(owner.map(|at| &objects[at]), &mut slopes);
        // Tiny slopes would turn subnormal in the backward pass, which is slow.
        all.extend(slopes.map(|slope| if slope.abs() < 1e-12 { 0.0 } else { (weight * slope) as f32 }));
    }
    (weight * sum, all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slopes_are_those_of_the_loss() {
        let query = Query { place: DVec3::new(-6.0, 9.0, 0.8), velocity: DVec2::new(1.0, -2.0), is_carried: true };
        let truth = [Object::new(3, [-4.0, 11.0, 1.5], [8.0, 2.5, 3.0], 2.0).moving([3.0, 0.5])];
        let outputs: Vec<_> =
            (0..OUTPUTS).map(|at| (at as f32 * 1.7).sin() + if at < CLASSES { 3.0 } else { 0.0 }).collect();
        let of = |outputs: &[f32]| loss(&[Guess { query, outputs }], &[Some(0)], &truth, 2.0);
        for (at, slope) in of(&outputs).1.into_iter().enumerate() {
            let moved = |step: f32| {
                of(&Vec::from_iter(outputs.iter().enumerate().map(|(other, x)| x + step * f32::from(other == at)))).0
            };
            assert!(((moved(1e-3) - moved(-1e-3)) / 2e-3 - f64::from(slope)).abs() < 1e-3, "output {at}");
        }
    }
}
