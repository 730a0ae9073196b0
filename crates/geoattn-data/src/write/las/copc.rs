//! COPC's octree. A copy has the same points in the same chunks, so only the places of the chunks and of the pages change.

use std::ops::Range;

use super::records::set;
use crate::read::las::file::LasFile;
use crate::read::las::record::Record;
use crate::read::scalar::unsigned_at;

pub(super) const USER_ID: &str = "copc";
const INFO_ID: u16 = 1;
const HIERARCHY_ID: u16 = 1000;

/// The offset in the file of the root page's start, which its length follows. The record that holds them must be the first.
const ROOT_PAGE: usize = 375 + 54 + 40;

// An entry of a page is a node's key, and then these fields.
const ENTRY_SIZE: usize = 32;
const START: usize = 16;
const LENGTH: usize = 24;
const POINT_COUNT: usize = 28;

/// The count of an entry that leads to another page: −1.
const CHILD_PAGE: usize = u32::MAX as usize;

pub(super) fn is_hierarchy(record: &Record) -> bool {
    record.is(USER_ID, HIERARCHY_ID)
}

/// What an entry of the hierarchy leads to.
enum Target {
    /// The chunk of this number.
    Chunk(usize),
    /// The page at this offset in the hierarchy.
    Page(usize),
    Nothing,
}

/// The entries of a file's hierarchy. All offsets count from the start of that record's payload.
pub(super) struct Octree {
    root: usize,
    entries: Vec<(usize, Target)>,
}

impl Octree {
    /// The octree of a file, if it has one that names each of its chunks once. A tool that knows nothing of COPC may have
    /// copied the records and changed the chunks.
    pub fn of(file: &LasFile, records: &[Record]) -> Option<Self> {
        let place = |bytes: &[u8]| bytes.as_ptr().addr() - file.bytes.as_ptr().addr();
        let info = records.first().filter(|record| record.is(USER_ID, INFO_ID))?.payload();
        let [hierarchy] = Vec::from_iter(records.iter().filter(|record| is_hierarchy(record)))[..] else { return None };
        let hierarchy = hierarchy.payload();
        let page = |start: usize, length: usize| {
            let start = start.checked_sub(place(hierarchy))?;
            (length.is_multiple_of(ENTRY_SIZE) && start.checked_add(length)? <= hierarchy.len())
                .then_some(start..start + length)
        };
        let keeps_chunks = file.scheme.as_ref().is_none_or(|scheme| scheme.uses_variable_size_chunks());
        if place(info) + 40 != ROOT_PAGE
            || info.len() < 56
            || !file.header.point_format().is_compressed
            || !keeps_chunks
        {
            return None;
        }
        let root = page(unsigned_at::<8>(file.bytes, ROOT_PAGE)?, unsigned_at::<8>(file.bytes, ROOT_PAGE + 8)?)?;
        let (mut pages, mut entries, mut is_named) = (vec![root.clone()], Vec::new(), vec![false; file.blocks.len()]);
        while let Some(entries_of_page) = pages.pop() {
            for at in entries_of_page.step_by(ENTRY_SIZE) {
                let (start, length) =
                    (unsigned_at::<8>(hierarchy, at + START)?, unsigned_at::<4>(hierarchy, at + LENGTH)?);
                let target = match unsigned_at::<4>(hierarchy, at + POINT_COUNT)? {
                    0 => Target::Nothing,
                    CHILD_PAGE => {
                        pages.push(page(start, length)?);
                        Target::Page(start - place(hierarchy))
                    }
                    count => {
                        let chunk = file.blocks.binary_search_by_key(&start, |block| block.bytes.start).ok()?;
                        let is_new = !std::mem::replace(&mut is_named[chunk], true);
                        (is_new && file.blocks[chunk].points.len() == count).then_some(Target::Chunk(chunk))?
                    }
                };
                entries.push((at, target));
                // More entries than the record has room for mean that its pages lead in a circle.
                if entries.len() > hierarchy.len() / ENTRY_SIZE {
                    return None;
                }
            }
        }
        is_named.iter().all(|&is_named| is_named).then_some(Self { root: root.start, entries })
    }

    /// Corrects the octree in a `copy` whose hierarchy has its payload at `hierarchy`, and whose `chunks` are at these places.
    pub fn update(&self, copy: &mut [u8], hierarchy: usize, chunks: &[Range<usize>]) {
        set::<8>(copy, ROOT_PAGE, hierarchy + self.root);
        for (at, target) in &self.entries {
            let entry = &mut copy[hierarchy + at..][..ENTRY_SIZE];
            match *target {
                Target::Chunk(chunk) => {
                    set::<8>(entry, START, chunks[chunk].start);
                    set::<4>(entry, LENGTH, chunks[chunk].len());
                }
                Target::Page(page) => set::<8>(entry, START, hierarchy + page),
                Target::Nothing => entry[START..POINT_COUNT].fill(0),
            }
        }
    }
}
