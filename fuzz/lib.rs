//! What the fuzz targets share.

/// Reads an input's first two bytes as the sizes of alternating reads, and the rest as a stream.
pub fn in_pieces(input: &[u8], check: fn(&[u8], &[usize])) {
    if let Some((cuts, stream)) = input.split_first_chunk::<2>() {
        check(stream, &cuts.map(usize::from));
    }
}
