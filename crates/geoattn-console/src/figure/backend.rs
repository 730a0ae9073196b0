//! Lets plotters draw on a [`Canvas`]. Its own bitmap backend leaves thick lines jagged, and spaces letters unevenly
//! because it drops their side bearings.

use std::convert::Infallible;

use plotters_backend::text_anchor::{HPos, VPos};
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind, FontTransform,
};

use super::{Align, Canvas, Text};

type Drawn<T = ()> = Result<T, DrawingErrorKind<Infallible>>;

impl DrawingBackend for &mut Canvas {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.size()
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, at: BackendCoord, color: BackendColor) -> Drawn {
        self.blend(at.into(), color.rgb.into(), color.alpha);
        Ok(())
    }

    fn draw_line<S: BackendStyle>(&mut self, from: BackendCoord, to: BackendCoord, style: &S) -> Drawn {
        self.draw_path([from, to], style)
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(&mut self, path: I, style: &S) -> Drawn {
        let points = path.into_iter().map(|(x, y)| [x.into(), y.into()]);
        self.line(points, style.stroke_width().into(), style.color().rgb.into());
        Ok(())
    }

    fn draw_text<S: BackendTextStyle>(&mut self, text: &str, style: &S, (x, y): BackendCoord) -> Drawn {
        let align = match style.anchor().h_pos {
            HPos::Left => Align::Start,
            HPos::Center => Align::Centre,
            HPos::Right => Align::End,
        };
        let down = match style.anchor().v_pos {
            VPos::Top => style.size() / 2.0,
            VPos::Center => 0.0,
            VPos::Bottom => -style.size() / 2.0,
        };
        let upward = matches!(style.transform(), FontTransform::Rotate270);
        let (x, y) = (f64::from(x), f64::from(y));
        let at = if upward { [x + down, y] } else { [x, y + down] };
        self.text(text, at, Text { size: style.size(), color: style.color().rgb.into(), bold: false, align, upward });
        Ok(())
    }

    fn estimate_text_size<S: BackendTextStyle>(&self, text: &str, style: &S) -> Drawn<(u32, u32)> {
        Ok((Text { size: style.size(), ..Text::BODY }.width(text) as u32, style.size() as u32))
    }
}
