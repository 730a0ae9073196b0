//! Which data is for training, and which is held out for validation.

use std::ops::Range;
use std::path::PathBuf;

use geoattn_data::Split;
use rand::Rng;
use rayon::prelude::*;

use crate::error::Result;
use crate::random::Random;

/// The first seed of the procedural scenes that training never sees.
pub const FIRST_TEST_SEED: u64 = 1 << 32;

/// The most rigs, pairs or drives that a validation scores. Training's procedural ones have seeds from here on.
const MOST_VALIDATED: usize = 64;

/// The seeds of a split's `count` procedural scenes. The two splits share none.
pub(crate) fn seeds(split: Split, count: u64) -> Range<u64> {
    let first = if split == Split::Train { 0 } else { FIRST_TEST_SEED };
    first..first + count
}

/// What `find` gives for each path, end to end.
pub(crate) fn gather<T>(
    paths: &[PathBuf],
    find: impl Fn(&PathBuf) -> std::result::Result<Vec<T>, geoattn_data::Error>,
) -> Result<Vec<T>> {
    paths.iter().try_fold(Vec::new(), |mut all, path| {
        all.extend(find(path)?);
        Ok(all)
    })
}

/// Calls `take` with what `read` makes of each of the `items`, in their order. They are read in parallel, a few at a time.
pub(crate) fn stream<S: Sync, T: Send>(
    items: &[S],
    read: impl Fn(&S) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    for group in items.chunks(4 * rayon::current_num_threads()) {
        group.par_iter().map(&read).collect::<Vec<_>>().into_iter().try_for_each(|made| take(made?))?;
    }
    Ok(())
}

/// Whether the item at this place is among the `share` that is held out. Those are spread evenly, whatever the seed.
pub(crate) fn is_held_out(place: usize, share: f64) -> bool {
    ((place + 1) as f64 * share) as usize > (place as f64 * share) as usize
}

/// Up to `most` of the items, at even steps.
pub(crate) fn thinned<T>(items: Vec<T>, most: usize) -> Vec<T> {
    let step = items.len().div_ceil(most).max(1);
    items.into_iter().step_by(step).collect()
}

/// A task's items, parted into those that it learns from and those that validate it.
pub(crate) struct Holdout<T> {
    /// The items to learn from. It is empty where they are procedural and made as they are drawn.
    pub training: Vec<T>,
    pub validation: Vec<T>,
}

impl<T> Holdout<T> {
    /// Holds out this `share` of each of the `groups`.
    pub fn new(groups: impl IntoIterator<Item = Vec<T>>, share: f64) -> Self {
        let (mut training, mut validation) = (Vec::new(), Vec::new());
        for (place, item) in groups.into_iter().flat_map(|group| group.into_iter().enumerate()) {
            if is_held_out(place, share) { &mut validation } else { &mut training }.push(item);
        }
        Self { training, validation }
    }

    /// Parts the user's `items`, of which few enough are validated. Without any, `procedural` makes `count` to validate on.
    pub fn or_procedural(items: Vec<T>, share: f64, count: u64, procedural: impl Fn(u64) -> Result<T>) -> Result<Self> {
        let is_procedural = items.is_empty() && share > 0.0;
        let Self { training, mut validation } = Self::new([items], share);
        if is_procedural {
            validation = seeds(Split::Train, count).map(procedural).collect::<Result<_>>()?;
        }
        Ok(Self { training, validation: thinned(validation, MOST_VALIDATED) })
    }

    /// A random one of the training items, of which there must be some.
    pub fn pick(&self, random: &mut Random) -> &T {
        &self.training[random.random_range(0..self.training.len())]
    }

    /// Calls `take` with a random training item and its place, or with a new `procedural` one, which has no place.
    pub fn draw<U>(
        &self,
        random: &mut Random,
        procedural: impl FnOnce(u64) -> Result<T>,
        take: impl FnOnce(&T, Option<usize>, &mut Random) -> Result<U>,
    ) -> Result<U> {
        if self.training.is_empty() {
            return take(&procedural(random.random_range(MOST_VALIDATED as u64..FIRST_TEST_SEED))?, None, random);
        }
        let place = random.random_range(0..self.training.len());
        take(&self.training[place], Some(place), random)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_gives_its_share_and_no_item_is_in_both_parts() {
        let parts = Holdout::new([Vec::from_iter(0..9), Vec::from_iter(10..14)], 0.25);
        assert_eq!((parts.training, parts.validation), (vec![0, 1, 2, 4, 5, 6, 8, 10, 11, 12], vec![3, 7, 13]));
        let many = Holdout::or_procedural(Vec::from_iter(0..1000), 0.5, 3, Ok).unwrap();
        assert_eq!((many.training.len(), many.validation.len(), &many.validation[..2]), (500, 63, &[1, 17][..]));
        let procedural = |share| Holdout::or_procedural(Vec::new(), share, 3, Ok).unwrap().validation;
        assert_eq!([procedural(0.1), procedural(0.0)], [vec![0, 1, 2], vec![]]);
    }
}
