//! Work queues and their leases.
