//! A LAS file as blocks of points. A few are decoded at a time, side by side, so its plain records are never all in memory.

use las::Header;
use laz::{DecompressionSelection, LazVlr};
use rayon::prelude::*;

use super::header::read_header;
use super::laz::{self as compressed, Block};
use crate::error::Result;
use crate::limits;
use crate::read::scalar::records_end;

/// The points in a block of plain records. It is the usual size of a chunk of LAZ, which the block may become.
pub(crate) const BLOCK_POINTS: usize = 50_000;

/// The blocks for each thread between two calls of the consumer. More would even out the threads' work, and take memory.
const BLOCKS_PER_THREAD: usize = 8;

/// The bytes of a LAS or LAZ file, and where its points are.
pub(crate) struct LasFile<'a> {
    pub bytes: &'a [u8],
    pub header: Header,
    /// How the points are compressed, if there are any and they are.
    pub scheme: Option<LazVlr>,
    pub blocks: Vec<Block>,
}

impl<'a> LasFile<'a> {
    /// Opens a file that has passed [`precheck`](super::header::precheck).
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let (header, start) = read_header(bytes)?;
        let (format, count) = (header.point_format(), header.number_of_points());
        // Writers differ on what an empty stream holds.
        let (scheme, blocks) = if count == 0 && compressed::is_empty(bytes, start, format) {
            (None, Vec::new())
        } else if format.is_compressed {
            compressed::chunks(bytes, start, &header).map(|(scheme, blocks)| (Some(scheme), blocks))?
        } else {
            let size = usize::from(format.len());
            records_end(bytes.len(), start, count, size)?;
            let block = |first: usize| {
                let end = (first + BLOCK_POINTS).min(count as usize);
                Block { points: first..end, bytes: start + first * size..start + end * size, is_open_ended: false }
            };
            (None, (0..count as usize).step_by(BLOCK_POINTS).map(block).collect())
        };
        Ok(Self { bytes, header, scheme, blocks })
    }

    pub fn point_count(&self) -> usize {
        self.header.number_of_points() as usize
    }

    /// The plain records of a block. Fields outside the `layers` may hold any value.
    pub fn records(&self, block: &Block, layers: DecompressionSelection) -> Result<Vec<u8>> {
        match &self.scheme {
            Some(scheme) => compressed::decompress(self.bytes, block, scheme, layers),
            None => limits::memory(block.bytes.len() as u64, 1).map(|()| self.bytes[block.bytes.clone()].to_vec()),
        }
    }
}

/// Applies `work` to the `blocks` in parallel, and gives `consume` each result in their order.
pub(crate) fn in_parallel<B: Sync, T: Send>(
    blocks: &[B],
    work: impl Fn(&B) -> Result<T> + Sync,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    // A small file starts no threads.
    if blocks.len() <= 1 {
        return blocks.iter().try_for_each(|block| consume(work(block)?));
    }
    blocks.chunks(BLOCKS_PER_THREAD * rayon::current_num_threads()).try_for_each(|wave| {
        let results: Vec<_> = wave.par_iter().map(&work).collect();
        results.into_iter().try_for_each(|result| consume(result?))
    })
}
