//! A class for each shape, as a table.

use geoattn_data::{Split, find_shapes};
use geoattn_models::Run;

use super::arguments::{Arguments, has_extension};
use super::outcome::{Outcome, counts};
use super::picture;
use crate::input::bad_input;
use crate::names::field;

pub fn predict(run: &Run, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let Arguments { input, out, .. } = arguments;
    if !has_extension(out, "csv") {
        return Err(bad_input!("--out {}: expected a name that ends in .csv, for a table of shapes", out.display()));
    }
    let inputs = find_shapes(input, Split::All)?;
    arguments.prepare([out], inputs)?;
    let shapes = run.read_shapes_with(input, &arguments.reading.get())?;
    let guesses = run.classify(&shapes)?;
    let lines = shapes.iter().zip(&guesses).map(|(shape, guess)| {
        format!("{},{},{:.3}\n", field(&shape.name), field(&guess.class.name), guess.probability)
    });
    let table = "shape,class,probability\n".to_owned() + &lines.collect::<String>();
    let mut outcome = Outcome { files: vec![(out.clone(), table.into_bytes())], ..Outcome::default() };
    outcome.count(guesses.iter().map(|guess| guess.class.code));
    if let Some(path) = &arguments.draw {
        let page = picture::Page::new(arguments.title(), run, counts(run, &outcome));
        outcome.files.push((path.clone(), page.shapes(&shapes, &guesses)?));
    }
    Ok(outcome)
}
