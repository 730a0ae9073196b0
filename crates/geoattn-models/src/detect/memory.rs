//! What passes from one keyframe to the next: the best queries, or without memory only their boxes.

use geoattn_data::Object;
use glam::DVec2;

use super::Moment;
use super::moment::{moved, place};

/// The least score of a box that is reported, and the most boxes, which is nuScenes' limit.
const LEAST_SCORE: f64 = 0.05;
const MOST_BOXES: usize = 500;

/// In seconds. After a longer gap a drive starts anew.
const LONGEST_GAP: f64 = 2.0;

/// In metres: how far a box may be from where the last keyframe's would have gone, to go on with its track.
pub(super) const LINK: f64 = 4.0;

/// In metres: boxes that are closer are in the same spot, however small they are.
const SPOT: f64 = 2.5;

/// The share of a new box's score from which a carried one in the same spot takes its place, for it knows its velocity.
const HEIR: f64 = 0.6;

/// A query's box, and its state if it is to be carried.
#[derive(Clone)]
pub(super) struct Trace {
    pub object: Object,
    pub state: Vec<f32>,
}

/// Of one drive.
#[derive(Default)]
pub(super) struct Memory {
    /// In the map's frame, from the most confident on.
    traces: Vec<Trace>,
    time: i64,
    /// The last that was given out. Track 0 means none yet.
    track: u64,
}

impl Memory {
    /// The best `count`, moved on by their own velocity and by the vehicle's motion.
    pub fn recall(&self, moment: &Moment, count: usize) -> Vec<Trace> {
        let seconds = (moment.time - self.time) as f64 / 1e6;
        let advanced = |Trace { object, state }: &Trace| {
            let mut object = moved(*object, moment.pose.inverse());
            object.centre = (place(&object) + DVec2::from(object.velocity) * seconds).extend(object.centre[2]).into();
            Trace { object, state: state.clone() }
        };
        self.traces.iter().take(if seconds <= LONGEST_GAP { count } else { 0 }).map(advanced).collect()
    }

    /// Takes all queries' boxes, and returns those that stand, in the map's frame and with their tracks.
    ///
    /// A box gives way to a better one of its class in the same spot. A box without a track takes that of the nearest
    /// earlier box of its class that no query has carried on.
    pub fn update(&mut self, moment: &Moment, mut all: Vec<Trace>) -> Vec<Object> {
        all.retain(|own| own.object.score >= LEAST_SCORE);
        all.sort_by(|a, b| b.object.score.total_cmp(&a.object.score));
        let gap = |a: &Object, b: &Object| if a.class == b.class { place(a).distance(place(b)) } else { f64::INFINITY };
        let mut kept = Vec::<Trace>::new();
        for mut trace in all {
            let object = trace.object;
            let is_rival = |own: &Object| gap(own, &object) < (0.6 * own.size[0].hypot(own.size[1])).max(SPOT);
            match kept.iter_mut().find(|own| is_rival(&own.object)) {
                Some(better) if better.object.track == 0 && object.track > 0 => {
                    if object.score > HEIR * better.object.score {
                        trace.object.score = better.object.score;
                        *better = trace;
                    }
                }
                Some(_) => {}
                None => kept.push(trace),
            }
        }
        kept.truncate(MOST_BOXES);
        let mut earlier = self.recall(moment, MOST_BOXES);
        earlier.retain(|before| kept.iter().all(|own| own.object.track != before.object.track));
        for Trace { object, .. } in kept.iter_mut().filter(|own| own.object.track == 0) {
            let nearest =
                earlier.iter().map(|own| gap(&own.object, object)).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
            let linked = nearest.filter(|own| own.1 < LINK).map(|own| earlier.remove(own.0).object.track);
            self.track += u64::from(linked.is_none());
            object.track = linked.unwrap_or(self.track);
        }
        kept.iter_mut().for_each(|own| own.object = moved(own.object, moment.pose));
        (self.traces, self.time) = (kept, moment.time);
        self.traces.iter().map(|own| own.object).collect()
    }
}
