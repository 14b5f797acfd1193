//! The queues of one run. They expire by themselves if the run is killed.

use dassie_codec::protocol::{AMQPClass, exchange, queue};
use dassie_codec::types::{AMQPValue, FieldTable};

use super::Load;
use crate::client::{Connection, Result};

const EXPIRES_MILLIS: i32 = 120_000;

pub struct Topology {
    /// Empty for the default exchange.
    pub exchange: String,
    pub queues: Vec<String>,
}

impl Topology {
    pub fn new(load: &Load) -> Self {
        let name = format!("dassie-bench-{:08x}", fastrand::u32(..));
        let queues = (0..load.queues).map(|index| format!("{name}-{index}")).collect();
        Self { exchange: if load.fanout { name } else { String::new() }, queues }
    }

    pub async fn declare(&self, connection: &mut Connection, queue_type: &str) -> Result<()> {
        let exchange = Connection::name(&self.exchange)?;
        if !exchange.is_empty() {
            let declare = exchange::Declare {
                exchange: exchange.clone(),
                kind: "fanout".into(),
                auto_delete: true,
                ..Default::default()
            };
            connection.call(AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))).await?;
        }
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue_type.into()));
        arguments.insert("x-expires".into(), EXPIRES_MILLIS.into());
        for name in &self.queues {
            let queue = Connection::name(name)?;
            let declare = queue::Declare {
                queue: queue.clone(),
                durable: true,
                arguments: arguments.clone(),
                ..Default::default()
            };
            connection.call(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await?;
            if !exchange.is_empty() {
                let bind = queue::Bind { queue, exchange: exchange.clone(), ..Default::default() };
                connection.call(AMQPClass::Queue(queue::AMQPMethod::Bind(bind))).await?;
            }
        }
        Ok(())
    }

    /// The exchange goes with its last queue.
    pub async fn delete(&self, mut connection: Connection) -> Result<()> {
        for name in &self.queues {
            let delete = queue::Delete { queue: Connection::name(name)?, ..Default::default() };
            connection.call(AMQPClass::Queue(queue::AMQPMethod::Delete(delete))).await?;
        }
        connection.close().await
    }
}
