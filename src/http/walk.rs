//! Looking at many things in the engine, a slice at a time, so that messages flow in between.

use std::time::{Duration, Instant};
use std::vec::IntoIter;

use crate::engine::Engine;
use crate::node::{Handle, Stopped};

const SLICE_TIME: Duration = Duration::from_millis(1);
const SLICE_ITEMS: usize = 256;

pub struct Walk<K, F> {
    node: Handle,
    rest: Option<(IntoIter<K>, F)>,
}

impl<K: Send + 'static, T: Send + 'static, F: FnMut(&Engine, K) -> Option<T> + Send + 'static> Walk<K, F> {
    pub fn new(node: &Handle, keys: Vec<K>, look: F) -> Self {
        Self { node: node.clone(), rest: Some((keys.into_iter(), look)) }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<T>>, Stopped> {
        let Some((mut keys, mut look)) = self.rest.take().filter(|(keys, _)| keys.len() > 0) else { return Ok(None) };
        let slice = move |engine: &Engine| {
            let (began, mut found) = (Instant::now(), Vec::new());
            while keys.len() > 0 && found.len() < SLICE_ITEMS && began.elapsed() < SLICE_TIME {
                found.extend(keys.by_ref().take(16).filter_map(|key| look(engine, key)));
            }
            (found, Some((keys, look)))
        };
        // This task and the engine's would otherwise hand the thread to each other, and no socket be read meanwhile.
        tokio::task::yield_now().await;
        let found;
        (found, self.rest) = self.node.peek(slice).await?;
        Ok(Some(found))
    }

    pub async fn collect(mut self) -> Result<Vec<T>, Stopped> {
        let mut all = Vec::new();
        while let Some(slice) = self.next().await? {
            all.extend(slice);
        }
        Ok(all)
    }
}
