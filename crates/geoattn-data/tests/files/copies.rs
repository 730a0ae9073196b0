//! Copies that gain a confidence, and copies of COPC.

use std::io::Cursor;

use geoattn_data::{CloudReader, read_cloud, with_classes};
use laz::{LasZipCompressor, LazVlrBuilder};
use ndarray::array;

use crate::binary::las_with_extras;
use crate::common::shared;
use crate::read;
use crate::sets::folder;
use crate::writing::parsed;

/// The bytes of `output`, for the file `name` with class 5 and a confidence that falls from 1.
fn copied(name: &str, file: &[u8], output: &str) -> Result<Vec<u8>, geoattn_data::Error> {
    let root = folder(&[(name, file.to_vec())]);
    let count = read_cloud(root.path().join(name))?.positions.nrows();
    let confidence = Vec::from_iter((1..=count).map(|point| 1.0 / point as f32));
    CloudReader::default().with_confidence(root.path().join(name), output, &vec![5; count], &confidence)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// A LAS file whose points have bytes of all values, `extra` of them beyond the format's.
pub fn noisy_las(minor: u8, format: u8, extra: u16, count: usize) -> Vec<u8> {
    let mut builder = las::Builder::from((1, minor));
    builder.point_format = las::point::Format { extra_bytes: extra, ..las::point::Format::new(format).unwrap() };
    let size = usize::from(builder.point_format.len());
    let note = las::Vlr { user_id: "maker".into(), record_id: 9, data: b"note".to_vec(), ..Default::default() };
    builder.vlrs.push(note);
    let writer = las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap());
    let mut file = writer.unwrap().into_inner().unwrap().into_inner();
    let counted_at = if minor == 4 { 247 } else { 107 };
    file[counted_at..][..4].copy_from_slice(&(count as u32).to_le_bytes());
    file[179..227].fill(0);
    for point in 0..count {
        let mut record = Vec::from_iter((0..size).map(|at| (1 + (point % 7 + 1) * at % 47) as u8));
        record[..4].copy_from_slice(&(point as u32).to_le_bytes());
        file.extend(record);
    }
    file
}

#[test]
fn every_version_and_point_format_gains_a_confidence_and_loses_nothing() {
    let formats = [(0, 0..=1), (1, 0..=1), (2, 0..=3), (3, 0..=5), (4, 0..=10)];
    for (minor, format) in formats.into_iter().flat_map(|(minor, formats)| formats.map(move |format| (minor, format))) {
        for extra in [0, 9] {
            let file = noisy_las(minor, format, extra, 3);
            let compressed = copied("a.las", &file, "b.laz").unwrap();
            // The second copy finds a confidence, and replaces it.
            let plain = copied("b.laz", &compressed, "c.las").unwrap();
            assert_eq!(plain, copied("a.las", &file, "c.las").unwrap());
            let [old, new] = [&file, &plain].map(|file| file[number(&file[96..100])..].chunks(number(&file[105..107])));
            for ((old, new), confidence) in old.zip(new).zip([1.0_f32, 0.5, 1.0 / 3.0]) {
                let mut expected = [old, &confidence.to_le_bytes()].concat();
                if format < 6 {
                    expected[15] = old[15] & 0xe0 | 5
                } else {
                    expected[16] = 5
                }
                assert_eq!(new, expected, "LAS 1.{minor}, format {format}");
            }
            assert_eq!(parsed(plain).0.vlrs()[0].data, b"note");
            assert_eq!(read("b.laz", compressed).unwrap().attributes["confidence"][(1, 0)], 0.5);
        }
    }
}

#[test]
fn other_extra_fields_stay_and_an_earlier_confidence_goes() {
    for records in [&[&["a", "b"][..]][..], &[&["a"], &["b"]], &[&["Confidence", "b"]], &[&["a", "b"], &["void"]]] {
        let file = las_with_extras(records);
        let mut expected = read("a.las", &file).unwrap().attributes;
        expected.extend([("classification".into(), array![[5.0], [5.0]]), ("confidence".into(), array![[1.0], [0.5]])]);
        let copy = copied("a.las", &file, "b.laz").unwrap();
        assert_eq!(format!("{:?}", read("b.laz", &copy).unwrap().attributes), format!("{expected:?}"));
        let header = parsed(copy).0;
        assert_eq!(header.all_vlrs().filter(|record| record.record_id == 4).count(), 1);
        assert_eq!(header.evlrs()[0].data, b"note");
    }
}

#[test]
fn other_formats_gain_a_confidence_or_refuse_it() {
    let file = b"x,y,z,Confidence\n1,2,3,70\nnan,0,0,0\n4,5,6,80\n";
    for name in ["b.ply", "b.pcd", "b.csv", "b.xyz"] {
        let attributes = read(name, copied("a.csv", file, name).unwrap()).unwrap().attributes;
        assert_eq!((attributes.len(), &attributes["confidence"]), (2, &array![[1.0], [0.5]]), "{name}");
    }
    let array = copied("a.csv", file, "b.npy").unwrap();
    assert!(
        array[10..]
            .starts_with(b"{'descr': [('classification', '<i4'), ('confidence', '<f4')], 'fortran_order': False")
    );
    assert_eq!((array.len(), &array[144..]), (152, &[5_i32.to_le_bytes(), 0.5_f32.to_le_bytes()].concat()[..]));
    assert!(copied("a.csv", file, "b.label").unwrap_err().to_string().contains("classes alone"));
}

#[test]
fn a_file_of_several_chunks_comes_back_as_it_was() {
    let (file, codes) = (noisy_las(4, 7, 0, 100_003), Vec::from_iter((0..100_003).map(|point| point % 251)));
    let root = folder(&[("a.las", file)]);
    let [plain, compressed] =
        ["b.las", "b.laz"].map(|name| with_classes(root.path().join("a.las"), name, &codes).unwrap());
    let cloud = read("b.laz", &compressed).unwrap();
    assert!(cloud.attributes["classification"].iter().map(|&code| code as i64).eq(codes.iter().copied()));
    assert!(parsed(plain.clone()).1 == parsed(compressed.clone()).1);
    assert!(with_classes(folder(&[("b.laz", compressed)]).path().join("b.laz"), "c.las", &codes).unwrap() == plain);
}

/// COPC of three chunks. The root page names the last chunk, an empty node, and a page with the other two in reverse.
pub fn copc() -> Vec<u8> {
    let plain = noisy_las(4, 6, 0, 9);
    let scheme = LazVlrBuilder::default().with_point_format(6, 0).unwrap().with_variable_chunk_size().build();
    let record = |user: &str, record_id, data, is_extended| {
        let (record, mut bytes) =
            (las::Vlr { user_id: user.into(), record_id, data, ..Default::default() }, Vec::new());
        record.into_raw(is_extended).unwrap().write_to(&mut bytes).unwrap();
        bytes
    };
    let mut stated = Vec::new();
    scheme.write_to(&mut stated).unwrap();
    let head =
        [&plain[..375], &record("copc", 1, vec![0; 160], false), &record("laszip encoded", 22204, stated, false)]
            .concat();
    let (start, mut stream) = (head.len(), Cursor::new(head));
    stream.set_position(start as u64);
    let (mut compressor, mut ends) = (LasZipCompressor::new(stream, scheme).unwrap(), vec![start + 8]);
    for points in [0..2, 2..5, 5..9] {
        compressor.compress_many(&plain[plain.len() - 270..][30 * points.start..30 * points.end]).unwrap();
        compressor.finish_current_chunk().unwrap();
        ends.push(compressor.get().position() as usize);
    }
    compressor.done().unwrap();
    let mut file = compressor.into_inner().into_inner();
    let (extended, pages) = (file.len(), file.len() + 60);
    let entry = |key: [i32; 4], start: usize, length: usize, count: i32| {
        [
            key.map(i32::to_le_bytes).as_flattened(),
            &start.to_le_bytes(),
            &(length as u32).to_le_bytes(),
            &count.to_le_bytes(),
        ]
        .concat()
    };
    let chunk = |key, at: usize| entry(key, ends[at], ends[at + 1] - ends[at], at as i32 + 2);
    let child = [chunk([1, 0, 0, 0], 1), chunk([2, 0, 0, 0], 0)];
    let root = [chunk([0; 4], 2), entry([1, 1, 0, 0], 0, 0, 0), entry([1, 0, 0, 0], pages, 64, -1)];
    file.extend(record("copc", 1000, [child.concat(), root.concat()].concat(), true));
    file[104] |= 0x80;
    for (at, size, value) in
        [(96, 4, start), (100, 4, 2), (235, 8, extended), (243, 4, 1), (469, 8, pages + 64), (477, 8, 96)]
    {
        file[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    file
}

/// The key of each node of a COPC file, and the x, y and z that its chunk decodes to alone.
fn nodes(file: &[u8]) -> Vec<(Vec<u8>, Vec<Vec<u8>>)> {
    use laz::record::{LayeredPointRecordDecompressor, RecordDecompressor};
    assert_eq!(&file[377..382], b"copc\0");
    let header = las::Header::new(Cursor::new(file)).unwrap();
    let scheme =
        laz::LazVlr::from_buffer(&header.vlrs().iter().find(|record| record.record_id == 22204).unwrap().data).unwrap();
    let (mut pages, mut nodes, size) =
        (vec![(number(&file[469..477]), number(&file[477..485]))], Vec::new(), number(&file[105..107]));
    while let Some((start, length)) = pages.pop() {
        for entry in file[start..start + length].chunks(32) {
            let [start, length, count] = [16..24, 24..28, 28..32].map(|field| number(&entry[field]));
            if count == u32::MAX as usize {
                pages.push((start, length));
                continue;
            }
            let mut decoder = LayeredPointRecordDecompressor::new(Cursor::new(&file[start..start + length]));
            let mut records = vec![0; count * size];
            decoder.set_fields_from(scheme.items()).unwrap();
            decoder.decompress_many(&mut records).unwrap();
            assert_eq!(decoder.get().position(), length as u64);
            nodes.push((entry[..16].to_vec(), records.chunks(size).map(|record| record[..12].to_vec()).collect()));
        }
    }
    nodes
}

fn check_copc(file: &[u8]) {
    for name in ["b.copc.laz", "b.laz"] {
        let copy = copied("a.laz", file, name).unwrap();
        assert!(nodes(&copy) == nodes(file) && nodes(file).len() >= 4);
        assert_eq!((&copy[429..469], &copy[477..589]), (&file[429..469], &file[477..589]));
        assert!(parsed(copy).1.iter().all(|point| u8::from(point.classification) == 5));
    }
    assert!(parsed(copied("a.laz", file, "b.las").unwrap()).0.all_vlrs().all(|record| record.user_id != "copc"));
}

#[test]
fn copc_keeps_its_octree_unless_that_is_stale() {
    check_copc(&copc());
    let mut stale = copc();
    let first_offset = stale.len() - 5 * 32 + 16;
    stale[first_offset] += 1;
    assert!(copied("a.laz", &stale, "b.copc.laz").unwrap_err().to_string().contains("whose index is sound"));
    assert!(parsed(copied("a.laz", &stale, "b.laz").unwrap()).0.all_vlrs().all(|record| record.user_id != "copc"));
}

#[test]
#[ignore = "needs ../shared"]
fn real_copc_keeps_its_octree() {
    check_copc(&std::fs::read(shared("formats/las/v14.copc.laz")).unwrap());
}
