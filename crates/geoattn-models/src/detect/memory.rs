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
const LINK: f64 = 4.0;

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
    /// A box gives way to a better one of its class in the same spot, and the older of their tracks goes on. With `links`,
    /// a box without a track takes that of the nearest earlier box of its class.
    pub fn update(&mut self, moment: &Moment, mut all: Vec<Trace>, links: bool) -> Vec<Object> {
        all.retain(|own| own.object.score >= LEAST_SCORE);
        all.sort_by(|a, b| b.object.score.total_cmp(&a.object.score));
        let gap = |a: &Object, b: &Object| if a.class == b.class { place(a).distance(place(b)) } else { f64::INFINITY };
        let mut kept = Vec::<Trace>::new();
        for trace in all {
            let object = trace.object;
            match kept
                .iter_mut()
                .map(|own| &mut own.object)
                .find(|own| gap(own, &object) < (0.6 * own.size[0].hypot(own.size[1])).max(1.2))
            {
                Some(better) => {
                    better.track = [better.track, object.track].into_iter().filter(|&own| own > 0).min().unwrap_or(0)
                }
                None => kept.push(trace),
            }
        }
        kept.truncate(MOST_BOXES);
        let mut earlier = self.recall(moment, if links { MOST_BOXES } else { 0 });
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
