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

    pub fn is(&self, user: &str, id: u16) -> bool {
        self.is_of(user) && self.bytes[18..20] == id.to_le_bytes()
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[if self.is_extended { EVLR_HEADER } else { VLR_HEADER }..]
    }
}
