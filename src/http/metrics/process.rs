//! What the operating system knows of this process.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

/// A figure that the system does not give is `None`, and has no series.
pub struct Process {
    pub host: String,
    pub uptime: Duration,
    pub resident_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub max_open_files: Option<u64>,
}

impl Process {
    /// Blocks while it counts the open files.
    pub fn measure(started_at: Instant) -> Self {
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            uptime: started_at.elapsed(),
            resident_bytes: resident_bytes(),
            open_files: fs::read_dir("/dev/fd").ok().map(|entries| entries.count() as u64),
            max_open_files: getrlimit(Resource::Nofile).current,
        }
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
