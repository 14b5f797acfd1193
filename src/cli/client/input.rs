//! What people give a command: names, `KEY=VALUE` pairs, files and passwords.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use console::Term;
use serde_json::Value;

use super::Fallible;

/// The largest message that a broker can be set to take.
pub const MAX_INPUT_BYTES: u64 = 512 << 20;
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MAX_PASSWORD_BYTES: u64 = 4096;

pub type Pair = (String, Value);

/// An empty name, as from an unset shell variable, would turn a route into another.
pub fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a name cannot be empty") } else { Ok(text.to_owned()) }
}

/// The value is JSON if it reads as JSON, and otherwise a string.
pub fn pair(text: &str) -> Result<Pair, &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub fn object(pairs: Vec<Pair>) -> Value {
    Value::Object(pairs.into_iter().collect())
}

/// A file, or for `-` standard input.
pub fn open(path: &Path) -> Fallible<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(Box::new(BufReader::new(file)))
}

pub fn read(path: &Path) -> Fallible<Vec<u8>> {
    let mut bytes = Vec::new();
    let outcome = open(path)?.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes);
    if outcome.map_err(|cause| format!("cannot read {}: {cause}", path.display()))? as u64 > MAX_INPUT_BYTES {
        return Err(format!("{} is larger than 512 MiB", path.display()).into());
    }
    Ok(bytes)
}

/// The next line without its LF or CRLF, and without a byte order mark.
pub fn line(input: &mut dyn BufRead, max_bytes: u64) -> Fallible<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match input.take(max_bytes + 1).read_until(b'\n', &mut line)? as u64 {
        0 => return Ok(None),
        bytes if bytes > max_bytes => return Err(format!("a line is longer than {max_bytes} bytes").into()),
        _ => {}
    }
    line.pop_if(|last| *last == b'\n');
    line.pop_if(|last| *last == b'\r');
    Ok(Some(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).to_vec()))
}

/// Asked twice on a terminal, or else the first line of standard input.
pub fn new_password() -> Fallible<String> {
    let password = if io::stdin().is_terminal() {
        let terminal = Term::stderr();
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        let password = ask("New password: ")?;
        if password != ask("Once more: ")? {
            return Err("the passwords differ".into());
        }
        password
    } else {
        let line = line(&mut io::stdin().lock(), MAX_PASSWORD_BYTES)?.unwrap_or_default();
        String::from_utf8(line).map_err(|_| "the password is not UTF-8")?
    };
    if password.is_empty() {
        return Err("the new password is empty; type it at the prompt, or pipe it in".into());
    }
    Ok(password)
}
