//! Which of a scene's frames make a training example.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::scene::Scene;
use crate::random::Random;

/// How many times as many of the nearest frames as it needs training chooses its context from.
const CONTEXT_CHOICE: usize = 3;

/// Up to `context` random frames of a scene, and last a target for them. Without a list they are from the `pool`.
pub(super) fn random_frames(scene: &Scene, pool: &[usize], context: usize, random: &mut Random) -> Vec<usize> {
    let (mut frames, target) = match (scene.listed(), scene.rules.and_then(|rules| rules.gap)) {
        (Some(listed), _) => (listed.pool.clone(), *listed.targets.choose(random).expect("a list has targets")),
        (None, Some([least, most])) if pool.len() > least => {
            let gap = random.random_range(least..=most.min(pool.len() - 1));
            let clip = &pool[random.random_range(0..pool.len() - gap)..][..=gap];
            let mut between = clip[1..gap].to_vec();
            between.shuffle(random);
            ([&[clip[0], clip[gap]], &between[1..]].concat(), between[0])
        }
        _ => {
            let target = pool[random.random_range(0..pool.len())];
            let mut frames = scene.nearest(target, pool);
            frames.truncate(CONTEXT_CHOICE * context);
            frames.shuffle(random);
            (frames, target)
        }
    };
    frames.truncate(context);
    frames.push(target);
    frames
}
