//! The client's calls for consumer groups.
