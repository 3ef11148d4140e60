//! A mixed workload, interrupted at each of its writes and syncs in turn.
