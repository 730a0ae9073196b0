//! What the planner may pick, and what it did pick.

use std::fmt;

/// A way to apply a mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// The cheapest engine by the cost model, for each head, cloud and region.
    #[default]
    Auto,
    /// Direct sums over waves, for Spectral masks and the Performer.
    Spectral,
    /// Sums over a grid of nodes: a fast Gauss transform for a formula, and a non-uniform FFT for a table. It suits wide masks.
    Grid,
    /// Exact sums over the keys in reach. It suits narrow masks and small clouds.
    Pairs,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Spectral => "spectral",
            Self::Grid => "grid",
            Self::Pairs => "pairs",
        })
    }
}

/// How one head of one cloud was computed. It prints as a short phrase.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The cloud's place in the batch.
    pub cloud: usize,
    /// The head's place in the tensors.
    pub head: usize,
    /// The engine that ran: [`Engine::Grid`] if any rows used a grid, and never [`Engine::Auto`].
    pub engine: Engine,
    /// The number of queries.
    pub rows: usize,
    /// The grid, if there was one.
    pub grid: Option<GridPlan>,
    /// The rows whose sum was too small to trust, and which were computed again with a longer reach.
    pub rescued: usize,
    /// What computed the rescued rows: [`Engine::Pairs`], or a finer [`Engine::Grid`] where pairs would have taken longer.
    pub rescued_by: Engine,
}

/// The grid of a [`Plan`]. Lengths are multiples of the mask's scale or reach.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GridPlan {
    /// The number of queries that the grid served. The others, in the cloud's sparse regions, went to pairs.
    pub rows: usize,
    /// The functions that a point meets along each axis: a formula's polynomials, or a table's B-splines.
    pub order: usize,
    /// The side of the finest cells.
    pub spacing: f64,
    /// The radius within which pairs add the mask's centre in the densest regions, or 0 without a near/far split.
    pub near: f64,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.engine)?;
        if let Some(grid) = &self.grid {
            write!(f, " (order {}, spacing {:.2} scales", grid.order, grid.spacing)?;
            if grid.near > 0.0 {
                write!(f, ", pairs within {:.2}", grid.near)?;
            }
            write!(f, ")")?;
            if grid.rows < self.rows {
                write!(f, ", {} sparse rows by pairs", self.rows - grid.rows)?;
            }
        }
        if self.rescued > 0 {
            write!(
                f,
                ", {} rescued{}",
                self.rescued,
                if self.rescued_by == Engine::Grid { " by a finer grid" } else { "" }
            )?;
        }
        Ok(())
    }
}
