//! Unsigned numbers in seven bits a byte, low bits first.

pub(super) fn write(bytes: &mut impl Extend<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.extend([value as u8 | 0x80]);
        value >>= 7;
    }
    bytes.extend([value as u8]);
}

/// Gives nothing if the bytes end first, or the number does not fit.
pub(super) fn read(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = bytes.next()?;
        value |= u64::from(byte & 0x7f).checked_mul(1 << shift)?;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
