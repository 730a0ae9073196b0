//! Images of colour, depth and disparity, as the bytes of their files.

use ndarray::{ArrayView2, ArrayView3};

fn png([width, height]: [usize; 2], color: png::ColorType, depth: png::BitDepth, data: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(color);
    encoder.set_depth(depth);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header().and_then(|mut writer| writer.write_image_data(data)).expect("an image with pixels");
    file
}

fn grey(values: ArrayView2<u16>, has_16_bits: bool) -> Vec<u8> {
    let data: Vec<_> =
        values.iter().flat_map(|value| value.to_be_bytes().into_iter().skip(usize::from(!has_16_bits))).collect();
    let depth = if has_16_bits { png::BitDepth::Sixteen } else { png::BitDepth::Eight };
    png([values.ncols(), values.nrows()], png::ColorType::Grayscale, depth, &data)
}

/// A grey PNG whose values are the codes, of 8 bits where they fit.
pub fn label_image(codes: ArrayView2<u16>) -> Vec<u8> {
    grey(codes, codes.iter().any(|&code| code > 255))
}

/// A PNG of colours, `[rows, columns, 3]`.
pub fn color_image(pixels: ArrayView3<u8>) -> Vec<u8> {
    let data: Vec<_> = pixels.iter().copied().collect();
    png([pixels.dim().1, pixels.dim().0], png::ColorType::Rgb, png::BitDepth::Eight, &data)
}

/// A 16-bit PNG in thousandths of the depths' unit. A depth that does not fit becomes 0, which means unknown.
pub fn depth_image(depths: ArrayView2<f32>) -> Vec<u8> {
    grey(depths.mapv(|depth| if depth < 65.534 { (1000.0 * depth).round() as u16 } else { 0 }).view(), true)
}

/// A one-channel PFM, as Middlebury has its disparities.
pub fn float_image(values: ArrayView2<f32>) -> Vec<u8> {
    let header = format!("Pf\n{} {}\n-1.0\n", values.ncols(), values.nrows());
    header.bytes().chain(values.slice(ndarray::s![..;-1, ..]).iter().flat_map(|value| value.to_le_bytes())).collect()
}
