//! The PROXY protocol's header.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|stream: &[u8]| dassie::fuzz::proxy_header(stream));
