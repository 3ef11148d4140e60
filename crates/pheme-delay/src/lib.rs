//! A queue whose items wait out a delay and may expire.
