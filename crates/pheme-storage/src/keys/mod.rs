//! Keys: the master key in its file wraps the store's data key, from which each run of writes to a
//! file derives a key of its own.

mod keyring;
mod master;
mod seal;

pub use keyring::StoreId;
pub(crate) use keyring::{KEYRING_FILE, Keyring};
pub use master::{KeyFileError, MasterKey};
pub(crate) use seal::{Purpose, Seal, Secret, TAG_BYTES, fresh_salt};

fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    // The kernel's generator is ready at once, where the library's gathers entropy at first use.
    getrandom::fill(&mut bytes).expect("the operating system has a random number generator");
    bytes
}
