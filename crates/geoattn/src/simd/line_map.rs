//! The kernel of separable transforms: a small matrix, applied along every line of an array of vectors.
//!
//! The lines may differ in length and lie anywhere. They are cut into tiles once, so that applying a map takes no
//! bookkeeping, and its bounds are checked once for all tiles.

#![allow(unsafe_code)]

use super::*;

/// The most outputs of a line in one tile.
const HEIGHT: usize = 6;

/// The most lines in one tile.
const WIDTH: usize = 4;

/// Where the vectors of one line are, counted in vectors.
pub(crate) struct LinePlaces {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// One summand of a [`LineMap`]: the number of a matrix, and that of the array to which it is applied.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub matrix: u32,
    pub array: u32,
}

/// Some runs of floats that start `stride` apart.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

/// The lines of an input array and an output array.
pub(crate) struct LineMap {
    tiles: Vec<Tile>,
    /// For each input and each output of a tile, the float at which it starts in each of the tile's lines.
    starts: Vec<[u32; WIDTH]>,
    /// The floats from one row of a matrix, which is `[input, output]`, to the next.
    matrix_stride: usize,
    /// The floats that the tiles reach in a matrix, in an input array and in the output array.
    extents: [usize; 3],
}

/// Some outputs of some lines that are equally long.
#[derive(Clone, Copy)]
struct Tile {
    height: usize,
    width: usize,
    /// The inputs of each line.
    depth: usize,
    /// The place of its first output along a line.
    first_output: usize,
    /// Where its inputs and its outputs begin in [`LineMap::starts`].
    inputs: usize,
    outputs: usize,
}

impl LineMap {
    /// The map of some `lines`, of which those of one length should follow each other.
    pub fn new(lines: &[LinePlaces], matrix_stride: usize) -> Self {
        let (mut tiles, mut starts, lengths) =
            (Vec::new(), Vec::new(), |line: &LinePlaces| [line.inputs.len(), line.outputs.len()]);
        for mut alike in lines.chunk_by(|a, b| lengths(a) == lengths(b)) {
            while !alike.is_empty() {
                let group = alike.split_off(..share(alike.len(), WIDTH)).expect("a share of the lines");
                let ([depth, length], inputs) = (lengths(&group[0]), starts.len());
                let across = |place: &dyn Fn(&LinePlaces) -> usize| {
                    let start = |line| u32::try_from(place(line) * LANES).expect("a small array");
                    std::array::from_fn(|at| group.get(at).map_or(0, start))
                };
                starts.extend((0..depth).map(|at| across(&|line| line.inputs[at])));
                starts.extend((0..length).map(|at| across(&|line| line.outputs[at])));
                let mut first_output = 0;
                while first_output < length {
                    let (height, outputs) = (share(length - first_output, HEIGHT), inputs + depth + first_output);
                    tiles.push(Tile { height, width: group.len(), depth, first_output, inputs, outputs });
                    first_output += height;
                }
            }
        }
        let end = |places: &[usize]| places.iter().max().map_or(0, |last| (last + 1) * LANES);
        let reach = |line: &LinePlaces| {
            let matrix = line.inputs.len().saturating_sub(1) * matrix_stride + line.outputs.len();
            [matrix, end(&line.inputs), end(&line.outputs)]
        };
        let extents = std::array::from_fn(|at| lines.iter().map(|line| reach(line)[at]).fold(0, usize::max));
        Self { tiles, starts, matrix_stride, extents }
    }

    /// The floats of the output array.
    pub fn output_floats(&self) -> usize {
        self.extents[2]
    }

    /// Writes the sum over the `links` into `to`, or `adds` it there, and fetches so many cache lines of what lies `ahead` as
    /// it goes. It panics if an operand is too short.
    pub fn apply(
        &self,
        isa: InstructionSet,
        links: &[Link],
        [matrices, arrays]: [Strided; 2],
        (to, adds): (&mut [f32], bool),
        (ahead, fetches): (&mut Lookahead, usize),
    ) {
        let holds = |all: Strided, number: u32, extent: usize| {
            (number as usize).saturating_mul(all.stride).saturating_add(extent) <= all.values.len()
        };
        let [matrix, input, output] = self.extents;
        assert!(links.iter().all(|link| holds(matrices, link.matrix, matrix) && holds(arrays, link.array, input)));
        assert!(output <= to.len());
        let share = fetches.div_ceil(self.tiles.len().max(1));
        dispatch!(isa, simd => for tile in &self.tiles {
            ahead.fetch(share);
            self.apply_tile(simd, tile, (links, [matrices, arrays]), (&mut *to, adds));
        });
    }

    /// Runs a tile whole or, where the registers are too few, in parts. [`Self::apply`] has checked the operands.
    #[inline(always)]
    fn apply_tile<S: Simd>(&self, simd: S, tile: &Tile, from: (&[Link], [Strided; 2]), (to, adds): (&mut [f32], bool)) {
        macro_rules! run {
            ($shape:expr, $corner:expr; $($n:literal if $possible:expr => [$($m:literal)*];)*) => {
                match $shape {
                    // SAFETY: the part is inside the tile, and the tile inside the extents that the operands hold.
                    $($(($m, $n) if const { $possible } => unsafe {
                        self.sum::<S, $m, $n>(simd, tile, $corner, from, (&mut *to, adds))
                    },)*)*
                    _ => unreachable!(),
                }
            };
        }
        if is_wide(simd) {
            return run! { (tile.height, tile.width), [0, 0];
                1 if registers::<S>() == 1 => [1 2 3 4 5 6];
                2 if registers::<S>() == 1 => [1 2 3 4 5 6];
                3 if registers::<S>() == 1 => [1 2 3 4 5 6];
                4 if registers::<S>() == 1 => [1 2 3 4 5 6];
            };
        }
        let most = if is_roomy::<S>() { HEIGHT } else { 2 };
        for line in 0..tile.width {
            for row in (0..tile.height).step_by(most) {
                run! { (most.min(tile.height - row), 1), [row, line];
                    1 if registers::<S>() > 1 => [1 2];
                    1 if registers::<S>() > 1 && is_roomy::<S>() => [3 4 5 6];
                }
            }
        }
    }

    /// # Safety
    /// The outputs `row..row + M` and the lines `line..line + N` must be inside the tile, which must be this map's. Each
    /// link's matrix and array, and `to`, must hold the map's extents.
    #[inline(always)]
    unsafe fn sum<S: Simd, const M: usize, const N: usize>(
        &self,
        simd: S,
        tile: &Tile,
        [row, line]: [usize; 2],
        (links, [matrices, arrays]): (&[Link], [Strided; 2]),
        (to, adds): (&mut [f32], bool),
    ) {
        let mut sums = [[splat(simd, 0.0); N]; M];
        // SAFETY: `new` has put the tile's starts where it says, and every one is inside the extents.
        unsafe {
            let inputs = self.starts.get_unchecked(tile.inputs..tile.inputs + tile.depth);
            for link in links {
                let array = arrays.values.as_ptr().add(link.array as usize * arrays.stride);
                let mut factors =
                    matrices.values.as_ptr().add(link.matrix as usize * matrices.stride + tile.first_output + row);
                for starts in inputs {
                    let mut values = [splat(simd, 0.0); N];
                    for (n, value) in values.iter_mut().enumerate() {
                        let start = *starts.get_unchecked(line + n) as usize;
                        *value = Vector::load_array(simd, array.add(start).cast::<[f32; LANES]>().read());
                    }
                    for (m, sums) in sums.iter_mut().enumerate() {
                        let factor = splat(simd, factors.add(m).read());
                        for n in 0..N {
                            sums[n] = factor.mul_add(values[n], sums[n]);
                        }
                    }
                    factors = factors.wrapping_add(self.matrix_stride);
                }
            }
            let (to, outputs) = (to.as_mut_ptr(), self.starts.as_ptr().add(tile.outputs + row));
            let place =
                |m: usize, n: usize| to.add(*(*outputs.add(m)).get_unchecked(line + n) as usize).cast::<[f32; LANES]>();
            if adds {
                for (m, sums) in sums.iter_mut().enumerate() {
                    for (n, sum) in sums.iter_mut().enumerate() {
                        *sum += Vector::load_array(simd, place(m, n).read());
                    }
                }
            }
            for (m, sums) in sums.iter().enumerate() {
                for (n, sum) in sums.iter().enumerate() {
                    place(m, n).write(sum.to_array());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINKS: [Link; 2] = [Link { matrix: 1, array: 0 }, Link { matrix: 0, array: 1 }];

    /// So many lines that interleave, and whose outputs run backwards.
    fn lines(count: usize, depth: usize, length: usize) -> Vec<LinePlaces> {
        let line = |at: usize| LinePlaces {
            inputs: (0..depth).map(|input| input * count + at).collect(),
            outputs: (0..length).rev().map(|output| at * length + output).collect(),
        };
        (0..count).map(line).collect()
    }

    #[test]
    fn every_tile_shape_matches_a_plain_loop() {
        // Small whole numbers make every sum exact.
        let numbers =
            |count: usize, seed: usize| (0..count).map(|i| ((i * seed) % 13) as f32 - 6.0).collect::<Vec<_>>();
        let shapes =
            (1..=9).flat_map(|count| (1..=13).flat_map(move |length| [0, 3].map(|depth| (count, depth, length))));
        for (count, depth, length) in shapes {
            let (lines, stride) = (lines(count, depth, length), count * depth * LANES);
            let (matrices, arrays, old) =
                (numbers(2 * 3 * 13, 5), numbers(2 * stride, 7), numbers(count * length * LANES, 3));
            let mut expected = old.clone();
            for (line, Link { matrix, array }) in lines.iter().flat_map(|line| LINKS.map(|link| (line, link))) {
                for (m, k) in (0..length).flat_map(|m| (0..depth).map(move |k| (m, k))) {
                    let (factor, from) =
                        (matrices[(matrix as usize * 3 + k) * 13 + m], &arrays[array as usize * stride..]);
                    (0..LANES).for_each(|lane| {
                        expected[line.outputs[m] * LANES + lane] += factor * from[line.inputs[k] * LANES + lane]
                    });
                }
            }
            for isa in InstructionSet::available() {
                let from = [Strided { values: &matrices, stride: 3 * 13 }, Strided { values: &arrays, stride }];
                let mut to = old.clone();
                LineMap::new(&lines, 13).apply(isa, &LINKS, from, (&mut to, true), (&mut Lookahead::default(), 0));
                assert_eq!(to, expected, "{isa}, {count} lines from {depth} to {length}");
            }
        }
    }

    #[test]
    #[should_panic(expected = "assertion failed")]
    fn a_link_outside_its_operand_panics() {
        let from = [Strided { values: &[1.0; 2], stride: 1 }, Strided { values: &[0.0; LANES], stride: LANES }];
        let (map, ahead) = (LineMap::new(&lines(1, 1, 1), 1), &mut Lookahead::default());
        map.apply(InstructionSet::best(), &LINKS, from, (&mut [0.0; LANES], false), (ahead, 0));
    }
}
