//! The procedural room.

use geoattn_data::room;

#[test]
fn the_seed_alone_picks_the_points() {
    assert_eq!(room(500, 3), room(500, 3));
    assert_ne!(room(500, 3).positions, room(500, 4).positions);
}

#[test]
fn every_point_is_in_the_room_with_a_colour_and_a_unit_normal() {
    for points in [0, 1, 7, 20_000] {
        let room = room(points, 1);
        assert_eq!(room.positions.dim(), (points, 3));
        for (column, size) in room.positions.columns().into_iter().zip([6.0, 5.0, 2.6]) {
            assert!(column.iter().all(|value| (-0.1..size + 0.1).contains(value)));
        }
        assert!(room.attributes["color"].iter().all(|value| (0.0..=1.0).contains(value)));
        assert!(room.attributes["normal"].outer_iter().all(|normal| (normal.dot(&normal) - 1.0).abs() < 1e-12));
    }
}

#[test]
fn floor_and_wall_are_equally_dense_and_the_window_is_open() {
    let room = room(100_000, 0);
    let count = |low: [f64; 3], high: [f64; 3]| {
        room.positions.outer_iter().filter(|p| (0..3).all(|axis| (low[axis]..high[axis]).contains(&p[axis]))).count()
    };
    let (floor, wall) = (count([1.0, 0.5, -0.1], [2.0, 1.5, 0.1]), count([-0.1, 3.9, 1.0], [0.1, 4.9, 2.0]));
    assert!(floor > 500 && floor.abs_diff(wall) < floor / 20, "{floor} against {wall}");
    assert_eq!(count([4.1, 4.9, 1.1], [4.55, 5.1, 1.65]), 0);
}
