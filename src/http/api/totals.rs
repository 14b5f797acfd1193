//! The sums of the figures of each virtual host's queues and exchanges.

use foldhash::HashMap;

use super::Api;
use crate::engine::admin::readings::Subject;
use crate::engine::{Engine, VhostKey};
use crate::http::error::Result;
use crate::http::rates::{DELIVERING, DEPTH, Figures, PUBLISHING};
use crate::http::walk::Walk;

/// A virtual host that has never seen a message is left out.
pub async fn by_vhost(api: &Api, subjects: Vec<Subject>) -> Result<HashMap<VhostKey, Figures>> {
    let mut totals = HashMap::<_, Figures>::default();
    let mut walk = Walk::new(&api.node, subjects, |engine: &Engine, subject| Some((subject, engine.reading(subject)?)));
    while let Some(readings) = walk.next().await? {
        for (subject, (vhost, reading)) in readings {
            let (total, figures) = (totals.entry(vhost).or_default(), api.rates.figures(subject, reading));
            let stats: &[_] = if matches!(subject, Subject::Queue(_)) { &[DEPTH, DELIVERING] } else { &[PUBLISHING] };
            stats.iter().for_each(|stats| total.add(&figures, stats));
        }
    }
    Ok(totals)
}
