//! From the protocol header to `connection.open-ok`.

use dassie_codec::MethodId;
use dassie_codec::protocol::AMQPClass;
use dassie_codec::protocol::connection::{AMQPMethod, CLASS_ID, Open, Start, StartOk, Tune, TuneOk};
use dassie_codec::types::{AMQPValue, FieldTable};

use super::{AmqpUrl, Connection, Result};

const CAPABILITIES: [&str; 2] = ["authentication_failure_close", "consumer_cancel_notify"];

impl Connection {
    pub(super) async fn shake_hands(&mut self, url: &AmqpUrl, purpose: &str) -> Result<()> {
        if let AMQPClass::Connection(AMQPMethod::Start(start)) =
            self.reply(MethodId::new(CLASS_ID, Start::METHOD_ID)).await?
        {
            self.server = start.server_properties;
        }
        self.send(&AMQPClass::Connection(AMQPMethod::StartOk(StartOk {
            client_properties: introduction(purpose),
            mechanism: "PLAIN".into(),
            response: format!("\0{}\0{}", url.login.user, url.login.password).into(),
            locale: "en_US".into(),
        })))?;

        if let AMQPClass::Connection(AMQPMethod::Tune(Tune { frame_max: offered @ 1.., .. })) =
            self.reply(MethodId::new(CLASS_ID, Tune::METHOD_ID)).await?
        {
            self.frame_max = self.frame_max.min(offered);
        }
        let tune = TuneOk { channel_max: 1, frame_max: self.frame_max, heartbeat: 0 };
        self.send(&AMQPClass::Connection(AMQPMethod::TuneOk(tune)))?;

        let open = Open { virtual_host: Self::name(&url.vhost)? };
        self.call(AMQPClass::Connection(AMQPMethod::Open(open))).await.map(drop)
    }
}

fn introduction(purpose: &str) -> FieldTable {
    let mut capabilities = FieldTable::default();
    for name in CAPABILITIES {
        capabilities.insert(name.into(), true.into());
    }
    let mut properties = FieldTable::default();
    properties.insert("capabilities".into(), capabilities.into());
    for (key, text) in [("product", "Dassie"), ("version", env!("CARGO_PKG_VERSION")), ("connection_name", purpose)] {
        properties.insert(key.into(), AMQPValue::LongString(text.into()));
    }
    properties
}
