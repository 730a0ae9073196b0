//! Characters as glyphs. The built-in font has no CJK, so a name in such a script takes one of the system's.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use ab_glyph::{Font, FontRef, Glyph, PxScale, ScaleFont};

use crate::names::is_control;

type Face = FontRef<'static>;

static BUILT_IN: LazyLock<[Face; 2]> = LazyLock::new(|| {
    [dejavu::sans::regular(), dejavu::sans::bold()].map(|file| Face::try_from_slice(file).expect("a valid font"))
});

/// The system's fonts. They are looked at only once a character needs them.
static SYSTEM: LazyLock<Mutex<System>> = LazyLock::new(|| {
    let mut system = System::default();
    system.all.load_system_fonts();
    system.into()
});

#[derive(Default)]
struct System {
    all: fontdb::Database,
    loaded: Vec<&'static Face>,
    known: HashMap<char, Option<&'static Face>>,
}

/// Whether a font has an outline for a character. An emoji font has bitmaps alone, which cannot be drawn here.
fn draws(font: &FontRef, character: char) -> bool {
    let id = font.glyph_id(character);
    id.0 != 0 && font.outline(id).is_some()
}

impl System {
    fn find(&mut self, character: char) -> Option<&'static Face> {
        let Self { all, loaded, known } = self;
        *known.entry(character).or_insert_with(|| {
            let load = |file: &[u8], index: u32| {
                FontRef::try_from_slice_and_index(file, index).ok().filter(|font| draws(font, character))?;
                Some(&*Box::leak(Box::new(Face::try_from_slice_and_index(file.to_vec().leak(), index).ok()?)))
            };
            if let Some(&font) = loaded.iter().find(|font| draws(font, character)) {
                return Some(font);
            }
            let mut faces = Vec::from_iter(all.faces());
            faces.sort_by_key(|face| (face.weight.0.abs_diff(400), face.post_script_name.clone()));
            let font = faces.into_iter().find_map(|face| all.with_face_data(face.id, load)?);
            loaded.extend(font);
            font
        })
    }
}

/// The glyphs along a baseline that starts at the origin, and its length. A character that no font has is spelt out.
pub fn set(text: &str, size: f32, bold: bool) -> (Vec<(&'static Face, Glyph)>, f64) {
    let (usual, mut glyphs, mut pen) = (&BUILT_IN[usize::from(bold)], Vec::<(&Face, Glyph)>::new(), 0.0);
    // A scale is the height of a line, which fonts have in different proportions to their letters.
    let line = |font: &Face| font.height_unscaled() / font.units_per_em().unwrap_or(1000.0);
    let mut push = |font: &'static Face, character: char| {
        let scaled = font.as_scaled(PxScale::from(size * (line(font) / line(usual))));
        let mut glyph = scaled.scaled_glyph(character);
        let last = glyphs.last().filter(|last| std::ptr::eq(last.0, font));
        pen += last.map_or(0.0, |last| scaled.kern(last.1.id, glyph.id));
        glyph.position.x = pen;
        pen += scaled.h_advance(glyph.id);
        glyphs.push((font, glyph));
    };
    for character in text.chars() {
        let font = match usual.glyph_id(character).0 {
            _ if is_control(character) => None,
            0 => SYSTEM.lock().expect("no panic while it is held").find(character),
            _ => Some(usual),
        };
        match font {
            Some(font) => push(font, character),
            None => character.escape_default().for_each(|spelt| push(usual, spelt)),
        }
    }
    (glyphs, pen.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_becomes_an_empty_box() {
        assert!(set("été Дом 椅子 \u{1b}", 27.0, false).0.iter().all(|(_, glyph)| glyph.id.0 != 0));
        assert_eq!(set("\n\u{2fffe}", 27.0, true).1, set(r"\n\u{2fffe}", 27.0, true).1);
    }
}
