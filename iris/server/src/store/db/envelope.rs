//! What surrounds every value. It repeats the key, so that an entry proves where it belongs.

use xxhash_rust::xxh3::xxh3_64;

const MARK: [u8; 4] = *b"\xffIR1";
/// The mark, the checksum of all that follows it, the generation, and the lengths of key and body.
pub(super) const HEADER: usize = 4 + 8 + 8 + 2 + 4;

pub(super) struct Envelope<'a> {
    pub(super) generation: u64,
    pub(super) key: &'a [u8],
    pub(super) body: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(super) fn seal(&self) -> Vec<u8> {
        let key = self.key.len() as u16;
        let body = self.body.len() as u32;
        let mut bytes = [
            &MARK[..],
            &[0; 8],
            &self.generation.to_le_bytes(),
            &key.to_le_bytes(),
            &body.to_le_bytes(),
            self.key,
            self.body,
        ]
        .concat();
        let checksum = xxh3_64(&bytes[12..]);
        bytes[4..12].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// The whole length, as a header states it.
    fn stated_size(bytes: &[u8]) -> Option<usize> {
        let key = u16::from_le_bytes(*bytes.get(20..)?.first_chunk()?);
        let body = u32::from_le_bytes(*bytes.get(22..)?.first_chunk()?);
        Some(HEADER + usize::from(key) + body as usize)
    }

    /// Whether `bytes` has this key where an envelope would, whatever else is wrong with it.
    pub(super) fn repeats(bytes: &[u8], key: &[u8]) -> bool {
        bytes.get(20..22) == Some(&(key.len() as u16).to_le_bytes())
            && bytes.get(HEADER..).is_some_and(|rest| rest.starts_with(key))
    }

    /// `None` unless `bytes` is exactly one sound envelope.
    pub(super) fn open(bytes: &'a [u8]) -> Option<Self> {
        let (checksum, covered) = bytes.strip_prefix(&MARK)?.split_first_chunk()?;
        if Self::stated_size(bytes)? != bytes.len()
            || u64::from_le_bytes(*checksum) != xxh3_64(covered)
        {
            return None;
        }
        let (generation, rest) = covered.split_first_chunk()?;
        let (key, body) =
            rest.get(6..)?.split_at_checked(u16::from_le_bytes(*rest.first_chunk()?).into())?;
        Some(Self { generation: u64::from_le_bytes(*generation), key, body })
    }
}
