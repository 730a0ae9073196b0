//! Matches colour, depth and label images by their paths.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Calibration, FrameFiles};
use crate::error::{ambiguous, excerpt};
use crate::parse::lines;
use crate::paths::{entries, extension, folder_of, portable, stem};
use crate::sets::search::walk;
use crate::sets::{SEPARATORS, Split};
use crate::{Error, load};

/// The words that name colour, depth and labels.
const ROLES: [&[&str]; 3] = [
    &["color", "colors", "colour", "colours", "rgb", "image", "images", "img"],
    &["depth", "depths"],
    &["label", "labels", "annotation", "annotations", "seg", "semantic"],
];

/// The images of each frame, in the order of [`ROLES`].
type Frames = BTreeMap<String, [Option<PathBuf>; 3]>;

/// The index in [`ROLES`] of a word. `label40` counts as `label`.
fn role_of(word: &str) -> Option<usize> {
    ROLES.iter().position(|words| words.contains(&word.to_lowercase().trim_end_matches(|c: char| c.is_ascii_digit())))
}

/// An image's role, by its folder or else its name, and its path without the words that name roles.
fn role_and_name(relative: &Path) -> Option<(usize, String)> {
    let bare = relative.with_extension("");
    let parts: Vec<_> = bare.iter().map(|part| part.to_string_lossy()).collect();
    let words = |part| str::split(part, SEPARATORS);
    let (name, folders) = parts.split_last()?;
    let of_name = words(name).filter_map(role_of).max();
    let role = folders.iter().rev().find_map(|folder| words(folder).filter_map(role_of).max()).max(of_name)?;
    // In `rgb0001` the digits are the frame's.
    let rest = |word: &'_ str| {
        if role_of(word).is_some() { word.trim_start_matches(char::is_alphabetic).to_owned() } else { word.to_owned() }
    };
    let name_words: Vec<_> = words(name).map(rest).filter(|word| !word.is_empty()).collect();
    let kept = folders
        .iter()
        .filter(|folder| words(folder).all(|word| role_of(word).is_none()))
        .map(|folder| folder.to_string());
    Some((
        role,
        kept.chain([if name_words.is_empty() { "frame".into() } else { name_words.join("_") }])
            .collect::<Vec<_>>()
            .join("/"),
    ))
}

/// The folder that holds all roles of an image, and the files as deep in it as the image is.
fn companions(image: &Path) -> Result<(&Path, Vec<PathBuf>), Error> {
    let has_role = |folder: &Path| stem(folder).split(SEPARATORS).any(|word| role_of(word).is_some());
    let above = image.ancestors().skip(1).take(2).position(has_role).map_or(0, |at| at + 1);
    let root = image.ancestors().nth(above + 1).unwrap_or(image);
    let mut found = entries(root)?;
    found.retain(|entry| above == 0 || has_role(entry));
    for _ in 0..above {
        found = found.iter().flat_map(|folder| entries(folder).unwrap_or_default()).collect();
    }
    Ok((root, found))
}

/// The frames under a folder, or the one that an image belongs to.
///
/// A word in an image's folder or name gives its role, as in `rgb/7.jpg` and `depth/7.png`, or `7_color.png` and
/// `7_depth.png`. A `train.txt` with a `val.txt` or `test.txt` beside it lists the frames of each split. What `given`
/// lacks comes from the nearest `intrinsics.json` or `intrinsics.txt`, up to one folder above `path`.
pub fn find_frames(path: impl AsRef<Path>, split: Split, given: Calibration) -> Result<Vec<FrameFiles>, Error> {
    let path = &path.as_ref().canonicalize().map_err(Error::io(path.as_ref()))?;
    let (root, files) = if path.is_dir() { (path.as_path(), walk(path, split, 0)?) } else { companions(path)? };
    let mut by_name = Frames::new();
    for file in files.into_iter().filter(|file| ["png", "jpg", "jpeg"].contains(&&extension(file)[..])) {
        let Some((role, name)) = role_and_name(file.strip_prefix(root).unwrap_or(&file)) else { continue };
        if let Some(other) = by_name.entry(name).or_default()[role].replace(file.clone()) {
            return Err(Error::unsuitable(
                &file,
                format!("{} has the same role in the same frame; move one away", other.display()),
            ));
        }
    }
    if !path.is_dir() {
        by_name.retain(|_, files| files.contains(&Some(path.clone())));
    } else if let Some(list) = list_of(root, split)? {
        keep_listed(&mut by_name, &list, root)?;
    }
    if by_name.is_empty() {
        return Err(Error::unsuitable(path, "no frames: expected images such as color/1.png and depth/1.png"));
    }
    let mut known = HashMap::new();
    let frame = |(name, files): (String, [Option<PathBuf>; 3])| {
        let [Some(color), Some(depth), labels] = files else {
            let (present, lacking) =
                (files.iter().flatten().next(), if files[0].is_none() { "colour" } else { "depth" });
            return Err(Error::unsuitable(present.unwrap_or(path), format!("no {lacking} image goes with it")));
        };
        if !known.contains_key(folder_of(&color)) {
            let mut folders = color.ancestors().skip(1).take_while(|folder| folder.starts_with(folder_of(root)));
            known.insert(folder_of(&color).to_owned(), folders.try_fold(given, Calibration::or_in)?);
        }
        Ok(FrameFiles { calibration: known[folder_of(&color)], name, color, depth, labels })
    };
    by_name.into_iter().map(frame).collect()
}

/// A path in lower case, without an image's extension, and with `/` between its parts.
fn bare(path: &str) -> String {
    let path = portable(path).to_lowercase();
    let image = [".png", ".jpg", ".jpeg"].iter().find_map(|extension| path.strip_suffix(extension));
    image.unwrap_or(&path).trim_start_matches(['.', '/']).to_owned()
}

/// What a list may call a frame: its name, or the end of an image's path.
fn spellings(name: &str, files: &[Option<PathBuf>; 3]) -> Vec<String> {
    let mut all = vec![bare(name)];
    for path in files.iter().flatten().map(|file| bare(&file.to_string_lossy())) {
        all.extend(path.match_indices('/').map(|(at, _)| path[at + 1..].to_owned()));
        all.push(path);
    }
    all
}

/// The frame that a line of a list names. A name may have spaces or commas, so it is the longest start of the line that
/// is `known`.
fn first_column(line: &str, known: &HashSet<String>) -> Option<String> {
    /// The most words that a path may plausibly have.
    const WORDS: usize = 64;
    let gaps = line.match_indices(|c: char| c.is_whitespace() || ",;|".contains(c)).map(|(at, _)| at);
    let starts = gaps.chain([line.len()]).take(WORDS).map(|end| bare(line[..end].trim_matches(['"', '\''])));
    starts.filter(|start| known.contains(start)).last()
}

/// The lists of all splits.
fn lists_in(root: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut lists = entries(root)?;
    lists.retain(|file| extension(file) == "txt" && ["train", "val", "test"].contains(&&stem(file)[..]));
    Ok(lists)
}

/// The split's list, if there is one.
fn list_of(root: &Path, split: Split) -> Result<Option<PathBuf>, Error> {
    let mut lists = lists_in(root)?;
    let count = lists.len();
    split.choose(&mut lists);
    Ok(lists.first().filter(|_| lists.len() < count).cloned())
}

/// Drops the frames that `list` does not name.
///
/// A line that names no frame is a title, or a frame that was never copied, unless some frame is in no list. Then it
/// may be a misspelling of that one, which would quietly change the split.
fn keep_listed(frames: &mut Frames, list: &Path, root: &Path) -> Result<(), Error> {
    let known: HashSet<_> = frames.iter().flat_map(|(name, files)| spellings(name, files)).collect();
    let names_in = |list: &Path| {
        load::text(list, |text| Ok(HashSet::from_iter(lines(text).filter_map(|(_, line)| first_column(line, &known)))))
    };
    let is_among = |names: &HashSet<String>, name: &str, files: &[Option<PathBuf>; 3]| {
        spellings(name, files).iter().any(|spelling| names.contains(spelling))
    };
    let listed = names_in(list)?;
    if listed.is_empty() && !known.is_empty() {
        return Err(Error::unsuitable(list, "no line names a frame; expected one such as color/1.png or 1 on each"));
    }
    let mut in_any = HashSet::new();
    for list in lists_in(root)? {
        in_any.extend(names_in(&list)?);
    }
    if let Some((unlisted, _)) = frames.iter().find(|(name, files)| !is_among(&in_any, name, files)) {
        // A title's first word has no digit, and a frame's name nearly always has.
        let is_name =
            |line: &str| line.split_whitespace().next().is_some_and(|word| word.contains(|c: char| c.is_ascii_digit()));
        load::text(list, |text| {
            match lines(text).find(|(_, line)| is_name(line) && first_column(line, &known).is_none()) {
                Some((place, line)) => Err(ambiguous!(
                    place,
                    "{} names no frame, while the frame {unlisted:?} is in no list; correct the line, or remove it",
                    excerpt(line)
                )),
                None => Ok(()),
            }
        })?;
    }
    frames.retain(|name, files| is_among(&listed, name, files));
    Ok(())
}
