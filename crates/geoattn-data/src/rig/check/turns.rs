//! Which way up the images fit their poses.

use rayon::prelude::*;

use super::matching::{GreyView, MOST_SOURCE_VIEWS, MatchShares, Matching, even_sample};
use crate::rig::orientation::{Turn, described};
use crate::rig::{Convention, Orientation};
use crate::{Error, Frame};

/// The small copies of those of the frames that have images.
pub(super) fn grey_views(frames: &[&Frame]) -> Result<Vec<GreyView>, Error> {
    let views: Vec<_> = frames.par_iter().map(|frame| GreyView::new(frame)).collect();
    views.into_iter().filter_map(Result::transpose).collect()
}

/// How the images whose EXIF orientation is open were calibrated, if the matches tell.
///
/// `open` has each frame's EXIF tag, or `None` where the calibration has settled whether it applies.
pub(super) fn calibrated_orientation(frames: &[&Frame], open: &[Option<Turn>]) -> Result<Option<Orientation>, Error> {
    let tagged: Vec<_> = (0..frames.len()).filter(|&at| open[at].is_some()).collect();
    let around = |at: usize| at.saturating_sub(2)..(at + 3).min(frames.len());
    let mut chosen: Vec<_> = even_sample(tagged.len(), MOST_SOURCE_VIEWS).flat_map(|at| around(tagged[at])).collect();
    chosen.sort_unstable();
    chosen.dedup();
    let stored = grey_views(&Vec::from_iter(chosen.iter().map(|&at| frames[at])))?;
    let turned = stored.iter().zip(&chosen).map(|(view, &at)| view.turned(open[at].unwrap_or(Turn::NoTransforms)));
    let Some(turned) = turned.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let sources: Vec<_> = (0..chosen.len()).filter(|&at| open[chosen[at]].is_some()).collect();
    let Some((stored, turned)) = Matching::new(&stored, &sources).zip(Matching::new(&turned, &sources)) else {
        return Ok(None);
    };
    // The poses may be misread as well, and then neither fits until the right convention is tried.
    Ok(Convention::of(frames[0]).and_others().find_map(|convention| {
        let (stored, turned) = (stored.support(convention), turned.support(convention));
        (stored.beats(turned).then_some(Orientation::Stored)).or(turned.beats(stored).then_some(Orientation::Exif))
    }))
}

/// A message, if all images fit clearly better after a turn, and better than in the `best` reading of the poses.
pub(super) fn better_turn(views: &[GreyView], best: MatchShares) -> Option<String> {
    let (convention, sources) = (Convention::of(&views[0].frame), Vec::from_iter(0..views.len()));
    let after = |turn: Turn, is_thinned: bool| {
        let turned = views.iter().map(|view| view.turned(turn)).collect::<Option<Vec<_>>>()?;
        let matching = Matching::new(&turned, &sources)?;
        Some(if is_thinned { matching.thinned() } else { matching }.support(convention))
    };
    let turns = (2..=8).filter_map(Turn::from_exif).filter_map(|turn| Some((turn, after(turn, true)?.strength())));
    let (turn, _) = turns.filter(|&(_, strength)| strength > best.strength()).max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (stored, turned) = (after(Turn::NoTransforms, false)?, after(turn, false)?);
    (turned.beats(stored) && turned.strength() > 1.2 * best.strength()).then(|| {
        format!(
            "the images look turned: {:.0}% of patches match along their epipolar lines, but {:.0}% do if each image is {}",
            100.0 * stored.share(),
            100.0 * turned.share(),
            described(turn)
        )
    })
}
