//! Tests of the store through its public interface, on real files.

mod reading;
mod support;
