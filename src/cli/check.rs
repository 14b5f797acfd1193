//! `dassie check`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::Outcome;
use crate::Config;

/// Verify the data directory of a stopped broker
///
/// Reads everything and changes nothing. Exits with status 1 if anything is damaged.
#[derive(Args)]
pub struct Check {
    /// The directory to verify
    #[arg(long, value_name = "DIR", env = "DASSIE_DATA_DIR", default_value_os_t = Config::default().data_dir)]
    data_dir: PathBuf,

    /// Copy what is readable to this new directory, and say what was not
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

impl Check {
    pub fn run(self) -> Outcome {
        let report = match &self.salvage {
            Some(target) => dassie_storage::salvage(&self.data_dir, target)?,
            None => dassie_storage::check(&self.data_dir)?,
        };
        writeln!(io::stdout(), "{}", report.to_string().trim_end())?;
        if report.problems.is_empty() {
            return Ok(());
        }
        let advice = match &self.salvage {
            Some(target) => format!("what was readable is now in {}", target.display()),
            None => "--salvage NEW_DIR copies what is readable".to_owned(),
        };
        Err(format!("{} is damaged; {advice}", self.data_dir.display()).into())
    }
}
