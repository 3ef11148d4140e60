//! The commands for schedule.
