//! The broker's log, through its public handle, on the test disk and in virtual time.

mod cleanup;
mod delays;
mod faults;
mod lifetimes;
mod power_cuts;
mod reading;
mod sending;
mod support;
mod timed;
mod topics;
