//! What passes from one keyframe to the next: the best queries, or without memory only their boxes.

use geoattn_data::Object;
use glam::DVec2;

use super::assignment::cheapest;
use super::duplicates::thinned;
use super::keyframe::PreparedKeyframe;
use super::objects::{Trace, moved, place};
use crate::settings::Settings;

/// The least score of a box that is reported, and the most boxes, which is nuScenes' limit.
const LEAST_SCORE: f64 = 0.05;
const MOST_BOXES: usize = 500;

/// The longest gap between keyframes that tracks survive, in seconds.
const LONGEST_GAP: f64 = 2.0;

/// How far a box may be from where the last keyframe's would have gone, and go on with its track, in metres.
pub const TRACK_RADIUS: f64 = 4.0;

/// One query is carried for so many fixed ones.
const FIXED_PER_CARRIED: usize = 4;

/// The boxes that a drive carries from one keyframe to the next.
#[derive(Default)]
pub struct Memory {
    /// The last keyframe's boxes, in the map's frame and from the most confident on.
    traces: Vec<Trace>,
    time: i64,
    /// The last track number that was given out. Track 0 means none yet.
    track: u64,
}

impl Memory {
    /// The queries that are carried into a keyframe, in its frame. Without `memory` in the settings there are none.
    pub fn carried(&self, keyframe: &PreparedKeyframe, settings: &Settings) -> Vec<Trace> {
        self.recall(keyframe, usize::from(settings.memory) * settings.queries / FIXED_PER_CARRIED)
    }

    /// The best `count`, moved on by their own velocity and by the vehicle's motion.
    fn recall(&self, keyframe: &PreparedKeyframe, count: usize) -> Vec<Trace> {
        let seconds = (keyframe.time - self.time) as f64 / 1e6;
        let advanced = |Trace { object, state }: &Trace| {
            let mut object = moved(*object, keyframe.pose.inverse());
            object.centre = (place(&object) + DVec2::from(object.velocity) * seconds).extend(object.centre[2]).into();
            Trace { object, state: state.clone() }
        };
        self.traces.iter().take(if seconds <= LONGEST_GAP { count } else { 0 }).map(advanced).collect()
    }

    /// Takes all queries' boxes, and returns those that stand, in the map's frame and with their tracks.
    pub fn update(&mut self, keyframe: &PreparedKeyframe, mut all: Vec<Trace>) -> Vec<Object> {
        all.retain(|trace| trace.object.score >= LEAST_SCORE);
        let mut kept = thinned(all);
        kept.retain(|trace| trace.object.score >= LEAST_SCORE);
        kept.truncate(MOST_BOXES);
        let mut earlier: Vec<_> = self.recall(keyframe, MOST_BOXES).into_iter().map(|trace| trace.object).collect();
        earlier.retain(|before| kept.iter().all(|trace| trace.object.track != before.track));
        self.link(
            &earlier,
            kept.iter_mut().map(|trace| &mut trace.object).filter(|object| object.track == 0).collect(),
        );
        kept.iter_mut().for_each(|trace| trace.object = moved(trace.object, keyframe.pose));
        (self.traces, self.time) = (kept, keyframe.time);
        self.traces.iter().map(|trace| trace.object).collect()
    }

    /// Gives each new box the track of an earlier one of its class, or a new track.
    ///
    /// All are assigned at once, so that neighbours in a crowd keep their own, and confident boxes count for most.
    fn link(&mut self, earlier: &[Object], mut new: Vec<&mut Object>) {
        let affinity = |before: &Object, now: &Object| {
            let nearness = 1.0 - (place(before).distance(place(now)) / TRACK_RADIUS).powi(2);
            if before.class == now.class { before.score * now.score * nearness.max(0.0) } else { 0.0 }
        };
        let affinities: Vec<Vec<_>> =
            earlier.iter().map(|before| new.iter().map(|now| affinity(before, now)).collect()).collect();
        for [before, now] in cheapest(earlier.len(), new.len(), &|before, now| -affinities[before][now]) {
            if affinities[before][now] > 0.0 {
                new[now].track = earlier[before].track;
            }
        }
        for object in new.into_iter().filter(|object| object.track == 0) {
            self.track += 1;
            object.track = self.track;
        }
    }
}

#[cfg(test)]
mod tests {
    use glam::DAffine3;

    use super::*;

    const PEDESTRIAN: usize = 5;

    fn pedestrian(x: f64, y: f64, score: f64, track: u64) -> Object {
        let mut object = Object::new(PEDESTRIAN, [x, y, 0.9], [0.8, 0.7, 1.8], 0.0).moving([1.0, 0.0]);
        (object.score, object.track) = (score, track);
        object
    }

    /// The boxes that stand after a keyframe, from the least x and y on.
    fn update(memory: &mut Memory, keyframe: i64, objects: impl IntoIterator<Item = Object>) -> Vec<Object> {
        let (time, pose) = (keyframe * 500_000, DAffine3::IDENTITY);
        let keyframe = PreparedKeyframe { time, pose, viewpoints: Vec::new(), images: Vec::new(), objects: Vec::new() };
        let traces = objects.into_iter().map(|object| Trace { object, state: Vec::new() });
        let mut found = memory.update(&keyframe, traces.collect());
        found.sort_by(|a, b| a.centre.partial_cmp(&b.centre).unwrap());
        found
    }

    #[test]
    fn close_things_stand_and_repeats_do_not() {
        let (barrier, car) = ((9, [0.7, 2.0, 1.1], 0.62), (0, [4.6, 1.9, 1.6], 2.3));
        let pairs = [barrier, car].into_iter().flat_map(|(class, size, gap)| {
            let offset = if class == 0 { [0.0, gap] } else { [gap, 0.0] };
            [
                Object::new(class, [20.0, 0.0, 0.5], size, 0.0),
                Object::new(class, [20.0 + offset[0], offset[1], 0.5], size, 0.0),
            ]
        });
        assert_eq!(update(&mut Memory::default(), 0, pairs).len(), 4);

        // A repeat on top of the first, a neighbour, and a faint repeat further along the line of sight.
        let guesses =
            [(10.0, 0.9), (10.2, 0.8), (10.8, 0.6), (12.0, 0.2)].map(|(x, score)| pedestrian(x, 0.0, score, 0));
        let found = update(&mut Memory::default(), 0, guesses);
        assert_eq!(Vec::from_iter(found.iter().filter(|found| found.score > 0.1).map(|found| found.score)), [0.9, 0.6]);
    }

    #[test]
    fn each_of_a_crowd_keeps_its_track() {
        // They are found 0.45 m further aside than they were heading, and so nearer to where a neighbour would be.
        let crowd = |keyframe: i64, tracks: [u64; 4]| {
            let (x, aside) = (10.0 + 0.5 * keyframe as f64, if keyframe == 0 { 0.0 } else { 0.45 });
            (0..4).map(move |at| pedestrian(x, 0.8 * at as f64 + aside, 0.9 - 0.02 * at as f64, tracks[at]))
        };
        let tracks =
            |found: Vec<Object>| <[u64; 4]>::try_from(Vec::from_iter(found.iter().map(|object| object.track))).unwrap();
        let memory = &mut Memory::default();
        let first = tracks(update(memory, 0, crowd(0, [0; 4])));
        assert_eq!((first, tracks(update(memory, 1, crowd(1, [0; 4])))), ([1, 2, 3, 4], first));
        // With memory, a carried query and a fixed one both find each.
        assert_eq!(tracks(update(memory, 2, crowd(2, [0; 4]).chain(crowd(2, first)))), first);
    }
}
