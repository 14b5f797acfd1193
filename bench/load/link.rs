//! Frames, and a blocking connection that carries them.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub const FRAME_MAX: usize = 131_072;

pub fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A table entry whose value is a long string.
pub fn text_field(key: &str, value: &str) -> Vec<u8> {
    [short(key), b"S".to_vec(), long(value.as_bytes())].concat()
}

/// A table entry whose value is a 64-bit integer.
pub fn number_field(key: &str, value: i64) -> Vec<u8> {
    [&short(key), &b"l"[..], &value.to_be_bytes()].concat()
}

pub fn be64(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(bytes[..8].try_into().unwrap())
}

pub fn frame(out: &mut Vec<u8>, kind: u8, channel: u16, parts: &[&[u8]]) {
    out.push(kind);
    out.extend(channel.to_be_bytes());
    out.extend((parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.push(0xCE);
}

pub struct Link {
    pub socket: TcpStream,
    input: Vec<u8>,
    start: usize,
    end: usize,
    pub output: Vec<u8>,
}

impl Link {
    /// A connection with channel 1 open.
    pub fn open(port: u16) -> Link {
        Link::with_buffer(port, 4 * FRAME_MAX)
    }

    /// As `open`, for a connection that will read nothing more.
    pub fn idle(port: u16) -> TcpStream {
        Link::with_buffer(port, 4096).socket
    }

    fn with_buffer(port: u16, input_bytes: usize) -> Link {
        let socket = TcpStream::connect(("127.0.0.1", port)).expect("no broker on that port");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.set_write_timeout(Some(Duration::from_secs(60))).unwrap();
        let output = b"AMQP\0\0\x09\x01".to_vec();
        let mut link = Link { socket, input: vec![0; input_bytes], start: 0, end: 0, output };
        link.expect(10, 10);
        link.send(0, 10, 11, &[&long(b""), &short("PLAIN"), &long(b"\0guest\0guest"), &short("en_US")]);
        link.expect(10, 30);
        link.send(0, 10, 31, &[&[0, 8], &(FRAME_MAX as u32).to_be_bytes(), &[0, 0]]);
        link.send(0, 10, 40, &[&short("/"), &[0, 0]]);
        link.expect(10, 41);
        link.call(20, 10, &[&[0]]);
        link
    }

    pub fn send(&mut self, channel: u16, class: u8, method: u8, args: &[&[u8]]) {
        frame(&mut self.output, 1, channel, &[&[0, class, 0, method], &args.concat()]);
    }

    pub fn call(&mut self, class: u8, method: u8, args: &[&[u8]]) -> Vec<u8> {
        self.send(1, class, method, args);
        self.expect(class, method + 1)
    }

    pub fn flush(&mut self) {
        self.socket.write_all(&self.output).expect("the broker stopped reading");
        self.output.clear();
    }

    /// Reads once from the socket; false when the read timed out.
    pub fn fill(&mut self) -> bool {
        self.input.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        match self.socket.read(&mut self.input[self.end..]) {
            Ok(0) => panic!("the broker closed the connection"),
            Ok(count) => self.end += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            Err(error) => panic!("{error}"),
        }
        true
    }

    /// The next whole frame already read, as its type and payload.
    pub fn next_frame(&mut self) -> Option<(u8, &[u8])> {
        let unread = &self.input[self.start..self.end];
        let size = u32::from_be_bytes(unread.get(3..7)?.try_into().unwrap()) as usize;
        assert_eq!(*unread.get(7 + size)?, 0xCE, "bad frame end");
        self.start += size + 8;
        let payload = &unread[7..7 + size];
        let closing = unread[0] == 1 && matches!(payload[..4], [0, 10, 0, 50] | [0, 20, 0, 40]);
        assert!(!closing, "closed by the broker: {}", String::from_utf8_lossy(&payload[7..]));
        Some((unread[0], payload))
    }

    fn expect(&mut self, class: u8, method: u8) -> Vec<u8> {
        self.flush();
        loop {
            match self.next_frame() {
                Some((1, payload)) if payload[..4] == [0, class, 0, method] => return payload[4..].to_vec(),
                Some(_) => {}
                None => assert!(self.fill(), "no reply {class}.{method}"),
            }
        }
    }

    pub fn close(mut self) {
        self.socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        self.send(0, 10, 50, &[&[0, 200, 0, 0, 0, 0, 0]]);
        self.expect(10, 51);
    }
}
