//! The broker's log, through its public handle, on the test disk and in virtual time.

mod cleanup;
mod faults;
mod power_cuts;
mod reading;
mod support;
mod topics;
