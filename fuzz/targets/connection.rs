//! All that a client sends after the handshake, into the real engine.
#![no_main]

use dassie_codec::{FRAME_OVERHEAD, Frame};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

const PAYLOAD_START: usize = FRAME_OVERHEAD - 1;
const GROWTH_BYTES: usize = 32;

fuzz_target!(|stream: &[u8]| dassie::fuzz::connection(stream));

// Most blind changes break a frame's length, and the connection ends there. These keep frames whole.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let mut commands = commands_in(&data[..size]);
    if commands.is_empty() || random.u8(..4) == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let (chosen, other) = (random.usize(..commands.len()), random.usize(..commands.len()));
    match random.u8(..6) {
        0 => drop(commands.remove(chosen)),
        1 => commands.swap(chosen, other),
        2 => commands.insert(other, commands[chosen].clone()),
        _ => {
            let frames = &mut commands[chosen];
            let index = random.usize(..frames.len());
            mutate_payload(&mut frames[index]);
        }
    }
    let stream = commands.concat().concat();
    let size = stream.len().min(max_size);
    data[..size].copy_from_slice(&stream[..size]);
    size
});

/// Each method's frame, with the frames of its content.
fn commands_in(mut stream: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let mut commands: Vec<Vec<_>> = Vec::new();
    while let Ok(Some(frame)) = Frame::cut(stream, u32::MAX) {
        let (bytes, rest) = stream.split_at(frame.wire_len());
        match commands.last_mut() {
            Some(command) if frame.kind != dassie_codec::FrameKind::Method => command.push(bytes.to_vec()),
            _ => commands.push(vec![bytes.to_vec()]),
        }
        stream = rest;
    }
    commands
}

fn mutate_payload(frame: &mut Vec<u8>) {
    let old_size = frame.len() - FRAME_OVERHEAD;
    frame.resize(PAYLOAD_START + old_size + GROWTH_BYTES, 0);
    let size = fuzzer_mutate(&mut frame[PAYLOAD_START..], old_size, old_size + GROWTH_BYTES);
    frame.truncate(PAYLOAD_START + size);
    frame[PAYLOAD_START - 4..PAYLOAD_START].copy_from_slice(&(size as u32).to_be_bytes());
    frame.push(dassie_codec::write::FRAME_END);
}
