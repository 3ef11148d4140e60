//! AES-256-GCM over blocks of a file.
//!
//! A block's nonce is its position, and its key is derived from the file's identity and a random
//! salt. Whoever might write a position for the second time takes a fresh salt, so recycling,
//! truncation and restoring a copy never repeat a nonce under one key; and a block moved to another
//! place or file does not open.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};

/// A sealed block ends with a tag of this length.
pub(crate) const TAG_BYTES: usize = 16;

/// The kind of file that a key is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Keyring = 1,
    Checkpoint = 2,
    Journal = 3,
    Segment = 4,
    Memo = 5,
}

pub(crate) fn fresh_salt() -> u64 {
    u64::from_le_bytes(super::random())
}

/// A key that seals nothing itself, and from which others are derived.
pub(crate) struct Secret(Prk);

impl Secret {
    pub(crate) fn new(uniformly_random: &[u8; 32]) -> Self {
        Self(Prk::new_less_safe(HKDF_SHA256, uniformly_random))
    }

    pub(crate) fn derive_bytes(&self, label: &str) -> [u8; 32] {
        let mut bytes = [0; 32];
        let identity: [&[u8]; 2] = [&[0], label.as_bytes()];
        let filled = self.0.expand(&identity, HKDF_SHA256).and_then(|key| key.fill(&mut bytes));
        filled.expect("32 bytes is within HKDF's limit");
        bytes
    }

    pub(crate) fn derive(&self, purpose: Purpose, file: u64, salt: u64) -> Seal {
        let identity: [&[u8]; 3] = [&[purpose as u8], &file.to_le_bytes(), &salt.to_le_bytes()];
        let key = self.0.expand(&identity, &AES_256_GCM).expect("32 bytes is within HKDF's limit");
        Seal(LessSafeKey::new(UnboundKey::from(key)))
    }
}

/// The key for one run of writes to one file.
pub(crate) struct Seal(LessSafeKey);

impl Seal {
    /// Encrypts `block` in place and puts the tag in its last [`TAG_BYTES`]. `header` is left in
    /// the clear, but cannot be changed unnoticed.
    pub(crate) fn seal(&self, position: u64, header: &[u8], block: &mut [u8]) {
        let (text, tag) = block.split_at_mut(block.len() - TAG_BYTES);
        let sealed = self.0.seal_in_place_separate_tag(nonce(position), Aad::from(header), text);
        tag.copy_from_slice(sealed.expect("a block is within AES-GCM's limit").as_ref());
    }

    /// Decrypts `block` in place, unless it, its header or its position is not as sealed.
    pub(crate) fn open<'a>(&self, position: u64, header: &[u8], block: &'a mut [u8]) -> Option<&'a [u8]> {
        self.0.open_in_place(nonce(position), Aad::from(header), block).ok().map(|text| &*text)
    }
}

fn nonce(position: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&position.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_opens_only_where_and_how_it_was_sealed() {
        let secret = Secret::new(&[1; 32]);
        let mut block = [&b"payload"[..], &[0; TAG_BYTES]].concat();
        secret.derive(Purpose::Segment, 7, 99).seal(4096, b"header", &mut block);
        let open = |secret: &Secret, purpose, file, salt, position, header: &[u8]| {
            secret.derive(purpose, file, salt).open(position, header, &mut block.clone()).map(<[u8]>::to_vec)
        };

        assert_eq!(open(&secret, Purpose::Segment, 7, 99, 4096, b"header").unwrap(), b"payload");
        assert_eq!(open(&Secret::new(&[2; 32]), Purpose::Segment, 7, 99, 4096, b"header"), None);
        assert_eq!(open(&secret, Purpose::Journal, 7, 99, 4096, b"header"), None);
        assert_eq!(open(&secret, Purpose::Segment, 8, 99, 4096, b"header"), None);
        assert_eq!(open(&secret, Purpose::Segment, 7, 98, 4096, b"header"), None);
        assert_eq!(open(&secret, Purpose::Segment, 7, 99, 8192, b"header"), None);
        assert_eq!(open(&secret, Purpose::Segment, 7, 99, 4096, b"headed"), None);
    }
}
