//! The client's calls for MQTT. Messages travel as MQTT 5 through the WebSocket on the nodes' HTTP port.

mod connection;
mod packet;
mod session;

use bytes::Bytes;
use reqwest::Method;
use serde::ser::{Serialize, SerializeStruct, Serializer};

pub use self::session::MqttSubscription;
use crate::api::content::write_bytes;
use crate::api::mqtt::{Route, RouteList, RouteQuery};
use crate::{Client, Error};

const ROUTES: &[&str] = &["mqtt", "routes"];

/// A message of an MQTT topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MqttMessage {
    /// Such as `bedroom/temperature`.
    pub topic: String,
    /// Any bytes.
    pub payload: Bytes,
    /// Whether it is kept for later subscribers. In one that was received, whether it was so kept.
    pub is_retained: bool,
    /// Its user properties, among which `pheme-delay-ms` and `pheme-ttl-ms` have their effect.
    pub properties: Vec<(String, String)>,
}

/// How often a message may be stored when a connection breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Qos {
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl Client {
    /// The routes that this account may see, in order of filter.
    pub async fn mqtt_routes(&self) -> Result<Vec<Route>, Error> {
        Ok(self.request(Method::GET, ROUTES).fetch::<RouteList>().await?.routes)
    }

    /// Adds a route, or replaces the one with its filter. A missing topic is created.
    pub async fn set_mqtt_route(&self, route: &Route) -> Result<Route, Error> {
        self.request(Method::PUT, ROUTES).json(route).fetch().await
    }

    /// Removes the route with this filter.
    pub async fn remove_mqtt_route(&self, filter: &str) -> Result<(), Error> {
        self.request(Method::DELETE, ROUTES).query(&RouteQuery { filter: filter.to_owned() }).fetch().await
    }
}

impl Serialize for MqttMessage {
    /// A payload that is not UTF-8 is written as `payload_base64`.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("MqttMessage", 4)?;
        fields.serialize_field("topic", &self.topic)?;
        write_bytes(&mut fields, "payload", "payload_base64", Some(&self.payload))?;
        fields.serialize_field("is_retained", &self.is_retained)?;
        fields.serialize_field("properties", &self.properties)?;
        fields.end()
    }
}
