//! A cloud's distinct positions in a k-d tree, and the lengths that they suggest.

use geoattn::statistics::median;
use glam::{DVec3, Vec3Swizzles};
use rayon::prelude::*;

/// The most places in a leaf.
const LEAF: usize = 16;

/// A box along the axes, with its faces.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub low: DVec3,
    pub high: DVec3,
}

impl Bounds {
    pub fn of(points: impl IntoIterator<Item = DVec3>) -> Self {
        let grow = |all: Self, point| Self { low: all.low.min(point), high: all.high.max(point) };
        points.into_iter().fold(Self { low: DVec3::MAX, high: DVec3::MIN }, grow)
    }

    pub fn around(centre: DVec3, reach: DVec3) -> Self {
        Self { low: centre - reach, high: centre + reach }
    }

    pub fn size(&self) -> DVec3 {
        self.high - self.low
    }

    fn meets(&self, other: &Self) -> bool {
        self.low.cmple(other.high).all() && other.low.cmple(self.high).all()
    }
}

/// A subtree, and the run of places in it. The children of node n are 2n and 2n + 1.
#[derive(Clone, Copy)]
struct Node {
    number: usize,
    start: usize,
    end: usize,
}

impl Node {
    fn children(self) -> Option<[Self; 2]> {
        let (Self { number, start, end }, middle) = (self, self.start.midpoint(self.end));
        (end - start > LEAF).then_some([
            Self { number: 2 * number, start, end: middle },
            Self { number: 2 * number + 1, start: middle, end },
        ])
    }
}

/// The distinct positions of a cloud. Their order does not depend on that of its rows.
pub(super) struct Places {
    pub all: Vec<DVec3>,
    /// The box of each node, by its number.
    boxes: Vec<Bounds>,
}

/// Orders a subtree's places, so that each node's children lie on either side of a cut across its longest side.
fn split(run: &mut [DVec3]) {
    /// The fewest places that are worth a job of their own.
    const GRAIN: usize = 4096;
    if run.len() > LEAF {
        let (axis, middle) = (Bounds::of(run.iter().copied()).size().max_position(), run.len() / 2);
        run.select_nth_unstable_by(middle, |a, b| a[axis].total_cmp(&b[axis]));
        let (first, second) = run.split_at_mut(middle);
        if middle < GRAIN {
            [first, second].into_iter().for_each(split);
        } else {
            rayon::join(|| split(first), || split(second));
        }
    }
}

impl Places {
    pub fn new(mut all: Vec<DVec3>) -> Self {
        all.par_sort_unstable_by(|a, b| a.to_array().partial_cmp(&b.to_array()).unwrap_or(std::cmp::Ordering::Equal));
        all.dedup();
        split(&mut all);
        let boxes = vec![Bounds::of([]); 2 * all.len().div_ceil(LEAF).next_power_of_two()];
        let mut places = Self { all, boxes };
        places.bound(places.root());
        places
    }

    fn root(&self) -> Node {
        Node { number: 1, start: 0, end: self.all.len() }
    }

    /// Records the boxes of a subtree, and returns that of its root.
    fn bound(&mut self, node: Node) -> Bounds {
        self.boxes[node.number] = match node.children().map(|children| children.map(|child| self.bound(child))) {
            Some([first, second]) => Bounds { low: first.low.min(second.low), high: first.high.max(second.high) },
            None => Bounds::of(self.all[node.start..node.end].iter().copied()),
        };
        self.boxes[node.number]
    }

    /// Whether `test` holds for the number of some place in `region`. It is called on each until it does.
    pub fn any(&self, region: Bounds, mut test: impl FnMut(usize) -> bool) -> bool {
        self.any_under(self.root(), &region, &mut test)
    }

    fn any_under(&self, node: Node, region: &Bounds, test: &mut impl FnMut(usize) -> bool) -> bool {
        let is_inside = |place: DVec3| region.meets(&Bounds { low: place, high: place });
        region.meets(&self.boxes[node.number])
            && match node.children() {
                Some(children) => children.into_iter().any(|child| self.any_under(child, region, test)),
                None => (node.start..node.end).any(|at| is_inside(self.all[at]) && test(at)),
            }
    }

    /// The numbers of the places in `region`.
    pub fn within(&self, region: Bounds) -> Vec<usize> {
        let mut found = Vec::new();
        self.any(region, |at| {
            found.push(at);
            false
        });
        found
    }

    /// The number of the place nearest to `point` among those that `count`, with each axis scaled by `weights`.
    pub fn nearest(&self, point: DVec3, weights: DVec3, counts: impl Fn(usize) -> bool) -> Option<usize> {
        let square = |place: DVec3| ((place - point) * weights).length_squared();
        let bound = |node: Node| square(point.max(self.boxes[node.number].low).min(self.boxes[node.number].high));
        let (mut least, mut best, mut open) = (f64::INFINITY, None, Vec::with_capacity(32));
        open.push((0.0, self.root()));
        while let Some((closest, node)) = open.pop() {
            match node.children() {
                _ if closest >= least => {}
                Some(children) => {
                    let [first, second] = children.map(|child| (bound(child), child));
                    open.extend(if first.0 < second.0 { [second, first] } else { [first, second] });
                }
                None => {
                    for at in node.start..node.end {
                        if square(self.all[at]) < least && counts(at) {
                            (least, best) = (square(self.all[at]), Some(at));
                        }
                    }
                }
            }
        }
        best
    }

    /// The numbers of up to `count` places, from all over the cloud.
    fn probes(&self, count: usize) -> impl IndexedParallelIterator<Item = usize> {
        let (length, count) = (self.all.len(), count.min(self.all.len()));
        (0..count).into_par_iter().map(move |probe| (2 * probe + 1) * length / (2 * count))
    }

    /// The median distance from a place to the nearest other, over up to this many `probes`. None without two places.
    pub fn spacing(&self, probes: usize) -> Option<f64> {
        let gap = |at: usize| {
            Some(self.all[self.nearest(self.all[at], DVec3::ONE, |other| other != at)?].distance(self.all[at]))
        };
        median(self.probes(probes).filter_map(gap).collect::<Vec<_>>()).filter(|length| length.is_normal())
    }

    /// The median side of an upright square that holds `count` places, or all.
    pub fn side_holding(&self, count: usize) -> f64 {
        let side = |probe: usize| {
            let reach = |place: &DVec3| (place - self.all[probe]).xy().abs().max_element();
            let mut reaches: Vec<_> = self.all.iter().map(reach).collect();
            2.0 * *reaches.select_nth_unstable_by(count.min(self.all.len() - 1), f64::total_cmp).1
        };
        median(self.probes(63).map(side).collect::<Vec<_>>()).unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_agree_with_a_look_at_every_place() {
        for count in [1, 16, 17, 33, 700] {
            let point = |at: usize| (DVec3::new(0.754_877, 0.569_84, 0.414_213) * (at % count) as f64).fract();
            let places = Places::new((0..2 * count).map(point).collect());
            assert_eq!(places.all.len(), count);
            for probe in [DVec3::splat(0.4), DVec3::new(3.0, 0.1, 0.9)] {
                let distance = |at: &usize| places.all[*at].distance(probe);
                let nearest = (0..count).step_by(2).min_by(|a, b| distance(a).total_cmp(&distance(b)));
                assert_eq!(places.nearest(probe, DVec3::ONE, |at| at % 2 == 0), nearest);
                let inside = (0..count).filter(|&at| (places.all[at] - probe).abs().max_element() <= 0.3);
                assert_eq!(places.within(Bounds::around(probe, DVec3::splat(0.3))), Vec::from_iter(inside));
            }
        }
        assert_eq!(Places::new(Vec::new()).spacing(9), None);
    }
}
