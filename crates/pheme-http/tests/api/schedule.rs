//! Held messages.
