//! The Hungarian method, by shortest augmenting paths.

/// The pairs of a row and a column with the least sum of finite costs, as many as the smaller count.
pub fn cheapest(rows: usize, columns: usize, cost: &dyn Fn(usize, usize) -> f64) -> Vec<[usize; 2]> {
    if rows > columns {
        return cheapest(columns, rows, &|column, row| cost(row, column))
            .into_iter()
            .map(|[column, row]| [row, column])
            .collect();
    }
    // A column past the last holds the row that is being placed.
    let (mut by_row, mut by_column, mut owners) = (vec![0.0; rows], vec![0.0; columns + 1], vec![None; columns + 1]);
    for new in 0..rows {
        let (mut gaps, mut before, mut reached) =
            (vec![f64::INFINITY; columns], vec![columns; columns], vec![false; columns + 1]);
        let mut column = columns;
        owners[column] = Some(new);
        while let Some(row) = owners[column] {
            reached[column] = true;
            for other in (0..columns).filter(|&other| !reached[other]) {
                let gap = cost(row, other) - by_row[row] - by_column[other];
                if gap < gaps[other] {
                    (gaps[other], before[other]) = (gap, column);
                }
            }
            column = (0..columns)
                .filter(|&other| !reached[other])
                .min_by(|&a, &b| gaps[a].total_cmp(&gaps[b]))
                .expect("a free column");
            let step = gaps[column];
            for other in 0..=columns {
                match owners[other].filter(|_| reached[other]) {
                    Some(row) => (by_row[row], by_column[other]) = (by_row[row] + step, by_column[other] - step),
                    None => gaps[other] -= step,
                }
            }
        }
        while column < columns {
            owners[column] = owners[before[column]];
            column = before[column];
        }
    }
    (0..columns).filter_map(|column| Some([owners[column]?, column])).collect()
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    #[test]
    fn no_other_assignment_is_cheaper() {
        fn least(costs: &[Vec<f64>], taken: u32) -> f64 {
            let Some((row, rest)) = costs.split_first() else { return 0.0 };
            (0..row.len())
                .filter(|at| taken >> at & 1 == 0)
                .map(|at| row[at] + least(rest, taken | 1 << at))
                .fold(f64::MAX, f64::min)
        }
        let random = &mut crate::random::random(0, 0);
        for case in 0..200 {
            let (rows, columns) = (case % 6, case % 6 + case % 3);
            let costs: Vec<Vec<_>> =
                (0..rows).map(|_| (0..columns).map(|_| random.random_range(-5..6).into()).collect()).collect();
            let wide = cheapest(rows, columns, &|row, column| costs[row][column]);
            let tall = cheapest(columns, rows, &|column, row| costs[row][column]);
            assert_eq!((wide.len(), tall.len()), (rows, rows));
            assert_eq!(wide.iter().map(|&[row, column]| costs[row][column]).sum::<f64>(), least(&costs, 0));
            assert_eq!(tall.iter().map(|&[column, row]| costs[row][column]).sum::<f64>(), least(&costs, 0));
        }
    }
}
