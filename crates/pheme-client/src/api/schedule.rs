//! Messages that are held until they are due.
