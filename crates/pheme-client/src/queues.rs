//! The client's calls for work queues.
