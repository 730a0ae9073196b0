//! The samples of scans from the air, whose features do not depend on the slope of the land or on the scanner.
//!
//! A point's features are its heights over several guesses at the terrain, the steps that surround it, the shapes of its
//! neighbourhoods, and its return. Voxels grow as the scan gets sparser. Training varies the land, the buildings and the
//! scanner, since no set of scans holds them all.

mod buildings;
mod density;
mod draws;
mod edges;
mod footprint;
mod landforms;
mod lowest;
mod neighbourhoods;
mod objects;
mod plants;
mod raster;
mod scene;
mod sensor;
mod stage;
mod terrain;
mod tiles;
mod window;

pub(super) use density::{Density, SPARSEST};
pub(super) use scene::FEATURES;
pub(super) use stage::Stage;
pub(super) use tiles::{TILE, predict};
pub(super) use window::Bins;
