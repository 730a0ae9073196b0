//! The variable-length records of a LAS file.

/// The bytes before the payload of a record.
pub(crate) const VLR_HEADER: usize = 54;
/// The bytes before the payload of an extended record.
pub(crate) const EVLR_HEADER: usize = 60;
/// The offset of the payload's length in either header.
pub(crate) const LENGTH_OFFSET: usize = 20;

/// A variable-length record, with its header.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub bytes: &'a [u8],
    pub is_extended: bool,
}

impl<'a> Record<'a> {
    pub fn is_of(&self, user: &str) -> bool {
        self.bytes[2..18].split(|&byte| byte == 0).next() == Some(user.as_bytes())
    }

    /// The number by which the record's owner knows its kind.
    pub fn id(&self) -> u16 {
        u16::from_le_bytes([self.bytes[18], self.bytes[19]])
    }

    pub fn is(&self, user: &str, id: u16) -> bool {
        self.is_of(user) && self.id() == id
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[if self.is_extended { EVLR_HEADER } else { VLR_HEADER }..]
    }
}
