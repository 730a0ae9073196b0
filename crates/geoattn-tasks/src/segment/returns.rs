//! Which of its pulse's returns a point is.

use geoattn_data::Cloud;

/// The attributes that a [`Return`] is read from.
pub(super) const RETURN_ATTRIBUTES: [&str; 2] = ["return_number", "number_of_returns"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Return {
    /// The pulse had one return, or the file does not say.
    Only,
    First,
    Middle,
    Last,
}

/// The return of each of these `rows`.
pub(super) fn returns(cloud: &Cloud, rows: &[u32]) -> Vec<Return> {
    let [Some(numbers), Some(counts)] = RETURN_ATTRIBUTES.map(|name| cloud.attribute(name)) else {
        return vec![Return::Only; rows.len()];
    };
    let of_row = |&row: &u32| match (numbers[(row as usize, 0)], counts[(row as usize, 0)]) {
        (1.0, 2.0..) => Return::First,
        (number @ 2.0.., count) if number < count => Return::Middle,
        (2.0.., 2.0..) => Return::Last,
        _ => Return::Only,
    };
    let all = Vec::from_iter(rows.iter().map(of_row));
    // Where every point claims to be a first return of several, the fields hold a filler.
    if all.iter().all(|&echo| echo == Return::First) { vec![Return::Only; rows.len()] } else { all }
}
