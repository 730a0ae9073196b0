//! `attention.png`: one query's attention as heat maps over the cloud, and as charts against distance.

mod charts;
mod content;
mod maps;

use crate::figure::{Canvas, Frame};
use content::{MARGIN, WIDTH};
pub use content::{MaskSamples, Picture};

impl Picture<'_> {
    pub fn draw(&self) -> anyhow::Result<Vec<u8>> {
        // Relative to the query, so that map coordinates lose nothing.
        let offsets = self.points.iter().map(|&point| point - self.points[self.query]);
        let projected: Vec<_> = offsets.map(|offset| self.view.project(offset)).collect();
        let distances: Vec<_> = projected.iter().map(|offset| offset.length()).collect();

        let maps = maps::Maps::new(self, &projected, &distances);
        let (maps_top, width) = (116.0, WIDTH - 2.0 * MARGIN);
        let charts = Frame { left: MARGIN, top: maps_top + maps.height() + 52.0, width, height: 530.0 };
        let mut canvas = Canvas::new(WIDTH, charts.bottom() + MARGIN);

        canvas.header(self.name, &self.details, MARGIN);
        maps.draw(&mut canvas, maps_top);
        charts::draw(&mut canvas, charts, self, &distances)?;
        Ok(canvas.png()?)
    }
}
