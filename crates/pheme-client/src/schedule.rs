//! The client's calls for held messages.
